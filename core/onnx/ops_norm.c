/* The normalisations, and dropout. In a graft_model these follow Graft's mode, not the file's. */
#include "onnx/operation.h"

static uint32_t axes_from(const graft_node *x, int first)
{
    return (1u << x->shape.rank) - (1u << first);
}

static graft_node *with_channels(operation *op)
{
    graft_node *x = op_input(op, 0);
    if (x->shape.rank < 2 || !graft_shape_count(&x->shape))
        REFUSE(op, "it needs a batch and channels, not %s", shape_phrase(x->shape).chars);
    return x;
}

static graft_node *scale_channels(operation *op, graft_node *x)
{
    return graft_add(graft_multiply(x, along_axis(op_input(op, 1), x, 1)),
                     along_axis(op_input(op, 2), x, 1));
}

static graft_node *variance_of(graft_node *x, uint32_t axes)
{
    return graft_mean(node_square(graft_subtract(x, graft_mean(x, axes))), axes);
}

static graft_node *blend(graft_node *old, graft_node *fresh, double kept)
{
    return graft_add(graft_scale(old, kept),
                     graft_scale(graft_reshape(fresh, old->shape), 1 - kept));
}

/* A model whose batch is fixed runs in a loop, whose steps share no statistics or masks. */
static void check_trainable(operation *op)
{
    if (op->use->net->step && op->graph->open)
        DECLINE(op, "it can only train on the batch size that it was exported with; export it "
                    "with a free batch axis");
}

static graft_node *batch_norm(operation *op)
{
    graft_node *x = with_channels(op);
    const double epsilon = op_number(op, "epsilon", 1e-5);
    const double kept = op_number(op, "momentum", 0.9);
    const bool trains = op->opset < 7 ? !op_whole(op, "is_test", 0)
                                      : op_whole(op, "training_mode", op->output_count > 1);
    if (!op_whole(op, "spatial", 1))
        DECLINE(op, "spatial = 0 is not supported");
    network *net = op->use->net;
    if (trains && !net) {
        const uint32_t axes = axes_from(x, 0) & ~2u;
        if (op->output_count >= 3) {
            op->outputs[1] = blend(op_input(op, 3), graft_mean(x, axes), kept);
            op->outputs[2] = blend(op_input(op, 4), variance_of(x, axes), kept);
        }
        return scale_channels(op, node_standardised(x, axes, epsilon));
    }
    graft_array *const arrays[] = {op_operand(op, 3)->array, op_operand(op, 4)->array};
    network fixed = {.graph = op->graph};
    bool follows = net && arrays[0] && arrays[1];
    if (net)
        check_trainable(op);
    return scale_channels(op, node_batch_standardised(follows ? net : &fixed, x, op_input(op, 3),
                                                      op_input(op, 4), arrays, epsilon, 1 - kept));
}

static graft_node *instance_norm(operation *op)
{
    graft_node *x = with_channels(op);
    return scale_channels(op,
                          node_standardised(x, axes_from(x, 2), op_number(op, "epsilon", 1e-5)));
}

/* Before opset 21 it had a scale and a bias for each group rather than each channel. */
static graft_node *group_norm(operation *op)
{
    graft_node *x = with_channels(op);
    const int groups = op_whole(op, "num_groups", 0);
    if (groups < 1 || x->shape.sizes[1] % groups)
        REFUSE(op, "%d groups do not divide %" PRId64 " channels", groups, x->shape.sizes[1]);
    graft_shape grouped =
        GRAFT_SHAPE(x->shape.sizes[0], groups, shape_span(x->shape, 1, x->shape.rank) / groups);
    graft_node *y = node_standardised(op_sound(op, graft_reshape(x, grouped)), 1 << 2,
                                      op_number(op, "epsilon", 1e-5));
    return op->opset < 21 ? graft_reshape(scale_channels(op, y), x->shape)
                          : scale_channels(op, graft_reshape(y, x->shape));
}

static uint32_t trailing_axes(operation *op)
{
    graft_node *x = op_input(op, 0);
    return axes_from(x, op_axis(op, op_whole(op, "axis", -1), x->shape.rank));
}

static graft_node *inverse_root(operation *op, graft_node *x)
{
    return node_reciprocal(graft_sqrt(graft_shift(x, op_number(op, "epsilon", 1e-5))));
}

