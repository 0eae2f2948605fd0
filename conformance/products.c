/* Matrix products, convolutions and pooling. */
#include "conformance/suite.h"

#include <math.h>

/* settings: rows, depth, columns, then bits for a transposed left, right and output, then a batch.
 */
static void matmul(trial *test, const int *settings)
{
    graft_layout layouts[3];
    for (int i = 0; i < 3; i++)
        layouts[i] = settings[3] >> i & 1 ? GRAFT_OUTPUTS_LAST : GRAFT_ROW_MAJOR;
    graft_shape left = GRAFT_SHAPE(settings[0], settings[1]);
    graft_node *a =
        uniform(test, settings[4] ? shape_prepend(settings[4], left) : left, layouts[0]);
    expect(test, "the product",
           graft_matmul(a, uniform(test, GRAFT_SHAPE(settings[1], settings[2]), layouts[1])),
           layouts[2]);
}

static void matmul_views(trial *test, const int *settings)
{
    graft_node *a =
        graft_slice(uniform(test, GRAFT_SHAPE(3, 1, 21, 70), GRAFT_ROW_MAJOR), 3, 1, 69, 2);
    graft_node *b =
        graft_slice(uniform(test, GRAFT_SHAPE(5, 40, 57), GRAFT_ROW_MAJOR), 2, 2, 57, 3);
    expect(test, "strided operands", graft_matmul(a, graft_slice(b, 1, 3, 37, 1)), GRAFT_ROW_MAJOR);
    graft_node *row =
        graft_broadcast(uniform(test, GRAFT_SHAPE(1, 12), GRAFT_ROW_MAJOR), GRAFT_SHAPE(34, 12));
    expect(test, "a broadcast operand", graft_matmul(a, row), GRAFT_ROW_MAJOR);
}

enum { NOT_FINITE = 1, ONLY_SMALL_TERMS };

/* settings: the spread of exponents across rows and columns, and along the sum; then a twist. Terms
 * that are each near 1 then come from huge and tiny factors, which no scaling of whole rows can
 * tame. */
static void matmul_ranges(trial *test, const int *settings)
{
    /* Large enough that a GPU would use its matrix units. */
    enum { ROWS = 1032, DEPTH = 520, COLUMNS = 772 };
    float *a = uniform_values(test, GRAFT_SHAPE(ROWS, DEPTH), -1, 1);
    float *b = uniform_values(test, GRAFT_SHAPE(DEPTH, COLUMNS), -1, 1);
    for (int k = 0; k < DEPTH; k++) {
        int along = (int)trial_random(test, 2 * (uint32_t)settings[1] + 1) - settings[1];
        for (int row = 0; row < ROWS; row++)
            a[row * DEPTH + k] =
                ldexpf(a[row * DEPTH + k], along + (row % 7 - 3) * settings[0] / 3);
        for (int column = 0; column < COLUMNS; column++)
            b[k * COLUMNS + column] =
                ldexpf(b[k * COLUMNS + column], (column % 5 - 2) * settings[0] / 2 - along);
    }
    /* In some rows one value dwarfs the rest, and then meets a zero. */
    for (int64_t i = 0; settings[2] == ONLY_SMALL_TERMS && i < ROWS; i++) {
        for (int64_t k = 0; i % 300 == 7 && k < DEPTH; k++)
            a[i * DEPTH + k] =
                k == 3 ? 0x1p41f : a[i * DEPTH + k] / 4 + 0.75f * (float)(k % 2 * 2 - 1);
        b[(int64_t)3 * COLUMNS + i % COLUMNS] = 0;
    }
    if (settings[2] == NOT_FINITE) {
        a[5 * DEPTH + 7] = INFINITY;
        b[9 * COLUMNS + 11] = NAN;
    }
    expect(
        test, "the product",
        graft_matmul(given(test, GRAFT_FLOAT32, GRAFT_SHAPE(ROWS, DEPTH), GRAFT_ROW_MAJOR, a),
                     given(test, GRAFT_FLOAT32, GRAFT_SHAPE(DEPTH, COLUMNS), GRAFT_ROW_MAJOR, b)),
        GRAFT_ROW_MAJOR);
}

enum { FORWARD, FOR_INPUT, FOR_FILTERS };
enum {
    WANTED,
    PLAIN_LAYOUT,
    AXES,
    BATCH,
    CHANNELS,
    SIDE,
    OUTPUTS,
    KERNEL,
    STRIDE,
    PAD,
    DILATION,
    GROUPS,
    CEIL = GROUPS
};

