/* Layers that multiply by weights or add them, and look-up tables. */
#include "nn/layer.h"

#include <math.h>

/* Inputs pass through float32, which holds no larger whole numbers. */
enum { MOST_ROWS = 1 << 24 };

parameter weights_of(const char *name, graft_shape shape, double fan_in)
{
    double taps = 1;
    for (int axis = 2; axis < shape.rank; axis++)
        taps *= (double)shape.sizes[axis];
    return (parameter){{name, {.shape = shape}},
                       GRAFT_OUTPUTS_LAST,
                       .trained = true,
                       .spread = 1 / sqrt(fan_in),
                       .fan_in = taps * (double)shape.sizes[1],
                       .fan_out = taps * (double)shape.sizes[0]};
}

parameter bias_of(const char *name, int64_t count, double fan_in)
{
    return (parameter){{name, {.shape = GRAFT_SHAPE(count)}},
                       GRAFT_OUTPUTS_LAST,
                       .trained = true,
                       .spread = 1 / sqrt(fan_in),
                       .is_bias = true};
}

graft_node *affine(graft_node *x, graft_node *weights, graft_node *bias)
{
    if (!x || !weights)
        return NULL;
    graft_shape shape = x->shape;
    int64_t features = shape.sizes[shape.rank - 1];
    graft_node *rows =
        graft_reshape(x, GRAFT_SHAPE(graft_shape_count(&shape) / features, features));
    graft_node *y = graft_matmul(rows, graft_transpose(weights, 0, 1));
    shape.sizes[shape.rank - 1] = weights->shape.sizes[0];
    return graft_reshape(bias ? graft_add(y, bias) : y, shape);
}

