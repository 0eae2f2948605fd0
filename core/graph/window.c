/* Convolution and pooling. Their commands always have three spatial axes. */
#include "graph/node.h"

#include <inttypes.h>

enum { FULL_RANK = 2 + GRAFT_WINDOW_RANK, LARGEST_SETTING = 1 << 20 };

static graft_node *conv_gradient(graft_node *node, int input, graft_node *upstream);
static graft_node *pool_gradient(graft_node *node, int input, graft_node *upstream);

static const node_kind kinds[] = {
    [GRAFT_COMMAND_CONV] = {"conv", NODE_COMMAND, conv_gradient, NULL},
    [GRAFT_COMMAND_CONV_INPUT_GRADIENT] = {"conv_input_gradient", NODE_COMMAND, conv_gradient,
                                           NULL},
    [GRAFT_COMMAND_CONV_FILTER_GRADIENT] = {"conv_filter_gradient", NODE_COMMAND, conv_gradient,
                                            NULL},
    [GRAFT_COMMAND_MAX_POOL] = {"max_pool", NODE_COMMAND, pool_gradient, NULL},
    [GRAFT_COMMAND_MAX_POOL_GRADIENT] = {"max_pool_gradient", NODE_COMMAND, pool_gradient, NULL},
};

static graft_node *add_window(graft_opcode opcode, graft_shape shape, graft_window window,
                              graft_node *a, graft_node *b)
{
    return node_add((graft_node){.kind = &kinds[opcode],
                                 .type = GRAFT_FLOAT32,
                                 .shape = shape,
                                 .input_count = opcode == GRAFT_COMMAND_MAX_POOL ? 1 : 2,
                                 .inputs = {a, b},
                                 .attributes = {.opcode = opcode, .window = window}});
}

/* Pictures, filters and outputs form a triple. Each command makes one member from the other two,
 * and so does each gradient, with the upstream gradient in its node's place. */
static graft_node *conv_gradient(graft_node *node, int input, graft_node *upstream)
{
    enum { PICTURES, FILTERS, OUTPUTS };
    static const struct {
        graft_opcode opcode;
        int operands[2];
    } makers[] = {
        [PICTURES] = {GRAFT_COMMAND_CONV_INPUT_GRADIENT, {OUTPUTS, FILTERS}},
        [FILTERS] = {GRAFT_COMMAND_CONV_FILTER_GRADIENT, {PICTURES, OUTPUTS}},
        [OUTPUTS] = {GRAFT_COMMAND_CONV, {PICTURES, FILTERS}},
    };
    int made = PICTURES;
    while (made < OUTPUTS && makers[made].opcode != node->attributes.opcode)
        made++;
    graft_node *triple[3] = {upstream, upstream, upstream};
    triple[makers[made].operands[1 - input]] = node->inputs[1 - input];
    int wanted = makers[made].operands[input];
    return add_window(makers[wanted].opcode, node->inputs[input]->shape, node->attributes.window,
                      triple[makers[wanted].operands[0]], triple[makers[wanted].operands[1]]);
}

static graft_node *pool_gradient(graft_node *node, int input, graft_node *upstream)
{
    if (node->attributes.opcode != GRAFT_COMMAND_MAX_POOL)
        return graph_fail(node->graph, "max_pool has no second derivative");
    graft_node argmax = *node;
    argmax.type = GRAFT_INT32;
    argmax.attributes.slot = 1;
    return add_window(GRAFT_COMMAND_MAX_POOL_GRADIENT, node->inputs[input]->shape,
                      node->attributes.window, upstream, node_add(argmax));
}

/* Adds or drops leading spatial axes, which have size 1. */
static graft_shape shape_of_rank(graft_shape from, int rank)
{
    graft_shape shape = {rank, {from.sizes[0], from.sizes[1]}};
    for (int axis = 2; axis < rank; axis++) {
        int old = axis + from.rank - rank;
        shape.sizes[axis] = old < 2 ? 1 : from.sizes[old];
    }
    return shape;
}

static graft_node *with_rank(graft_node *x, int rank)
{
    return x ? graft_reshape(x, shape_of_rank(x->shape, rank)) : NULL;
}

static const graft_window unit_window = {{1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}, 1};

static int64_t reach_of(const graft_window *window, int slot)
{
    return (window->size[slot] - (int64_t)1) * window->dilation[slot] + 1;
}

