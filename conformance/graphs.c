/* Commands together: gradients, fusion, and random graphs. */
#include "conformance/suite.h"

void expect_gradients(trial *test, graft_node *y, size_t count, graft_node *const *sources)
{
    graft_node **gradients = ARENA_NEW(test->memory, graft_node *, count);
    expect(test, "the value", y, GRAFT_ROW_MAJOR);
    graft_gradients(graft_multiply(y, uniform(test, graft_node_shape(y), GRAFT_ROW_MAJOR)), count,
                    sources, gradients);
    for (size_t i = 0; i < count; i++)
        expect(test, arena_format(test->memory, "gradient %zu", i), gradients[i],
               GRAFT_OUTPUTS_LAST);
}

/* settings: the batch, then three widths. */
static void perceptron(trial *test, const int *settings)
{
    graft_node *sources[5] = {
        uniform(test, GRAFT_SHAPE(settings[0], settings[1]), GRAFT_ROW_MAJOR)};
    graft_node *x = sources[0];
    for (int64_t layer = 0; layer < 2; layer++) {
        graft_node *weights = sources[1 + 2 * layer] = uniform(
            test, GRAFT_SHAPE(settings[2 + layer], settings[1 + layer]), GRAFT_OUTPUTS_LAST);
        graft_node *bias = sources[2 + 2 * layer] =
            uniform(test, GRAFT_SHAPE(settings[2 + layer]), GRAFT_ROW_MAJOR);
        x = graft_add(graft_scale(graft_matmul(x, graft_transpose(weights, 0, 1)), 0.25), bias);
        x = layer ? graft_softmax(x, 1) : graft_relu(x);
    }
    expect_gradients(test, x, LENGTH(sources), sources);
}

static void convolutional(trial *test, const int *settings)
{
    graft_node *x = uniform(test, GRAFT_SHAPE(3, 4, 8, 6), GRAFT_ROW_MAJOR);
    graft_node *filters = uniform(test, GRAFT_SHAPE(8, 4, 3, 3), GRAFT_OUTPUTS_LAST);
    graft_node *bias = uniform(test, GRAFT_SHAPE(8, 1, 1), GRAFT_ROW_MAJOR);
    graft_node *y = graft_add(graft_conv(x, filters, &(graft_window_params){.pad = {1, 1}}), bias);
    y = graft_max_pool(y, &(graft_window_params){.size = {2, 2}});
    y = graft_subtract(y, graft_mean(y, 13));
    expect_gradients(test, graft_tanh(graft_reshape(y, GRAFT_SHAPE(3, 96))), 3,
                     (graft_node *[]){x, filters, bias});
}

/* settings: the channels in and out, the pictures' side, and the convolution's stride. */
static void pooled(trial *test, const int *settings)
{
    const graft_shape shape = GRAFT_SHAPE(5, settings[0], settings[2], settings[2] + 1);
    const graft_shape taps = GRAFT_SHAPE(settings[1], settings[0], 3, 3);
    /* Small whole numbers make the sums exact, and tie often. */
    graft_node *x = graft_floor(graft_scale(uniform(test, shape, GRAFT_CHANNELS_LAST), 2));
    graft_node *filters = graft_floor(graft_scale(uniform(test, taps, GRAFT_OUTPUTS_LAST), 2));
    graft_node *y = graft_conv(graft_transpose(x, 2, settings[3] > 1 ? 3 : 2), filters,
                               &(graft_window_params){.stride = {settings[3], 1}, .pad = {1, 1}});
    expect_gradients(test, graft_max_pool(y, &(graft_window_params){.size = {2, 2}}), 1, &filters);
}

static void rearranging(trial *test, const int *settings)
{
    graft_node *x = uniform(test, GRAFT_SHAPE(6, 10), GRAFT_ROW_MAJOR);
    const int32_t indices[] = {4, 0, 4, 2, 9};
    graft_node *y =
        graft_gather(graft_slice(x, 1, 1, 10, 2), 0,
                     given(test, GRAFT_INT32, GRAFT_SHAPE(5, 1), GRAFT_ROW_MAJOR, indices));
    y = graft_reshape(graft_transpose(y, 0, 1), GRAFT_SHAPE(25));
    expect_gradients(
        test, graft_divide(y, graft_sqrt(graft_reduce(graft_exp(y), GRAFT_REDUCE_SUM, 1))), 1, &x);
}