/* With an odd side, the second axis differs in every setting, so that swapped axes show. */
static graft_window_params window_from(const int *settings, graft_shape *pictures,
                                       graft_shape *filters)
{
    graft_window_params window = {.groups = settings[GROUPS], .ceil = settings[CEIL]};
    *pictures = GRAFT_SHAPE(settings[BATCH], settings[CHANNELS]);
    *filters = GRAFT_SHAPE(settings[OUTPUTS], settings[CHANNELS] / max64(settings[GROUPS], 1));
    for (int axis = 0; axis < settings[AXES]; axis++) {
        bool uneven = settings[SIDE] % 2 && axis == 1;
        pictures->sizes[pictures->rank++] = settings[SIDE] + uneven * 2;
        filters->sizes[filters->rank++] = window.size[axis] = settings[KERNEL] + uneven;
        window.stride[axis] = settings[STRIDE] - (uneven && settings[STRIDE] > 1);
        window.pad[axis] = settings[PAD] - (uneven && settings[PAD]);
        window.dilation[axis] = settings[DILATION];
    }
    return window;
}

static void expect_direction(trial *test, const int *settings, graft_node *y,
                             graft_node *const *sources)
{
    graft_layout layout = settings[PLAIN_LAYOUT] ? GRAFT_ROW_MAJOR : GRAFT_CHANNELS_LAST;
    if (settings[WANTED] != FORWARD) {
        graft_node *upstream = uniform(test, graft_node_shape(y), layout);
        graft_gradients(graft_multiply(y, upstream), 1, &sources[settings[WANTED] - FOR_INPUT], &y);
    }
    expect(test, "the result", y,
           settings[WANTED] == FOR_FILTERS && layout ? GRAFT_OUTPUTS_LAST : layout);
}

static void conv(trial *test, const int *settings)
{
    graft_shape pictures;
    graft_shape filters;
    graft_window_params window = window_from(settings, &pictures, &filters);
    graft_node *x =
        uniform(test, pictures, settings[PLAIN_LAYOUT] ? GRAFT_ROW_MAJOR : GRAFT_CHANNELS_LAST);
    graft_node *w =
        uniform(test, filters, settings[PLAIN_LAYOUT] ? GRAFT_ROW_MAJOR : GRAFT_OUTPUTS_LAST);
    expect_direction(test, settings, graft_conv(x, w, &window), (graft_node *[]){x, w});
}

/* Few distinct values make ties, and negative ones show padding that is read as zero. */
static void max_pool(trial *test, const int *settings)
{
    graft_shape pictures;
    graft_shape unused;
    graft_window_params window = window_from(settings, &pictures, &unused);
    float *values = uniform_values(test, pictures, -12, 2);
    for (int64_t i = 0; i < graft_shape_count(&pictures); i++)
        values[i] = i % 97 == 50 && settings[WANTED] == FORWARD ? NAN : floorf(values[i]);
    graft_node *x = given(test, GRAFT_FLOAT32, pictures,
                          settings[PLAIN_LAYOUT] ? GRAFT_ROW_MAJOR : GRAFT_CHANNELS_LAST, values);
    expect_direction(test, settings, graft_max_pool(x, &window), (graft_node *[]){x, x});
}

#define CONV(name, ...)                                                                            \
    {"conv/" name, conv, {FORWARD, __VA_ARGS__}},                                                  \
        {"conv_input_gradient/" name, conv, {FOR_INPUT, __VA_ARGS__}},                             \
    {                                                                                              \
        "conv_filter_gradient/" name, conv,                                                        \
        {                                                                                          \
            FOR_FILTERS, __VA_ARGS__                                                               \
        }                                                                                          \
    }
#define POOL(name, ...)                                                                            \
    {"max_pool/" name, max_pool, {FORWARD, __VA_ARGS__}},                                          \
    {                                                                                              \
        "max_pool_gradient/" name, max_pool,                                                       \
        {                                                                                          \
            FOR_INPUT, __VA_ARGS__                                                                 \
        }                                                                                          \
    }

/* settings: the sizes before, along and after the axis. */
static void transform(trial *test, const int *settings)
{
    const graft_shape shape = GRAFT_SHAPE(settings[0], settings[1], settings[2]);
    graft_node *real = uniform(test, shape, GRAFT_ROW_MAJOR);
    graft_node *imaginary =
        uniform(test, shape, settings[3] ? GRAFT_OUTPUTS_LAST : GRAFT_ROW_MAJOR);
    graft_complex result = graft_fft((graft_complex){real, imaginary}, 1);
    expect(test, "the real part", result.real, GRAFT_ROW_MAJOR);
    expect(test, "the imaginary part", result.imaginary, GRAFT_ROW_MAJOR);
}

