/* Loops and graphs of one's own. */
#include "modules.h"

#include <math.h>

#define NOISY "dense(8) batch_norm relu dropout(0.3) dense(3)"

static void assert_same_weights(graft_module *a, graft_module *b, double tolerance)
{
    for (size_t i = 0; graft_module_name(a, i); i++) {
        const char *name = graft_module_name(a, i);
        assert_near(distance(weights_named(a, name), weights_named(b, name)), 0, tolerance);
    }
}

static void take_step(graft_device *device, graft_module *module, floats x, floats wanted)
{
    run_forward(device, module, x, GRAFT_TRAINING);
    graft_array *targets = float_array(device, wanted.shape, wanted.values);
    assert_done(graft_module_backward_loss(module, "mse", targets, NULL, &last_error) &&
                graft_module_step(module, &last_error));
    graft_array_free(targets);
}

/* The same starting weights, masks, statistics and schedule, all three ways. */
static void calls_a_graph_and_graft_train_agree(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    const graft_module_params params = {NOISY, GRAFT_SHAPE(5), .seed = 3,
                                        .optimizer = "sgd(momentum=0.9)", .lr = 0.05};
    floats x = random_of(GRAFT_SHAPE(16, 5)), y = random_of(GRAFT_SHAPE(16, 3));
    graft_module *called = make_module(device, params), *fused = make_module(device, params);
    for (int step = 0; step < 5; step++)
        take_step(device, called, x, y);

    graft_array *arrays[] = {float_array(device, x.shape, x.values),
                             float_array(device, y.shape, y.values)};
    graft_graph *graph = graft_graph_create(NULL);
    graft_node *outputs = graft_module_apply(fused, graft_input(graph, arrays[0]), GRAFT_TRAINING);
    graft_module_minimize(fused, graft_loss("mse", outputs, graft_input(graph, arrays[1])));
    run_times(device, graph, 5);
    assert_same_weights(called, fused, 1e-6);

    graft_data *data = graft_data_create(&(graft_tensor){x.shape, .values = x.values},
                                         &(graft_tensor){y.shape, .values = y.values}, NULL);
    graft_model *model = train_model(
        device, NOISY, data,
        (graft_train_params){
            .optimizer = params.optimizer, .lr = 0.05, .epochs = 5, .seed = 3, .no_shuffle = true});
    graft_module *loaded = make_module(device, (graft_module_params){NOISY, GRAFT_SHAPE(5)});
    assert_done(graft_model_save(model, "model.safetensors", &last_error) &&
                graft_module_load(loaded, "model.safetensors", &last_error));
    assert_same_weights(called, loaded, 1e-6);

    graft_model_free(model);
    graft_data_free(data);
    graft_graph_free(graph);
    graft_array_free(arrays[0]);
    graft_array_free(arrays[1]);
    graft_module_free(called);
    graft_module_free(fused);
    graft_module_free(loaded);
    graft_device_free(device);
}

static void gradients_add_up_until_a_step(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *module = make_module(device, (graft_module_params){"scale", GRAFT_SHAPE(1)});
    graft_array *x = float_array(device, GRAFT_SHAPE(1, 1), (float[]){3});
    assert_refused(graft_module_backward(module, x, &last_error), "needs a forward pass");
    write_floats(graft_module_parameter(module, "0.weight", &last_error), (float[]){2});
    /* Its own output as the next input, through more shapes than it keeps programs for. */
    for (int batch = 1; batch < 12; batch++)
        run_forward(device, module, random_of(GRAFT_SHAPE(batch, 1)), GRAFT_TRAINING);
    graft_array *y = graft_module_forward(module, x, GRAFT_TRAINING, &last_error);
    y = graft_module_forward(module, y, GRAFT_TRAINING, &last_error);
    assert_near(*read_floats(y).values, 12, 0);
    assert_near(*read_floats(graft_module_backward(module, x, &last_error)).values, 6, 0);
    assert_done(graft_module_backward(module, y, &last_error));
    assert_near(*gradient_named(module, "0.weight").values, 6 * 3 + 6 * 12, 0);
    assert_done(graft_module_set_rate(module, 0.5, &last_error) &&
                graft_module_step(module, &last_error));
    assert_near(*weights_named(module, "0.weight").values, 1.5, 1e-6);
    assert_near(*gradient_named(module, "0.weight").values, 0, 0);
    assert_refused(graft_module_backward(module, x, &last_error), "needs a forward pass");
    graft_array_free(x);
    graft_module_free(module);
    graft_device_free(device);
}