graft_node *along_axis(graft_node *vector, const graft_node *x, int axis)
{
    if (!x)
        return NULL;
    graft_shape shape = {x->shape.rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    shape.sizes[axis] = x->shape.sizes[axis];
    return graft_reshape(vector, shape);
}

static graft_node *connect(network *net, graft_node *x, int64_t units, bool biased, double density)
{
    int64_t features = x->shape.sizes[x->shape.rank - 1];
    graft_shape shape = GRAFT_SHAPE(units, features);
    graft_node *weights =
        network_parameter(net, weights_of("weight", shape, (double)features), NULL);
    graft_node *bias =
        biased ? network_parameter(net, bias_of("bias", units, (double)features), NULL) : NULL;
    if (density >= 0) {
        parameter mask = {{"mask", {.shape = shape}},
                          GRAFT_OUTPUTS_LAST,
                          .spread = density,
                          .draw = DRAW_BERNOULLI};
        weights = graft_multiply(weights, network_parameter(net, mask, NULL));
    }
    return affine(x, weights, bias);
}

static graft_node *dense(network *net, const call *layer, graft_node *x)
{
    enum { UNITS, BIAS, NO_MASK = -1 };
    return connect(net, x, call_whole(layer, UNITS), call_whole(layer, BIAS), NO_MASK);
}

static graft_node *masked_dense(network *net, const call *layer, graft_node *x)
{
    enum { UNITS, DENSITY, BIAS };
    return connect(net, x, call_whole(layer, UNITS), call_whole(layer, BIAS),
                   call_number(layer, DENSITY));
}

static graft_node *learned_vector(network *net, const call *layer, graft_node *x, const char *name,
                                  double initial)
{
    int axis = call_whole(layer, 0);
    if (!node_axis(x, "with the batch", &axis))
        return NULL;
    if (!axis)
        return graph_fail(x->graph, "axis 0 is the batch; the channels are axis 1");
    parameter vector = {
        {name, {.shape = GRAFT_SHAPE(x->shape.sizes[axis])}}, .trained = true, .initial = initial};
    return along_axis(network_parameter(net, vector, NULL), x, axis);
}

static graft_node *bias(network *net, const call *layer, graft_node *x)
{
    return graft_add(x, learned_vector(net, layer, x, "bias", 0));
}

static graft_node *scale(network *net, const call *layer, graft_node *x)
{
    return graft_multiply(x, learned_vector(net, layer, x, "weight", 1));
}

static graft_node *table(network *net, int64_t rows, int64_t width)
{
    parameter wanted = weights_of("weight", GRAFT_SHAPE(rows, width), 1);
    wanted.layout = GRAFT_ROW_MAJOR;
    wanted.draw = DRAW_NORMAL;
    return network_parameter(net, wanted, NULL);
}

enum { EMBEDDING_COUNT, EMBEDDING_WIDTH };

/* The device cannot report an index that is no row, so it gives NaN rather than a wrong row. */
static graft_node *embedding(network *net, const call *layer, graft_node *x)
{
    int64_t count = call_whole(layer, EMBEDDING_COUNT);
    graft_shape shape = x->shape;
    if (shape.rank == GRAFT_MAX_RANK)
        return graph_fail(x->graph, "its output would have more than %d axes", GRAFT_MAX_RANK);
    graft_node *numbers =
        graft_stop_gradient(graft_reshape(x, GRAFT_SHAPE(graft_shape_count(&shape), 1)));
    graft_node *inside = graft_minimum(graft_relu(numbers), node_like(numbers, (double)count - 1));
    graft_node *indices = graft_cast(inside, GRAFT_INT32);
    shape.sizes[shape.rank++] = call_whole(layer, EMBEDDING_WIDTH);
    graft_node *rows = graft_gather(table(net, count, shape.sizes[shape.rank - 1]), 0, indices);
    if (x == net->checked && !strcmp(net->layer_name, "0"))
        return graft_reshape(rows, shape);
    graft_node *fault = graft_select(graft_equal(graft_cast(indices, GRAFT_FLOAT32), numbers),
                                     node_like(numbers, 0), node_like(numbers, (double)NAN));
    return graft_reshape(graft_add(rows, fault), shape);
}

/* The table keeps the length that it was made with, and shorter sequences use its start. */
static graft_node *positional_embedding(network *net, const call *layer, graft_node *x)
{
    if (x->shape.rank != 3)
        return graph_fail(x->graph, "it needs sequences: [time, features]");
    int64_t steps = x->shape.sizes[1];
    int64_t length = net->arrays ? graft_array_shape(net->arrays[net->parameter_count]).sizes[0]
                     : call_whole(layer, 0) ? call_whole(layer, 0)
                                            : steps;
    if (steps > length)
        return graph_fail(x->graph, "it has %" PRId64 " positions, too few for %" PRId64 " steps",
                          length, steps);
    return graft_add(x, graft_slice(table(net, length, x->shape.sizes[2]), 0, 0, steps, 1));
}

/* The first layer that does more than rearrange its input, if that is an embedding. */
static const call *first_embedding(const call *layers, int *index)
{
    for (*index = 0; layers; layers = layers->next, ++*index) {
        const layer_kind *kind = (const layer_kind *)layers->kind;
        if (kind->role != LAYER_PASSES)
            return kind->build == embedding ? layers : NULL;
    }
    return NULL;
}

bool layers_take_indices(const call *layers)
{
    int index;
    return first_embedding(layers, &index) ||
           (layers && ((const layer_kind *)layers->kind)->check_inputs);
}

bool layers_check_indices(const call *layers, const graft_tensor *inputs, graft_error *error)
{
    const layer_kind *first = layers ? (const layer_kind *)layers->kind : NULL;
    if (layers && first->check_inputs)
        return first->check_inputs(layers, inputs, error);
    int index;
    const call *layer = first_embedding(layers, &index);
    int64_t count = layer ? graft_shape_count(&inputs->shape) : 0;
    const int rows = layer ? call_whole(layer, EMBEDDING_COUNT) : 0;
    for (int64_t i = 0; i < count; i++) {
        double number = tensor_at(inputs, i);
        if (!(number >= 0 && number < rows && number == (int)number))
            return FAIL(error, GRAFT_INVALID,
                        "layer %d, %s: sample %" PRId64
                        " holds the index %.10g, but the table has %d rows, numbered from 0",
                        index, layer->text, i / (count / inputs->shape.sizes[0]), number, rows);
    }
    return true;
}

#define UNITS TAKES_COUNT("units", REQUIRED)
#define AXIS TAKES_WHOLE("axis", -GRAFT_MAX_RANK, GRAFT_MAX_RANK, 1)

static const layer_kind layers[] = {
    {{"dense", {UNITS, TAKES_FLAG("bias", true)}}, dense},
    {{"masked_dense", {UNITS, TAKES_FRACTION("density", 1), TAKES_FLAG("bias", true)}},
     masked_dense},
    {{"embedding", {TAKES_WHOLE("count", 1, MOST_ROWS, REQUIRED), TAKES_COUNT("width", REQUIRED)}},
     embedding},
    {{"positional_embedding", {TAKES_COUNT("length", 0)}}, positional_embedding},
    {{"bias", {AXIS}}, bias},
    {{"scale", {AXIS}}, scale},
};

const call_table dense_layers = CALL_TABLE("layer", layers);
