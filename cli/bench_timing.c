/* How the benchmarks measure. */
#include "cli/bench.h"

#include <math.h>
#include <stdlib.h>

enum { ROUNDS = 5 };

static const double GPU_WAKING_SECONDS = 0.5;

static int by_size(const void *a, const void *b)
{
    return isgreater(*(const double *)a, *(const double *)b) -
           isless(*(const double *)a, *(const double *)b);
}

double bench_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, by_size);
    return values[count / 2];
}

bool bench_replay(void *user, int64_t count, graft_error *error)
{
    return graft_program_run(user, (uint64_t)count, error);
}

json_t *bench_record(bench *run, const char *name, double seconds)
{
    const column *own = run->current;
    json_t *row = json_pack("{s:o, s:o, s:o*, s:f}", "workload", json_text(name), "device",
                            json_text(graft_device_id(own->device)), "threads",
                            own->threads ? json_integer(own->threads) : NULL, "us", seconds * 1e6);
    return json_array_append_new(run->rows, row) ? NULL : row;
}

/* Half the time goes to warming up, and at first more, since an idle GPU runs at a low clock. */
json_t *bench_time(bench *run, const char *name, bench_work *work, void *user, graft_error *error)
{
    graft_device *device = run->current->device;
    const bool asleep =
        !run->current->warm && graft_device_describe(device)->kind > GRAFT_DEVICE_CPU;
    const double warm_at = seconds_now() + fmax(run->seconds / 2, asleep ? GPU_WAKING_SECONDS : 0);
    run->current->warm = true;
    double rounds[ROUNDS];
    double count = 1;
    for (int round = -1; round < ROUNDS;) {
        const double start = seconds_now();
        if (!work(user, (int64_t)count, error) || !graft_device_wait(device, error))
            return NULL;
        const double end = seconds_now();
        if (round < 0)
            count = ceil(count * fmin(8, run->seconds / (2 * ROUNDS) / (end - start)));
        else
            rounds[round] = (end - start) / count;
        round += end > warm_at;
    }
    *error = (graft_error){GRAFT_OUT_OF_MEMORY, "out of host memory"};
    return bench_record(run, name, bench_median(rounds, ROUNDS));
}

json_t *bench_program(bench *run, const char *name, graft_program *program, graft_error *error)
{
    json_t *row = bench_time(run, name, bench_replay, program, error);
    const bool done = !row || !flag_value(run->given, "profile") ||
                      profile_program(run->current->device, program, row, error);
    return done ? row : NULL;
}

bool bench_wrong(const bench *run, const char *name, double found, double expected,
                 graft_error *error)
{
    error->status = GRAFT_FAILED;
    snprintf(error->message, sizeof error->message, "%s on %s gave %.9g where %.9g was expected",
             name, graft_device_id(run->current->device), found, expected);
    return false;
}

void *bench_allocate(int64_t count, size_t size, graft_error *error)
{
    void *memory = calloc((size_t)count, size);
    if (!memory)
        *error = (graft_error){GRAFT_OUT_OF_MEMORY, "out of host memory"};
    return memory;
}

float *bench_uniforms(int64_t count, unsigned short seed, graft_error *error)
{
    float *values = bench_allocate(count, sizeof *values, error);
    unsigned short state[3] = {seed, 2, 3};
    for (int64_t i = 0; values && i < count; i++)
        values[i] = (float)(nrand48(state) >> 7) * 0x1p-24f;
    return values;
}
