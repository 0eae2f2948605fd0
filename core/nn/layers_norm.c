/* The normalisations. */
#include "nn/layer.h"

/* In this form the gradient's sums do not wait for each other, and share one pass. */
static graft_node *standardise_gradient(graft_node *node, int input, graft_node *upstream)
{
    if (input != 1)
        return NULL;
    uint32_t axes = node->attributes.bits;
    graft_node *along = graft_multiply(node, graft_mean(graft_multiply(upstream, node), axes));
    graft_node *centred = graft_subtract(upstream, graft_mean(upstream, axes));
    return graft_multiply(graft_subtract(centred, along), node->inputs[2]);
}

static graft_node *inverse_root(graft_node *variance, double epsilon)
{
    return graft_divide(node_like(variance, 1), graft_sqrt(graft_shift(variance, epsilon)));
}

typedef struct standardised {
    graft_node *values, *mean, *variance;
} standardised;

static standardised standardise(graft_node *x, uint32_t axes, double epsilon)
{
    static const node_kind kind = {"standardise", NODE_IDENTITY, standardise_gradient, NULL};
    graft_node *mean = graft_mean(x, axes);
    graft_node *centred = graft_subtract(x, mean);
    graft_node *variance = graft_mean(graft_multiply(centred, centred), axes);
    graft_node *factor = inverse_root(variance, epsilon);
    graft_node *values =
        node_add((graft_node){.kind = &kind,
                              .type = GRAFT_FLOAT32,
                              .shape = x->shape,
                              .input_count = 3,
                              .inputs = {graft_multiply(centred, factor), x, factor},
                              .attributes.bits = axes});
    return (standardised){values, mean, variance};
}

graft_node *node_standardised(graft_node *x, uint32_t axes, double epsilon)
{
    return x ? standardise(x, axes, epsilon).values : NULL;
}

static graft_node *learned(network *net, const char *name, graft_shape shape, double initial)
{
    return network_parameter(
        net, (parameter){{name, {.shape = shape}}, .trained = true, .initial = initial}, NULL);
}

static void follow(graft_array *array, graft_node *fresh, double momentum)
{
    if (fresh)
        node_reassign(array, graft_add(graft_scale(node_latest(fresh->graph, array), 1 - momentum),
                                       graft_scale(graft_reshape(fresh, graft_array_shape(array)),
                                                   momentum)));
}

graft_node *node_batch_standardised(network *net, graft_node *x, graft_node *mean,
                                    graft_node *variance, graft_array *const arrays[2],
                                    double epsilon, double momentum)
{
    if (!x || !net->step)
        return graft_multiply(graft_subtract(x, along_axis(mean, x, 1)),
                              along_axis(inverse_root(variance, epsilon), x, 1));
    double count = (double)graft_shape_count(&x->shape) / (double)x->shape.sizes[1];
    if (count < 2)
        return graph_fail(x->graph, "a batch of one sample has no variance; choose a batch size "
                                    "that leaves no single sample over");
    standardised batch = standardise(x, ((1u << x->shape.rank) - 1) & ~2u, epsilon);
    if (!net->replays) {
        follow(arrays[0], batch.mean, momentum);
        follow(arrays[1], graft_scale(batch.variance, count / (count - 1)), momentum);
    }
    return batch.values;
}

static graft_node *batch_norm(network *net, const call *layer, graft_node *x)
{
    enum { EPSILON, MOMENTUM };
    const graft_tensor vector = {.shape = GRAFT_SHAPE(x->shape.sizes[1])};
    graft_array *arrays[3];
    graft_node *gain = learned(net, "weight", vector.shape, 1);
    graft_node *bias = learned(net, "bias", vector.shape, 0);
    graft_node *mean =
        network_parameter(net, (parameter){.host = {"running_mean", vector}}, &arrays[0]);
    graft_node *variance =
        network_parameter(net, (parameter){{"running_var", vector}, .initial = 1}, &arrays[1]);
    network_parameter(net, (parameter){.host = {"num_batches_tracked", {.type = GRAFT_INT32}}},
                      &arrays[2]);
    graft_node *standard = node_batch_standardised(
        net, x, mean, variance, arrays, call_number(layer, EPSILON), call_number(layer, MOMENTUM));
    if (net->step && !net->replays)
        node_reassign(arrays[2], graft_shift(node_latest(x->graph, arrays[2]), 1));
    return graft_add(graft_multiply(standard, along_axis(gain, x, 1)), along_axis(bias, x, 1));
}

static graft_node *layer_norm(network *net, const call *layer, graft_node *x)
{
    enum { EPSILON, AXES };
    int axes = call_whole(layer, AXES);
    if (axes >= x->shape.rank)
        return graph_fail(x->graph, "it normalises %d axes, but a sample has %d", axes,
                          x->shape.rank - 1);
    graft_shape shape = x->shape;
    while (shape.rank > axes)
        shape = shape_rest(shape);
    graft_node *gain = learned(net, "weight", shape, 1);
    graft_node *bias = learned(net, "bias", shape, 0);
    uint32_t last = ((1u << axes) - 1) << (x->shape.rank - axes);
    return graft_add(graft_multiply(node_standardised(x, last, call_number(layer, EPSILON)), gain),
                     bias);
}

/* Each value's neighbours are those in the channels around it, at the same place. */
static graft_node *lrn(network *net, const call *layer, graft_node *x)
{
    enum { SIZE, ALPHA, BETA, K };
    int size = call_whole(layer, SIZE);
    const int64_t *sizes = x->shape.sizes;
    graft_shape planes =
        GRAFT_SHAPE(sizes[0], 1, sizes[1], graft_shape_count(&x->shape) / sizes[0] / sizes[1]);
    graft_node *means = graft_avg_pool(
        graft_reshape(graft_multiply(x, x), planes),
        &(graft_window_params){.size = {size, 1}, .stride = {1, 1}, .pad = {size / 2}});
    means = graft_reshape(graft_slice(means, 2, 0, sizes[1], 1), x->shape);
    graft_node *base =
        graft_shift(graft_scale(means, call_number(layer, ALPHA)), call_number(layer, K));
    return graft_multiply(x, graft_exp(graft_scale(graft_log(base), -call_number(layer, BETA))));
}

static const layer_kind layers[] = {
    {{"batch_norm", {TAKES_FRACTION("eps", 1e-5), TAKES_FRACTION("momentum", 0.1)}}, batch_norm},
    {{"layer_norm", {TAKES_FRACTION("eps", 1e-5), TAKES_WHOLE("axes", 1, GRAFT_MAX_RANK - 1, 1)}},
     layer_norm},
    {{"lrn",
      {TAKES_WHOLE("size", 1, 1 << 20, REQUIRED), TAKES_AMOUNT("alpha", 1e-4),
       TAKES_AMOUNT("beta", 0.75), TAKES_NUMBER("k", 1e-30, 1e9, 1)}},
     lrn},
};

const call_table normalising_layers = CALL_TABLE("layer", layers);