static void ignore_stage(void *user, const graft_stage *stage)
{
}

static void inputs_are_used_in_place_and_watched(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *module = make_module(device, (graft_module_params){"scale", GRAFT_SHAPE(1)});
    graft_array *weight = graft_module_parameter(module, "0.weight", &last_error);
    write_floats(weight, (float[]){2});
    graft_array *a = float_array(device, GRAFT_SHAPE(1, 1), (float[]){3});
    graft_array *b = float_array(device, GRAFT_SHAPE(1, 1), (float[]){5});
    /* Input and gradient trade places, and then the input's gradient comes back as a gradient. */
    graft_array *back = NULL;
    for (int turn = 0; turn < 3; turn++) {
        assert_done(graft_module_forward(module, turn % 2 ? b : a, GRAFT_TRAINING, &last_error));
        back = graft_module_backward(module, turn % 2 ? a : b, &last_error);
        assert_near(*read_floats(back).values, turn % 2 ? 6 : 10, 0);
    }
    assert_near(*read_floats(graft_module_backward(module, back, &last_error)).values, 20, 0);
    assert_near(*gradient_named(module, "0.weight").values, 3 * 15 + 3 * 10, 0);

    write_floats(a, (float[]){4});
    assert_refused(graft_module_backward(module, b, &last_error), "the input has changed");
    assert_done(graft_module_forward(module, a, GRAFT_TRAINING, &last_error));
    graft_graph *graph = graft_graph_create(NULL);
    graft_assign(a, graft_input(graph, b));
    run_times(device, graph, 1);
    assert_refused(graft_module_backward(module, b, &last_error), "the input has changed");

    assert_done(graft_module_forward(module, a, GRAFT_TRAINING, &last_error));
    graft_program *program = graft_program_create(device, graph, NULL, NULL);
    assert_done(graft_program_profile(program, ignore_stage, NULL, &last_error));
    graft_program_free(program);
    assert_refused(graft_module_backward(module, b, &last_error), "the input has changed");

    const graft_array_params pictures = {GRAFT_SHAPE(1, 1, 2, 2), .layout = GRAFT_CHANNELS_LAST};
    graft_array *turned = graft_array_create(device, &pictures, &last_error);
    write_floats(turned, (float[]){1, 2, 3, 4});
    assert_near(
        read_floats(graft_module_forward(module, turned, GRAFT_INFERENCE, &last_error)).values[2],
        6, 0);
    graft_graph_free(graph);
    graft_array_free(turned);
    graft_array_free(a);
    graft_array_free(b);
    graft_module_free(module);
    graft_device_free(device);
}

static void frozen_and_masked_weights_stay(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *module = make_module(
        device, (graft_module_params){"residual(dense(2)) masked_dense(2)", GRAFT_SHAPE(2)});
    write_floats(graft_module_parameter(module, "1.mask", &last_error), (float[]){1, 0, 1, 1});
    floats x = random_of(GRAFT_SHAPE(4, 2));
    take_step(device, module, x, x);
    floats inner = weights_named(module, "0.0.weight"), bias = weights_named(module, "1.bias");
    floats masked = weights_named(module, "1.weight");
    assert_done(graft_module_freeze(module, "0, 1.bias", &last_error));
    assert_refused(graft_module_freeze(module, "1 1.w", &last_error), "cannot freeze \"1.w\"");
    take_step(device, module, x, x);
    assert_near(distance(inner, weights_named(module, "0.0.weight")), 0, 0);
    assert_near(distance(bias, weights_named(module, "1.bias")), 0, 0);
    for (int i = 0; i < 4; i++)
        assert_int_equal(weights_named(module, "1.weight").values[i] == masked.values[i], i == 1);
    assert_done(graft_module_freeze(module, NULL, &last_error));
    take_step(device, module, x, x);
    assert_true(distance(inner, weights_named(module, "0.0.weight")) > 0);
    assert_done(graft_module_freeze(module, "0 1", &last_error));
    assert_refused(graft_module_step(module, &last_error), "no weights to train");
    graft_module_free(module);
    graft_device_free(device);
}

