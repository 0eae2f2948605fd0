/* Layers that act at random while training. */
#include "nn/layer.h"

/* One draw for each element of `draws`, which broadcasts to x. The counter holds logical positions,
 * so no layout, fusion or backend changes a mask. */
static graft_node *drop(network *net, graft_node *x, graft_shape draws, double chance)
{
    if (!x || !net->step || chance == 0)
        return x;
    graft_node *bits = random_bits(net->seed, graft_range(x->graph, shape_rest(draws)),
                                   network_places(net, node_positions(x->graph, draws, 0)),
                                   net->step, STREAM_FIRST_LAYER + net->stream_count++);
    return graft_select(random_event(bits, chance), node_like(x, 0),
                        graft_scale(x, chance < 1 ? 1 / (1 - chance) : 0));
}

graft_node *drop_elements(network *net, graft_node *x, double chance)
{
    return drop(net, x, graft_node_shape(x), chance);
}

static graft_node *dropout(network *net, const call *layer, graft_node *x)
{
    return drop_elements(net, x, call_number(layer, 0));
}

/* A residual block that each sample skips with this chance. */
static graft_node *stochastic_depth(network *net, const call *layer, graft_node *x)
{
    graft_shape samples = {x->shape.rank, {x->shape.sizes[0], 1, 1, 1, 1, 1, 1, 1}};
    return graft_add(x, drop(net, branch(net, layer, x), samples, call_number(layer, 0)));
}

static const layer_kind layers[] = {
    {{"dropout", {TAKES_FRACTION("p", 0.5)}}, dropout, LAYER_PASSES},
    {{"stochastic_depth", {TAKES_FRACTION("p", REQUIRED)}, .has_body = true}, stochastic_depth},
};

const call_table noise_layers = CALL_TABLE("layer", layers);
