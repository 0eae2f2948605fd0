/* What the benchmarks of `graft bench` share. */
#ifndef CLI_BENCH_H
#define CLI_BENCH_H

#include "cli/cli.h"

enum { MOST_COLUMNS = 16 };

typedef struct column {
    graft_device *device;
    int threads; /* 0 unless they are limited */
    bool warm;
} column;

typedef struct bench {
    const invocation *given;
    const struct benchmark *chosen;
    double seconds;
    column columns[MOST_COLUMNS];
    size_t count;
    column *current;
    json_t *rows;
} bench;

typedef struct benchmark {
    const char *name, *unit;
    double seconds; /* for each measurement, by default */
    /* A workload's name, or NULL after the last. */
    const char *(*workload)(size_t index);
    /* Times it on the current column's device, checks its outputs, and records its rows. */
    bool (*measure)(bench *run, size_t index, graft_error *error);
    bool by_threads; /* the cpu also gets columns for 1 and 2 threads */
} benchmark;

extern const benchmark train_benchmark, layers_benchmark, random_benchmark, oja_benchmark,
    streams_benchmark;

/* Starts the work `count` times. */
typedef bool bench_work(void *user, int64_t count, graft_error *error);
/* The work of a graft_program. */
bench_work bench_replay;
double bench_median(double *values, size_t count);
/* Records the median time of five rounds, after a warm-up, and gives its row. */
json_t *bench_time(bench *run, const char *name, bench_work *work, void *user, graft_error *error);
/* The same for a program, with its stages if they are wanted. */
json_t *bench_program(bench *run, const char *name, graft_program *program, graft_error *error);
json_t *bench_record(bench *run, const char *name, double seconds);
/* Says that the current device gave a wrong output. Always false. */
bool bench_wrong(const bench *run, const char *name, double found, double expected,
                 graft_error *error);
/* Zeroed, or NULL with the error filled. */
void *bench_allocate(int64_t count, size_t size, graft_error *error);
/* Seeded, in [0, 1). The caller frees them. */
float *bench_uniforms(int64_t count, unsigned short seed, graft_error *error);

/* Times the training step of a loaded job. */
bool bench_job(bench *run, graft_job *job, graft_error *error);

#endif
