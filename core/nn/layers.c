/* The layers. Names, defaults and starting weights follow PyTorch. */
#include "nn/network.h"

#include <inttypes.h>
#include <math.h>

static graft_node *weights(network *net, const char *name, graft_shape shape, double fan_in)
{
    return network_parameter(
        net, (parameter){{name, {.shape = shape}}, GRAFT_OUTPUTS_LAST, true, 1 / sqrt(fan_in), 0},
        NULL);
}

/* Shapes a vector so that it broadcasts along axis 1 of x. */
static graft_node *per_channel(graft_node *vector, const graft_node *x)
{
    if (!x)
        return NULL;
    return graft_reshape(vector,
                         (graft_shape){x->shape.rank, {1, x->shape.sizes[1], 1, 1, 1, 1, 1, 1}});
}

static graft_node *dense(network *net, const call *layer, graft_node *x)
{
    enum { UNITS, BIAS };
    graft_shape shape = x->shape;
    int64_t features = shape.sizes[shape.rank - 1];
    int64_t units = shape.sizes[shape.rank - 1] = (int64_t)layer->arguments[UNITS][0];
    graft_node *rows =
        graft_reshape(x, GRAFT_SHAPE(graft_shape_count(&x->shape) / features, features));
    graft_node *weight = weights(net, "weight", GRAFT_SHAPE(units, features), (double)features);
    graft_node *y = graft_matmul(rows, graft_transpose(weight, 0, 1));
    if (layer->arguments[BIAS][0] != 0)
        y = graft_add(y, weights(net, "bias", GRAFT_SHAPE(units), (double)features));
    return graft_reshape(y, shape);
}

/* A sample of height x width is a picture with one channel. */
static graft_node *as_pictures(graft_node *x)
{
    const int64_t *sizes = x->shape.sizes;
    if (x->shape.rank == 3)
        return graft_reshape(x, GRAFT_SHAPE(sizes[0], 1, sizes[1], sizes[2]));
    return x->shape.rank == 4
               ? x
               : graph_fail(x->graph, "it needs pictures: [channels, height, width]");
}

#define PAIR(layer, argument)                                                                      \
    {                                                                                              \
        (int)(layer)->arguments[argument][0], (int)(layer)->arguments[argument][1]                 \
    }

static graft_node *conv2d(network *net, const call *layer, graft_node *x)
{
    enum { CHANNELS, KERNEL, STRIDE, PAD, DILATION, GROUPS, BIAS };
    x = as_pictures(x);
    if (!x)
        return NULL;
    graft_window_params window = {PAIR(layer, KERNEL),
                                  PAIR(layer, STRIDE),
                                  PAIR(layer, PAD),
                                  PAIR(layer, DILATION),
                                  (int)layer->arguments[GROUPS][0],
                                  false};
    int64_t channels = (int64_t)layer->arguments[CHANNELS][0];
    if (x->shape.sizes[1] % window.groups || channels % window.groups)
        return graph_fail(x->graph,
                          "%d groups must divide both %" PRId64 " input and %" PRId64
                          " output channels",
                          window.groups, x->shape.sizes[1], channels);
    graft_shape filters =
        GRAFT_SHAPE(channels, x->shape.sizes[1] / window.groups, window.size[0], window.size[1]);
    double fan_in = (double)filters.sizes[1] * window.size[0] * window.size[1];
    graft_node *y = graft_conv(x, weights(net, "weight", filters, fan_in), &window);
    if (layer->arguments[BIAS][0] != 0)
        y = graft_add(y, per_channel(weights(net, "bias", GRAFT_SHAPE(channels), fan_in), y));
    return y;
}

/* relu and a channel's bias keep the order within a window, so pooling can come before them. They
 * and their gradients then handle the smaller, pooled array. */
static graft_node *pool_early(graft_node *x, const graft_window_params *window)
{
    if (!x)
        return NULL;
    if (x->kind == &relu_kind)
        return graft_relu(pool_early(x->inputs[1], window));
    if (x->attributes.op == GRAFT_OP_ADD && x->inputs[1]->kind == &broadcast_kind) {
        graft_node *bias = x->inputs[1]->inputs[0];
        if (shape_equal(bias->shape, GRAFT_SHAPE(1, x->shape.sizes[1], 1, 1)))
            return graft_add(graft_max_pool(x->inputs[0], window), bias);
    }
    return graft_max_pool(x, window);
}