/* settings: the table's rows. */
static void embedding(trial *test, const int *settings)
{
    graft_node *table = uniform(test, GRAFT_SHAPE(settings[0], 6), GRAFT_ROW_MAJOR);
    int32_t indices[13];
    for (size_t i = 0; i < LENGTH(indices); i++)
        indices[i] = i % 3 ? settings[0] - 2 : (int32_t)trial_random(test, 0) % (settings[0] + 9);
    graft_node *rows =
        given(test, GRAFT_INT32, GRAFT_SHAPE(LENGTH(indices), 1), GRAFT_ROW_MAJOR, indices);
    expect_gradients(test, graft_gather(table, 0, rows), 1, &table);
}

static void scattering(trial *test, const int *settings)
{
    graft_node *x = uniform(test, GRAFT_SHAPE(3, 7, 5), GRAFT_CHANNELS_LAST);
    graft_node *places = graft_scale(uniform(test, GRAFT_SHAPE(3, 11, 5), GRAFT_ROW_MAJOR), 8);
    expect_gradients(test, graft_gather(x, 1, graft_cast(places, GRAFT_INT32)), 1, &x);
}

/* Each part is a command that writes its own stretch of one array. */
static void many_parts(trial *test, const int *settings)
{
    graft_node *x = uniform(test, GRAFT_SHAPE(3, 4, 5), GRAFT_CHANNELS_LAST);
    graft_node *parts[] = {x, graft_exp(x), graft_reduce(x, GRAFT_REDUCE_SUM, 2), x,
                           graft_slice(x, 1, 1, 3, 1)};
    expect(test, "the rows", graft_concat(5, (graft_node *[]){x, x, parts[1], x, x}, 0),
           GRAFT_OUTPUTS_LAST);
    expect_gradients(test, graft_tanh(graft_concat(LENGTH(parts), parts, 1)), 1, &x);
}

static void joining(trial *test, const int *settings)
{
    graft_node *x = uniform(test, GRAFT_SHAPE(2, 4, 5, 6), GRAFT_CHANNELS_LAST);
    graft_node *filters = uniform(test, GRAFT_SHAPE(4, 2, 3, 2), GRAFT_OUTPUTS_LAST);
    graft_node *spread = graft_deconv(
        x, filters,
        &(graft_window_params){.stride = {2, 1}, .pad = {1, 0}, .groups = 2, .output_pad = {1, 0}});
    graft_node *pooled = graft_avg_pool(
        spread, &(graft_window_params){{3, 2}, {2, 2}, {1, 0}, .ceil = true, .without_pad = true});
    graft_node *parts[] = {pooled, graft_pad(x, 2, 1, 0, 0.5)};
    expect_gradients(test, graft_permute(graft_concat(2, parts, 3), (int[]){2, 0, 3, 1}), 2,
                     (graft_node *[]){x, filters});
}

enum { POOL_SIZE = 24 };

typedef struct grower {
    trial *test;
    graft_node *sources[POOL_SIZE];
    size_t source_count;
} grower;

static int64_t random_size(grower *state)
{
    static const int64_t sizes[] = {1, 2, 3, 4, 5, 8, 12, 17, 32};
    return sizes[trial_random(state->test, LENGTH(sizes))];
}

static graft_node *new_source(grower *state, graft_shape shape)
{
    graft_node *source = uniform(state->test, shape, (graft_layout)trial_random(state->test, 3));
    if (state->source_count < POOL_SIZE)
        state->sources[state->source_count++] = source;
    return source;
}

/* An earlier node that broadcasts with x, if one is drawn, or else a new input. */
static graft_node *partner(grower *state, const graft_node *x, graft_node *earlier)
{
    graft_shape shape;
    if (shape_join(x->shape, earlier->shape, &shape) && graft_shape_count(&shape) < 20000)
        return earlier;
    shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = trial_random(state->test, 3) ? shape.sizes[axis] : 1;
    return new_source(state, shape);
}

static graft_node *grow_window(grower *state, graft_node *x)
{
    int64_t length = x->shape.sizes[2];
    int size = 1 + (int)trial_random(state->test, (uint32_t)min64(length, 3));
    graft_window_params window = {.size = {size},
                                  .stride = {1 + (int)trial_random(state->test, 2)}};
    window.pad[0] = (int)trial_random(state->test, (uint32_t)size / 2 + 1);
    int64_t outputs = random_size(state);
    graft_node *y = graft_scale(
        graft_conv(x, new_source(state, GRAFT_SHAPE(outputs, x->shape.sizes[1], size)), &window),
        0.25);
    /* Pooling a new input keeps rounding from deciding between near ties. */
    graft_shape wider = GRAFT_SHAPE(1, outputs, graft_node_shape(y).sizes[2] * 2);
    return graft_add(y,
                     graft_max_pool(new_source(state, wider), &(graft_window_params){.size = {2}}));
}

