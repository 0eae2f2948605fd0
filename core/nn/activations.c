/* The activations. Most give their derivative beside their value, in forms that stay finite for
 * any finite input. At a kink the derivative is PyTorch's. */
#include "nn/layer.h"

#include <math.h>

static graft_node *slope_gradient(graft_node *node, int input, graft_node *upstream)
{
    return input == 1 ? graft_multiply(upstream, node->inputs[2]) : NULL;
}

graft_node *node_with_slope(graft_node *value, graft_node *x, graft_node *slope)
{
    static const node_kind kind = {"with_slope", NODE_IDENTITY, slope_gradient, NULL};
    return node_with_rule_of_two(&kind, value, x, slope);
}

/* Its true derivative would stop all learning. */
static graft_node *step(network *net, const call *layer, graft_node *x)
{
    graft_node *zero_or_nan = node_clamp(x, 0, 0);
    return node_with_slope(graft_select(node_is_positive(x), node_like(x, 1), zero_or_nan), x,
                           node_like(x, 1));
}

static graft_node *sigmoid(network *net, const call *layer, graft_node *x)
{
    return graft_sigmoid(x);
}

static graft_node *hyperbolic_tangent(network *net, const call *layer, graft_node *x)
{
    return graft_tanh(x);
}

static graft_node *relu(network *net, const call *layer, graft_node *x)
{
    return graft_relu(x);
}

static graft_node *leaky_relu(network *net, const call *layer, graft_node *x)
{
    graft_node *slope =
        graft_select(node_is_positive(x), node_like(x, 1), node_like(x, call_number(layer, 0)));
    return node_with_slope(graft_multiply(x, slope), x, slope);
}

static graft_node *capped(graft_node *x, double cap)
{
    graft_node *y = node_clamp(x, 0, cap);
    graft_node *inside = graft_multiply(node_is_positive(y), graft_less(y, node_like(y, cap)));
    return node_with_slope(y, x, graft_cast(inside, GRAFT_FLOAT32));
}

static graft_node *relu6(network *net, const call *layer, graft_node *x)
{
    return capped(x, 6);
}

static graft_node *clipped_relu(network *net, const call *layer, graft_node *x)
{
    return capped(x, call_number(layer, 0));
}

static graft_node *elu(network *net, const call *layer, graft_node *x)
{
    double alpha = call_number(layer, 0);
    graft_node *below = graft_scale(graft_expm1(graft_minimum(x, node_like(x, 0))), alpha);
    graft_node *y = graft_select(node_is_positive(x), x, below);
    return node_with_slope(
        y, x, graft_select(node_is_positive(y), node_like(y, 1), graft_shift(y, alpha)));
}

/* x * gate, where the gate's derivative is `rise`. Below -87 every gate is as good as 0, and above
 * 87 as good as 1. */
static graft_node *gated(graft_node *x, graft_node *gate, graft_node *rise)
{
    return node_with_slope(graft_multiply(graft_maximum(x, node_like(x, -87)), gate), x,
                           graft_add(gate, graft_multiply(node_clamp(x, -87, 87), rise)));
}

static graft_node *sigmoid_slope(graft_node *y)
{
    return graft_multiply(y, node_one_minus(y));
}

static graft_node *gelu(network *net, const call *layer, graft_node *x)
{
    graft_node *near = node_clamp(x, -87, 87);
    graft_node *square = graft_multiply(near, near);
    if (!call_whole(layer, 0))
        return gated(x, graft_shift(graft_scale(graft_erf(graft_scale(x, M_SQRT1_2)), 0.5), 0.5),
                     graft_scale(graft_exp(graft_scale(square, -0.5)), 1 / sqrt(2 * M_PI)));
    /* (1 + tanh u) / 2 is the sigmoid of 2u. */
    const double linear = 2 * sqrt(2 / M_PI), cubic = 0.044715 * linear;
    graft_node *gate =
        graft_sigmoid(graft_multiply(near, graft_shift(graft_scale(square, cubic), linear)));
    return gated(
        x, gate,
        graft_multiply(sigmoid_slope(gate), graft_shift(graft_scale(square, 3 * cubic), linear)));
}

