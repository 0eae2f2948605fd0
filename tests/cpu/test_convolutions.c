/* The cpu plugin's convolutions, against sums in double precision, on every instruction set. */
#include "support.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { PICTURES, FILTERS, OUTPUTS, TENSORS, MOST_SETS = 3 };

/* One of the three tensors is computed from the other two: the outputs, or else a gradient. */
typedef struct problem {
    int64_t samples, channels, height, width, outputs;
    int pad, size, stride, groups;
    bool planar;
    graft_shape shapes[TENSORS];
    float *values[TENSORS];
} problem;

typedef struct sums {
    double *exact, *sizes;
    float *plain; /* added one after another, in float32 */
    int64_t count, terms;
} sums;

static int64_t side_of(const problem *task, int64_t side)
{
    return (side + task->pad + task->pad - task->size) / task->stride + 1;
}

static problem filled(problem task)
{
    task.size = task.size ? task.size : 3;
    task.stride = task.stride ? task.stride : 1;
    task.groups = task.groups ? task.groups : 1;
    task.shapes[PICTURES] = GRAFT_SHAPE(task.samples, task.channels, task.height, task.width);
    task.shapes[FILTERS] =
        GRAFT_SHAPE(task.outputs, task.channels / task.groups, task.size, task.size);
    task.shapes[OUTPUTS] = GRAFT_SHAPE(task.samples, task.outputs, side_of(&task, task.height),
                                       side_of(&task, task.width));
    for (int i = 0; i < TENSORS; i++)
        task.values[i] = random_floats(graft_shape_count(&task.shapes[i]));
    return task;
}

/* `place` is the output's, as [sample, filter, y, x]. */
static void add_terms(const problem *task, int wanted, int64_t output, const int64_t *place,
                      sums *into)
{
    const int64_t inner = task->shapes[FILTERS].sizes[1];
    const int64_t filter = place[1];
    const int64_t top = place[2] * task->stride - task->pad;
    const int64_t left = place[3] * task->stride - task->pad;
    const int64_t first =
        place[0] * task->channels + filter * task->groups / max64(task->outputs, 1) * inner;
    const float *a = task->values[(wanted + 1) % TENSORS];
    const float *b = task->values[(wanted + 2) % TENSORS];
    for (int64_t y = max64(top, 0); y < min64(top + task->size, task->height); y++) {
        for (int64_t x = max64(left, 0); x < min64(left + task->size, task->width); x++) {
            for (int64_t channel = 0; channel < inner; channel++) {
                const int64_t at[] = {
                    ((first + channel) * task->height + y) * task->width + x,
                    ((filter * inner + channel) * task->size + y - top) * task->size + x - left,
                    output};
                const double term =
                    (double)a[at[(wanted + 1) % TENSORS]] * (double)b[at[(wanted + 2) % TENSORS]];
                into->exact[at[wanted]] += term;
                into->sizes[at[wanted]] += fabs(term);
                into->plain[at[wanted]] = (float)((double)into->plain[at[wanted]] + term);
            }
        }
    }
}

static void next_place(const graft_shape *shape, int64_t *place)
{
    for (int axis = 3; axis >= 0 && ++place[axis] == shape->sizes[axis]; axis--)
        place[axis] = 0;
}

static sums sum_slowly(const problem *task, int wanted)
{
    const int64_t count = graft_shape_count(&task->shapes[wanted]);
    const int64_t outputs = graft_shape_count(&task->shapes[OUTPUTS]);
    const int64_t taps = (int64_t)task->size * task->size;
    const int64_t terms[] = {taps * task->outputs / task->groups,
                             task->samples * side_of(task, task->height) *
                                 side_of(task, task->width),
                             taps * task->channels / task->groups};
    sums out = {ARENA_NEW(&test_memory, double, count), ARENA_NEW(&test_memory, double, count),
                ARENA_NEW(&test_memory, float, count), count, terms[wanted]};
    int64_t place[4] = {0};
    for (int64_t output = 0; output < outputs; output++, next_place(&task->shapes[OUTPUTS], place))
        add_terms(task, wanted, output, place, &out);
    return out;
}

