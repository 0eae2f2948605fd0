/* Starting values. They are the same bits on every backend. */
#include "nn/network.h"

#include "base/scalar.h"
#include "plugin/device.h"

#include <graft/program.h>

#include <math.h>
#include <stdlib.h>

typedef struct initializer_kind {
    signature signature;
    /* Changes how a weight or bias is drawn. */
    void (*choose)(const call *settings, parameter *wanted);
} initializer_kind;

static void as_its_layer_says(const call *settings, parameter *wanted)
{
}

static void draw(parameter *wanted, distribution kind, double middle, double spread)
{
    wanted->draw = kind;
    wanted->initial = middle;
    wanted->spread = spread;
}

/* Biases start at zero. */
static void with_variance(parameter *wanted, double variance, bool normal)
{
    draw(wanted, normal ? DRAW_NORMAL : DRAW_UNIFORM, 0,
         wanted->is_bias ? 0 : sqrt(normal ? variance : 3 * variance));
}

static void he(const call *settings, parameter *wanted)
{
    enum { DISTRIBUTION, SLOPE, MODE };
    double slope = call_number(settings, SLOPE);
    double fan = call_whole(settings, MODE) ? wanted->fan_out : wanted->fan_in;
    with_variance(wanted, 2 / (1 + slope * slope) / fmax(fan, 1),
                  call_whole(settings, DISTRIBUTION));
}

static void xavier(const call *settings, parameter *wanted)
{
    enum { DISTRIBUTION, GAIN };
    double gain = call_number(settings, GAIN);
    with_variance(wanted, gain * gain * 2 / fmax(wanted->fan_in + wanted->fan_out, 1),
                  call_whole(settings, DISTRIBUTION));
}

static void uniform(const call *settings, parameter *wanted)
{
    double a = call_number(settings, 0);
    double b = call_number(settings, 1);
    draw(wanted, DRAW_UNIFORM, (a + b) / 2, fabs(b - a) / 2);
}

static void normal(const call *settings, parameter *wanted)
{
    draw(wanted, DRAW_NORMAL, call_number(settings, 0), call_number(settings, 1));
}

static void constant(const call *settings, parameter *wanted)
{
    draw(wanted, DRAW_UNIFORM, call_number(settings, 0), 0);
}

#define SHAPED TAKES_WORD("distribution", "uniform", "normal")
#define VALUE(name, fallback) TAKES_NUMBER(name, -1e9, 1e9, fallback)

static const initializer_kind initializers[] = {
    {{"default"}, as_its_layer_says},
    {{"he", {SHAPED, VALUE("slope", 0), TAKES_WORD("mode", "fan_in", "fan_out")}}, he},
    {{"xavier", {SHAPED, TAKES_AMOUNT("gain", 1)}}, xavier},
    {{"uniform", {VALUE("a", REQUIRED), VALUE("b", REQUIRED)}}, uniform},
    {{"normal", {VALUE("mean", 0), TAKES_AMOUNT("std", 1)}}, normal},
    {{"constant", {VALUE("value", REQUIRED)}}, constant},
};

static const call_table initializer_table = CALL_TABLE("initializer", initializers);

bool initializer_check(const char *initializer, graft_error *error)
{
    return !initializer || call_check(&initializer_table, initializer, error);
}

typedef struct drawing {
    const call *settings;
    uint32_t seed[2];
    graft_array *seed_array;
    /* A product and a sum in one kernel may round once or twice, so the sums have their own. */
    graft_graph *products, *sums;
} drawing;

/* Box and Muller's method, on the host: the devices' logarithms and sines differ in the last bit.
 */
static bool write_normal(const drawing *work, const parameter *wanted, int index,
                         graft_array *array, graft_error *error)
{
    size_t pairs = (size_t)divide_up(graft_shape_count(&array->view.shape), 2);
    float *values = allocate(pairs, 2 * sizeof *values, error);
    for (size_t i = 0; values && i < pairs; i++) {
        uint a = (uint)i, b = (uint)index, c = (uint)(i >> 32), d = STREAM_WEIGHTS;
        PHILOX_ROUNDS(a, b, c, d, work->seed[0], work->seed[1]);
        double radius = wanted->spread * sqrt(-2 * log((c + 0.5) * 0x1p-32));
        double angle = 2 * M_PI * d * 0x1p-32;
        values[2 * i] = (float)(wanted->initial + radius * cos(angle));
        values[2 * i + 1] = (float)(wanted->initial + radius * sin(angle));
    }
    bool done = values && graft_array_write(array, values, array->bytes, error);
    free(values);
    return done;
}

/* One exact conversion and one product. */
static void add_draw(const drawing *work, const parameter *wanted, int index, graft_array *array)
{
    graft_graph *graph = work->products;
    if (wanted->spread == 0) {
        graft_assign(array,
                     node_filled(graph, array->view.type, array->view.shape, wanted->initial));
        return;
    }
    graft_node *zero = graft_constant(graph, GRAFT_INT32, 0);
    graft_node *bits =
        random_bits(graft_input(graph, work->seed_array), graft_range(graph, array->view.shape),
                    graft_shift(zero, index), zero, STREAM_WEIGHTS);
    graft_node *steps = graft_apply(GRAFT_OP_SHIFT_RIGHT, graft_cast(bits, GRAFT_INT32),
                                    graft_shift(zero, 8), NULL);
    graft_assign(array,
                 wanted->draw == DRAW_BERNOULLI
                     ? graft_cast(random_event(bits, wanted->spread), GRAFT_FLOAT32)
                     : graft_scale(graft_cast(steps, GRAFT_FLOAT32), wanted->spread * 0x1p-23));
    if (wanted->initial != 0)
        graft_assign(array, graft_shift(graft_input(work->sums, array), wanted->initial));
}

static bool initialise(const drawing *work, parameter wanted, int index, graft_array *array,
                       graft_error *error)
{
    if (wanted.fan_in > 0 || wanted.is_bias)
        ((const initializer_kind *)work->settings->kind)->choose(work->settings, &wanted);
    if (wanted.draw == DRAW_NORMAL && wanted.spread != 0)
        return write_normal(work, &wanted, index, array, error);
    add_draw(work, &wanted, index, array);
    return true;
}

static bool run_once(graft_device *device, const graft_graph *graph, graft_error *error)
{
    graft_program *program = graft_program_create(device, graph, NULL, error);
    bool done = program && graft_program_run(program, 1, error) && graft_device_wait(device, error);
    graft_program_free(program);
    return done;
}

bool parameters_initialise(const parameter *parameters, graft_array *const *arrays, int count,
                           const char *initializer, uint64_t seed, graft_error *error)
{
    if (!count)
        return initializer_check(initializer, error);
    graft_device *device = arrays[0]->device;
    arena memory = {0};
    drawing work = {.seed = {(uint32_t)seed, (uint32_t)(seed >> 32)}};
    bool done =
        (work.settings = call_parse(&memory, &initializer_table,
                                    initializer ? initializer : "default", error)) &&
        (work.products = graft_graph_create(error)) && (work.sums = graft_graph_create(error)) &&
        (work.seed_array = graft_array_create(
             device, &(graft_array_params){GRAFT_SHAPE(2), GRAFT_UINT32, .values = work.seed},
             error));
    for (int i = 0; done && i < count; i++)
        done = initialise(&work, parameters[i], i, arrays[i], error);
    done = done && run_once(device, work.products, error) && run_once(device, work.sums, error);
    graft_graph_free(work.products);
    graft_graph_free(work.sums);
    graft_array_free(work.seed_array);
    arena_free(&memory);
    return done;
}
