/* Restricted Boltzmann machines. */
#include "support.h"

#include <math.h>

enum { SAMPLES = 90, VISIBLE = 36, HIDDEN = 5, EPOCHS = 150 };

typedef struct curve {
    double errors[EPOCHS];
    int64_t last_epoch; /* after which it cancels, or 0 */
} curve;

static bool note(void *user, int64_t epoch, double error)
{
    curve *seen = user;
    seen->errors[epoch - 1] = error;
    return epoch != seen->last_epoch;
}

static graft_model *train(const char *name, const graft_data *data, graft_rbm_params params)
{
    graft_device *device = open_device(name, NULL);
    graft_model *model = graft_rbm_train(device, data, &params, &last_error);
    graft_device_free(device);
    return model;
}

static const float *values_of(const graft_model *model, const char *name)
{
    return graft_model_tensor(model, name)->values;
}

/* Each sample is one of three bands of twelve units. */
static graft_data *bands(void)
{
    uint8_t *pixels = ARENA_NEW(&test_memory, uint8_t, SAMPLES * VISIBLE);
    for (int i = 0; i < SAMPLES * VISIBLE; i++)
        pixels[i] = i % VISIBLE / 12 == i / VISIBLE % 3 ? UINT8_MAX : 0;
    return graft_data_create(&(graft_tensor){GRAFT_SHAPE(SAMPLES, 6, 6), GRAFT_UINT8, pixels}, NULL,
                             NULL);
}

static void the_saved_model_reconstructs_its_samples(void **state)
{
    graft_data *data = bands();
    graft_device *device = open_device("cpu", NULL);
    for (int64_t steps = 1; steps <= 3; steps += 2) {
        curve seen = {0};
        graft_model *model =
            train("cpu", data, (graft_rbm_params){HIDDEN, steps, 0.1, 8, EPOCHS, 0, note, &seen});
        assert_done(model && graft_model_save(model, "rbm.safetensors", &last_error));
        graft_model_free(model);
        /* At first each unit is on a third of the time, whatever the sample. */
        assert_near(seen.errors[0], 2.0 / 9, 0.01);
        assert_true(seen.errors[EPOCHS - 1] < 0.01);
        model = graft_model_load("rbm.safetensors", &last_error);
        assert_done(model);
        const float *outputs = predict_outputs(device, model, data);
        for (int i = 0; i < SAMPLES * VISIBLE; i++)
            assert_near(outputs[i], ((const uint8_t *)graft_data_inputs(data)->values)[i] / 255.0,
                        0.1);
        graft_model_free(model);
    }
    graft_device_free(device);
    graft_data_free(data);
}

/* The samples are the same on each, unless a chance falls within rounding of its uniform. */
static void the_backends_agree_and_the_seed_matters(void **state)
{
    static const char *const devices[] = {"reference", "vulkan", "cpu"};
    graft_data *data = bands();
    graft_rbm_params params = {HIDDEN, 2, 0.5, 30, 2};
    graft_model *expected = train("cpu", data, params);
    assert_done(expected);
    for (size_t i = 0; i < LENGTH(devices); i++) {
        params.seed = i == 2;
        graft_model *model = train(devices[i], data, params);
        assert_done(model);
        float gap = 0;
        for (int at = 0; at < HIDDEN * VISIBLE; at++)
            gap = fmaxf(
                gap, fabsf(values_of(model, "1.weight")[at] - values_of(expected, "1.weight")[at]));
        require(params.seed ? gap > 0.01f : gap < 1e-5f, "%s is %g away", devices[i], (double)gap);
        graft_model_free(model);
    }
    graft_model_free(expected);
    graft_data_free(data);
}

static void a_callback_cancels_and_bad_params_are_refused(void **state)
{
    graft_data *data = bands();
    curve seen = {.last_epoch = 2};
    assert_null(
        train("cpu", data, (graft_rbm_params){1, .progress = note, .progress_user = &seen}));
    assert_int_equal(last_error.status, GRAFT_CANCELLED);
    assert_true(seen.errors[1] > 0 && seen.errors[2] == 0);
    assert_refused(train("cpu", data, (graft_rbm_params){0}), "hidden units, not 0");
    assert_refused(train("cpu", data, (graft_rbm_params){1, 1001}), "1 to 1000 Gibbs steps");
    assert_refused(train("cpu", data, (graft_rbm_params){1, .lr = (double)NAN}), "the rate");
    assert_refused(train("cpu", NULL, (graft_rbm_params){1}), "needs data");
    assert_refused(train("cpu", data, (graft_rbm_params){HIDDEN, .lr = 1e30, .batch = 1}),
                   "diverged");
    graft_data_free(data);
}

#define RBM "graft rbm --device cpu --hidden 4 "

static void the_command_trains_on_a_table_that_predict_reads_by_name(void **state)
{
    write_text("votes.csv", "id,a,b,c\nx,1,1,0\ny,0,0,1\nz,1,1,0\nw,0,0,1\n");
    write_text("other.csv", "c,b,a\n1,0,0\n");
    const finished run = shell_done(RBM "--inputs votes.csv --ignore id --epochs 300 --lr 1 "
                                        "--plot f.png --output m.safetensors --json");
    assert_contains(run.err, "epoch 300/300  reconstruction error");
    const json_t *result = parse_json(run.out);
    assert_int_equal(json_array_size(json_object_get(result, "reconstruction_errors")), 300);
    assert_true(json_field(result, "reconstruction_error") < 0.1);
    assert_contains(read_bytes("f.png", NULL), "PNG");
    shell_done("graft predict m.safetensors --device cpu --inputs other.csv --output y.npy");
    graft_data *outputs = graft_data_load(&(graft_data_params){"y.npy"}, &last_error);
    assert_done(outputs);
    for (int i = 0; i < 3; i++)
        assert_near(((const float *)graft_data_inputs(outputs)->values)[i], i == 2, 0.1);
    graft_data_free(outputs);

    write_text("wide.csv", "a,b\n0,1\n1,7\n");
    const finished refused = shell(RBM "--inputs wide.csv --output m.safetensors");
    assert_contains(refused.err, "wide.csv:3: 7 is not a chance");
    assert_int_equal(refused.status, 1);
    assert_int_equal(shell(RBM "--inputs wide.csv").status, 2);
}

RUN_TESTS(TEST(the_saved_model_reconstructs_its_samples),
          TEST(the_backends_agree_and_the_seed_matters),
          TEST(a_callback_cancels_and_bad_params_are_refused),
          TEST(the_command_trains_on_a_table_that_predict_reads_by_name))
