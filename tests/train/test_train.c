/* Training and prediction through the C API, on the cpu plugin. */
#include "support.h"

#include <float.h>
#include <math.h>

#define NETWORK "conv2d(8, 3, pad=1) batch_norm relu max_pool(2) flatten dropout(0.25) dense(3)"

static void predictions_do_not_depend_on_the_batch(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(300);
    graft_train_result result;
    graft_model *model =
        train_model(device, NETWORK, data,
                    (graft_train_params){.batch = 32, .lr = 0.01, .test = data, .result = &result});
    assert_true(result.steps == 100 && result.test.accuracy == 1 && result.loss < 0.05);
    const float *all = predict_outputs(device, model, data);
    static const int64_t batches[] = {1, 7, 128};
    for (size_t i = 0; i < LENGTH(batches); i++) {
        graft_tensor tail = *graft_data_inputs(data);
        tail.shape.sizes[0] = batches[i];
        tail.values = (const uint8_t *)tail.values + (300 - batches[i]) * 36;
        graft_data *some = graft_data_create(&tail, NULL, NULL);
        const float *outputs = predict_outputs(device, model, some);
        for (int64_t at = 0; at < batches[i] * 3; at++)
            assert_near(outputs[at], all[(300 - batches[i]) * 3 + at], 1e-5);
        graft_data_free(some);
    }
    int64_t confusion[9];
    graft_evaluation again;
    assert_done(graft_evaluate(device, model, data, &again, confusion, &last_error));
    assert_near(again.loss, result.test.loss, 0);
    assert_memory_equal(confusion, ((int64_t[]){100, 0, 0, 0, 100, 0, 0, 0, 100}),
                        sizeof confusion);
    graft_device_free(device);
    graft_model_free(model);
    graft_data_free(data);
}

