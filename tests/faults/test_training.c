/* Device faults in training, resuming and prediction. */
#include "sweep.h"

#include <unistd.h>

#define LAYERS "flatten dense(3, bias=yes) batch_norm(momentum=0.5) dense(3) dropout(0.1)"

static graft_data *data;
static graft_train_params params;
static bool streams;
static int resumed;

/* An uneven last batch, and samples held out. */
static void prepare(bool streamed)
{
    graft_device *device = open_device("reference", NULL);
    data = toy_data(streamed ? 13 : 8);
    streams = streamed;
    resumed = 0;
    params = (graft_train_params){.batch = streamed ? 2 : 4,
                                  .epochs = 1,
                                  .validation = 0.25,
                                  .optimizer = "sgd(momentum=0.5)",
                                  .checkpoint = "first"};
    graft_model *model = train_model(device, LAYERS, data, params);
    assert_done(graft_model_save(model, "start", &last_error));
    params.epochs = 2;
    params.checkpoint = "last";
    params.test = data;
    graft_model_free(model);
    graft_device_free(device);
}

static bool train_with(graft_device *device, graft_train_params given)
{
    graft_train_result result;
    graft_model *model = graft_model_load("start", &last_error);
    record_model(model);
    const uint64_t before = take_digest();
    given.result = &result;
    const bool done = graft_train(device, model, data, &given, &last_error);
    record_model(model);
    if (done) {
        record(&result.loss, sizeof result.loss);
        record(&result.test, sizeof result.test);
        assert_true(result.streamed || !streams || !given.checkpoint);
    }
    graft_model_free(model);
    require(done || take_digest() == before, "a failure changed the model");
    return done;
}

static bool train(graft_device *device)
{
    unlink("last");
    return train_with(device, params);
}

static void resume_last(graft_device *device)
{
    if (access("last", F_OK))
        return;
    assert_done(train_with(
        device, (graft_train_params){.resume = "last", .epochs = params.epochs, .test = data}));
    require(take_digest() == sound_digest, "the resumed run ends on other bits");
    resumed++;
}

static void sweep_training(const scenario *plan)
{
    sweep(plan);
    assert_true(resumed > 10);
    graft_data_free(data);
}

static void training_fails_cleanly_and_resumes(void **state)
{
    prepare(false);
    sweep_training(&(scenario){train, resume_last});
}

static void so_does_streamed_training(void **state)
{
    prepare(true);
    sweep_training(&(scenario){train, resume_last, .memory = 256, .lanes = true});
}

/* Onto its own checkpoint, as `graft train` does. */
static bool resume(graft_device *device)
{
    size_t size;
    const char *first = read_bytes("first", &size);
    unlink("last");
    write_bytes("last", first, size);
    return train_with(device, params);
}

static void so_does_resuming(void **state)
{
    prepare(false);
    params.resume = "last";
    sweep_training(&(scenario){resume, resume_last});
}

static bool predict_with(graft_device *device, graft_model *model)
{
    float outputs[8 * 3];
    int32_t labels[8];
    int64_t confusion[3 * 3];
    graft_evaluation evaluation;
    if (!graft_predict(device, model, data, &(graft_predictions){outputs, .labels = labels},
                       &last_error) ||
        !graft_evaluate(device, model, data, &evaluation, confusion, &last_error))
        return false;
    record(outputs, sizeof outputs);
    record(labels, sizeof labels);
    record(confusion, sizeof confusion);
    record(&evaluation, sizeof evaluation);
    return true;
}

/* What the model keeps on the device must not spoil the next call. */
static bool predict(graft_device *device)
{
    graft_model *model = graft_model_load("start", &last_error);
    const bool done = predict_with(device, model);
    const bool passing = failing.kind == FAULT_ONCE || failing.kind == FAULT_LATE;
    require(done || !passing || (predict_with(device, model) && take_digest() == sound_digest),
            "the second try fails or differs: %s", last_error.message);
    graft_model_free(model);
    return done;
}

static void so_does_prediction(void **state)
{
    prepare(false);
    sweep(&(scenario){predict});
    graft_data_free(data);
}

RUN_TESTS(TEST(training_fails_cleanly_and_resumes), TEST(so_does_streamed_training),
          TEST(so_does_resuming), TEST(so_does_prediction))
