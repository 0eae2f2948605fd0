/* Random graphs of the operations that move values about, on short and odd axes, against the
 * reference plugin. All values are small whole numbers, so every sum is exact in any order. */
#include "support.h"

#include <math.h>
#include <stdlib.h>

enum { RANK = 4, LAYOUTS = 3, GRAPHS = 600, STEPS = 3, MOST_PARTS = 9, LARGEST = 6000 };

typedef struct builder {
    graft_device *device;
    graft_graph *graph;
    unsigned short seed[3];
    size_t count;
    graft_node *sources[STEPS + 1];
} builder;

static int below(builder *work, int64_t limit)
{
    return (int)(nrand48(work->seed) % limit);
}

static graft_array *laid_out(builder *work, graft_shape shape, int layout, int64_t lowest,
                             int64_t limit)
{
    const int64_t count = graft_shape_count(&shape);
    float *values = calloc((size_t)count + 1, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(lowest + below(work, limit - lowest));
    graft_array *array = graft_array_create(
        work->device,
        &(graft_array_params){shape, .layout = (graft_layout)layout, .values = values},
        &last_error);
    free(values);
    return array;
}

static graft_node *take_input(builder *work, graft_array *array)
{
    graft_node *node = graft_input(work->graph, array);
    graft_array_free(array);
    return node;
}

static graft_node *numbers(builder *work, graft_shape shape, int64_t lowest, int64_t limit)
{
    return take_input(work, laid_out(work, shape, below(work, LAYOUTS), lowest, limit));
}

static graft_node *source(builder *work, graft_shape shape)
{
    return work->sources[work->count++] = numbers(work, shape, -2, 3);
}

static graft_node *joined(builder *work, graft_node *x, int axis)
{
    const int64_t length = graft_node_shape(x).sizes[axis];
    graft_node *parts[MOST_PARTS] = {x};
    const int count = 2 + below(work, MOST_PARTS - 1);
    for (int i = 1; i < count; i++) {
        const int start = below(work, length);
        parts[i] = graft_slice(i % 3 ? x : graft_scale(x, 2), axis, start,
                               min64(length, start + below(work, 4)), 1);
    }
    return graft_concat((size_t)count, parts, axis);
}

static graft_node *gathered(builder *work, graft_node *x, int axis)
{
    graft_shape shape = graft_node_shape(x);
    const int64_t choices = shape.sizes[axis];
    const bool whole_rows = below(work, 2);
    for (int other = 0; other < RANK; other++)
        shape.sizes[other] = whole_rows || !below(work, 4) ? 1 : shape.sizes[other];
    shape.sizes[axis] = 1 + below(work, 20);
    return graft_gather(x, axis, graft_cast(numbers(work, shape, -1, choices + 2), GRAFT_INT32));
}

static graft_node *windowed(builder *work, graft_node *x)
{
    const graft_shape shape = graft_node_shape(x);
    graft_window_params window = {.groups = (int)shape.sizes[1]};
    const bool pools = !below(work, 3);
    for (int i = 0; i < 2; i++) {
        window.size[i] = 1 + below(work, min64(5, shape.sizes[2 + i]));
        window.stride[i] = 1 + below(work, 4);
        window.pad[i] = below(work, pools ? window.size[i] / 2 + 1 : 7);
        window.dilation[i] =
            (int64_t)window.size[i] * 2 < shape.sizes[2 + i] ? 1 + below(work, 2) : 1;
    }
    if (pools)
        return graft_max_pool(x, &window);
    const int64_t outputs = shape.sizes[1] * (below(work, 4) ? 1 : 2);
    return graft_conv(x, source(work, GRAFT_SHAPE(outputs, 1, window.size[0], window.size[1])),
                      &window);
}

static graft_node *step(builder *work, graft_node *x)
{
    graft_shape shape = graft_node_shape(x);
    const int axis = below(work, RANK);
    const int first = below(work, 3);
    const int second = below(work, 3);
    switch (below(work, 10)) {
    case 0: return graft_pad(x, axis, first, second, 1);
    case 1: return joined(work, x, axis);
    case 2: return gathered(work, x, axis);
    case 3:
        return graft_slice(x, axis, first % shape.sizes[axis], shape.sizes[axis],
                           1 + below(work, 13));
    case 4: return graft_transpose(x, axis, first);
    case 5: return graft_reduce(x, GRAFT_REDUCE_SUM, 1u << axis | 1u << first);
    case 6: shape.sizes[axis] = 1; return graft_multiply(x, source(work, shape));
    case 7:
        shape.sizes[2] = shape.sizes[3];
        shape.sizes[3] = 1 + first;
        return graft_matmul(x, source(work, shape));
    default: return windowed(work, x);
    }
}

typedef graft_node *graph_maker(builder *work, int number);

/* The result, its largest's places and every gradient, in one row. */
static graft_node *random_graph(builder *work, int number)
{
    static const int sizes[] = {1, 2, 2, 3, 3, 4, 5, 8, 9, 17, 35};
    graft_shape shape = {RANK, {LARGEST, 2, 1, 1}};
    while (graft_shape_count(&shape) > LARGEST)
        for (int axis = 0; axis < RANK; axis++)
            shape.sizes[axis] = sizes[below(work, LENGTH(sizes))];
    graft_node *y = source(work, shape);
    for (int i = 0; i < STEPS && graft_shape_count(&shape) <= 2 * (int64_t)LARGEST; i++) {
        y = step(work, y);
        shape = graft_node_shape(y);
    }
    graft_node *results[STEPS + 3] = {
        y,
        graft_cast(graft_reduce(y, GRAFT_REDUCE_ARGMAX, 1u << below(work, RANK)), GRAFT_FLOAT32)};
    graft_gradients(graft_multiply(y, numbers(work, shape, -1, 2)), work->count, work->sources,
                    results + 2);
    for (size_t i = 0; i < work->count + 2; i++) {
        shape = graft_node_shape(results[i]);
        results[i] = graft_reshape(results[i], GRAFT_SHAPE(graft_shape_count(&shape)));
    }
    return graft_concat(work->count + 2, results, 0);
}

static const float *run_graph(graft_device *device, graph_maker *make, int number, int64_t *count)
{
    builder work = {device, graft_graph_create(&last_error), {1, (unsigned short)number, 7}};
    graft_node *result = make(&work, number);
    const graft_shape shape = graft_node_shape(result);
    *count = graft_shape_count(&shape);
    const float *values = evaluate(device, work.graph, result);
    graft_graph_free(work.graph);
    return values;
}

static void match_the_reference(graph_maker *make, long graphs)
{
    graft_device *devices[] = {open_device("reference", NULL), open_device("cpu", NULL),
                               open_device("cpu", "[cpu]\nthreads = 3"),
                               try_device("cpu", "[cpu]\ninstructions = avx2"),
                               open_device("cpu", "[cpu]\ninstructions = baseline")};
    for (int number = 0; number < graphs; number++) {
        int64_t count;
        const float *wanted = run_graph(devices[0], make, number, &count);
        for (size_t which = 1; which < LENGTH(devices); which++) {
            const float *found =
                devices[which] ? run_graph(devices[which], make, number, &count) : NULL;
            for (int64_t i = 0; found && i < count; i++)
                require(found[i] == wanted[i], "graph %d on device %zu: value %d is %g, not %g",
                        number, which, (int)i, (double)found[i], (double)wanted[i]);
        }
    }
    for (size_t i = 0; i < LENGTH(devices); i++)
        graft_device_free(devices[i]);
}

static void random_rearrangements_match_the_reference(void **state)
{
    const char *more = getenv("GRAFT_TEST_GRAPHS");
    match_the_reference(random_graph, more ? strtol(more, NULL, 10) : GRAPHS);
}

/* The rows of a convolution follow its pictures' layout, and a chain slices its results'. */
static graft_node *convolution_and_sum(builder *work, int number)
{
    graft_node *x =
        take_input(work, laid_out(work, GRAFT_SHAPE(24, 4, 14, 14), number % LAYOUTS, -2, 3));
    graft_node *y =
        graft_conv(x, source(work, GRAFT_SHAPE(16, 4, 3, 3)), &(graft_window_params){0});
    graft_array *kept = laid_out(work, graft_node_shape(y), number / LAYOUTS, 0, 1);
    graft_assign(kept, y);
    graft_array_free(kept);
    return graft_reduce(y, GRAFT_REDUCE_SUM, 1u << 1);
}

static void chains_slice_convolutions_of_any_layouts(void **state)
{
    match_the_reference(convolution_and_sum, (long)LAYOUTS * LAYOUTS);
}

RUN_TESTS(TEST(random_rearrangements_match_the_reference),
          TEST(chains_slice_convolutions_of_any_layouts))
