/* A large gather's gradient on a plugin with no scatter command, where the core sorts. */
#include "support.h"

/* `taken` is the indices' shape. */
static void compare_with_cpu(graft_shape shape, int axis, graft_shape taken)
{
    const int64_t count = graft_shape_count(&taken);
    const float *random = random_floats(count);
    const float *sums[2];
    for (int side = 0; side < 2; side++) {
        graft_device *device = open_device(side ? "vulkan" : "cpu", NULL);
        graft_graph *graph = graft_graph_create(&last_error);
        graft_array *array = float_array(device, taken, random);
        graft_node *spread = graft_input(graph, array);
        /* Cubes crowd into the first rows, and half of them are clamped into the very first. */
        graft_node *cubes = graft_multiply(spread, graft_multiply(spread, spread));
        graft_node *places = graft_scale(cubes, 1.01 * (double)shape.sizes[axis]);
        graft_node *x = graft_cast(graft_range(graph, shape), GRAFT_FLOAT32);
        graft_node *y = graft_gather(x, axis, graft_cast(places, GRAFT_INT32));
        graft_node *gradient;
        graft_gradients(graft_multiply(y, graft_floor(graft_scale(spread, 64))), 1, &x, &gradient);
        sums[side] = evaluate(device, graph, gradient);
        graft_graph_free(graph);
        graft_array_free(array);
        graft_device_free(device);
    }
    assert_true(sums[0][0] < -1000);
    for (int64_t i = 0; i < graft_shape_count(&shape); i++)
        assert_near(sums[1][i], sums[0][i], 0);
}

static void rows_are_sorted(void **state)
{
    compare_with_cpu(GRAFT_SHAPE(301, 2), 0, GRAFT_SHAPE(46411, 1));
}

static void elements_are_sorted(void **state)
{
    compare_with_cpu(GRAFT_SHAPE(2, 70001, 2), 1, GRAFT_SHAPE(2, 8192, 2));
}

RUN_TESTS(TEST(rows_are_sorted), TEST(elements_are_sorted))
