/* Maps, gathers, generators and reductions. */
#include "conformance/suite.h"

#include <float.h>
#include <math.h>

#define EXPECT(name, node) expect(test, name, node, GRAFT_ROW_MAJOR)

/* settings: a rank, then the sizes. */
static graft_shape shape_from(const int *settings)
{
    graft_shape shape = {.rank = settings[0]};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = settings[1 + axis];
    return shape;
}

static void expect_ops(trial *test, graft_op first, graft_op last, graft_node *a, graft_node *b)
{
    for (graft_op op = first; op <= last; op++)
        EXPECT(op_name(op), graft_apply(op, a, b, NULL));
}

static void arithmetic(trial *test, const int *settings)
{
    graft_node *a = uniform(test, shape_from(settings), GRAFT_ROW_MAJOR);
    graft_node *b = uniform(test, shape_from(settings), GRAFT_ROW_MAJOR);
    expect_ops(test, GRAFT_OP_ADD, GRAFT_OP_MAXIMUM, a, b);
    expect_ops(test, GRAFT_OP_LESS, GRAFT_OP_EQUAL, a, b);
    EXPECT("select", graft_select(graft_less(a, b), a, node_like(a, 0.25)));
}

/* settings: the op, and the range of powers of two. */
static void function(trial *test, const int *settings)
{
    graft_shape shape = GRAFT_SHAPE(20011);
    float *values = uniform_values(test, shape, settings[1], settings[2]);
    bool signs = settings[0] != GRAFT_OP_LOG && settings[0] != GRAFT_OP_SQRT;
    for (int64_t i = 0; i < shape.sizes[0]; i++)
        values[i] = exp2f(i % 3 ? values[i] : values[i] / 64) * (signs && i % 2 ? -1.0f : 1.0f);
    expect_ops(test, (graft_op)settings[0], (graft_op)settings[0],
               given(test, GRAFT_FLOAT32, shape, GRAFT_ROW_MAJOR, values), NULL);
}

static graft_node *extreme_floats(trial *test)
{
    static const float sizes[] = {
        0,   1e-30f, 1e-7f,         0.5f,          1,     13,      44.5f,    87, 89, 104, 255.5f,
        256, 10000,  2147483648.0f, 4294967296.0f, 1e30f, FLT_MAX, INFINITY, NAN};
    float values[2 * LENGTH(sizes)];
    for (size_t i = 0; i < LENGTH(values); i++)
        values[i] = i % 2 ? -sizes[i / 2] : sizes[i / 2];
    return given(test, GRAFT_FLOAT32, GRAFT_SHAPE(LENGTH(values)), GRAFT_ROW_MAJOR, values);
}

static graft_node *as_column(graft_node *x)
{
    return graft_reshape(x, GRAFT_SHAPE(graft_node_shape(x).sizes[0], 1));
}

static void extremes(trial *test, const int *settings)
{
    graft_node *x = extreme_floats(test);
    expect_ops(test, GRAFT_OP_EXP, GRAFT_OP_ROUND, x, NULL);
    expect_ops(test, GRAFT_OP_ADD, GRAFT_OP_MULTIPLY, x, as_column(x));
    expect_ops(test, GRAFT_OP_MINIMUM, GRAFT_OP_MAXIMUM, x, as_column(x));
    expect_ops(test, GRAFT_OP_LESS, GRAFT_OP_EQUAL, x, as_column(x));
}

static void saturation(trial *test, const int *settings)
{
    static const float values[] = {0, 13, -13, 44.5f, -44.5f, 89, -89, 10000, -10000};
    graft_node *x =
        given(test, GRAFT_FLOAT32, GRAFT_SHAPE(LENGTH(values)), GRAFT_ROW_MAJOR, values);
    graft_node *activations[] = {graft_tanh(x), graft_sigmoid(x), graft_relu(x),
                                 graft_softmax(x, 0)};
    for (size_t i = 0; i < LENGTH(activations); i++) {
        graft_node *gradient;
        graft_gradients(graft_multiply(activations[i],
                                       uniform(test, GRAFT_SHAPE(LENGTH(values)), GRAFT_ROW_MAJOR)),
                        1, &x, &gradient);
        EXPECT("an activation", activations[i]);
        EXPECT("its gradient", gradient);
    }
}

static graft_node *edge_words(trial *test, graft_type type)
{
    static const uint32_t words[] = {0,          1,          2,          31,         32,
                                     33,         255,        256,        16777217,   0x7fffffff,
                                     0x80000000, 0x80000001, 0x9e3779b9, 0xfffffffe, 0xffffffff};
    return given(test, type, GRAFT_SHAPE(LENGTH(words)), GRAFT_ROW_MAJOR, words);
}

