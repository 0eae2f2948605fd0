/* The epochs. Steps run in bursts, between which the host looks at the loss. */
#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>

/* The float32 sums of losses are emptied at fixed steps, so timing never changes the result. */
enum { STEPS_A_SUM = 1024 };
static const double BURST_SECONDS = 0.1;

typedef struct loop {
    trainer run;
    graft_progress progress;
    double start;
    int64_t burst;
    double epoch_loss; /* the sums emptied so far */
    int64_t epoch_samples;
    graft_error *error;
} loop;

static bool read_losses(loop *state, const stepper *steps, bool empty, double *sum)
{
    float *losses = state->run.host_losses;
    size_t bytes = (size_t)steps->batch * sizeof *losses;
    if (!graft_array_read(steps->losses, losses, bytes, state->error))
        return false;
    *sum = 0;
    for (int64_t i = 0; i < steps->batch; i++)
        *sum += (double)losses[i];
    return !empty ||
           graft_array_write(steps->losses, memset(losses, 0, bytes), bytes, state->error);
}

static bool report(loop *state, double loss)
{
    graft_progress *progress = &state->progress;
    progress->loss = loss / (double)state->epoch_samples;
    progress->seconds = clock_seconds() - state->start;
    progress->epoch_ended = state->epoch_samples == data_count(state->run.data);
    if (!isfinite(loss))
        return FAIL(state->error, GRAFT_DIVERGED,
                    "the loss became %s in epoch %" PRId64 ", by step %" PRId64
                    "; try a smaller lr",
                    isnan(loss) ? "NaN" : "infinite", progress->epoch, progress->steps);
    const graft_train_params *params = &state->run.params;
    return !params->progress || params->progress(params->progress_user, progress) ||
           FAIL(state->error, GRAFT_CANCELLED, "training was cancelled in epoch %" PRId64,
                progress->epoch);
}

static bool run_steps(loop *state, const stepper *steps, int64_t total)
{
    for (int64_t done = 0; done < total;) {
        int64_t count = min64(min64(state->burst, total - done), STEPS_A_SUM - done % STEPS_A_SUM);
        done += count;
        bool empty = done == total || done % STEPS_A_SUM == 0;
        double began = clock_seconds();
        double sum;
        if (!graft_program_run(steps->program, (uint64_t)count, state->error) ||
            !read_losses(state, steps, empty, &sum))
            return false;
        if (count == state->burst)
            state->burst =
                (int64_t)fmax(1, fmin(8.0 * (double)count,
                                      (double)count * BURST_SECONDS / (clock_seconds() - began)));
        state->progress.steps += count;
        state->progress.samples += count * steps->batch;
        state->epoch_samples += count * steps->batch;
        if (!report(state, state->epoch_loss + sum))
            return false;
        state->epoch_loss += empty ? sum : 0;
    }
    return true;
}

static bool run_epochs(loop *state)
{
    trainer *run = &state->run;
    int64_t whole_steps = data_count(run->data) / run->whole.batch;
    int64_t last_steps = run->last.program ? 1 : 0;
    state->progress =
        (graft_progress){.epochs = run->params.epochs,
                         .total_steps = run->params.epochs * (whole_steps + last_steps)};
    state->start = clock_seconds();
    while (state->progress.epoch < run->params.epochs) {
        state->epoch_loss = 0;
        state->epoch_samples = 0;
        if (!trainer_rewind(run, state->progress.epoch++, state->error) ||
            !run_steps(state, &run->whole, whole_steps) ||
            !run_steps(state, &run->last, last_steps))
            return false;
    }
    return true;
}

/* The last step's damage shows in no loss, so the weights are checked too. */
static bool download_weights(trainer *run, graft_error *error)
{
    for (int i = 0; i < run->weight_count; i++) {
        const named_tensor *host = &run->state->parameters.items[i].host;
        if (!graft_array_read(run->weights[i], (void *)host->tensor.values,
                              tensor_bytes(&host->tensor), error))
            return false;
        if (tensor_find_nonfinite(&host->tensor) >= 0)
            return FAIL(error, GRAFT_DIVERGED, "\"%s\" became NaN or infinite; try a smaller lr",
                        host->name);
    }
    return true;
}

bool graft_train(graft_device *device, graft_model *model, const graft_data *data,
                 const graft_train_params *params, graft_error *error)
{
    loop state = {.burst = 1, .error = error};
    trainer *run = &state.run;
    graft_evaluation test = {(double)NAN, (double)NAN};
    bool done = trainer_prepare(run, device, model, data, params, error) && run_epochs(&state) &&
                download_weights(run, error) &&
                (!run->tester || evaluator_run(run->tester, run->params.test, &test, NULL, error));
    if (done && run->tester && !isfinite(test.loss))
        done = FAIL(error, GRAFT_DIVERGED,
                    "the loss on the test data is NaN or infinite; try a smaller lr");
    if (done) {
        const graft_progress *end = &state.progress;
        if (run->params.result)
            *run->params.result =
                (graft_train_result){end->epochs, end->steps, end->loss, end->seconds, test};
        model_adopt(model, run->state);
        run->state = NULL;
    }
    trainer_free(run);
    return done;
}
