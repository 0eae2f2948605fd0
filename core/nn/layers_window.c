/* Convolutions and pooling. */
#include "nn/layer.h"

/* A sample with one axis too few has one channel. */
static graft_node *with_channels(graft_node *x, int dimensions)
{
    const int64_t *sizes = x->shape.sizes;
    if (x->shape.rank == dimensions + 1)
        return graft_reshape(x, (graft_shape){dimensions + 2, {sizes[0], 1, sizes[1], sizes[2]}});
    if (x->shape.rank == dimensions + 2)
        return x;
    return graph_fail(x->graph, dimensions == 1 ? "it needs signals: [channels, length]"
                                                : "it needs pictures: [channels, height, width]");
}

// clang-format off
#define PAIR(layer, argument) {(int)(layer)->arguments[argument][0], (int)(layer)->arguments[argument][1]}
// clang-format on

enum { CHANNELS, KERNEL, STRIDE, PAD, DILATION, GROUPS, BIAS, OUTPUT_PAD };

static graft_node *convolve(network *net, const call *layer, graft_node *x, int dimensions,
                            bool transposed)
{
    x = with_channels(x, dimensions);
    if (!x)
        return NULL;
    graft_window_params window = {.stride = PAIR(layer, STRIDE),
                                  .pad = PAIR(layer, PAD),
                                  .dilation = PAIR(layer, DILATION),
                                  .groups = call_whole(layer, GROUPS),
                                  .output_pad = PAIR(layer, OUTPUT_PAD)};
    int64_t inputs = x->shape.sizes[1];
    int64_t outputs = call_whole(layer, CHANNELS);
    if (inputs % window.groups || outputs % window.groups)
        return graph_fail(x->graph,
                          "%d groups must divide both %" PRId64 " input and %" PRId64
                          " output channels",
                          window.groups, inputs, outputs);
    graft_shape shape = {
        dimensions + 2,
        {transposed ? inputs : outputs, (transposed ? outputs : inputs) / window.groups}};
    double fan_in = (double)shape.sizes[1];
    for (int axis = 0; axis < dimensions; axis++) {
        shape.sizes[2 + axis] = (int64_t)layer->arguments[KERNEL][axis];
        fan_in *= layer->arguments[KERNEL][axis];
    }
    graft_node *filters = network_parameter(net, weights_of("weight", shape, fan_in), NULL);
    graft_node *y = (transposed ? graft_deconv : graft_conv)(x, filters, &window);
    net->signals = dimensions == 1;
    if (!call_whole(layer, BIAS))
        return y;
    return graft_add(
        y, along_axis(network_parameter(net, bias_of("bias", outputs, fan_in), NULL), y, 1));
}

static graft_node *conv1d(network *net, const call *layer, graft_node *x)
{
    return convolve(net, layer, x, 1, false);
}

static graft_node *conv2d(network *net, const call *layer, graft_node *x)
{
    return convolve(net, layer, x, 2, false);
}

static graft_node *deconv2d(network *net, const call *layer, graft_node *x)
{
    return convolve(net, layer, x, 2, true);
}

/* relu, tanh and a channel's shift or positive factor, keep the order within a window, so pooling
 * can come before them. They and their gradients then handle the smaller, pooled array. */
static graft_node *pool_early(const network *net, graft_node *x, const graft_window_params *window)
{
    if (!x || x == net->input)
        return graft_max_pool(x, window);
    if (x->kind == &relu_kind)
        return graft_relu(pool_early(net, x->inputs[1], window));
    const graft_op op = x->attributes.op;
    if (op == GRAFT_OP_TANH)
        return graft_tanh(pool_early(net, x->inputs[0], window));
    graft_node *each = x->input_count == 2 && x->inputs[1]->kind == &broadcast_kind
                           ? x->inputs[1]->inputs[0]
                           : NULL;
    if (each && shape_equal(each->shape, line_shape(x->shape, 1)) &&
        (op == GRAFT_OP_ADD || op == GRAFT_OP_SUBTRACT ||
         (op == GRAFT_OP_MULTIPLY && each->kind == &not_negative_kind)))
        return graft_apply(op, pool_early(net, x->inputs[0], window), each, NULL);
    return graft_max_pool(x, window);
}

enum { POOL_KERNEL, POOL_STRIDE, POOL_PAD, POOL_CEIL, POOL_COUNTS_PAD };

static graft_window_params pool_window(const call *layer)
{
    return (graft_window_params){.size = PAIR(layer, POOL_KERNEL),
                                 .stride = PAIR(layer, POOL_STRIDE),
                                 .pad = PAIR(layer, POOL_PAD),
                                 .ceil = call_whole(layer, POOL_CEIL)};
}

static graft_node *to_pool(const network *net, const call *layer, graft_node *x)
{
    if (!net->signals || x->shape.rank != 3)
        return with_channels(x, 2);
    for (int i = POOL_KERNEL; i <= POOL_PAD; i++)
        if (layer->arguments[i][0] != layer->arguments[i][1])
            return graph_fail(x->graph,
                              "after conv1d it pools along one axis, so \"%s\" is one number",
                              layer->kind->arguments[i].name);
    return x;
}

static graft_node *max_pool(network *net, const call *layer, graft_node *x)
{
    graft_window_params window = pool_window(layer);
    return pool_early(net, to_pool(net, layer, x), &window);
}

static graft_node *avg_pool(network *net, const call *layer, graft_node *x)
{
    graft_window_params window = pool_window(layer);
    window.without_pad = !call_whole(layer, POOL_COUNTS_PAD);
    return graft_avg_pool(to_pool(net, layer, x), &window);
}

static graft_node *global_avg_pool(network *net, const call *layer, graft_node *x)
{
    if (x->shape.rank < 3)
        return graph_fail(x->graph, "it needs channels, and axes to average over");
    return graft_reshape(graft_mean(x, (1u << x->shape.rank) - 4),
                         GRAFT_SHAPE(x->shape.sizes[0], x->shape.sizes[1]));
}

// clang-format off
#define SIZES(type, name, lowest, fallback) {name, type, lowest, 1 << 20, {fallback, fallback}}
#define WINDOW(type, stride) \
    SIZES(type, "kernel", 1, REQUIRED), SIZES(type, "stride", 1, stride), SIZES(type, "pad", 0, 0)
#define CONVOLUTION(type) TAKES_COUNT("channels", REQUIRED), WINDOW(type, 1), \
    SIZES(type, "dilation", 1, 1), TAKES_COUNT("groups", 1), TAKES_FLAG("bias", true)
#define POOLING WINDOW(ARGUMENT_WHOLE_PAIR, 0), TAKES_FLAG("ceil", false)
// clang-format on

static const layer_kind layers[] = {
    {{"conv1d", {CONVOLUTION(ARGUMENT_WHOLE)}}, conv1d},
    {{"conv2d", {CONVOLUTION(ARGUMENT_WHOLE_PAIR)}}, conv2d},
    {{"deconv2d",
      {CONVOLUTION(ARGUMENT_WHOLE_PAIR), SIZES(ARGUMENT_WHOLE_PAIR, "output_pad", 0, 0)}},
     deconv2d},
    {{"max_pool", {POOLING}}, max_pool},
    {{"avg_pool", {POOLING, TAKES_FLAG("count_include_pad", true)}}, avg_pool},
    {{"global_avg_pool"}, global_avg_pool},
};

const call_table window_layers = CALL_TABLE("layer", layers);