static void train_and_save(const char *config, uint64_t seed, const char *path)
{
    graft_device *device = open_device("cpu", config);
    graft_data *data = toy_data(700);
    graft_model *model = train_model(
        device,
        "conv2d(40, 3, pad=1) batch_norm relu flatten dropout(0.1) dense(300) tanh dense(3)", data,
        (graft_train_params){.batch = 600, .epochs = 1, .seed = seed});
    assert_done(graft_model_save(model, path, &last_error));
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static void the_seed_decides_the_bits_and_the_threads_do_not(void **state)
{
    for (int blas = 0; blas < 2; blas++) {
        train_and_save(FORMAT("[cpu]\nblas = %d\nthreads = 1", blas), 1, "one");
        train_and_save(FORMAT("[cpu]\nblas = %d\nthreads = 2", blas), 1, "two");
        train_and_save(FORMAT("[cpu]\nblas = %d\nthreads = 16", blas), 1, "sixteen");
        shell_done("cmp one two; cmp one sixteen");
    }
    train_and_save("[cpu]\nblas = yes", (uint64_t)1 << 32 | 1, "other");
    assert_int_equal(shell("cmp one other").status, 1);
    assert_contains(shell_done("taskset -c 0 graft devices --device cpu").out, "1 thread,");
    volatile float smallest = FLT_MIN;
    assert_true(smallest / 2 > 0); /* the host's floating-point mode is as it was */
}

enum { ROWS = 4, WIDTH = 400 };

/* With inputs of 1, a tiny rate and a huge target, each weight grows by a known amount for every
 * row and step that kept its input. Row r's target is 2^r as large, so the growth spells out the
 * masks. */
static void count_kept(int64_t epochs, int *kept)
{
    float inputs[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++)
        inputs[i] = 1;
    const float targets[ROWS] = {1e12f, 2e12f, 4e12f, 8e12f};
    graft_device *device = open_device("cpu", NULL);
    graft_data *data =
        graft_data_create(&(graft_tensor){GRAFT_SHAPE(ROWS, WIDTH), .values = inputs},
                          &(graft_tensor){GRAFT_SHAPE(ROWS), .values = targets}, NULL);
    graft_model *model = train_model(
        device, "dropout(0.25) dense(1, bias=no)", data,
        (graft_train_params){
            .loss = "sse", .optimizer = "sgd", .lr = 3e-9, .epochs = epochs, .no_shuffle = true});
    for (int i = 0; i < WIDTH; i++)
        kept[i] =
            (int)lroundf(((const float *)graft_model_tensor(model, "1.weight")->values)[i] / 1000);
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static void dropout_masks_differ_by_row_and_by_step(void **state)
{
    int first[WIDTH];
    int both[WIDTH];
    count_kept(1, first);
    count_kept(2, both);
    int kept = 0;
    int rows_alike = 0;
    int steps_alike = 0;
    for (int i = 0; i < WIDTH; i++) {
        kept += __builtin_popcount((unsigned)first[i]);
        rows_alike += (first[i] & 1) == (first[i] >> 1 & 1);
        steps_alike += (first[i] & 1) == ((both[i] - first[i]) & 1);
    }
    /* Independent masks agree 5 times in 8; each bound is four standard deviations. */
    assert_near(kept, 0.75 * ROWS * WIDTH, 70);
    assert_near(rows_alike, 0.625 * WIDTH, 39);
    assert_near(steps_alike, 0.625 * WIDTH, 39);
}

static void an_epoch_sees_each_sample_once(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(2500);
    for (int64_t batch = 2; batch < 3000; batch = batch * 7 + 1) {
        graft_train_result result;
        graft_model *model = train_model(
            device, TOY_LAYERS, data,
            (graft_train_params){
                .lr = 1e-30, .batch = batch, .epochs = 2, .test = data, .result = &result});
        assert_near(result.loss, result.test.loss, 2e-6);
        graft_model_free(model);
    }
    graft_data_free(data);
    graft_device_free(device);
}

static void a_final_softmax_is_not_applied_twice(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(30);
    graft_model *plain = train_model(device, TOY_LAYERS, data, (graft_train_params){0});
    graft_model *squashed =
        train_model(device, TOY_LAYERS " softmax", data, (graft_train_params){0});
    float probabilities[30 * 3];
    assert_done(graft_predict(device, plain, data,
                              &(graft_predictions){.probabilities = probabilities}, &last_error));
    const float *outputs = predict_outputs(device, squashed, data);
    for (size_t i = 0; i < LENGTH(probabilities); i++)
        assert_near(outputs[i], probabilities[i], 1e-6);
    graft_model_free(plain);
    graft_model_free(squashed);
    graft_data_free(data);
    graft_device_free(device);
}

static bool cancel(void *calls, const graft_progress *progress)
{
    ++*(int *)calls;
    return false;
}

static void failures_leave_the_model_as_it_was(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(30);
    graft_model *model = train_model(device, TOY_LAYERS, data, (graft_train_params){0});
    const float *before = predict_outputs(device, model, data);
    int calls = 0;
    assert_refused(graft_train(device, model, data,
                               &(graft_train_params){.lr = 1e30, .optimizer = "sgd"}, &last_error),
                   "the loss became");
    assert_int_equal(last_error.status, GRAFT_DIVERGED);
    assert_refused(graft_train(device, model, data,
                               &(graft_train_params){.progress = cancel, .progress_user = &calls},
                               &last_error),
                   "cancelled");
    assert_int_equal(calls, 1);
    assert_memory_equal(predict_outputs(device, model, data), before, sizeof(float[30][3]));
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static void misfits_are_found_before_the_first_step(void **state)
{
    static const char *const rows[][2] = {
        {"flatten dense(2)", "row 2 (counting from 0) has the label 2, but the model's 2 outputs"},
        {"dense(3)", "add \"flatten\""},
        {"conv2d(2, 7) flatten dense(3)",
         "layer 0, conv2d(2, 7), on samples of shape [1, 6, 6]: the kernel spans 7"},
        {"flatten residual(relu conv2d(2, 3))",
         "layer 1.1, conv2d(2, 3), on samples of shape [36]: it needs pictures"},
        {"flatten residual(dense(5))", "must keep that shape, but give [5]"},
        {"conv2d(4, 3, groups=2)", "2 groups must divide both 1 input and 4 output channels"},
        {"flatten dense(3) batch_norm", "a batch of one sample"},
        {"flatten", "no weights to train"},
        {"flatten dense(2000000000) dense(3)", "out of memory"},
    };
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(17);
    int calls = 0;
    graft_train_params params = {.batch = 16, .progress = cancel, .progress_user = &calls};
    for (size_t i = 0; i < LENGTH(rows); i++) {
        graft_model *model = graft_model_parse(rows[i][0], NULL);
        assert_refused(graft_train(device, model, data, &params, &last_error), rows[i][1]);
        graft_model_free(model);
    }
    graft_model *model = graft_model_parse(TOY_LAYERS, NULL);
    const float *numbers = random_floats(72);
    graft_data *other =
        graft_data_create(&(graft_tensor){GRAFT_SHAPE(2, 4, 9), .values = numbers},
                          &(graft_tensor){GRAFT_SHAPE(2, 2), .values = numbers}, NULL);
    assert_refused(graft_train(device, model, other, &params, &last_error),
                   "has 2 float32 values a sample, in shape [2], but the model has 3 outputs");
    params.test = other;
    assert_refused(graft_train(device, model, data, &params, &last_error),
                   "shape [4, 9], but the model takes [1, 6, 6]");
    assert_refused(graft_predict(device, model, data, &(graft_predictions){0}, &last_error),
                   "trained or loaded model");
    assert_int_equal(calls, 0);
    graft_model_free(model);
    graft_data_free(other);
    graft_data_free(data);
    graft_device_free(device);
}

static void a_label_outside_the_classes_names_its_row(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *good = toy_data(9);
    graft_data *bad = toy_data(9);
    graft_model *model = train_model(device, TOY_LAYERS, good, (graft_train_params){0});
    static const int32_t labels[] = {3, -1, INT32_MIN, INT32_MAX};
    for (size_t i = 0; i < LENGTH(labels); i++) {
        ((int32_t *)graft_data_targets(bad)->values)[8] = labels[i];
        const char *message = FORMAT("row 8 (counting from 0) has the label %d", labels[i]);
        assert_refused(graft_train(device, model, bad, NULL, &last_error), message);
        assert_refused(
            graft_train(device, model, good, &(graft_train_params){.test = bad}, &last_error),
            message);
        assert_refused(
            graft_evaluate(device, model, bad, &(graft_evaluation){0}, NULL, &last_error), message);
    }
    graft_model_free(model);
    graft_data_free(bad);
    graft_data_free(good);
    graft_device_free(device);
}

static bool stop_if_asked(void *user, int64_t done, int64_t samples)
{
    int64_t *seen = user;
    assert_true(done > seen[0] && done <= samples && samples == 600);
    seen[0] = done;
    return done < seen[1];
}

static void predictions_report_and_can_be_cancelled(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(600);
    graft_model *model = train_model(device, TOY_LAYERS, data, (graft_train_params){.epochs = 1});
    const float *unwatched = predict_outputs(device, model, data);
    int64_t seen[] = {0, 1}; /* the latest report, and the first that is refused */
    graft_model_watch(model, stop_if_asked, seen);
    assert_refused(graft_evaluate(device, model, data, &(graft_evaluation){0}, NULL, &last_error),
                   "cancelled after 200 of 600 samples");
    assert_int_equal(last_error.status, GRAFT_CANCELLED);
    seen[0] = 0;
    seen[1] = 600;
    assert_memory_equal(predict_outputs(device, model, data), unwatched, sizeof(float[600][3]));
    assert_int_equal(seen[0], 600);
    graft_model_watch(model, NULL, NULL);
    assert_memory_equal(predict_outputs(device, model, data), unwatched, sizeof(float[600][3]));
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

RUN_TESTS(TEST(predictions_report_and_can_be_cancelled),
          TEST(a_label_outside_the_classes_names_its_row),
          TEST(predictions_do_not_depend_on_the_batch),
          TEST(the_seed_decides_the_bits_and_the_threads_do_not),
          TEST(dropout_masks_differ_by_row_and_by_step), TEST(an_epoch_sees_each_sample_once),
          TEST(a_final_softmax_is_not_applied_twice), TEST(failures_leave_the_model_as_it_was),
          TEST(misfits_are_found_before_the_first_step))