static graft_node *layer_norm(operation *op)
{
    graft_node *x = op_input(op, 0);
    const uint32_t axes = trailing_axes(op);
    if (op_wants(op, 1))
        op->outputs[1] = graft_mean(x, axes);
    if (op_wants(op, 2))
        op->outputs[2] = inverse_root(op, variance_of(x, axes));
    graft_node *y =
        graft_multiply(node_standardised(x, axes, op_number(op, "epsilon", 1e-5)), op_input(op, 1));
    return op_operand(op, 2) ? graft_add(y, op_input(op, 2)) : y;
}

static graft_node *root_mean_square_norm(operation *op)
{
    graft_node *x = op_input(op, 0);
    graft_node *factor = inverse_root(op, graft_mean(node_square(x), trailing_axes(op)));
    return graft_multiply(graft_multiply(x, factor), op_input(op, 1));
}

static graft_node *length_norm(operation *op)
{
    graft_node *x = op_input(op, 0);
    const uint32_t axes = 1u << op_axis(op, op_whole(op, "axis", -1), x->shape.rank);
    const int order = op_whole(op, "p", 2);
    if (order != 1 && order != 2)
        REFUSE(op, "p is 1 or 2, not %d", order);
    graft_node *sum =
        graft_reduce((order == 1 ? graft_abs : node_square)(x), GRAFT_REDUCE_SUM, axes);
    graft_node *safe = graft_select(node_is(sum, 0), node_like(sum, 1), sum);
    return graft_divide(x, order == 1 ? safe : graft_sqrt(safe));
}

static graft_node *mean_variance_norm(operation *op)
{
    graft_node *x = op_input(op, 0);
    integers axes = op_integers(op, "axes", ABSENT);
    uint32_t bits =
        op_axes(op, axes.items ? axes : (integers){3, (const int64_t[]){0, 2, 3}}, x->shape.rank);
    return graft_divide(graft_subtract(x, graft_mean(x, bits)),
                        graft_shift(graft_sqrt(variance_of(x, bits)), 1e-9));
}

/* An even window has its extra channel after, where the layer has it before. */
static graft_node *local_response_norm(operation *op)
{
    graft_node *x = with_channels(op);
    const int size = op_whole(op, "size", 0);
    const double arguments[] = {size, op_number(op, "alpha", 1e-4), op_number(op, "beta", 0.75),
                                op_number(op, "bias", 1)};
    graft_node *y =
        op_layer(op, "lrn(1)", arguments, LENGTH(arguments), size % 2 ? x : op_reverse(x, 1));
    return size % 2 ? y : op_reverse(y, 1);
}

static graft_node *dropout(operation *op)
{
    graft_node *x = op_input(op, 0);
    const double chance = op_scalar(op, "ratio", 1, 0.5);
    const bool trains =
        op->opset < 7 ? !op_whole(op, "is_test", 0) : op_scalar(op, NULL, 2, 0) != 0;
    op_whole(op, "seed", 0);
    if (!(chance >= 0 && chance <= 1))
        REFUSE(op, "the ratio %g is not from 0 to 1", chance);
    network *net = op->use->net;
    if (net && chance > 0)
        check_trainable(op);
    if (net)
        return x->shape.rank && op->graph == net->graph ? drop_elements(net, x, chance) : x;
    if (trains && chance > 0)
        DECLINE(op, "it is set to train, which needs a model from graft_model_load");
    op->later_element = op->opset < 10 ? op->element : ELEMENT_BOOL;
    if (op_wants(op, 1))
        op->outputs[1] = node_filled(op->graph, element_storage(op->later_element), x->shape, 1);
    return x;
}

const operator_kind norm_operators[] = {
    {"BatchNormalization", batch_norm, 5},
    {"InstanceNormalization", instance_norm, 3},
    {"GroupNormalization", group_norm, 3},
    {"LayerNormalization", layer_norm, 2},
    {"RMSNormalization", root_mean_square_norm, 2},
    {"LpNormalization", length_norm, 1},
    {"MeanVarianceNormalization", mean_variance_norm, 1},
    {"LRN", local_response_norm, 1},
    {"Dropout", dropout, 1, INPUTS_FROM(1)},
    {0},
};