/* Every node keeps three axes and a moderate size. Random draws are separate statements, since C
 * leaves the order of arguments open. */
static graft_node *grow(grower *state, graft_node *x, graft_node *earlier)
{
    const int64_t *sizes = x->shape.sizes;
    int axis = (int)trial_random(state->test, 3);
    int64_t size = random_size(state);
    switch (trial_random(state->test, 16)) {
    case 0: return graft_add(x, partner(state, x, earlier));
    case 1: return graft_subtract(partner(state, x, earlier), x);
    case 2: return graft_multiply(x, partner(state, x, earlier));
    case 3:
        return graft_divide(x, graft_shift(graft_exp(graft_tanh(partner(state, x, earlier))), 1));
    case 4: return graft_apply(GRAFT_OP_MAXIMUM, x, new_source(state, x->shape), NULL);
    case 5: return graft_relu(x);
    case 6: return graft_sigmoid(x);
    case 7: return graft_log(graft_sqrt(graft_shift(graft_multiply(x, x), 1)));
    case 8: return graft_transpose(x, axis, (axis + 1) % 3);
    case 9:
        return graft_reshape(x, axis ? GRAFT_SHAPE(sizes[0], sizes[2], sizes[1])
                                     : GRAFT_SHAPE(sizes[1], 1, sizes[0] * sizes[2]));
    case 10: return graft_slice(x, axis, sizes[axis] / 3, sizes[axis], 1 + size % 2);
    case 11: return graft_mean(x, 1 + trial_random(state->test, 6));
    case 12: return graft_softmax(x, axis);
    case 13: return grow_window(state, x);
    default:
        return graft_scale(graft_matmul(x, new_source(state, GRAFT_SHAPE(1, sizes[2], size))),
                           0.25);
    }
}

/* settings: the number of operations. The case's name seeds it. */
static void random_graph(trial *test, const int *settings)
{
    grower state = {.test = test};
    graft_shape shape = {.rank = 3};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = random_size(&state);
    graft_node *nodes[POOL_SIZE] = {new_source(&state, shape)};
    uint32_t count = 1;
    for (; nodes[count - 1] && count <= (uint32_t)settings[0]; count++) {
        graft_node *x = nodes[trial_random(test, 5) ? count - 1 : trial_random(test, count)];
        graft_node *earlier = nodes[trial_random(test, count)];
        nodes[count] = grow(&state, x, earlier);
    }
    expect(test, "a value on the way", nodes[count / 2], GRAFT_CHANNELS_LAST);
    expect_gradients(test, nodes[count - 1], state.source_count, state.sources);
}

#define RANDOM(tens)                                                                               \
    {"graphs/random-" tens "0", random_graph, {3}},                                                \
        {"graphs/random-" tens "1", random_graph, {6}},                                            \
        {"graphs/random-" tens "2", random_graph, {9}},                                            \
        {"graphs/random-" tens "3", random_graph, {12}},                                           \
    {                                                                                              \
        "graphs/random-" tens "4", random_graph,                                                   \
        {                                                                                          \
            18                                                                                     \
        }                                                                                          \
    }

const conform_case graph_cases[] = {
    {"gradients/one-sample", perceptron, {1, 40, 24, 10}},
    {"gradients/perceptron", perceptron, {32, 200, 100, 10}},
    {"gradients/large-batch", perceptron, {1001, 13, 37, 3}},
    {"gradients/rearranging", rearranging},
    {"gradients/small-table", embedding, {20}},
    {"gradients/large-table", embedding, {300}},
    {"gradients/scattering", scattering},
    {"gradients/joining", joining},
    {"gradients/many-parts", many_parts},
    {"fusion/perceptron", perceptron, {7, 13, 20, 5}, run_fused_and_unfused},
    {"fusion/convolutional", convolutional, {0}, run_fused_and_unfused},
    {"fusion/pooled", pooled, {8, 16, 8, 1}},
    {"fusion/pooled-odd", pooled, {1, 7, 13, 2}},
    {"fusion/random", random_graph, {8}, run_fused_and_unfused},
    RANDOM("1"),
    RANDOM("2"),
    RANDOM("3"),
    {0},
};
