/* Graphs against values worked out by hand, and their refusals. */
#include "support.h"

#include <math.h>

typedef struct bench {
    graft_device *device;
    graft_graph *graph;
} bench;

static int set_up(void **state)
{
    static bench shared;
    shared = (bench){open_device("cpu", NULL), graft_graph_create(NULL)};
    *state = &shared;
    return 0;
}

static int tear_down(void **state)
{
    const bench *work = *state;
    graft_device_free(work->device);
    graft_graph_free(work->graph);
    return 0;
}

static graft_node *input(const bench *work, graft_shape shape, const float *values)
{
    graft_array *array = float_array(work->device, shape, values);
    graft_node *node = graft_input(work->graph, array);
    graft_array_free(array);
    return node;
}

#define assert_values(work, node, ...)                                                             \
    assert_memory_equal(evaluate((work)->device, (work)->graph, node), ((float[]){__VA_ARGS__}),   \
                        sizeof((float[]){__VA_ARGS__}))

static void views_and_broadcasting_follow_numpy(void **state)
{
    const bench *work = *state;
    graft_node *x = input(work, GRAFT_SHAPE(2, 3), (float[]){1, 2, 3, 4, 5, 6});
    assert_values(work, graft_add(x, input(work, GRAFT_SHAPE(3), (float[]){10, 20, 30})), 11, 22,
                  33, 14, 25, 36);
    assert_values(work, graft_reshape(graft_transpose(x, 0, 1), GRAFT_SHAPE(6)), 1, 4, 2, 5, 3, 6);
    assert_values(work, graft_slice(x, -1, 0, 3, 2), 1, 3, 4, 6);
    assert_values(work,
                  graft_gather(x, 1, graft_scale(graft_range(work->graph, GRAFT_SHAPE(2, 1)), 7)),
                  1, 6);
    assert_values(work, graft_mean(x, 1 << 0), 2.5f, 3.5f, 4.5f);
    assert_values(work, graft_cast(graft_reduce(x, GRAFT_REDUCE_ARGMAX, 1 << 1), GRAFT_FLOAT32), 2,
                  2);
    assert_values(work, graft_matmul(x, graft_transpose(x, 0, 1)), 14, 32, 32, 77);
}

static void windows_follow_pytorch(void **state)
{
    const bench *work = *state;
    graft_node *x = input(work, GRAFT_SHAPE(1, 1, 5), (float[]){1, -2, 3, -4, -5});
    graft_node *filter = input(work, GRAFT_SHAPE(1, 1, 2), (float[]){1, 10});
    assert_values(work, graft_conv(x, filter, NULL), -19, 28, -37, -54);
    assert_values(
        work,
        graft_conv(x, filter, &(graft_window_params){.stride = {2}, .pad = {1}, .dilation = {2}}),
        -20, -42, -4);
    assert_values(work, graft_max_pool(x, &(graft_window_params){.size = {2}, .ceil = true}), 1, 3,
                  -5);
    assert_values(work,
                  graft_max_pool(x, &(graft_window_params){.size = {2}, .pad = {1}, .ceil = true}),
                  1, 3, -4);
}

static void assignments_see_the_old_values(void **state)
{
    const bench *work = *state;
    graft_array *a = float_array(work->device, GRAFT_SHAPE(2, 2), (float[]){1, 2, 3, 4});
    graft_array *b = float_array(work->device, GRAFT_SHAPE(2, 2), (float[]){0, 0, 0, 0});
    graft_node *old_a = graft_input(work->graph, a);
    graft_assign(a, graft_add(graft_transpose(old_a, 0, 1), graft_input(work->graph, b)));
    graft_assign(b, old_a);
    run_times(work->device, work->graph, 2);
    float values[4];
    assert_done(graft_array_read(a, values, sizeof values, &last_error));
    assert_memory_equal(values, ((float[]){2, 4, 6, 8}), sizeof values);
    assert_done(graft_array_read(b, values, sizeof values, &last_error));
    assert_memory_equal(values, ((float[]){1, 3, 2, 4}), sizeof values);
    assert_refused(graft_array_read(a, values, 12, &last_error), "has 16 bytes, not 12");

    graft_assign(a, graft_scale(old_a, 2));
    assert_refused(graft_program_create(work->device, work->graph, NULL, &last_error),
                   "assigned twice");
    graft_array_free(a);
    graft_array_free(b);
}

static void a_long_chain_compiles(void **state)
{
    const bench *work = *state;
    graft_node *x = input(work, GRAFT_SHAPE(2), (float[]){0, 1});
    for (int i = 0; i < 20000; i++)
        x = graft_shift(graft_scale(graft_add(x, x), 0.5), 1);
    assert_values(work, x, 20000, 20001);
}

static graft_node *bad_node(int which, graft_node *x, graft_node *pictures)
{
    switch (which) {
    case 0: return graft_add(x, graft_transpose(x, 0, 1));
    case 1: return graft_matmul(x, x);
    case 2: return graft_add(x, graft_cast(x, GRAFT_INT32));
    case 3: return graft_reshape(x, GRAFT_SHAPE(4));
    case 4: return graft_slice(x, 1, 1, 4, 1);
    case 5: return graft_transpose(x, 0, 2);
    case 6: return graft_sqrt(graft_cast(x, GRAFT_UINT8));
    case 7: return graft_max_pool(pictures, &(graft_window_params){.size = {4}});
    case 8: return graft_conv(pictures, pictures, &(graft_window_params){.groups = 2});
    default: return graft_broadcast(x, GRAFT_SHAPE(1 << 30, 1 << 30, 2, 3));
    }
}

