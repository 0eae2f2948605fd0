/* Progress and cancelling, as a host sees them. */
#include "support.h"

#include <stdatomic.h>

enum { SAMPLES = 100, BATCH = 16, EPOCH_STEPS = 7, EPOCHS = 4 };

typedef struct watcher {
    pthread_t caller;
    graft_progress latest;
    int64_t epochs_ended, calls_within;
    int64_t cancel_at; /* a step */
    atomic_bool started, cancelled;
} watcher;

static bool watch(void *user, const graft_progress *now)
{
    watcher *seen = user;
    assert_true(pthread_equal(seen->caller, pthread_self()));
    assert_false(seen->latest.last);
    assert_true(now->steps > seen->latest.steps && now->steps <= now->total_steps &&
                now->samples > seen->latest.samples && now->seconds >= seen->latest.seconds);
    assert_int_equal(now->epoch, divide_up(now->steps, EPOCH_STEPS));
    assert_int_equal(now->epoch_ended, now->steps % EPOCH_STEPS == 0);
    seen->latest = *now;
    seen->epochs_ended += now->epoch_ended;
    seen->calls_within += !now->epoch_ended;
    seen->started = true;
    return !seen->cancelled && (!seen->cancel_at || now->steps < seen->cancel_at);
}

static bool train(graft_device *device, graft_model *model, watcher *seen,
                  graft_train_params params)
{
    graft_data *data = toy_data(SAMPLES);
    seen->caller = pthread_self();
    params.batch = BATCH;
    params.epochs = params.epochs ? params.epochs : EPOCHS;
    params.progress = watch;
    params.progress_user = seen;
    const bool done = graft_train(device, model, data, &params, &last_error);
    graft_data_free(data);
    return done;
}

static void progress_runs_from_the_first_step_to_the_last(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_model *model = graft_model_parse(TOY_LAYERS, NULL);
    graft_train_result result;
    /* After the last step there is nothing left to cancel. */
    watcher seen = {.cancel_at = (int64_t)EPOCHS * EPOCH_STEPS};
    assert_done(train(device, model, &seen, (graft_train_params){.result = &result}));
    assert_true(seen.latest.last && seen.calls_within && seen.epochs_ended == EPOCHS);
    assert_int_equal(seen.latest.steps, seen.latest.total_steps);
    assert_int_equal(seen.latest.samples, EPOCHS * SAMPLES);
    assert_true(seen.latest.loss == result.loss);
    graft_model_free(model);
    graft_device_free(device);
}

static void cancelling_loses_neither_the_model_nor_the_run(void **state)
{
    static const int64_t steps[] = {1, EPOCH_STEPS};
    graft_device *device = open_device("cpu", NULL);
    graft_model *whole = graft_model_parse(TOY_LAYERS, NULL);
    assert_done(train(device, whole, &(watcher){0}, (graft_train_params){0}) &&
                graft_model_save(whole, "whole", &last_error));
    for (size_t i = 0; i < LENGTH(steps); i++) {
        watcher seen = {.cancel_at = steps[i]};
        assert_refused(train(device, whole, &seen, (graft_train_params){0}), "cancelled");
        assert_int_equal(last_error.status, GRAFT_CANCELLED);
        assert_int_equal(seen.latest.steps, steps[i]);

        graft_model *model = graft_model_parse(TOY_LAYERS, NULL);
        assert_refused(train(device, model, &(watcher){.cancel_at = steps[i]},
                             (graft_train_params){.rescue = "rescued"}),
                       "its checkpoint is rescued");
        assert_null(graft_model_describe(model));
        assert_done(
            train(device, model, &(watcher){0}, (graft_train_params){.resume = "rescued"}) &&
            graft_model_save(model, "resumed", &last_error) &&
            graft_model_save(whole, "untouched", &last_error));
        shell_done("cmp whole resumed; cmp whole untouched; rm rescued");
        graft_model_free(model);
    }
    graft_model_free(whole);
    graft_device_free(device);
}

static void *press_stop(void *user)
{
    watcher *seen = user;
    while (!seen->started)
        sched_yield();
    seen->cancelled = true;
    return NULL;
}

static void another_thread_cancels_through_a_flag(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_model *model = graft_model_parse(TOY_LAYERS, NULL);
    watcher seen = {0};
    pthread_t thread;
    assert_true(thread_start(&thread, press_stop, &seen));
    const bool done = train(device, model, &seen, (graft_train_params){.epochs = 100000000});
    seen.started = true;
    pthread_join(thread, NULL);
    assert_refused(done, "cancelled");
    graft_model_free(model);
    graft_device_free(device);
}

RUN_TESTS(TEST(progress_runs_from_the_first_step_to_the_last),
          TEST(cancelling_loses_neither_the_model_nor_the_run),
          TEST(another_thread_cancels_through_a_flag))