static void integers(trial *test, const int *settings)
{
    graft_node *a = edge_words(test, (graft_type)settings[0]);
    expect_ops(test, GRAFT_OP_ADD, GRAFT_OP_MULTIPLY, a, as_column(a));
    expect_ops(test, GRAFT_OP_MINIMUM, GRAFT_OP_MAXIMUM, a, as_column(a));
    expect_ops(test, GRAFT_OP_LESS, GRAFT_OP_EQUAL, a, as_column(a));
    expect_ops(test, GRAFT_OP_AND, GRAFT_OP_SHIFT_RIGHT, a, as_column(a));
}

static void casts(trial *test, const int *settings)
{
    graft_node *sources[] = {extreme_floats(test), edge_words(test, GRAFT_INT32),
                             edge_words(test, GRAFT_UINT32),
                             random_words(test, GRAFT_UINT8, GRAFT_SHAPE(settings[0]))};
    for (size_t from = 0; from < LENGTH(sources); from++)
        for (graft_type to = GRAFT_FLOAT32; to <= GRAFT_UINT8; to++)
            EXPECT(arena_format(test->memory, "%s to %s", type_name(graft_node_type(sources[from])),
                                type_name(to)),
                   graft_cast(sources[from], to));
}

static void views(trial *test, const int *settings)
{
    graft_shape shape = shape_from(settings);
    graft_node *x = uniform(test, shape, GRAFT_CHANNELS_LAST);
    EXPECT("a change of layout", x);
    expect(test, "a strided store", x, GRAFT_OUTPUTS_LAST);
    EXPECT("a transpose", graft_transpose(x, 0, -1));
    EXPECT("a slice", graft_slice(graft_slice(x, -1, 1, shape.sizes[shape.rank - 1], 2), 0, 1,
                                  shape.sizes[0], 1));
    EXPECT("a broadcast", graft_add(graft_slice(x, 1, 1, 2, 1), graft_slice(x, -1, 0, 1, 1)));
    EXPECT("indices", graft_transpose(graft_range(test->graph, shape), 0, 1));
    EXPECT("transposed bytes", graft_transpose(random_words(test, GRAFT_UINT8, shape), 0, -1));
    EXPECT("a constant", node_like(x, -1.5));
}

static graft_node *indices_for(trial *test, graft_shape shape, int64_t choices)
{
    int32_t *indices = ARENA_NEW(test->memory, int32_t, graft_shape_count(&shape));
    for (int64_t i = 0; i < graft_shape_count(&shape); i++)
        indices[i] = i % 11 == 3 ? (int32_t)trial_random(test, 0)
                                 : (int32_t)trial_random(test, (uint32_t)choices + 2) - 1;
    return given(test, GRAFT_INT32, shape, GRAFT_ROW_MAJOR, indices);
}

/* settings: the source's rows and columns, and how many are taken. Some indices are out of range.
 */
static void gather(trial *test, const int *settings)
{
    graft_shape shape = GRAFT_SHAPE(settings[0], settings[1]);
    graft_node *x = uniform(test, shape, GRAFT_ROW_MAJOR);
    graft_node *rows = indices_for(test, GRAFT_SHAPE(settings[2], 1), settings[0]);
    EXPECT("rows", graft_gather(x, 0, rows));
    EXPECT(
        "rows of bytes",
        graft_cast(graft_gather(random_words(test, GRAFT_UINT8, shape), 0, rows), GRAFT_FLOAT32));
    EXPECT("one row", graft_gather(x, 0, indices_for(test, GRAFT_SHAPE(1, 1), settings[0])));
    EXPECT(
        "elements",
        graft_gather(x, 1, indices_for(test, GRAFT_SHAPE(settings[0], settings[2]), settings[1])));
    EXPECT("through two indices",
           graft_gather(
               x, 0,
               graft_gather(rows, 0, indices_for(test, GRAFT_SHAPE(3, settings[1]), settings[2]))));
}