static void recurrent_state_carries_between_calls(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *module =
        make_module(device, (graft_module_params){"lstm(3) gru(2, last=yes)", GRAFT_SHAPE(6, 2),
                                                  .stateful = true});
    floats x = random_of(GRAFT_SHAPE(1, 6, 2));
    floats first = {GRAFT_SHAPE(1, 3, 2), x.values}, second = {first.shape, x.values + 6};
    floats whole = run_forward(device, module, x, GRAFT_INFERENCE);
    assert_near(distance(read_floats(graft_module_state(module, "1.h", 1, &last_error)), whole), 0,
                0);
    assert_done(graft_module_reset(module, &last_error));
    assert_true(distance(run_forward(device, module, second, GRAFT_TRAINING), whole) > 1e-3);
    assert_done(graft_module_reset(module, &last_error));
    run_forward(device, module, first, GRAFT_TRAINING);
    run_backward(device, module, whole);
    assert_near(distance(run_forward(device, module, second, GRAFT_TRAINING), whole), 0, 1e-6);
    assert_int_equal(count_of(read_floats(graft_module_state(module, "0.c", 5, &last_error))), 15);
    assert_refused(graft_module_state(module, "1.c", 1, &last_error), "there is no state \"1.c\"");
    graft_module_free(module);
    graft_device_free(device);
}

static void a_moved_module_goes_on_as_if_it_had_stayed(void **state)
{
    graft_device *devices[] = {open_device("cpu", NULL), open_device("reference", NULL)};
    const graft_module_params params = {"gru(4, last=yes) dropout dense(3)",
                                        GRAFT_SHAPE(2, 5),
                                        .stateful = true,
                                        .optimizer = "amsgrad",
                                        .schedule = "linear",
                                        .total_steps = 8};
    floats x = random_of(GRAFT_SHAPE(6, 2, 5)), y = random_of(GRAFT_SHAPE(6, 3));
    graft_module *modules[2];
    for (int moves = 0; moves < 2; moves++) {
        graft_module *module = modules[moves] = make_module(devices[0], params);
        assert_done(graft_module_set_rate(module, 0.1, &last_error));
        take_step(devices[0], module, x, y);
        take_step(devices[0], module, x, y);
        assert_done(graft_module_freeze(module, "2.bias", &last_error));
        write_floats(graft_module_gradient(module, "2.weight", &last_error), x.values);
        assert_refused(graft_module_move(module, NULL, &last_error), "device");
        assert_done(!moves || graft_module_move(module, devices[1], &last_error));
        take_step(devices[moves], module, x, y);
    }
    assert_same_weights(modules[0], modules[1], 1e-5);
    graft_array *elsewhere = float_array(devices[0], x.shape, NULL);
    assert_refused(graft_module_forward(modules[1], elsewhere, GRAFT_TRAINING, &last_error),
                   "another device");
    graft_array_free(elsewhere);
    for (int i = 0; i < 2; i++) {
        graft_device_free(devices[i]);
        graft_module_free(modules[i]);
    }
}

