/* graft bench layers: single layers, forward, and then forward and backward. */
#include "cli/bench.h"

#include <math.h>
#include <stdlib.h>

enum { VALUES = 25088, SIDE = 256, POOL = 3 };
enum { INPUT, INPUT_GRADIENT, OUTPUT, UPSTREAM, ARRAYS };

static const double TOLERANCE = 1e-5;
/* Of sums over a whole array, as a part of their terms' norm. It allows for bfloat16. */
static const double SUM_TOLERANCE = 0.02;

typedef struct trial {
    const struct workload *chosen;
    graft_device *device;
    graft_module *module;
    graft_array *arrays[ARRAYS];
    float *host[ARRAYS];
} trial;

typedef struct workload {
    const char *name, *layers;
    graft_shape input;
    /* An output, worked out on the host; NULL for a layer with weights. */
    double (*value)(const trial *test, int64_t index);
    /* The slope at an output y; NULL if scaling the input scales the output, less any bias. */
    double (*slope)(double y);
} workload;

static double input_at(const trial *test, int64_t index)
{
    return (double)test->host[INPUT][index];
}

static double tanh_value(const trial *test, int64_t index)
{
    return tanh(input_at(test, index));
}

static double tanh_slope(double y)
{
    return 1 - y * y;
}

static double sigmoid_value(const trial *test, int64_t index)
{
    return 1 / (1 + exp(-input_at(test, index)));
}

static double sigmoid_slope(double y)
{
    return y * (1 - y);
}

static double relu_value(const trial *test, int64_t index)
{
    return fmax(input_at(test, index), 0);
}

static double leaky_value(const trial *test, int64_t index)
{
    return fmax(input_at(test, index), 0.2 * input_at(test, index));
}

static double dropout_value(const trial *test, int64_t index)
{
    return test->host[OUTPUT][index] == 0 ? 0 : 2 * input_at(test, index);
}

static double pool_value(const trial *test, int64_t index)
{
    const int64_t side = SIDE - POOL + 1;
    const int64_t corner = (index / side / side * SIDE + index / side % side) * SIDE + index % side;
    double largest = -HUGE_VAL;
    for (int64_t tap = 0; tap < (int64_t)POOL * POOL; tap++)
        largest = fmax(largest, input_at(test, corner + tap / POOL * SIDE + tap % POOL));
    return largest;
}

static const workload workloads[] = {
    {"dense", "dense(4096)", {2, {1, VALUES}}},
    {"tanh", "tanh", {2, {1, VALUES}}, tanh_value, tanh_slope},
    {"sigmoid", "sigmoid", {2, {1, VALUES}}, sigmoid_value, sigmoid_slope},
    {"relu", "relu", {2, {1, VALUES}}, relu_value},
    {"leaky_relu", "leaky_relu(0.2)", {2, {1, VALUES}}, leaky_value},
    {"dropout", "dropout(0.5)", {2, {1, VALUES}}, dropout_value},
    {"max_pool", "max_pool(3, stride=1)", {4, {5, 3, SIDE, SIDE}}, pool_value},
    {"conv2d", "conv2d(3, 3)", {4, {5, 3, SIDE, SIDE}}},
    {"deconv2d", "deconv2d(3, 3)", {4, {5, 3, SIDE, SIDE}}},
};

static int64_t count_of(const graft_array *array)
{
    const graft_shape shape = graft_array_shape(array);
    return graft_shape_count(&shape);
}

static bool add_array(trial *test, int index, graft_shape shape, graft_error *error)
{
    float *values = bench_uniforms(graft_shape_count(&shape), (unsigned short)index, error);
    test->host[index] = values;
    for (int64_t i = 0; values && i < graft_shape_count(&shape); i++)
        values[i] = 2 * values[i] - 1;
    test->arrays[index] =
        values ? graft_array_create(test->device, &(graft_array_params){shape, .values = values},
                                    error)
               : NULL;
    return test->arrays[index];
}

/* The first graph shows the output's shape. */
static graft_program *compile(trial *test, bool backward, graft_error *error)
{
    graft_graph *graph = graft_graph_create(error);
    graft_node *x = graft_input(graph, test->arrays[INPUT]);
    graft_node *y = graft_module_apply(test->module, x, GRAFT_TRAINING);
    bool ready = graph && graft_graph_check(graph, error);
    for (int i = OUTPUT; ready && i < ARRAYS; i++)
        ready = test->arrays[i] || add_array(test, i, graft_node_shape(y), error);
    graft_assign(test->arrays[OUTPUT], y);
    if (ready && backward) {
        graft_node *loss = graft_multiply(y, graft_input(graph, test->arrays[UPSTREAM]));
        graft_node *gradient;
        graft_gradients(loss, 1, &x, &gradient);
        graft_assign(test->arrays[INPUT_GRADIENT], gradient);
        graft_module_store_gradients(test->module, loss);
    }
    graft_program *program = ready ? graft_program_create(test->device, graph, NULL, error) : NULL;
    graft_graph_free(graph);
    return program;
}

