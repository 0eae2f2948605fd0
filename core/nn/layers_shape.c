/* Layers that rearrange values or other layers. */
#include "nn/layer.h"

static graft_node *identity(network *net, const call *layer, graft_node *x)
{
    return x;
}

static graft_node *flatten(network *net, const call *layer, graft_node *x)
{
    return graft_reshape(
        x, GRAFT_SHAPE(x->shape.sizes[0], graft_shape_count(&x->shape) / x->shape.sizes[0]));
}

/* A size of -1 takes what the others leave. */
static graft_node *reshape(network *net, const call *layer, graft_node *x)
{
    graft_shape shape = {1, {x->shape.sizes[0]}};
    int64_t values = graft_shape_count(&x->shape) / x->shape.sizes[0];
    double product = 1;
    int open = 0;
    for (int i = 0; i + 1 < GRAFT_MAX_RANK && call_number(layer, i) >= -1; i++) {
        int size = call_whole(layer, i);
        if (!size || (size < 0 && open))
            return graph_fail(x->graph, "no size can be 0, and only one can be -1");
        open = size < 0 ? shape.rank : open;
        product *= size < 0 ? 1 : size;
        shape.sizes[shape.rank++] = size;
    }
    if (product > (double)values || (open ? values % (int64_t)product : values != (int64_t)product))
        return graph_fail(x->graph, "it needs %s%.0f values, but a sample has %" PRId64,
                          open ? "a multiple of " : "", product, values);
    if (open)
        shape.sizes[open] = values / (int64_t)product;
    return graft_reshape(x, shape);
}

static graft_node *transpose(network *net, const call *layer, graft_node *x)
{
    return x->shape.rank > 2 ? graft_transpose(x, -2, -1)
                             : graph_fail(x->graph, "it needs two axes to swap");
}

graft_node *branch(network *net, const call *layer, graft_node *x)
{
    graft_node *y = network_apply(net, layer->body, x);
    if (y && !shape_equal(x->shape, y->shape))
        return graph_fail(x->graph, "its layers must keep that shape, but give %s",
                          shape_phrase(shape_rest(y->shape)).chars);
    return y;
}

static graft_node *residual(network *net, const call *layer, graft_node *x)
{
    return graft_add(x, branch(net, layer, x));
}

#define SIZE(fallback) TAKES_WHOLE("size", -1, INT32_MAX, fallback)
#define MORE SIZE(-2)

static const layer_kind layers[] = {
    {{"flatten"}, flatten, LAYER_PASSES},
    {{"reshape", {SIZE(REQUIRED), MORE, MORE, MORE, MORE, MORE, MORE}}, reshape, LAYER_PASSES},
    {{"transpose"}, transpose, LAYER_PASSES},
    {{"residual", .has_body = true}, residual},
    {{"identity"}, identity, LAYER_PASSES},
};

const call_table shape_layers = CALL_TABLE("layer", layers);