/* Two inputs through one tower, and two heads. */
static void branches_share_weights_and_statistics(void **state)
{
    static const char tower[] = "dense(4) batch_norm tanh";
    graft_device *device = open_device("cpu", NULL);
    graft_module *joint = make_module(device, (graft_module_params){.optimizer = "adamw"});
    graft_module *alone = make_module(device, (graft_module_params){tower, GRAFT_SHAPE(3)});
    graft_graph *graph = graft_graph_create(NULL);
    graft_node *sides[2];
    floats upstream = random_of(GRAFT_SHAPE(5, 4));
    graft_array *weighting = float_array(device, upstream.shape, upstream.values);
    for (int i = 0; i < 2; i++) {
        floats x = random_of(GRAFT_SHAPE(5, 3));
        graft_array *array = float_array(device, x.shape, x.values);
        sides[i] =
            graft_module_branch(joint, "tower", tower, graft_input(graph, array), GRAFT_TRAINING);
        graft_array_free(array);
        run_forward(device, alone, x, GRAFT_TRAINING);
        run_backward(device, alone, upstream);
    }
    graft_node *sum = graft_add(sides[0], sides[1]);
    graft_module_branch(joint, "left", "dense(2)", sum, GRAFT_TRAINING);
    graft_module_branch(joint, "right", "dense(2)", sum, GRAFT_TRAINING);
    graft_module_store_gradients(joint, graft_multiply(sum, graft_input(graph, weighting)));
    run_times(device, graph, 1);
    assert_near(
        distance(gradient_named(joint, "tower.0.weight"), gradient_named(alone, "0.weight")), 0,
        1e-4);
    assert_near(distance(weights_named(joint, "tower.1.running_var"),
                         weights_named(alone, "1.running_var")),
                0, 1e-6);
    floats left = weights_named(joint, "left.0.weight");
    assert_true(distance(left, weights_named(joint, "right.0.weight")) > 0.1);
    graft_graph *other = graft_graph_create(NULL);
    graft_module_minimize(joint,
                          graft_module_branch(joint, "right", "dense(2)",
                                              graft_input(other, weighting), GRAFT_TRAINING));
    floats right = weights_named(joint, "right.0.weight");
    run_times(device, other, 1);
    graft_graph_free(other);
    assert_true(distance(right, weights_named(joint, "right.0.weight")) > 0);
    assert_done(graft_module_move(joint, device, &last_error));
    assert_near(distance(left, weights_named(joint, "left.0.weight")), 0, 0);

    graft_module_branch(joint, "LEFT", "dense(3)", sum, GRAFT_TRAINING);
    assert_int_equal(count_of(weights_named(joint, "LEFT.0.bias")), 3);
    assert_null(graft_module_branch(joint, "left", "dense(3)", sum, GRAFT_TRAINING));
    assert_refused(graft_graph_check(graph, &last_error),
                   "\"left\" is \"dense(2)\", not \"dense(3)\"");
    assert_refused(graft_module_forward(joint, weighting, GRAFT_TRAINING, &last_error),
                   "only branches");
    graft_graph_free(graph);
    graft_array_free(weighting);
    graft_module_free(joint);
    graft_module_free(alone);
    graft_device_free(device);
}

/* The sign of a sum of gradients. */
static graft_node *signum(void *user, graft_update *now)
{
    graft_node *sum = now->state[2] = graft_add(now->state[2], now->gradient);
    return graft_subtract(now->weights,
                          graft_multiply(graft_divide(sum, graft_abs(sum)), now->rate));
}

static void an_activation_a_loss_and_an_optimizer_come_from_ops(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *module = make_module(
        device, (graft_module_params){"scale", GRAFT_SHAPE(1), .rule = signum, .lr = 0.375});
    graft_graph *graph = graft_graph_create(NULL);
    graft_node *x = graft_broadcast(graft_constant(graph, GRAFT_FLOAT32, 1), GRAFT_SHAPE(1, 1));
    graft_node *y = graft_sin(graft_module_apply(module, x, GRAFT_TRAINING));
    graft_module_minimize(module, graft_multiply(y, y));
    run_times(device, graph, 9);
    double w = 1, sum = 0;
    for (int step = 0; step < 9; step++) {
        sum += sin(2 * w);
        w -= copysign(0.375, sum);
    }
    assert_near(*weights_named(module, "0.weight").values, w, 1e-6);
    graft_graph_free(graph);
    graft_module_free(module);
    graft_device_free(device);
}