const conform_case product_cases[] = {
    {"fft/two", transform, {1, 2, 1}},
    {"fft/rows", transform, {19, 512, 1}},
    {"fft/columns", transform, {2, 128, 37}},
    {"fft/every-radix", transform, {3, 840, 2, true}},
    {"fft/longest", transform, {1, 2048, 3}},
    {"fft/short", transform, {1001, 9, 1}},
    {"matmul/empty", matmul, {0, 3, 4}},
    {"matmul/no-depth", matmul, {3, 0, 4}},
    {"matmul/one", matmul, {1, 1, 1}},
    {"matmul/row", matmul, {1, 784, 128}},
    {"matmul/row-transposed", matmul, {1, 131, 67, 2}},
    {"matmul/column", matmul, {67, 131, 1}},
    {"matmul/outer", matmul, {131, 1, 68}},
    {"matmul/small", matmul, {3, 5, 7}},
    {"matmul/primes", matmul, {67, 131, 37}},
    {"matmul/primes-transposed", matmul, {67, 131, 37, 3}},
    {"matmul/narrow-and-deep", matmul, {37, 1001, 3, 1}},
    {"matmul/even", matmul, {128, 784, 256}},
    {"matmul/left-transposed", matmul, {260, 128, 100, 1}},
    {"matmul/right-transposed", matmul, {128, 100, 260, 2}},
    {"matmul/output-transposed", matmul, {72, 300, 136, 4}},
    {"matmul/unaligned", matmul, {64, 64, 64}},
    {"matmul/under-a-tile", matmul, {127, 31, 63}},
    {"matmul/over-a-tile", matmul, {265, 289, 257}},
    {"matmul/many-tiles", matmul, {1540, 40, 1412}},
    {"matmul/large-primes", matmul, {1031, 523, 769, 3}},
    {"matmul/batched", matmul, {19, 33, 24, 0, 7}},
    {"matmul/views", matmul_views},
    {"matmul/huge-and-tiny-rows", matmul_ranges, {48, 0}},
    {"matmul/huge-times-tiny", matmul_ranges, {0, 50}},
    {"matmul/large-times-small", matmul_ranges, {0, 7}},
    {"matmul/only-small-terms", matmul_ranges, {0, 0, ONLY_SMALL_TERMS}},
    {"matmul/infinity-and-nan", matmul_ranges, {0, 0, NOT_FINITE}},
    {"limits/deep-product", matmul, {5, 100000, 6}},
    /* plain layout, axes, batch, channels, length, outputs, kernel, stride, pad, dilation, groups
     */
    CONV("one", false, 2, 1, 1, 1, 1, 1, 1, 0, 1, 1),
    CONV("one-channel", false, 2, 6, 1, 28, 32, 3, 1, 1, 1, 1),
    CONV("even", false, 2, 8, 32, 14, 64, 3, 1, 1, 1, 1),
    CONV("large", false, 2, 37, 64, 16, 136, 3, 1, 1, 1, 1),
    CONV("primes", true, 2, 3, 5, 11, 7, 3, 1, 2, 1, 1),
    CONV("pointwise", false, 2, 3, 24, 6, 20, 1, 1, 0, 1, 1),
    CONV("strided", false, 2, 2, 8, 13, 12, 5, 3, 2, 1, 1),
    CONV("gaps", true, 2, 2, 3, 10, 4, 2, 3, 0, 1, 1),
    CONV("dilated", false, 2, 2, 4, 12, 6, 3, 2, 3, 2, 1),
    CONV("groups-unaligned", false, 2, 2, 12, 7, 18, 3, 1, 1, 1, 3),
    CONV("depthwise", false, 2, 3, 16, 8, 16, 3, 1, 1, 1, 16),
    CONV("1d", true, 1, 4, 6, 301, 9, 7, 2, 3, 1, 1),
    CONV("3d", false, 3, 2, 4, 5, 8, 2, 1, 1, 1, 1),
    {"limits/deep-filter-gradient", conv, {FOR_FILTERS, false, 2, 300, 1, 28, 4, 3, 1, 1, 1, 1}},
    /* plain layout, axes, batch, channels, length, -, kernel, stride, pad, -, ceil */
    POOL("one", false, 2, 1, 1, 2, 0, 1, 1, 0, 0, false),
    POOL("even", false, 2, 4, 32, 14, 0, 2, 2, 0, 0, false),
    POOL("remainder", false, 2, 2, 5, 11, 0, 3, 3, 0, 0, false),
    POOL("overlapping", true, 2, 2, 3, 20, 0, 3, 1, 0, 0, false),
    POOL("padded-ceil", false, 2, 2, 8, 9, 0, 3, 2, 1, 0, true),
    POOL("gaps-unaligned", false, 1, 3, 4, 50, 0, 2, 3, 1, 0, false),
    POOL("whole", true, 2, 3, 7, 16, 0, 16, 16, 0, 0, false),
    POOL("3d", false, 3, 2, 4, 6, 0, 2, 2, 0, 0, false),
    {0},
};