static graft_node *max_pool(network *net, const call *layer, graft_node *x)
{
    enum { KERNEL, STRIDE, PAD, CEIL };
    return pool_early(as_pictures(x),
                      &(graft_window_params){.size = PAIR(layer, KERNEL),
                                             .stride = PAIR(layer, STRIDE),
                                             .pad = PAIR(layer, PAD),
                                             .ceil = layer->arguments[CEIL][0] != 0});
}

static uint32_t all_but_channels(const graft_node *x)
{
    return ((1u << x->shape.rank) - 1) & ~2u;
}

/* In this form the gradient's sums do not wait for each other, and share one pass. */
static graft_node *standardise_gradient(graft_node *node, int input, graft_node *upstream)
{
    if (!input)
        return NULL;
    graft_node *inverse_deviation = node->inputs[0]->inputs[1];
    graft_node *along =
        graft_multiply(node, graft_mean(graft_multiply(upstream, node), all_but_channels(node)));
    graft_node *centred = graft_subtract(upstream, graft_mean(upstream, all_but_channels(node)));
    return graft_multiply(graft_subtract(centred, along), inverse_deviation);
}

static graft_node *inverse_root(graft_node *variance, double epsilon)
{
    return graft_divide(node_like(variance, 1), graft_sqrt(graft_shift(variance, epsilon)));
}

static void follow(graft_array *array, graft_node *old, graft_node *fresh, double momentum)
{
    fresh = graft_reshape(fresh, graft_array_shape(array));
    graft_assign(array, graft_add(graft_scale(old, 1 - momentum), graft_scale(fresh, momentum)));
}

static graft_node *batch_norm(network *net, const call *layer, graft_node *x)
{
    enum { EPSILON, MOMENTUM };
    static const node_kind standardise = {"standardise", NODE_IDENTITY, standardise_gradient, NULL};
    const graft_tensor vector = {.shape = GRAFT_SHAPE(x->shape.sizes[1])};
    graft_array *arrays[3];
    graft_node *gain = network_parameter(
        net, (parameter){{"weight", vector}, .trained = true, .initial = 1}, NULL);
    graft_node *bias = network_parameter(net, (parameter){{"bias", vector}, .trained = true}, NULL);
    graft_node *old_mean =
        network_parameter(net, (parameter){.host = {"running_mean", vector}}, &arrays[0]);
    graft_node *old_variance =
        network_parameter(net, (parameter){{"running_var", vector}, .initial = 1}, &arrays[1]);
    graft_node *batches = network_parameter(
        net, (parameter){.host = {"num_batches_tracked", {.type = GRAFT_INT32}}}, &arrays[2]);
    double epsilon = layer->arguments[EPSILON][0];
    graft_node *standard;
    if (net->step) {
        double count = (double)graft_shape_count(&x->shape) / (double)x->shape.sizes[1];
        if (count < 2)
            return graph_fail(x->graph, "a batch of one sample has no variance; choose a batch "
                                        "size that leaves no single sample over");
        graft_node *mean = graft_mean(x, all_but_channels(x));
        graft_node *centred = graft_subtract(x, mean);
        graft_node *variance = graft_mean(graft_multiply(centred, centred), all_but_channels(x));
        standard = node_with_rule(&standardise,
                                  graft_multiply(centred, inverse_root(variance, epsilon)), x);
        follow(arrays[0], old_mean, mean, layer->arguments[MOMENTUM][0]);
        follow(arrays[1], old_variance, graft_scale(variance, count / (count - 1)),
               layer->arguments[MOMENTUM][0]);
        graft_assign(arrays[2], graft_shift(batches, 1));
    } else {
        standard = graft_multiply(graft_subtract(x, per_channel(old_mean, x)),
                                  per_channel(inverse_root(old_variance, epsilon), x));
    }
    return graft_add(graft_multiply(standard, per_channel(gain, x)), per_channel(bias, x));
}

