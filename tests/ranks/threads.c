#include "threads.h"

#include <pthread.h>
#include <stdlib.h>

enum { SUM = -1 };

typedef struct call {
    int kind; /* SUM, or the rank that a broadcast is from */
    size_t size;
    const void *data;
} call;

typedef struct wire {
    pthread_mutex_t lock;
    pthread_cond_t moved;
    int count, waiting, gone;
    long round, breaks_at;
    call calls[MOST_RANKS];
    const char *fault;
} wire;

typedef struct port {
    wire *line;
    member *self;
    graft_ranks ranks;
    long calls;
    pthread_t thread;
} port;

/* A barrier that notices a rank that will never come. */
static bool gather(wire *line, const char *fault)
{
    pthread_mutex_lock(&line->lock);
    const long round = line->round;
    line->fault = line->fault ? line->fault : fault;
    if (++line->waiting == line->count) {
        line->waiting = 0;
        line->round++;
        pthread_cond_broadcast(&line->moved);
    }
    while (line->round == round && !line->gone)
        pthread_cond_wait(&line->moved, &line->lock);
    if (line->round == round)
        line->fault = "a rank left while another waited";
    const bool sound = !line->fault;
    pthread_mutex_unlock(&line->lock);
    return sound;
}

static bool exchange(port *end, call own, void *result, graft_error *error)
{
    wire *line = end->line;
    if (++end->calls == line->breaks_at)
        return FAIL(error, GRAFT_IO, "the cable is cut");
    line->calls[end->ranks.rank] = own;
    if (!gather(line, line->breaks_at && end->calls > line->breaks_at
                          ? "a call followed a failed one"
                          : NULL))
        return false;
    bool alike = true;
    for (int i = 0; i < line->count; i++)
        alike &= line->calls[i].kind == own.kind && line->calls[i].size == own.size;
    float *made = malloc(own.size);
    const call *first = &line->calls[own.kind == SUM ? 0 : own.kind];
    memcpy(made, alike ? first->data : own.data, own.size);
    for (int rank = 1; alike && own.kind == SUM && rank < line->count; rank++)
        for (size_t i = 0; i < own.size / sizeof *made; i++)
            made[i] += ((const float *)line->calls[rank].data)[i];
    if (own.kind == SUM && own.size == sizeof *made) {
        *made += end->self->skew;
        end->self->skew = 0;
    }
    const bool sound = gather(line, alike ? NULL : "the ranks made different calls");
    memcpy(result, made, own.size);
    free(made);
    return sound;
}

static bool sum(void *user, const float *values, float *sums, size_t count, graft_error *error)
{
    return exchange(user, (call){SUM, count * sizeof *values, values}, sums, error);
}

static bool broadcast(void *user, void *data, size_t bytes, int from, graft_error *error)
{
    return exchange(user, (call){from, bytes, data}, data, error);
}

static void *play(void *context)
{
    port *end = context;
    member *self = end->self;
    graft_train_params params = self->params;
    params.ranks = &end->ranks;
    params.result = &self->result;
    if (self->enter)
        self->enter();
    self->done = graft_train(self->device, self->model, self->data, &params, &self->error);
    pthread_mutex_lock(&end->line->lock);
    end->line->gone++;
    pthread_cond_broadcast(&end->line->moved);
    pthread_mutex_unlock(&end->line->lock);
    return NULL;
}

graft_device *open_cpu(void)
{
    return open_device(
        "cpu", FORMAT("[cpu]\nlibrary = %s/backends/libgraft-cpu.so\nthreads = 1\n", build_folder));
}

void train_together(member *members, int count, long breaks_at)
{
    wire line = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, count,
                 .breaks_at = breaks_at};
    port ports[MOST_RANKS];
    graft_device *opened[MOST_RANKS] = {0};
    for (int i = 0; i < count; i++) {
        ports[i] = (port){&line, &members[i], {i, count, .user = &ports[i], sum, broadcast}};
        if (!members[i].device)
            members[i].device = opened[i] = open_cpu();
        members[i].model = graft_model_parse(members[i].layers, &last_error);
        assert_done(members[i].model);
    }
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_create(&ports[i].thread, NULL, play, &ports[i]), 0);
    for (int i = 0; i < count; i++) {
        pthread_join(ports[i].thread, NULL);
        members[i].device = opened[i] ? NULL : members[i].device;
        graft_device_free(opened[i]);
    }
    require(!line.fault, "%s; rank 0 says \"%s\"", line.fault, members->error.message);
}

void save_together(member *members, int count, const char *path)
{
    const char *others = NULL;
    for (int i = count - 1; i >= 0; i--) {
        require(members[i].done, "rank %d: %s", i, members[i].error.message);
        assert_done(graft_model_save(members[i].model, path, &last_error));
        graft_model_free(members[i].model);
        size_t size;
        const char *own = read_bytes(path, &size);
        require(!others || !memcmp(own, others, size), "rank %d has other bits", i);
        assert_true(members[i].result.loss == members->result.loss);
        others = own;
    }
}

void assert_all_failed(member *members, int count, graft_status status, const char *part)
{
    for (int i = 0; i < count; i++) {
        require(!members[i].done, "rank %d did not fail", i);
        assert_contains(members[i].error.message, part);
        assert_int_equal(members[i].error.status, status);
        assert_null(graft_model_describe(members[i].model));
        graft_model_free(members[i].model);
    }
}

member *members_like(member model, int count)
{
    static member members[MOST_RANKS];
    for (int i = 0; i < count; i++)
        members[i] = model;
    return members;
}