static void the_first_error_stays_in_the_graph(void **state)
{
    static const char *const messages[] = {"[2, 3] and [3, 2] do not broadcast",
                                           "cannot multiply [2, 3] by [2, 3]",
                                           "mixes float32 and int32",
                                           "cannot reshape [2, 3] to [4]",
                                           "cannot slice 1:4:1",
                                           "has no axis 2",
                                           "sqrt does not take uint8",
                                           "the kernel spans 4",
                                           "in 2 groups do not fit",
                                           "too large"};
    bench *work = *state;
    for (int i = 0; i < (int)LENGTH(messages); i++) {
        graft_graph_free(work->graph);
        work->graph = graft_graph_create(NULL);
        graft_node *x = input(work, GRAFT_SHAPE(2, 3), NULL);
        assert_null(
            graft_add(x, graft_relu(bad_node(i, x, graft_reshape(x, GRAFT_SHAPE(1, 2, 3))))));
        assert_refused(graft_program_create(work->device, work->graph, NULL, &last_error),
                       messages[i]);
    }
}

static void arrays_stay_on_their_device(void **state)
{
    const bench *work = *state;
    graft_device *other = open_device("reference", NULL);
    graft_array *array = float_array(other, GRAFT_SHAPE(2), NULL);
    graft_assign(array, input(work, GRAFT_SHAPE(2), NULL));
    assert_refused(graft_program_create(work->device, work->graph, NULL, &last_error),
                   "on another device");
    assert_refused(graft_array_create(work->device,
                                      &(graft_array_params){.shape = GRAFT_SHAPE((int64_t)1 << 44)},
                                      &last_error),
                   "64.0 TiB");
    graft_device_free(other);
    graft_array_free(array);
}

enum { COUNT = 50, STEPS = 20 };

/* The update rules as PyTorch's manual gives them, in double precision. */
static double expected_weight(bool adam, double weight, const float *gradients)
{
    const double rate = (double)0.01f;
    double first = 0;
    double second = 0;
    for (int64_t step = 1; step <= STEPS; step++) {
        double gradient = (double)gradients[(step - 1) * COUNT] + 0.01 * weight;
        first = 0.9 * first + (adam ? 0.1 : 1) * gradient;
        second = 0.999 * second + 0.001 * gradient * gradient;
        double deviation = sqrt(second / (1 - pow(0.999, (double)step))) + 1e-8;
        weight -= rate * (adam ? first / (1 - pow(0.9, (double)step)) / deviation
                               : gradient + 0.9 * first);
    }
    return weight;
}

static void check_optimizer(const char *device_name, bool adam)
{
    const bench work = {open_device(device_name, NULL), graft_graph_create(NULL)};
    const float *start = random_floats(COUNT);
    float *gradients = random_floats((int64_t)STEPS * COUNT);
    for (int i = 0; i < STEPS * COUNT; i++)
        gradients[i] *= powf(10, (float)-(i % 10));
    graft_optimizer *optimizer = graft_optimizer_parse(
        adam ? "adam(weight_decay=0.01)" : "sgd(0.9, 0.01, nesterov=yes)", &last_error);
    graft_array *weights = float_array(work.device, GRAFT_SHAPE(1, COUNT), start);
    graft_array *counter =
        graft_array_create(work.device, &(graft_array_params){.type = GRAFT_INT32}, NULL);
    graft_node *step = graft_input(work.graph, counter);
    graft_node *gradient = graft_gather(input(&work, GRAFT_SHAPE(STEPS, COUNT), gradients), 0,
                                        graft_reshape(step, GRAFT_SHAPE(1, 1)));
    graft_optimizer_step(
        optimizer, 1, &weights, &gradient,
        &(graft_step_params){graft_constant(work.graph, GRAFT_FLOAT32, 0.01), step});
    graft_assign(counter, graft_shift(step, 1));
    run_times(work.device, work.graph, STEPS);

    float values[COUNT];
    assert_done(graft_array_read(weights, values, sizeof values, &last_error));
    for (int i = 0; i < COUNT; i++)
        assert_near(values[i], expected_weight(adam, (double)start[i], gradients + i), 1e-6);
    graft_optimizer_free(optimizer);
    graft_array_free(weights);
    graft_array_free(counter);
    tear_down(&(void *){(void *)&work});
}

static void optimizers_follow_pytorch_on_given_gradients(void **state)
{
    static const char *const devices[] = {"cpu", "vulkan", "opencl"};
    for (size_t i = 0; i < 2 * LENGTH(devices); i++)
        check_optimizer(devices[i / 2], i % 2);
}

#define WITH_GRAPH(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
RUN_TESTS(WITH_GRAPH(views_and_broadcasting_follow_numpy), WITH_GRAPH(windows_follow_pytorch),
          WITH_GRAPH(assignments_see_the_old_values), WITH_GRAPH(a_long_chain_compiles),
          WITH_GRAPH(the_first_error_stays_in_the_graph), WITH_GRAPH(arrays_stay_on_their_device),
          TEST(optimizers_follow_pytorch_on_given_gradients))