static void files_round_trip_and_bad_ones_change_nothing(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *saved =
        make_module(device, (graft_module_params){NOISY, GRAFT_SHAPE(5), .seed = 1});
    graft_module *same = make_module(device, (graft_module_params){NOISY, GRAFT_SHAPE(5)});
    graft_module *wider = make_module(
        device, (graft_module_params){"dense(8) batch_norm relu dropout dense(4)", GRAFT_SHAPE(5)});
    floats before = weights_named(wider, "0.weight");
    assert_done(graft_module_save(saved, "weights", &last_error));
    write_floats(graft_module_parameter(same, "4.bias", &last_error), (float[]){0, NAN, 0});
    assert_refused(graft_module_save(same, "weights", &last_error), "\"4.bias\" holds NaN");
    assert_done(graft_module_load(same, "weights", &last_error));
    assert_same_weights(saved, same, 0);
    assert_done(graft_module_save(saved, "w.npz", &last_error) &&
                graft_module_load(same, "w.npz", &last_error));
    assert_memory_equal(read_bytes("w.npz", NULL), "PK", 2);
    assert_refused(graft_module_save(saved, "w.onnx", &last_error), "its weights alone");
    assert_refused(graft_module_load(wider, "weights", &last_error), "4.weight");
    assert_near(distance(before, weights_named(wider, "0.weight")), 0, 0);

    graft_array *x = float_array(device, GRAFT_SHAPE(2, 6), NULL);
    assert_refused(graft_module_forward(same, x, GRAFT_INFERENCE, &last_error),
                   "layer 0, dense(8), on samples of shape [6]: they need a \"weight\" of shape "
                   "[8, 6], but it has [8, 5]");
    run_forward(device, same, random_of(GRAFT_SHAPE(2, 5)), GRAFT_INFERENCE);
    assert_refused(graft_module_backward(same, x, &last_error),
                   "the gradient has shape [2, 6], but the output [2, 3]");
    assert_refused(graft_module_parameter(same, "0.weights", &last_error),
                   "did you mean \"0.weight\"");
    assert_refused(graft_module_gradient(same, "1.running_mean", &last_error), "has no gradient");
    assert_refused(graft_module_create(device, &(graft_module_params){"relu"}, &last_error),
                   "a sample needs 1 to 7 axes");
    assert_refused(graft_module_step(NULL, &last_error), "there is no module");
    graft_array_free(x);
    graft_module_free(saved);
    graft_module_free(same);
    graft_module_free(wider);
    graft_device_free(device);
}

typedef struct noise {
    graft_graph *graph;
    graft_module *dropout;
    graft_random *random; /* if set, in place of the dropout */
} noise;

static void noisy_step(void *user, graft_node *const *states, graft_node *const *items,
                       graft_node **next)
{
    const noise *with = user;
    next[0] = with->random ? graft_random_draw(with->random, with->graph, (graft_distribution){0},
                                               GRAFT_SHAPE(1, 2))
                           : graft_module_apply(with->dropout, states[0], GRAFT_TRAINING);
}

static void noise_in_a_scan_is_refused(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *dropout = make_module(device, (graft_module_params){"dropout", GRAFT_SHAPE(2)});
    graft_random *random = graft_random_create(device, NULL, NULL);
    for (int draws = 0; draws < 2; draws++) {
        noise with = {graft_graph_create(NULL), dropout, draws ? random : NULL};
        graft_node *start = graft_cast(graft_range(with.graph, GRAFT_SHAPE(1, 2)), GRAFT_FLOAT32);
        graft_scan(
            &(graft_scan_params){1, 0, &start, .steps = 3, .step = noisy_step, .user = &with}, NULL,
            NULL);
        assert_refused(graft_graph_check(with.graph, &last_error), "at each step");
        graft_graph_free(with.graph);
    }
    graft_random_free(random);
    graft_module_free(dropout);
    graft_device_free(device);
}

RUN_TESTS(TEST(calls_a_graph_and_graft_train_agree), TEST(gradients_add_up_until_a_step),
          TEST(inputs_are_used_in_place_and_watched), TEST(frozen_and_masked_weights_stay),
          TEST(recurrent_state_carries_between_calls),
          TEST(a_moved_module_goes_on_as_if_it_had_stayed),
          TEST(branches_share_weights_and_statistics),
          TEST(an_activation_a_loss_and_an_optimizer_come_from_ops),
          TEST(files_round_trip_and_bad_ones_change_nothing), TEST(noise_in_a_scan_is_refused))