graft_node *node_softplus(graft_node *x)
{
    graft_node *tail = graft_log1p(graft_exp(graft_scale(graft_abs(x), -1)));
    return node_with_slope(graft_add(graft_relu(x), tail), x, graft_sigmoid(x));
}

static graft_node *softplus(network *net, const call *layer, graft_node *x)
{
    double beta = call_number(layer, 0);
    return graft_scale(node_softplus(graft_scale(x, beta)), 1 / beta);
}

static graft_node *swish(network *net, const call *layer, graft_node *x)
{
    graft_node *gate = graft_sigmoid(x);
    return gated(x, gate, sigmoid_slope(gate));
}

/* With e = exp(x) and n = e (e + 2), tanh(softplus(x)) is n / (n + 2): one exponential in all. */
static graft_node *mish(network *net, const call *layer, graft_node *x)
{
    graft_node *e = graft_exp(graft_minimum(x, node_like(x, 20)));
    graft_node *n = graft_multiply(e, graft_shift(e, 2));
    graft_node *share = graft_divide(node_like(x, 1), graft_shift(n, 2));
    graft_node *rise = graft_multiply(graft_multiply(graft_add(graft_multiply(e, e), e), share),
                                      graft_scale(share, 4));
    return gated(x, graft_multiply(n, share), rise);
}

/* One sum, where the chain rule would make two. */
static graft_node *softmax_gradient(graft_node *node, int input, graft_node *upstream)
{
    if (!input)
        return NULL;
    graft_node *overlap = graft_reduce(graft_multiply(upstream, node), GRAFT_REDUCE_SUM,
                                       1u << (node->shape.rank - 1));
    return graft_multiply(node, graft_subtract(upstream, overlap));
}

static const node_kind softmax_kind = {"softmax", NODE_IDENTITY, softmax_gradient, NULL};

graft_node *node_softmax(graft_node *x)
{
    return node_with_rule(&softmax_kind, graft_softmax(x, -1), x);
}

static graft_node *softmax(network *net, const call *layer, graft_node *x)
{
    return node_softmax(x);
}

/* The x of exp(x - ...) / ..., or NULL. */
static graft_node *exponentiated(graft_node *y)
{
    static const graft_op path[] = {GRAFT_OP_DIVIDE, GRAFT_OP_EXP, GRAFT_OP_SUBTRACT};
    for (size_t i = 0; y && i < LENGTH(path); i++)
        y = y->attributes.op == path[i] ? y->inputs[0] : NULL;
    return y;
}

/* Building a node again gives the same node, which is how graft_softmax and a sigmoid are known. */
graft_node *node_logits(graft_node *y)
{
    graft_node *x = exponentiated(y);
    if (x && x->shape.rank && y == graft_softmax(x, -1))
        return x;
    if (!y || y->kind->role != NODE_IDENTITY || y->input_count != 2)
        return y;
    return y->kind == &softmax_kind || y == graft_sigmoid(y->inputs[1]) ? y->inputs[1] : y;
}

// clang-format off
#define ACTIVATION(name, build, ...) {{name, {__VA_ARGS__}}, build, LAYER_ACTIVATES}
// clang-format on

static const layer_kind layers[] = {
    ACTIVATION("step", step, {0}),
    ACTIVATION("sigmoid", sigmoid, {0}),
    ACTIVATION("tanh", hyperbolic_tangent, {0}),
    ACTIVATION("relu", relu, {0}),
    ACTIVATION("leaky_relu", leaky_relu, TAKES_NUMBER("slope", -1e9, 1e9, 0.01)),
    ACTIVATION("relu6", relu6, {0}),
    ACTIVATION("clipped_relu", clipped_relu, TAKES_AMOUNT("cap", 20)),
    ACTIVATION("elu", elu, TAKES_AMOUNT("alpha", 1)),
    ACTIVATION("gelu", gelu, TAKES_WORD("approximate", "none", "tanh")),
    ACTIVATION("softplus", softplus, TAKES_NUMBER("beta", 1e-9, 1e9, 1)),
    ACTIVATION("swish", swish, {0}),
    ACTIVATION("silu", swish, {0}),
    ACTIVATION("mish", mish, {0}),
    ACTIVATION("softmax", softmax, {0}),
};

const call_table activation_layers = CALL_TABLE("layer", layers);