/* Fills one of the window's three axes from one of the caller's. */
static bool set_axis(graft_graph *graph, graft_window *window, int slot, int64_t size,
                     const graft_window_params *params, int axis, bool pooling)
{
    int64_t stride = params->stride[axis] ? params->stride[axis] : pooling ? size : 1;
    int64_t dilation = params->dilation[axis] && !pooling ? params->dilation[axis] : 1;
    int64_t pad = params->pad[axis];
    if (min64(min64(size, stride), min64(dilation, pad + 1)) < 1 ||
        max64(max64(size, stride), max64(dilation, pad)) > LARGEST_SETTING)
        return graph_fail(graph, "a kernel size, stride, dilation or padding is out of range");
    if (pooling && pad > size / 2)
        return graph_fail(graph, "the padding of %" PRId64 " is over half the kernel of %" PRId64,
                          pad, size);
    window->size[slot] = (int32_t)size;
    window->stride[slot] = (int32_t)stride;
    window->pad[slot] = (int32_t)pad;
    window->dilation[slot] = (int32_t)dilation;
    return true;
}

/* Completes the window and gives the output's shape. `sizes` has one entry a spatial axis of x. */
static bool fit_window(const graft_node *x, const int64_t *sizes, const graft_window_params *params,
                       bool pooling, graft_window *window, graft_shape *shape)
{
    *window = unit_window;
    *shape = shape_of_rank(x->shape, FULL_RANK);
    for (int axis = 0; axis < x->shape.rank - 2; axis++) {
        int slot = axis + FULL_RANK - x->shape.rank;
        if (!set_axis(x->graph, window, slot, sizes[axis], params, axis, pooling))
            return false;
        int64_t length = x->shape.sizes[2 + axis];
        int64_t pad = window->pad[slot];
        int64_t stride = window->stride[slot];
        int64_t reach = reach_of(window, slot);
        if (reach > length + 2 * pad || !length)
            return graph_fail(x->graph,
                              "the kernel spans %" PRId64 " but its input, padded, only %" PRId64,
                              reach, length + 2 * pad);
        int64_t count = (length + 2 * pad - reach) / stride + 1;
        if (pooling && params->ceil && (length + 2 * pad - reach) % stride &&
            count * stride < length + pad)
            count++;
        shape->sizes[2 + slot] = count;
    }
    return true;
}

static bool is_pictures(const graft_node *x, const char *operation)
{
    if (x->shape.rank < 3 || x->shape.rank > FULL_RANK)
        return graph_fail(x->graph, "%s needs a batch, channels and 1 to 3 more axes, not %s",
                          operation, shape_phrase(x->shape).chars);
    return node_is_float(x, operation);
}

graft_node *graft_conv(graft_node *x, graft_node *filters, const graft_window_params *params)
{
    const graft_window_params defaults = {0};
    params = params ? params : &defaults;
    if (!x || !filters || !is_pictures(x, "conv") || !node_is_float(filters, "conv"))
        return NULL;
    int groups = params->groups ? params->groups : 1;
    if (filters->shape.rank != x->shape.rank || groups < 1 || filters->shape.sizes[0] % groups ||
        x->shape.sizes[1] % groups || filters->shape.sizes[1] != x->shape.sizes[1] / groups)
        return graph_fail(x->graph,
                          "conv: filters of shape %s in %d groups do not fit pictures of shape %s",
                          shape_phrase(filters->shape).chars, groups, shape_phrase(x->shape).chars);
    graft_window window;
    graft_shape shape;
    if (!fit_window(x, filters->shape.sizes + 2, params, false, &window, &shape))
        return NULL;
    window.groups = groups;
    shape.sizes[1] = filters->shape.sizes[0];
    if (!x->shape.sizes[1])
        return with_rank(node_filled(x->graph, GRAFT_FLOAT32, shape, 0), x->shape.rank);
    return with_rank(add_window(GRAFT_COMMAND_CONV, shape, window, with_rank(x, FULL_RANK),
                                with_rank(filters, FULL_RANK)),
                     x->shape.rank);
}