/* The counter holds logical positions, so no layout, fusion or backend changes a mask. */
static graft_node *dropout(network *net, const call *layer, graft_node *x)
{
    double chance = layer->arguments[0][0];
    if (!net->step || chance == 0)
        return x;
    graft_node *bits = random_bits(net->seed, graft_range(x->graph, shape_rest(x->shape)),
                                   node_positions(x->graph, x->shape, 0), net->step,
                                   STREAM_FIRST_LAYER + net->stream_count++);
    graft_node *dropped =
        graft_less(bits, node_like(bits, fmin(floor(chance * 0x1p32), UINT32_MAX)));
    return graft_select(dropped, node_like(x, 0),
                        graft_scale(x, chance < 1 ? 1 / (1 - chance) : 0));
}

static graft_node *flatten(network *net, const call *layer, graft_node *x)
{
    return graft_reshape(
        x, GRAFT_SHAPE(x->shape.sizes[0], graft_shape_count(&x->shape) / x->shape.sizes[0]));
}

static graft_node *residual(network *net, const call *layer, graft_node *x)
{
    graft_node *y = network_apply(net, layer->body, x);
    if (y && !shape_equal(x->shape, y->shape))
        return graph_fail(x->graph, "its layers must keep that shape, but give %s",
                          shape_phrase(shape_rest(y->shape)).chars);
    return graft_add(x, y);
}

#define ACTIVATION(name, formula)                                                                  \
    static graft_node *name(network *net, const call *layer, graft_node *x)                        \
    {                                                                                              \
        return formula;                                                                            \
    }
ACTIVATION(identity, x)
ACTIVATION(relu, graft_relu(x))
ACTIVATION(sigmoid, graft_sigmoid(x))
ACTIVATION(hyperbolic_tangent, graft_tanh(x))
ACTIVATION(softmax, graft_softmax(x, -1))

#define COUNT(name, fallback)                                                                      \
    {                                                                                              \
        name, ARGUMENT_WHOLE, 1, INT32_MAX,                                                        \
        {                                                                                          \
            fallback                                                                               \
        }                                                                                          \
    }
#define SIZES(name, lowest, fallback)                                                              \
    {                                                                                              \
        name, ARGUMENT_WHOLE_PAIR, lowest, 1 << 20,                                                \
        {                                                                                          \
            fallback, fallback                                                                     \
        }                                                                                          \
    }
#define FRACTION(name, fallback)                                                                   \
    {                                                                                              \
        name, ARGUMENT_NUMBER, 0, 1,                                                               \
        {                                                                                          \
            fallback                                                                               \
        }                                                                                          \
    }
#define FLAG(name, fallback)                                                                       \
    {                                                                                              \
        name, ARGUMENT_FLAG, 0, 1,                                                                 \
        {                                                                                          \
            fallback                                                                               \
        }                                                                                          \
    }

static const layer_kind layers[] = {
    {{"dense", {COUNT("units", REQUIRED), FLAG("bias", true)}}, dense},
    {{"conv2d",
      {COUNT("channels", REQUIRED), SIZES("kernel", 1, REQUIRED), SIZES("stride", 1, 1),
       SIZES("pad", 0, 0), SIZES("dilation", 1, 1), COUNT("groups", 1), FLAG("bias", true)}},
     conv2d},
    {{"max_pool",
      {SIZES("kernel", 1, REQUIRED), SIZES("stride", 1, 0), SIZES("pad", 0, 0),
       FLAG("ceil", false)}},
     max_pool},
    {{"batch_norm", {FRACTION("eps", 1e-5), FRACTION("momentum", 0.1)}}, batch_norm},
    {{"dropout", {FRACTION("p", 0.5)}}, dropout},
    {{"flatten"}, flatten},
    {{"residual", .has_body = true}, residual},
    {{"identity"}, identity},
    {{"relu"}, relu},
    {{"sigmoid"}, sigmoid, .squashes = true},
    {{"tanh"}, hyperbolic_tangent},
    {{"softmax"}, softmax, .squashes = true},
};

const call_table layer_table = {"layer", layers, LENGTH(layers), sizeof layers[0]};
