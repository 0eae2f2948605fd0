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
static graft_node *with_rank(graft_node *x, int rank)
{
    if (!x)
        return NULL;
    graft_shape shape = {rank, {x->shape.sizes[0], x->shape.sizes[1]}};
    for (int axis = 2; axis < rank; axis++) {
        int old = axis + x->shape.rank - rank;
        shape.sizes[axis] = old < 2 ? 1 : x->shape.sizes[old];
    }
    return graft_reshape(x, shape);
}

/* Completes the window and gives the output's shape. `sizes` has one entry a spatial axis of x. */
static bool fit_window(const graft_node *x, const int64_t *sizes, const graft_window_params *params,
                       bool pooling, graft_window *window, graft_shape *shape)
{
    *window = (graft_window){{1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}, 1};
    *shape = (graft_shape){FULL_RANK, {x->shape.sizes[0], x->shape.sizes[1], 1, 1, 1}};
    for (int axis = 0; axis < x->shape.rank - 2; axis++) {
        int64_t size = sizes[axis];
        int64_t stride = params->stride[axis] ? params->stride[axis] : pooling ? size : 1;
        int64_t dilation = params->dilation[axis] && !pooling ? params->dilation[axis] : 1;
        int64_t pad = params->pad[axis];
        if (min64(min64(size, stride), min64(dilation, pad + 1)) < 1 ||
            max64(max64(size, stride), max64(dilation, pad)) > LARGEST_SETTING)
            return graph_fail(x->graph,
                              "a kernel size, stride, dilation or padding is out of range");
        if (pooling && pad > size / 2)
            return graph_fail(x->graph,
                              "the padding of %" PRId64 " is over half the kernel of %" PRId64, pad,
                              size);
        int64_t length = x->shape.sizes[2 + axis];
        int64_t reach = (size - 1) * dilation + 1;
        if (reach > length + 2 * pad || !length)
            return graph_fail(x->graph,
                              "the kernel spans %" PRId64 " but its input, padded, only %" PRId64,
                              reach, length + 2 * pad);
        int64_t count = (length + 2 * pad - reach) / stride + 1;
        if (pooling && params->ceil && (length + 2 * pad - reach) % stride &&
            count * stride < length + pad)
            count++;
        int slot = axis + FULL_RANK - x->shape.rank;
        window->size[slot] = (int32_t)size;
        window->stride[slot] = (int32_t)stride;
        window->pad[slot] = (int32_t)pad;
        window->dilation[slot] = (int32_t)dilation;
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

graft_node *graft_max_pool(graft_node *x, const graft_window_params *params)
{
    if (!x || !is_pictures(x, "max_pool"))
        return NULL;
    if (!params)
        return graph_fail(x->graph, "max_pool needs a window size");
    const int64_t sizes[] = {params->size[0], params->size[1], params->size[2]};
    graft_window window;
    graft_shape shape;
    if (!fit_window(x, sizes, params, true, &window, &shape))
        return NULL;
    return with_rank(
        add_window(GRAFT_COMMAND_MAX_POOL, shape, window, with_rank(x, FULL_RANK), NULL),
        x->shape.rank);
}