/* The pictures that a convolution would turn into x. */
graft_node *graft_deconv(graft_node *x, graft_node *filters, const graft_window_params *params)
{
    const graft_window_params defaults = {0};
    params = params ? params : &defaults;
    if (!x || !filters || !is_pictures(x, "deconv") || !node_is_float(filters, "deconv"))
        return NULL;
    int groups = params->groups ? params->groups : 1;
    if (filters->shape.rank != x->shape.rank || groups < 1 || x->shape.sizes[1] % groups ||
        filters->shape.sizes[0] != x->shape.sizes[1] || !graft_shape_count(&filters->shape))
        return graph_fail(
            x->graph, "deconv: filters of shape %s in %d groups do not fit pictures of shape %s",
            shape_phrase(filters->shape).chars, groups, shape_phrase(x->shape).chars);
    graft_shape shape = x->shape;
    shape.sizes[1] = filters->shape.sizes[1] * groups;
    graft_window window = unit_window;
    window.groups = groups;
    for (int axis = 0; axis < shape.rank - 2; axis++) {
        int slot = axis + FULL_RANK - shape.rank;
        int extra = params->output_pad[axis];
        if (!set_axis(x->graph, &window, slot, filters->shape.sizes[2 + axis], params, axis, false))
            return NULL;
        if (extra < 0 || extra >= max64(window.stride[slot], window.dilation[slot]))
            return graph_fail(x->graph,
                              "the output padding of %d is not under the stride of %d or the "
                              "dilation of %d",
                              extra, window.stride[slot], window.dilation[slot]);
        int64_t length = min64(shape.sizes[2 + axis], MOST_ELEMENTS / LARGEST_SETTING * 64);
        int64_t spread = (length - 1) * window.stride[slot] + reach_of(&window, slot) + extra;
        shape.sizes[2 + axis] = spread - 2 * (int64_t)window.pad[slot];
        if (shape.sizes[2 + axis] < 1 || !length)
            return graph_fail(x->graph, "a padding of %d leaves nothing of the output's %" PRId64,
                              window.pad[slot], spread);
    }
    return with_rank(add_window(GRAFT_COMMAND_CONV_INPUT_GRADIENT, shape_of_rank(shape, FULL_RANK),
                                window, with_rank(x, FULL_RANK), with_rank(filters, FULL_RANK)),
                     shape.rank);
}

static bool fit_pool(const graft_node *x, const char *operation, const graft_window_params *params,
                     graft_window *window, graft_shape *shape)
{
    if (x && !params)
        graph_fail(x->graph, "%s needs a window size", operation);
    if (!x || !params || !is_pictures(x, operation))
        return false;
    const int64_t sizes[GRAFT_MAX_RANK] = {params->size[0], params->size[1], params->size[2]};
    return fit_window(x, sizes, params, true, window, shape);
}

/* How many of a window's taps along one axis count, for each output. */
static graft_node *taps_counted(graft_node *sums, const graft_window *window, int slot,
                                int64_t length, bool without_pad)
{
    int64_t pad = window->pad[slot];
    int64_t lowest = without_pad ? pad : 0;
    int64_t highest = length + 2 * pad - lowest;
    if (!lowest &&
        (sums->shape.sizes[2 + slot] - 1) * window->stride[slot] + window->size[slot] <= highest)
        return graft_constant(sums->graph, GRAFT_FLOAT32, window->size[slot]);
    graft_node *start =
        graft_scale(node_positions(sums->graph, sums->shape, 2 + slot), window->stride[slot]);
    graft_node *stop =
        graft_minimum(graft_shift(start, window->size[slot]), node_like(start, (double)highest));
    return graft_cast(graft_subtract(stop, graft_maximum(start, node_like(start, (double)lowest))),
                      GRAFT_FLOAT32);
}

/* A convolution of each channel with ones. */
graft_node *graft_avg_pool(graft_node *x, const graft_window_params *params)
{
    PLAIN_FLOATS;
    graft_window window;
    graft_shape shape;
    if (!fit_pool(x, "avg_pool", params, &window, &shape))
        return NULL;
    if (shape.sizes[1] > INT32_MAX)
        return graph_fail(x->graph, "avg_pool takes up to 2^31 channels");
    window.groups = (int32_t)max64(shape.sizes[1], 1);
    graft_shape taps =
        GRAFT_SHAPE(shape.sizes[1], 1, window.size[0], window.size[1], window.size[2]);
    graft_node *one = node_copy(graft_constant(x->graph, GRAFT_FLOAT32, 1));
    graft_node *sums = add_window(GRAFT_COMMAND_CONV, shape, window, with_rank(x, FULL_RANK),
                                  graft_broadcast(one, taps));
    graft_node *count = graft_constant(x->graph, GRAFT_FLOAT32, 1);
    for (int slot = 0; sums && slot < GRAFT_WINDOW_RANK; slot++)
        count = graft_multiply(count, taps_counted(sums, &window, slot,
                                                   sums->inputs[0]->shape.sizes[2 + slot],
                                                   params->without_pad));
    return with_rank(graft_divide(sums, count), x->shape.rank);
}

graft_node *graft_max_pool(graft_node *x, const graft_window_params *params)
{
    graft_window window;
    graft_shape shape;
    if (!fit_pool(x, "max_pool", params, &window, &shape))
        return NULL;
    return with_rank(
        add_window(GRAFT_COMMAND_MAX_POOL, shape, window, with_rank(x, FULL_RANK), NULL),
        x->shape.rank);
}
