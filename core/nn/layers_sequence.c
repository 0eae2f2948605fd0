/* Layers over sequences, whose samples are [time, features]. */
#include "nn/layer.h"

#include <math.h>

static bool is_sequence(const graft_node *x)
{
    return x->shape.rank == 3 ||
           graph_fail(x->graph, "it needs sequences: [time, features]; reshape(-1, 1) makes one "
                                "from a row of numbers");
}

/* The weights that a step uses. */
typedef struct cell {
    graft_node *weights, *bias;
} cell;

enum { HIDDEN, MEMORY, MOST_STATES };

/* A choice among broadcasts, where a slice's own gradient would gather. */
static graft_node *gate_gradient(graft_node *node, int input, graft_node *upstream)
{
    if (!input)
        return NULL;
    graft_node *all = node->inputs[1];
    graft_node *gates = node_positions(node->graph, all->shape, 1);
    graft_shape one = all->shape;
    one.sizes[1] = 1;
    return node_only_where(graft_equal(gates, node_like(gates, node->attributes.slot)), true,
                           graft_reshape(upstream, one));
}

void split_gates(graft_node *x, int count, graft_node **gates)
{
    static const node_kind kind = {"gate", NODE_IDENTITY, gate_gradient};
    graft_shape shape = graft_node_shape(x);
    shape.sizes[1] /= count;
    graft_node *all = graft_reshape(x, GRAFT_SHAPE(shape.sizes[0], count, shape.sizes[1]));
    for (int i = 0; i < count; i++)
        gates[i] = node_add(
            (graft_node){.kind = &kind,
                         .type = GRAFT_FLOAT32,
                         .shape = shape,
                         .input_count = 2,
                         .inputs = {graft_reshape(graft_slice(all, 1, i, i + 1, 1), shape), all},
                         .attributes.slot = i});
}

static void lstm_step(void *user, graft_node *const *states, graft_node *const *items,
                      graft_node **next)
{
    enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };
    const cell *own = user;
    graft_node *gates[GATES];
    split_gates(graft_add(affine(states[HIDDEN], own->weights, NULL), items[0]), GATES, gates);
    next[MEMORY] =
        graft_add(graft_multiply(graft_sigmoid(gates[FORGET]), states[MEMORY]),
                  graft_multiply(graft_sigmoid(gates[INPUT]), graft_tanh(gates[CANDIDATE])));
    next[HIDDEN] = graft_multiply(graft_sigmoid(gates[OUTPUT]), graft_tanh(next[MEMORY]));
}

static void gru_step(void *user, graft_node *const *states, graft_node *const *items,
                     graft_node **next)
{
    enum { RESET, UPDATE, CANDIDATE, GATES };
    const cell *own = user;
    graft_node *inward[GATES], *looped[GATES];
    split_gates(items[0], GATES, inward);
    split_gates(affine(states[HIDDEN], own->weights, own->bias), GATES, looped);
    graft_node *reset = graft_sigmoid(graft_add(inward[RESET], looped[RESET]));
    graft_node *update = graft_sigmoid(graft_add(inward[UPDATE], looped[UPDATE]));
    graft_node *candidate =
        graft_tanh(graft_add(inward[CANDIDATE], graft_multiply(reset, looped[CANDIDATE])));
    next[HIDDEN] =
        graft_add(candidate, graft_multiply(update, graft_subtract(states[HIDDEN], candidate)));
}

/* The input's product is one for all time steps, outside the loop. An LSTM's two biases only ever
 * add up, so both go there too. */
static graft_node *recurrent(network *net, const call *layer, graft_node *x, bool is_lstm)
{
    enum { UNITS, LAST, BIAS };
    if (!is_sequence(x))
        return NULL;
    const int64_t units = call_whole(layer, UNITS), rows = (is_lstm ? 4 : 3) * units;
    const double fan = (double)units;
    graft_node *weights = network_parameter(
        net, weights_of("weight_ih_l0", GRAFT_SHAPE(rows, x->shape.sizes[2]), fan), NULL);
    cell own = {
        network_parameter(net, weights_of("weight_hh_l0", GRAFT_SHAPE(rows, units), fan), NULL)};
    graft_node *bias = NULL;
    if (call_whole(layer, BIAS)) {
        bias = network_parameter(net, bias_of("bias_ih_l0", rows, fan), NULL);
        own.bias = network_parameter(net, bias_of("bias_hh_l0", rows, fan), NULL);
    }
    graft_node *inward =
        affine(graft_transpose(x, 0, 1), weights, is_lstm ? graft_add(bias, own.bias) : bias);

    const size_t count = is_lstm ? 2 : 1;
    const graft_shape shape = GRAFT_SHAPE(x->shape.sizes[0], units);
    graft_node *initial[MOST_STATES], *last[MOST_STATES], *history[MOST_STATES];
    graft_array *keep[MOST_STATES] = {0};
    for (size_t i = 0; i < count; i++)
        initial[i] = net->recall ? net->recall(net, i == HIDDEN ? "h" : "c", shape, &keep[i])
                                 : node_filled(x->graph, GRAFT_FLOAT32, shape, 0);
    if (!inward)
        return NULL;
    graft_scan(&(graft_scan_params){.state_count = count,
                                    .sequence_count = 1,
                                    .initial = initial,
                                    .sequences = &inward,
                                    .step = is_lstm ? lstm_step : gru_step,
                                    .user = &own},
               last, history);
    for (size_t i = 0; i < count && keep[i]; i++)
        node_reassign(keep[i], last[i]);
    return call_whole(layer, LAST) ? last[HIDDEN] : graft_transpose(history[HIDDEN], 0, 1);
}

static graft_node *lstm(network *net, const call *layer, graft_node *x)
{
    return recurrent(net, layer, x, true);
}

static graft_node *gru(network *net, const call *layer, graft_node *x)
{
    return recurrent(net, layer, x, false);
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

#define RECURRENT                                                                                  \
    TAKES_COUNT("units", REQUIRED), TAKES_FLAG("last", false), TAKES_FLAG("bias", true)

static const layer_kind layers[] = {
    {{"lstm", {RECURRENT}}, lstm},
    {{"gru", {RECURRENT}}, gru},
    {{"attention",
      {TAKES_COUNT("heads", REQUIRED), TAKES_FLAG("causal", false), TAKES_FRACTION("dropout", 0),
       TAKES_FLAG("bias", true)}},
     attention},
};

const call_table sequence_layers = CALL_TABLE("layer", layers);
