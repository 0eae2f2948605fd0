/* The epochs. Steps run in bursts, between which the host looks at the loss. */
#include "train/checkpoint.h"
#include "train/parallel.h"

#include <inttypes.h>
#include <math.h>

/* The float32 sums of losses are emptied at fixed steps, so timing never changes the result. */
enum { STEPS_A_SUM = 1024 };
/* Ranks all apply the same sums, but two kinds of device round the update differently. */
enum { STEPS_AN_ALIGNMENT = 256 };
/* One process can only resume a batch of one between the steps that it joins. */
enum { MOST_JOINED_STEPS = 32 };
static const double BURST_SECONDS = 0.1;
static const double HISTORY_SECONDS = 2;
static const graft_evaluation UNMEASURED = {(double)NAN, (double)NAN};

typedef struct loop {
    trainer run;
    double start; /* as if the run had never stopped */
    double history_saved;
    int64_t burst;
    double next_report; /* with several ranks */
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

/* Whether the run ends after the epochs that it has done, and why. */
static bool is_finished(const trainer *run, graft_stop *stop)
{
    const history *past = &run->now.past;
    const graft_train_params *params = &run->params;
    *stop = GRAFT_STOP_EPOCHS;
    if (!past->epochs || run->now.steps)
        return false;
    if (params->target_error > 0 && history_at(past, past->epochs)->loss <= params->target_error)
        *stop = GRAFT_STOP_TARGET_ERROR;
    else if (params->patience && past->epochs - past->best >= params->patience)
        *stop = GRAFT_STOP_PATIENCE;
    return *stop != GRAFT_STOP_EPOCHS || past->epochs == params->epochs;
}

static bool cancel(loop *state)
{
    trainer *run = &state->run;
    const standing *now = &run->now;
    const char *path = run->params.checkpoint ? run->params.checkpoint : run->params.rescue;
    const bool saved = run->params.checkpoint && !now->steps;
    return (!path || saved || checkpoint_save(run, path, state->error)) &&
           FAIL(state->error, GRAFT_CANCELLED, "training was cancelled %s epoch %" PRId64 "%s%s",
                now->steps ? "in" : "after", now->past.epochs + (now->steps > 0),
                path ? "; its checkpoint is " : "", path ? path : "");
}

static int64_t steps_done(const trainer *run)
{
    return run->now.past.epochs * trainer_epoch_steps(run) + run->now.steps;
}

/* Cancels if any rank is asked to. A run that is over has nothing to cancel. */
static bool report(loop *state, double loss)
{
    const trainer *run = &state->run;
    const standing *now = &run->now;
    const graft_train_params *params = &run->params;
    const graft_progress progress = {
        .epoch = now->past.epochs + (now->steps > 0),
        .epochs = params->epochs,
        .steps = steps_done(run),
        .total_steps = params->epochs * trainer_epoch_steps(run),
        .samples = now->past.epochs * run->training.count + now->steps * run->whole.batch,
        .batch = run->whole.batch,
        .epoch_ended = !now->steps,
        .loss = loss,
        .seconds = now->seconds,
        .validation =
            now->steps ? UNMEASURED : history_at(&now->past, now->past.epochs)->validation,
        .last = is_finished(run, &(graft_stop){0}),
        .streamed = run->source.chunk};
    const bool refused = params->progress && !params->progress(params->progress_user, &progress);
    tidings stops = {refused ? 1.0f : 0.0f};
    return progress.last || (team_meet(&state->run.group, &stops, state->error) &&
                             (!(stops.wishes > 0) || cancel(state)));
}

static bool check_loss(const loop *state, double loss, const char *which)
{
    const standing *now = &state->run.now;
    return isfinite(loss) ||
           FAIL(state->error, GRAFT_DIVERGED,
                "the %s became %s in epoch %" PRId64 ", by step %" PRId64 "; try a smaller lr",
                which, isnan(loss) ? "NaN" : "infinite", now->past.epochs + 1,
                steps_done(&state->run));
}

/* Up to the epoch's step `end`. The stepper's last is `final`. */
static bool run_steps(loop *state, const stepper *steps, int64_t end, int64_t final)
{
    trainer *run = &state->run;
    standing *now = &run->now;
    while (now->steps < end) {
        const int64_t room = min64(end - now->steps, STEPS_A_SUM - now->steps % STEPS_A_SUM);
        const int64_t count = min64(state->burst, room / steps->joined);
        now->steps += count * steps->joined;
        bool empty = now->steps == final || now->steps % STEPS_A_SUM == 0;
        double began = clock_seconds();
        double sum;
        if (!graft_program_run(steps->program, (uint64_t)count, state->error) ||
            !read_losses(state, steps, empty, &sum) || !check_loss(state, sum, "loss"))
            return false;
        if (count == state->burst)
            state->burst =
                (int64_t)fmax(1, fmin(8.0 * (double)count,
                                      (double)count * BURST_SECONDS / (clock_seconds() - began)));
        const double so_far = now->epoch_loss + sum;
        now->epoch_loss = empty ? so_far : now->epoch_loss;
        now->seconds = clock_seconds() - state->start;
        if (now->steps < trainer_epoch_steps(run) &&
            !report(state, so_far / (double)(now->steps * steps->batch)))
            return false;
    }
    return true;
}

/* The same on several ranks, which meet at every step. They report when any one's clock says so. */
static bool run_shared_steps(loop *state, const stepper *steps, int64_t end, int64_t final)
{
    trainer *run = &state->run;
    standing *now = &run->now;
    while (now->steps < end) {
        tidings news;
        now->steps++;
        if (!parallel_begin(run, steps, &news.loss, state->error) ||
            !check_loss(state, (double)news.loss, "loss"))
            return false;
        const bool due = now->steps < trainer_epoch_steps(run) &&
                         (steps->batch > 1 || now->steps % MOST_JOINED_STEPS == 0) &&
                         clock_seconds() >= state->next_report;
        news.wishes = due ? 1.0f : 0.0f;
        if (!parallel_finish(run, &news, state->error) ||
            !check_loss(state, (double)news.loss, "loss") ||
            (steps_done(run) % STEPS_AN_ALIGNMENT == 0 && !parallel_align(run, state->error)))
            return false;
        now->epoch_loss += (double)news.loss;
        if (!(news.wishes > 0))
            continue;
        now->seconds = clock_seconds() - state->start;
        state->next_report = clock_seconds() + BURST_SECONDS;
        if (!report(state, now->epoch_loss / (double)(now->steps * steps->batch)))
            return false;
    }
    return true;
}

static bool train_on(void *user, int64_t end, graft_error *error)
{
    loop *state = user;
    const trainer *run = &state->run;
    const int64_t steps = trainer_epoch_steps(run);
    const int64_t block = stepper_samples(&run->whole);
    bool (*take)(loop *, const stepper *, int64_t, int64_t) =
        run->group.ranks ? run_shared_steps : run_steps;
    bool done = take(state, &run->whole, end / block * run->whole.joined,
                     run->training.count / block * run->whole.joined) &&
                (end < run->training.count || take(state, &run->last, steps, steps));
    if (!done)
        *error = *state->error;
    return done;
}

static bool save_progress(loop *state)
{
    trainer *run = &state->run;
    if (run->params.checkpoint && !checkpoint_save(run, run->params.checkpoint, state->error))
        return false;
    if (run->now.seconds < state->history_saved + HISTORY_SECONDS)
        return true;
    state->history_saved = run->now.seconds;
    return history_save(&run->now.past, &run->params, state->error);
}

/* Each rank evaluates its part. `loss_sum` becomes rank 0's, so that all stop at the same epoch. */
static bool measure(trainer *run, const held_out *held, graft_evaluation *whole, double *loss_sum,
                    graft_error *error)
{
    graft_evaluation own = {0};
    if (held->runner && !evaluator_run(held->runner, &held->own, &own, NULL, error))
        return false;
    const double part = held->runner ? (double)held->own.count / (double)held->set.count : 0;
    double totals[TOTALS] = {own.loss * part, own.accuracy * part, run->group.rank ? 0 : *loss_sum};
    if (!team_meet(&run->group, NULL, error) || !team_total(&run->group, totals, error))
        return false;
    *whole = held->set.count ? (graft_evaluation){totals[0], totals[1]} : UNMEASURED;
    *loss_sum = totals[2];
    return true;
}

static bool end_epoch(loop *state)
{
    trainer *run = &state->run;
    standing *now = &run->now;
    epoch_record record;
    if (!measure(run, &run->validation, &record.validation, &now->epoch_loss, state->error) ||
        (run->best && !check_loss(state, record.validation.loss, "validation loss")))
        return false;
    record.loss = now->epoch_loss / (double)run->training.count;
    record.seconds = now->seconds = clock_seconds() - state->start;
    now->steps = 0;
    now->epoch_loss = 0;
    return history_add(&now->past, record, state->error) &&
           (!run->best || now->past.best < now->past.epochs ||
            trainer_download(run, run->best, state->error)) &&
           save_progress(state) && report(state, record.loss);
}

/* A checkpoint of one process holds part of its epoch's loss in the stepper. */
static bool start_together(loop *state)
{
    trainer *run = &state->run;
    double held;
    if (!read_losses(state, &run->whole, true, &held))
        return false;
    run->now.epoch_loss += held;
    return parallel_align(run, state->error);
}

static bool run_epochs(loop *state, graft_stop *stop)
{
    trainer *run = &state->run;
    if (run->group.ranks && !start_together(state))
        return false;
    state->start = clock_seconds() - run->now.seconds;
    bool going = true;
    while (going && !is_finished(run, stop))
        going = feed_seek(&run->source, run->now.past.epochs, run->now.steps * run->whole.batch,
                          state->error) &&
                feed_run(&run->source, run->training.count, train_on, state, state->error) &&
                end_epoch(state);
    /* The curves of a run that failed help to see why. */
    return history_save(&run->now.past, &run->params, going ? state->error : NULL) && going;
}

static bool return_to_best(trainer *run, graft_error *error)
{
    for (int i = 0; run->best && i < run->state->parameters.count; i++)
        if (!graft_array_write(run->weights[i], run->best[i],
                               tensor_bytes(&run->state->parameters.items[i].host.tensor), error))
            return false;
    return true;
}

static bool evaluate_test(trainer *run, graft_evaluation *test, graft_error *error)
{
    return measure(run, &run->test, test, &(double){0}, error) &&
           (!run->test.set.count || isfinite(test->loss) ||
            FAIL(error, GRAFT_DIVERGED,
                 "the loss on the test data is NaN or infinite; try a smaller lr"));
}

static void sum_up(const trainer *run, graft_train_result *result)
{
    const history *past = &run->now.past;
    result->epochs = past->epochs;
    result->steps = past->epochs * trainer_epoch_steps(run);
    result->loss = history_at(past, past->epochs)->loss;
    result->seconds = run->now.seconds;
    result->best_epoch = past->best;
    result->validation = history_at(past, past->best)->validation;
    result->streamed = run->source.chunk;
    result->gradient_bytes = (int64_t)buckets_bytes(run->sums);
    result->wait_seconds = run->wait_seconds;
    result->sum_seconds = run->sum_seconds;
}

bool graft_train(graft_device *device, graft_model *model, const graft_data *data,
                 const graft_train_params *params, graft_error *error)
{
    PLAIN_FLOATS;
    graft_error unseen;
    error = error ? error : &unseen;
    team group;
    if (!team_form(&group, params ? params->ranks : NULL, error))
        return false;
    loop state = {.burst = 1, .error = error};
    trainer *run = &state.run;
    graft_train_result result;
    bool done = trainer_prepare(run, group, device, model, data, params, error) &&
                run_epochs(&state, &result.stop) && return_to_best(run, error) &&
                parallel_align(run, error) && trainer_download(run, NULL, error) &&
                evaluate_test(run, &result.test, error);
    done = team_part(&run->group, done, error) && done;
    if (done) {
        sum_up(run, &result);
        if (run->params.result)
            *run->params.result = result;
        model_adopt(model, run->state);
        run->state = NULL;
    }
    trainer_free(run);
    return done;
}
