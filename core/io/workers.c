#include "io/workers.h"

#include "base/base.h"

#include <pthread.h>
#include <sched.h>

typedef struct worker {
    void (*work)(void *user, int index);
    void *user;
    int index;
    bool started;
    pthread_t thread;
} worker;

int workers_available(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed)
               ? 1
               : (int)min64(CPU_COUNT(&allowed), MOST_WORKERS);
}

static void *begin(void *user)
{
    const worker *self = user;
    self->work(self->user, self->index);
    return NULL;
}

void workers_run(int count, void (*work)(void *user, int index), void *user)
{
    worker workers[MOST_WORKERS];
    for (int i = 0; i < count; i++) {
        workers[i] = (worker){work, user, i};
        workers[i].started = i && thread_start(&workers[i].thread, begin, &workers[i]);
    }
    for (int i = 0; i < count; i++) {
        if (workers[i].started)
            pthread_join(workers[i].thread, NULL);
        else
            work(user, i);
    }
}

typedef struct division {
    void (*work)(void *user, int64_t first, int64_t count);
    void *user;
    int64_t count, each;
} division;

static void do_part(void *user, int index)
{
    const division *job = user;
    job->work(job->user, index * job->each, min64(job->each, job->count - index * job->each));
}

void workers_divide(int64_t count, int64_t fewest,
                    void (*work)(void *user, int64_t first, int64_t count), void *user)
{
    if (count < 2 * fewest) {
        work(user, 0, count);
        return;
    }
    division job = {work, user, count,
                    divide_up(count, min64(workers_available(), count / fewest))};
    workers_run((int)divide_up(count, job.each), do_part, &job);
}