static float *convolve(graft_device *device, const problem *task, int wanted)
{
    graft_graph *graph = graft_graph_create(&last_error);
    graft_array *arrays[TENSORS + 1];
    graft_node *nodes[TENSORS];
    for (int i = 0; i <= TENSORS; i++) {
        const int tensor = i < TENSORS ? i : wanted;
        const graft_layout layout = tensor == FILTERS ? GRAFT_OUTPUTS_LAST : GRAFT_CHANNELS_LAST;
        arrays[i] = graft_array_create(
            device,
            &(graft_array_params){task->shapes[tensor],
                                  .layout = task->planar ? GRAFT_ROW_MAJOR : layout,
                                  .values = task->values[tensor]},
            &last_error);
        nodes[tensor] = i < TENSORS ? graft_input(graph, arrays[i]) : nodes[tensor];
    }
    graft_node *result = graft_conv(nodes[PICTURES], nodes[FILTERS],
                                    &(graft_window_params){.stride = {task->stride, task->stride},
                                                           .pad = {task->pad, task->pad},
                                                           .groups = task->groups});
    if (wanted != OUTPUTS)
        graft_gradients(graft_multiply(result, nodes[OUTPUTS]), 1, &nodes[wanted], &result);
    graft_assign(arrays[TENSORS], result);
    run_times(device, graph, 1);
    const int64_t count = graft_shape_count(&task->shapes[wanted]);
    float *values = ARENA_NEW(&test_memory, float, count);
    assert_done(
        graft_array_read(arrays[TENSORS], values, (size_t)count * sizeof *values, &last_error));
    for (int i = 0; i <= TENSORS; i++)
        graft_array_free(arrays[i]);
    graft_graph_free(graph);
    return values;
}

/* The conformance suite's bound. */
static void check_elements(const problem *task, const char *name, const sums *wanted,
                           const float *values)
{
    const double terms = (double)wanted->terms;
    const double roundings = (3 + fmin(terms, 2 * sqrt(terms))) * 0x1p-24;
    for (int64_t i = 0; i < wanted->count; i++) {
        const double got = (double)values[i];
        const double exact = wanted->exact[i];
        const bool agrees = isfinite(exact) ? fabs(got - exact) <= roundings * wanted->sizes[i] +
                                                                       terms * (double)FLT_MIN
                            : isnan(exact) ? isnan(got)
                                           : got == exact;
        require(agrees,
                "%s, %d x %d x %d x %d to %d, size %d, pad %d, stride %d: element %d is %.9g; "
                "expected %.9g",
                name, (int)task->samples, (int)task->channels, (int)task->height, (int)task->width,
                (int)task->outputs, task->size, task->pad, task->stride, (int)i, got, exact);
    }
}

static void check_everywhere(const problem *task, const char *name)
{
    static const char *const sets[] = {"baseline", "avx2", "avx512"};
    for (int wanted = 0; wanted < TENSORS; wanted++) {
        const sums slow = sum_slowly(task, wanted);
        for (size_t set = 0; set < LENGTH(sets); set++) {
            graft_device *device =
                try_device("cpu", FORMAT("[cpu]\ninstructions = %s\nblas = no", sets[set]));
            assert_done(device || set);
            if (device)
                check_elements(task, FORMAT("%s, tensor %d, %s", name, wanted, sets[set]), &slow,
                               convolve(device, task, wanted));
            graft_device_free(device);
        }
    }
}

static double typical_error(const sums *wanted, const float *values)
{
    double errors = 0;
    double squares = 0;
    for (int64_t i = 0; i < wanted->count; i++) {
        errors += pow((double)values[i] - wanted->exact[i], 2);
        squares += pow(wanted->exact[i], 2);
    }
    return sqrt(errors / squares);
}

/* Planar pictures take the direct kernel, and channels-last ones Winograd's. */
static void winograd_errs_no_more_than_a_plain_sum(void **state)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        skip();
#endif
    graft_device *device = open_device("cpu", NULL);
    for (int64_t channels = 32; channels <= 128; channels *= 2) {
        problem task = filled((problem){2, channels, 16, 16, channels, 1});
        for (int wanted = 0; wanted < TENSORS; wanted++) {
            const sums slow = sum_slowly(&task, wanted);
            const float *values[2];
            for (int i = 0; i < 2; i++) {
                task.planar = i;
                values[i] = convolve(device, &task, wanted);
            }
            const double plain = typical_error(&slow, slow.plain);
            print_message("# %d channels, tensor %d: Winograd %.3g, direct %.3g, plain %.3g\n",
                          (int)channels, wanted, typical_error(&slow, values[0]),
                          typical_error(&slow, values[1]), plain);
            assert_memory_not_equal(values[0], values[1], (size_t)slow.count * sizeof(float));
            assert_true(typical_error(&slow, values[0]) <= plain);
        }
    }
    graft_device_free(device);
}

/* A value, and its place among [first, second, y, x]. */
typedef float twist(int tensor, const int64_t *at, float value);

static float hot_pixels(int tensor, const int64_t *at, float value)
{
    return tensor != FILTERS && at[2] == 3 + tensor && at[3] == 6 - tensor ? value * 1e7f : value;
}

static float lone_outliers(int tensor, const int64_t *at, float value)
{
    const bool outlier = at[0] == 1 && at[1] == 5 + tensor && at[2] == 2 && at[3] == 2;
    return outlier ? 1e9f : tensor == OUTPUTS && value < 0 ? 0 : value;
}

static float blank_halves(int tensor, const int64_t *at, float value)
{
    return tensor == FILTERS || (at[3] < 6) == (tensor == PICTURES) ? value : 0;
}

static float masked_filters(int tensor, const int64_t *at, float value)
{
    return tensor == FILTERS && at[2] * 3 + at[3] > 3 ? 0 : value;
}

