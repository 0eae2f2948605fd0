/* Layers over sequences, whose samples are [time, features]. */
#include "nn/layer.h"

#include <math.h>

static bool is_sequence(const graft_node *x)
{
    return x->shape.rank == 3 ||
           graph_fail(x->graph, "it needs sequences: [time, features]; reshape(-1, 1) makes one "
                                "from a row of numbers");
}

static graft_node *zero_bias(network *net, const char *name, int64_t count)
{
    return network_parameter(net, bias_of(name, count, (double)INFINITY), NULL);
}

/* The queries, keys or values, as [batch, heads, time, features / heads]. Three products of slices
 * of the weights spare the gradient from joining three large arrays. */
static graft_node *project(graft_node *x, graft_node *weights, graft_node *bias, int part,
                           int64_t heads)
{
    const int64_t *sizes = x->shape.sizes;
    int64_t start = part * sizes[2];
    graft_node *y = affine(x, graft_slice(weights, 0, start, start + sizes[2], 1),
                           graft_slice(bias, 0, start, start + sizes[2], 1));
    return graft_transpose(
        graft_reshape(y, GRAFT_SHAPE(sizes[0], sizes[1], heads, sizes[2] / heads)), 1, 2);
}

static graft_node *hide_future(graft_node *scores)
{
    if (!scores)
        return NULL;
    graft_node *future = graft_less(node_positions(scores->graph, scores->shape, 2),
                                    node_positions(scores->graph, scores->shape, 3));
    return graft_select(future, node_like(scores, -1e30), scores);
}

static graft_node *attention(network *net, const call *layer, graft_node *x)
{
    enum { HEADS, CAUSAL, DROPOUT, BIAS };
    if (!is_sequence(x))
        return NULL;
    int64_t features = x->shape.sizes[2];
    int64_t heads = call_whole(layer, HEADS);
    if (features % heads)
        return graph_fail(x->graph, "%" PRId64 " heads must divide %" PRId64 " features", heads,
                          features);
    bool biased = call_whole(layer, BIAS);
    parameter inward = weights_of("in_proj_weight", GRAFT_SHAPE(3 * features, features), 1);
    inward.spread = sqrt(6 / (inward.fan_in + inward.fan_out));
    graft_node *in_weights = network_parameter(net, inward, NULL);
    graft_node *in_bias = biased ? zero_bias(net, "in_proj_bias", 3 * features) : NULL;
    graft_node *out_weights = network_parameter(
        net, weights_of("out_proj.weight", GRAFT_SHAPE(features, features), (double)features),
        NULL);
    graft_node *out_bias = biased ? zero_bias(net, "out_proj.bias", features) : NULL;

    graft_node *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = project(x, in_weights, in_bias, i, heads);
    graft_node *scores = graft_scale(graft_matmul(parts[0], graft_transpose(parts[1], 2, 3)),
                                     sqrt((double)heads / (double)features));
    graft_node *shares = node_softmax(call_whole(layer, CAUSAL) ? hide_future(scores) : scores);
    graft_node *mixed =
        graft_matmul(drop_elements(net, shares, call_number(layer, DROPOUT)), parts[2]);
    return affine(graft_reshape(graft_transpose(mixed, 1, 2), x->shape), out_weights, out_bias);
}

static const layer_kind layers[] = {
    {{"attention",
      {TAKES_COUNT("heads", REQUIRED), TAKES_FLAG("causal", false), TAKES_FRACTION("dropout", 0),
       TAKES_FLAG("bias", true)}},
     attention},
};

const call_table sequence_layers = CALL_TABLE("layer", layers);