/* A parameter times its gradient, summed on the device, since it may be 411 MB. */
static bool weigh(const trial *test, const char *name, double *sum, graft_error *error)
{
    graft_array *values = graft_module_parameter(test->module, name, error);
    graft_array *gradient = values ? graft_module_gradient(test->module, name, error) : NULL;
    graft_array *result =
        gradient ? graft_array_create(test->device, &(graft_array_params){0}, error) : NULL;
    graft_graph *graph = result ? graft_graph_create(error) : NULL;
    graft_node *terms = graft_multiply(graft_input(graph, values), graft_input(graph, gradient));
    const uint32_t axes = (1u << graft_node_shape(terms).rank) - 1;
    graft_assign(result,
                 graft_reshape(graft_reduce(terms, GRAFT_REDUCE_SUM, axes), (graft_shape){0}));
    graft_program *program = graph ? graft_program_create(test->device, graph, NULL, error) : NULL;
    float found = 0;
    const bool done = program && graft_program_run(program, 1, error) &&
                      graft_array_read(result, &found, sizeof found, error);
    *sum = (double)found;
    graft_program_free(program);
    graft_graph_free(graph);
    graft_array_free(result);
    return done;
}

static bool fetch(const trial *test, int index, graft_error *error)
{
    return graft_array_read(test->arrays[index], test->host[index],
                            (size_t)count_of(test->arrays[index]) * sizeof(float), error);
}

static bool check_values(const bench *run, const trial *test, graft_error *error)
{
    const workload *chosen = test->chosen;
    if (!fetch(test, OUTPUT, error))
        return false;
    for (int64_t i = 0; chosen->value && i < count_of(test->arrays[OUTPUT]); i++)
        if (!(fabs((double)test->host[OUTPUT][i] - chosen->value(test, i)) <= TOLERANCE))
            return bench_wrong(run, chosen->layers, (double)test->host[OUTPUT][i],
                               chosen->value(test, i), error);
    return true;
}

/* The loss changes at one rate when the input is scaled, or the weights are. The outputs, the
 * input's gradient and the weights' gradient each give that rate, and must agree. */
static bool check_rates(const bench *run, const trial *test, graft_error *error)
{
    const workload *chosen = test->chosen;
    double by_bias = 0;
    double rates[2] = {0};
    if (!fetch(test, INPUT_GRADIENT, error) ||
        (!chosen->value &&
         (!weigh(test, "0.bias", &by_bias, error) || !weigh(test, "0.weight", &rates[1], error))))
        return false;
    for (int64_t i = 0; i < count_of(test->arrays[INPUT]); i++)
        rates[0] += input_at(test, i) * (double)test->host[INPUT_GRADIENT][i];
    double expected = -by_bias;
    double squares = 0;
    for (int64_t i = 0; i < count_of(test->arrays[OUTPUT]); i++) {
        const double y = (double)test->host[OUTPUT][i];
        const double term = (double)test->host[UPSTREAM][i] *
                            (chosen->slope ? chosen->slope(y) * input_at(test, i) : y);
        expected += term;
        squares += term * term;
    }
    for (int i = 0; i < (chosen->value ? 1 : 2); i++)
        if (!(fabs(rates[i] - expected) < SUM_TOLERANCE * sqrt(squares)))
            return bench_wrong(run, chosen->layers, rates[i], expected, error);
    return true;
}

static bool time_pass(bench *run, trial *test, bool backward, graft_error *error)
{
    const workload *chosen = test->chosen;
    char name[64];
    snprintf(name, sizeof name, "%s forward%s", chosen->name, backward ? " and backward" : "");
    graft_program *program = compile(test, backward, error);
    json_t *row = program ? bench_program(run, name, program, error) : NULL;
    json_object_update_new(row, json_pack("{s:s, s:o, s:b}", "layers", chosen->layers, "shape",
                                          json_shape(chosen->input), "backward", backward));
    graft_program_free(program);
    return row;
}

/* A layer with weights has the outputs of its first pass checked by the gradients of its second. */
static bool measure(bench *run, size_t index, graft_error *error)
{
    const workload *chosen = &workloads[index];
    const graft_shape input = chosen->input;
    const graft_module_params params = {
        chosen->layers, {input.rank - 1, {input.sizes[1], input.sizes[2], input.sizes[3]}}};
    trial test = {chosen, run->current->device};
    test.module = graft_module_create(test.device, &params, error);
    const bool done =
        test.module && add_array(&test, INPUT, input, error) &&
        add_array(&test, INPUT_GRADIENT, input, error) && time_pass(run, &test, false, error) &&
        check_values(run, &test, error) && time_pass(run, &test, true, error) &&
        (!chosen->value || check_values(run, &test, error)) && check_rates(run, &test, error);
    for (int i = 0; i < ARRAYS; i++) {
        graft_array_free(test.arrays[i]);
        free(test.host[i]);
    }
    graft_module_free(test.module);
    return done;
}

static const char *name_at(size_t index)
{
    return index < LENGTH(workloads) ? workloads[index].name : NULL;
}

const benchmark layers_benchmark = {"layers", "us a pass", 0.3, name_at, measure};