static float identity_filters(int tensor, const int64_t *at, float value)
{
    return tensor == FILTERS ? (float)(at[0] == at[1] && at[2] == 1 && at[3] == 1)
                             : value * value * value;
}

static float huge_times_tiny(int tensor, const int64_t *at, float value)
{
    const int exponent = (int)(at[1] % 5 - 2) * 20;
    return tensor == OUTPUTS ? value : ldexpf(value, tensor == FILTERS ? -exponent : exponent);
}

/* A huge channel with tiny weights must not hide the hot pixel. */
static float hidden_hot_pixels(int tensor, const int64_t *at, float value)
{
    return at[1] || tensor == OUTPUTS ? hot_pixels(tensor, at, value)
                                      : value * (tensor == FILTERS ? 1e-12f : 1e12f);
}

static float rare_channels(int tensor, const int64_t *at, float value)
{
    return tensor == FILTERS ? value : value > (at[1] % 4 ? 0 : 0.99f) ? value : 0;
}

static float near_overflow(int tensor, const int64_t *at, float value)
{
    return value * (tensor == PICTURES ? 3e38f : 1e-5f);
}

/* Padding may be skipped or multiplied, so these stay clear of the edges. */
static float not_finite(int tensor, const int64_t *at, float value)
{
    if (tensor == FILTERS || at[1] != 3 + tensor || at[2] != 4 || at[3] != 5 || at[0] > 1)
        return tensor == PICTURES && value < 0 ? 0 : value;
    return at[0] ? (tensor == PICTURES ? value : NAN) : INFINITY;
}

static void winograd_bounds_every_element_of_uneven_data(void **state)
{
#define NAMED(function)                                                                            \
    {                                                                                              \
#function, function                                                                        \
    }
    static const struct {
        const char *name;
        twist *change;
    } twists[] = {NAMED(hot_pixels),        NAMED(lone_outliers),    NAMED(blank_halves),
                  NAMED(masked_filters),    NAMED(identity_filters), NAMED(huge_times_tiny),
                  NAMED(hidden_hot_pixels), NAMED(rare_channels),    NAMED(near_overflow),
                  NAMED(not_finite)};
    for (size_t row = 0; row < LENGTH(twists); row++) {
        const problem task = filled((problem){4, 35, 10, 12, 33, 1});
        for (int tensor = 0; tensor < TENSORS; tensor++) {
            int64_t at[4] = {0};
            for (int64_t i = 0; i < graft_shape_count(&task.shapes[tensor]); i++) {
                task.values[tensor][i] = twists[row].change(tensor, at, task.values[tensor][i]);
                next_place(&task.shapes[tensor], at);
            }
        }
        check_everywhere(&task, twists[row].name);
    }
}

static void winograd_takes_any_edges_and_blocks(void **state)
{
    static const problem tasks[] = {
        {1, 32, 23, 31, 70, 1},  {13, 40, 7, 7, 32, 1}, {2, 130, 10, 26, 33, 0},
        {2, 33, 10, 14, 140, 2}, {50, 48, 2, 4, 48, 1}, {26, 32, 16, 16, 32, 1},
    };
    for (size_t i = 0; i < LENGTH(tasks); i++) {
        const problem task = filled(tasks[i]);
        check_everywhere(&task, "edges");
    }
}

/* Vectors then run along the picture: in the filter gradient, along its sum. */
static void few_channels_on_wide_pictures(void **state)
{
    for (int planar = 0; planar < 2; planar++) {
        const problem task = filled((problem){3, 3, 90, 141, 2, planar, .planar = planar});
        check_everywhere(&task, "few channels");
    }
}

static void random_convolutions_are_right(void **state)
{
    unsigned short seed[3] = {8};
#define UP_TO(most) (1 + (int)(nrand48(seed) % (most)))
    for (int turn = 0; turn < 40; turn++) {
        problem task = {0};
        task.groups = turn % 4 ? 1 : UP_TO(20);
        task.size = UP_TO(4);
        task.stride = UP_TO(3);
        task.pad = UP_TO(task.size + 1) - 1;
        task.samples = UP_TO(5);
        task.channels = (int64_t)task.groups * UP_TO(task.groups > 1 ? 2 : turn % 2 ? 4 : 20);
        task.outputs = (int64_t)task.groups * UP_TO(task.groups > 1 ? 2 : turn % 3 ? 4 : 40);
        task.height = task.size + UP_TO(9) - 1;
        task.width = task.size + UP_TO(50) - 1;
        task.planar = UP_TO(3) == 1;
        task = filled(task);
        check_everywhere(&task, "random");
    }
}

RUN_TESTS(TEST(winograd_errs_no_more_than_a_plain_sum),
          TEST(winograd_bounds_every_element_of_uneven_data),
          TEST(winograd_takes_any_edges_and_blocks), TEST(few_channels_on_wide_pictures),
          TEST(random_convolutions_are_right))
