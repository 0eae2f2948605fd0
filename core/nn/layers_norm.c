/* The normalisations. */
#include "nn/layer.h"

enum { LARGE = 1 << 21, SAMPLED_SHARE = 16 };

static double share_of(const graft_node *statistic, const graft_node *x)
{
    return (double)graft_shape_count(&statistic->shape) / (double)graft_shape_count(&x->shape);
}

/* Input 1 is x, and input 2 its mean, which the variance does not depend on. */
static graft_node *moment_gradient(graft_node *node, int input, graft_node *upstream)
{
    if (input != 1)
        return NULL;
    graft_node *x = node->inputs[1];
    if (node->input_count == 2)
        return graft_broadcast(graft_scale(upstream, share_of(node, x)), x->shape);
    return graft_multiply(graft_subtract(x, node->inputs[2]),
                          graft_scale(upstream, 2 * share_of(node, x)));
}

typedef struct moments {
    graft_node *mean, *variance;
} moments;

/* A large batch is read once, around the mean of a sixteenth of it. That lies within 4 deviations
 * of the whole's, so the subtraction loses at most 4 bits. */
static moments moments_of(graft_node *x, uint32_t axes)
{
    static const node_kind kind = {"moment", NODE_IDENTITY, moment_gradient, NULL};
    const bool sampled = axes & 1 && graft_shape_count(&x->shape) >= LARGE;
    graft_node *mean = graft_mean(
        sampled ? graft_slice(x, 0, 0, divide_up(x->shape.sizes[0], SAMPLED_SHARE), 1) : x, axes);
    graft_node *centred = graft_subtract(x, mean);
    graft_node *variance = graft_mean(graft_multiply(centred, centred), axes);
    if (sampled) {
        graft_node *miss = graft_mean(centred, axes);
        mean = graft_add(mean, miss);
        variance =
            graft_maximum(graft_subtract(variance, graft_multiply(miss, miss)), node_like(miss, 0));
    }
    mean = node_with_rule(&kind, mean, x);
    return (moments){mean, node_with_rule_of_two(&kind, variance, x, mean)};
}

static graft_node *inverse_root(graft_node *variance, double epsilon)
{
    return graft_divide(node_like(variance, 1), graft_sqrt(graft_shift(variance, epsilon)));
}

graft_node *node_standardised(graft_node *x, uint32_t axes, double epsilon)
{
    if (!x)
        return NULL;
    moments own = moments_of(x, axes);
    return graft_multiply(graft_subtract(x, own.mean), inverse_root(own.variance, epsilon));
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

/* With `signs`, of 1 or -1 a channel, x is the layer's input times them. */
static moments batch_moments(network *net, graft_node *x, graft_node *signs,
                             graft_array *const arrays[2], double momentum)
{
    if (!x)
        return (moments){0};
    double count = (double)graft_shape_count(&x->shape) / (double)x->shape.sizes[1];
    if (count < 2)
        return (moments){graph_fail(x->graph,
                                    "a batch of one sample has no variance; choose a batch "
                                    "size that leaves no single sample over")};
    moments batch = moments_of(x, ((1u << x->shape.rank) - 1) & ~2u);
    if (!net->replays) {
        follow(arrays[0], signs ? graft_multiply(batch.mean, signs) : batch.mean, momentum);
        follow(arrays[1], graft_scale(batch.variance, count / (count - 1)), momentum);
    }
    return batch;
}

graft_node *node_batch_standardised(network *net, graft_node *x, graft_node *mean,
                                    graft_node *variance, graft_array *const arrays[2],
                                    double epsilon, double momentum)
{
    if (!net->step)
        return graft_multiply(graft_subtract(x, along_axis(mean, x, 1)),
                              along_axis(inverse_root(variance, epsilon), x, 1));
    moments batch = batch_moments(net, x, NULL, arrays, momentum);
    return graft_multiply(graft_subtract(x, batch.mean), inverse_root(batch.variance, epsilon));
}

static bool is_layer(const call *layer, const char *name)
{
    return layer && !strcmp(layer->kind->name, name);
}

/* Before pooling, the gain's sign moves to the input. The rest then keeps the order of a channel's
 * values, so that pooling can come first. */
static graft_node *in_training(network *net, const call *layer, graft_node *x, graft_node *gain,
                               graft_array *const arrays[2], double epsilon, double momentum)
{
    graft_node *signs = NULL;
    if (is_layer(is_layer(layer->next, "relu") ? layer->next->next : layer->next, "max_pool")) {
        signs = graft_select(graft_less(gain, node_like(gain, 0)), node_like(gain, -1),
                             node_like(gain, 1));
        x = graft_multiply(x, signs);
        gain = graft_multiply(gain, signs);
    }
    moments batch = batch_moments(net, x, signs, arrays, momentum);
    graft_node *factor = graft_multiply(gain, inverse_root(batch.variance, epsilon));
    return graft_multiply(graft_subtract(x, batch.mean),
                          signs ? node_not_negative(factor) : factor);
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
    const double epsilon = call_number(layer, EPSILON);
    gain = along_axis(gain, x, 1);
    graft_node *scaled =
        net->step ? in_training(net, layer, x, gain, arrays, epsilon, call_number(layer, MOMENTUM))
                  : graft_multiply(
                        node_batch_standardised(net, x, mean, variance, arrays, epsilon, 0), gain);
    if (net->step && !net->replays)
        node_reassign(arrays[2], graft_shift(node_latest(x->graph, arrays[2]), 1));
    return graft_add(scaled, along_axis(bias, x, 1));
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