/* The known-answer vectors that Random123 publishes for philox4x32 with 10 rounds. */
static void philox_vectors(trial *test, const int *settings)
{
    static const uint32_t inputs[6][3] = {{0, 0xffffffff, 0x243f6a88}, {0, 0xffffffff, 0x85a308d3},
                                          {0, 0xffffffff, 0x13198a2e}, {0, 0xffffffff, 0x03707344},
                                          {0, 0xffffffff, 0xa4093822}, {0, 0xffffffff, 0x299f31d0}};
    static const uint32_t outputs[4][3] = {{0x6627e8d5, 0x408f276d, 0xd16cfe09},
                                           {0xe169c58d, 0x41c83b0e, 0x94fdcceb},
                                           {0xbc57ac4c, 0xa20bc7c6, 0x5001e420},
                                           {0x9b00dbd8, 0x6d5451fd, 0x24126ea1}};
    graft_node *all = given(test, GRAFT_UINT32, GRAFT_SHAPE(6, 3), GRAFT_ROW_MAJOR, inputs);
    graft_node *words[6];
    for (int i = 0; i < 6; i++)
        words[i] = graft_slice(all, 0, i, i + 1, 1);
    for (int word = 0; word < 4; word++)
        expect_known(test, "philox", graft_philox(words, words + 4, word), outputs[word]);
}

static graft_node *xor_shifted(graft_node *x, graft_op shift, int by)
{
    return graft_apply(GRAFT_OP_XOR, x, graft_apply(shift, x, node_like(x, by), NULL), NULL);
}

/* Marsaglia's xorshift128 from his own seed, built from the bit operations. */
static void xorshift_vectors(trial *test, const int *settings)
{
    static const uint32_t seed[] = {123456789, 362436069, 521288629, 88675123};
    static const uint32_t outputs[] = {3701687786, 458299110, 2500872618};
    graft_node *state = given(test, GRAFT_UINT32, GRAFT_SHAPE(4), GRAFT_ROW_MAJOR, seed);
    graft_node *last = graft_slice(state, 0, 3, 4, 1);
    for (int i = 0; i < 3; i++) {
        graft_node *mixed =
            xor_shifted(graft_slice(state, 0, i, i + 1, 1), GRAFT_OP_SHIFT_LEFT, 11);
        last = graft_apply(GRAFT_OP_XOR, xor_shifted(last, GRAFT_OP_SHIFT_RIGHT, 19),
                           xor_shifted(mixed, GRAFT_OP_SHIFT_RIGHT, 8), NULL);
        expect_known(test, "xorshift128", last, &outputs[i]);
    }
}

static void philox_stream(trial *test, const int *settings)
{
    graft_shape shape = shape_from(settings);
    graft_node *counter[] = {graft_range(test->graph, shape_rest(shape)),
                             node_positions(test->graph, shape, 0),
                             random_words(test, GRAFT_INT32, GRAFT_SHAPE(1)),
                             graft_constant(test->graph, GRAFT_UINT32, 7)};
    graft_node *key[] = {random_words(test, GRAFT_UINT32, GRAFT_SHAPE(1)), counter[3]};
    expect(test, "philox", graft_philox(counter, key, 1), GRAFT_CHANNELS_LAST);
}

static void expect_reductions(trial *test, graft_node *x, uint32_t axes)
{
    static const char *const names[] = {NULL, "sum", "max", "min", "argmax"};
    for (graft_reducer reducer = GRAFT_REDUCE_SUM; reducer <= GRAFT_REDUCE_ARGMAX; reducer++)
        EXPECT(names[reducer], graft_reduce(x, reducer, axes));
}

/* settings: the axes, the layout, the shape. */
static void reduce(trial *test, const int *settings)
{
    expect_reductions(test, uniform(test, shape_from(settings + 2), (graft_layout)settings[1]),
                      (uint32_t)settings[0]);
}

static void reduce_views(trial *test, const int *settings)
{
    graft_node *x = uniform(test, GRAFT_SHAPE(37, 90), GRAFT_ROW_MAJOR);
    expect_reductions(test, graft_slice(graft_transpose(x, 0, 1), 0, 3, 88, 4), 1 << 0);
    expect_reductions(test, graft_broadcast(graft_slice(x, 1, 5, 6, 1), GRAFT_SHAPE(37, 21)),
                      1 << 1);
    EXPECT("a sum of products",
           graft_sqrt(graft_reduce(graft_multiply(x, x), GRAFT_REDUCE_SUM, 1 << 1)));
    EXPECT("an empty sum", graft_reduce(graft_slice(x, 1, 2, 2, 1), GRAFT_REDUCE_SUM, 1 << 1));
}

