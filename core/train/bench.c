/* Times the training step. */
#include "train/trainer.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 5, MOST_STAGES = 4096 };

static int by_value(const void *first, const void *second)
{
    double a = *(const double *)first;
    double b = *(const double *)second;
    return (a > b) - (a < b);
}

static double median(double *rounds)
{
    qsort(rounds, ROUNDS, sizeof *rounds, by_value);
    return rounds[ROUNDS / 2];
}

typedef struct lap {
    const stepper *steps;
    int64_t done;
} lap;

static bool run_lap(void *user, int64_t end, graft_error *error)
{
    lap *now = user;
    const int64_t count = end / stepper_samples(now->steps) - now->done;
    now->done += count;
    return graft_program_run(now->steps->program, (uint64_t)count, error);
}

/* Epoch after epoch of whole runs of the program. Only the reshuffling between them is left out. */
static bool time_runs(trainer *run, int64_t runs, double *seconds, graft_error *error)
{
    int64_t epoch_runs = run->training.count / stepper_samples(&run->whole);
    *seconds = 0;
    for (int64_t done = 0; done < runs; done += epoch_runs) {
        if (!feed_seek(&run->source, done / epoch_runs, 0, error))
            return false;
        double start = clock_seconds();
        if (!feed_run(&run->source, min64(epoch_runs, runs - done) * stepper_samples(&run->whole),
                      run_lap, &(lap){&run->whole}, error) ||
            !graft_device_wait(run->device, error))
            return false;
        *seconds += clock_seconds() - start;
    }
    return true;
}

/* The warm-up takes half the budget, since an idle GPU needs a while to raise its clock. */
static bool time_step(trainer *run, double budget, double *step_seconds, graft_error *error)
{
    int64_t runs = 1;
    double warmed = 0;
    do {
        double seconds;
        if (!time_runs(run, runs, &seconds, error))
            return false;
        warmed += seconds;
        runs = max64(1, min64(8 * runs, (int64_t)((double)runs * budget / (2 * ROUNDS) / seconds)));
    } while (warmed < budget / 2);
    double rounds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        if (!time_runs(run, runs, &rounds[round], error))
            return false;
    *step_seconds = median(rounds) / (double)(runs * run->whole.joined);
    return true;
}

typedef struct profile {
    int round, count;
    char prefix[48]; /* says when a run is several steps */
    struct {
        char label[512];
        double flops, bytes;
        double rounds[ROUNDS];
    } stages[MOST_STAGES];
} profile;

static void record_stage(void *user, const graft_stage *stage)
{
    profile *times = user;
    int index = (int)min64(times->count++, MOST_STAGES - 1);
    snprintf(times->stages[index].label, sizeof times->stages[index].label, "%s%s", times->prefix,
             times->count > MOST_STAGES ? "all later stages" : stage->label);
    times->stages[index].rounds[times->round] += stage->seconds;
    times->stages[index].flops += stage->flops / ROUNDS;
    times->stages[index].bytes += stage->bytes / ROUNDS;
}

static bool report_stages(trainer *run, const graft_bench_params *bench, graft_error *error)
{
    profile *times = allocate(1, sizeof *times, error);
    bool done = times && feed_seek(&run->source, 0, 0, error);
    if (done && run->whole.joined > 1)
        snprintf(times->prefix, sizeof times->prefix, "for %d steps: ", (int)run->whole.joined);
    for (; done && times->round < ROUNDS; times->round++) {
        times->count = 0;
        done = graft_program_profile(run->whole.program, record_stage, times, error);
    }
    for (int i = 0; done && i < min64(times->count, MOST_STAGES); i++)
        bench->profile(bench->profile_user,
                       &(graft_stage){sizeof(graft_stage), times->stages[i].label,
                                      median(times->stages[i].rounds), times->stages[i].flops,
                                      times->stages[i].bytes});
    free(times);
    return done;
}

bool graft_train_bench(graft_device *device, const graft_model *model, const graft_data *data,
                       const graft_train_params *params, const graft_bench_params *bench,
                       double *step_seconds, graft_error *error)
{
    PLAIN_FLOATS;
    if (!step_seconds)
        return FAIL(error, GRAFT_INVALID, "there is no place for the time");
    trainer run;
    bool done =
        trainer_prepare(&run, (team){.count = 1}, device, model, data, params, error) &&
        time_step(&run, bench && bench->seconds > 0 ? bench->seconds : 1, step_seconds, error) &&
        (!bench || !bench->profile || report_stages(&run, bench, error));
    trainer_free(&run);
    return done;
}