/* settings: the length. Rows of ties, zeros of both signs, infinities and NaN. */
static void reduce_extremes(trial *test, const int *settings)
{
    static const float commons[] = {1, -0.0f, -INFINITY, -INFINITY, 1, 1};
    static const float rarities[] = {2, 0, -INFINITY, -1e38f, INFINITY, NAN};
    int64_t length = settings[0];
    float *values = ARENA_NEW(test->memory, float, (int64_t)LENGTH(commons) * length);
    for (int64_t i = 0; i < (int64_t)LENGTH(commons) * length; i++)
        values[i] =
            i % length % (length / 3) == length / 4 ? rarities[i / length] : commons[i / length];
    for (graft_layout layout = GRAFT_ROW_MAJOR; layout <= GRAFT_OUTPUTS_LAST; layout += 2)
        expect_reductions(
            test, given(test, GRAFT_FLOAT32, GRAFT_SHAPE(LENGTH(commons), length), layout, values),
            1 << 1);
}

const conform_case elementwise_cases[] = {
    {"map/empty", arithmetic, {2, 3, 0}},
    {"map/scalar", arithmetic, {0}},
    {"map/prime", arithmetic, {1, 1031}},
    {"map/even", arithmetic, {2, 64, 128}},
    {"map/unaligned", arithmetic, {2, 48, 64}},
    {"map/sqrt", function, {GRAFT_OP_SQRT, -120, 120}},
    {"map/exp", function, {GRAFT_OP_EXP, -30, 7}},
    {"map/expm1", function, {GRAFT_OP_EXPM1, -60, 7}},
    {"map/log", function, {GRAFT_OP_LOG, -120, 120}},
    {"map/tanh", function, {GRAFT_OP_TANH, -60, 7}},
    {"map/log1p", function, {GRAFT_OP_LOG1P, -60, 120}},
    {"map/erf", function, {GRAFT_OP_ERF, -20, 4}},
    {"map/sin", function, {GRAFT_OP_SIN, -20, 127}},
    {"map/cos", function, {GRAFT_OP_COS, -10, 40}},
    {"map/atan", function, {GRAFT_OP_ATAN, -30, 30}},
    {"map/floor", function, {GRAFT_OP_FLOOR, -4, 34}},
    {"map/round", function, {GRAFT_OP_ROUND, -4, 34}},
    {"map/extremes", extremes},
    {"map/saturation", saturation},
    {"map/int32", integers, {GRAFT_INT32}},
    {"map/uint32", integers, {GRAFT_UINT32}},
    {"map/casts", casts, {1024}},
    {"map/casts-unaligned", casts, {259}},
    {"map/views-prime", views, {3, 5, 7, 11}},
    {"map/views-even", views, {4, 4, 32, 6, 16}},
    {"map/views-rank-8", views, {8, 2, 3, 2, 2, 1, 3, 2, 4}},
    {"gather/one", gather, {1, 1, 1}},
    {"gather/prime", gather, {13, 37, 29}},
    {"gather/even", gather, {100, 784, 32}},
    {"random/philox-vectors", philox_vectors},
    {"random/xorshift128-vectors", xorshift_vectors},
    {"random/philox-prime", philox_stream, {3, 7, 5, 13}},
    {"random/philox-even", philox_stream, {3, 16, 32, 20}},
    {"reduce/two", reduce, {1, GRAFT_ROW_MAJOR, 1, 2}},
    {"reduce/all", reduce, {3, GRAFT_ROW_MAJOR, 2, 331, 257}},
    {"reduce/short-rows", reduce, {2, GRAFT_ROW_MAJOR, 2, 301, 10}},
    {"reduce/long-rows", reduce, {2, GRAFT_ROW_MAJOR, 2, 5, 70000}},
    {"reduce/rows-unaligned", reduce, {2, GRAFT_ROW_MAJOR, 2, 33, 1028}},
    {"reduce/columns", reduce, {1, GRAFT_ROW_MAJOR, 2, 128, 256}},
    {"reduce/long-columns", reduce, {1, GRAFT_ROW_MAJOR, 2, 30011, 12}},
    {"reduce/wide-columns", reduce, {1, GRAFT_ROW_MAJOR, 2, 3, 5003}},
    {"reduce/channels-first", reduce, {13, GRAFT_ROW_MAJOR, 4, 19, 5, 7, 9}},
    {"reduce/channels-last", reduce, {13, GRAFT_CHANNELS_LAST, 4, 16, 64, 9, 8}},
    {"reduce/alternate-axes", reduce, {10, GRAFT_OUTPUTS_LAST, 5, 3, 17, 4, 5, 2}},
    {"reduce/views", reduce_views},
    {"reduce/extremes", reduce_extremes, {19}},
    {"reduce/extremes-long", reduce_extremes, {100003}},
    {0},
};
