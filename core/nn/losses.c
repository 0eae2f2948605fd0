/* The losses, one value a sample. A batch's loss is their mean. */
#include "nn/network.h"

enum { ACROSS_OUTPUTS = 1 << 1 };

static graft_node *is_class(const graft_node *outputs, graft_node *classes)
{
    return graft_equal(node_positions(outputs->graph, outputs->shape, 1), classes);
}

/* Written out, the gradient is one expression over the logits, with no further sums. */
static graft_node *cross_entropy_gradient(graft_node *node, int input, graft_node *upstream)
{
    if (input != 1)
        return NULL;
    graft_node *logits = node->inputs[1];
    graft_node *wanted = graft_cast(is_class(logits, node->inputs[2]), GRAFT_FLOAT32);
    return graft_multiply(graft_subtract(graft_softmax(logits, 1), wanted), upstream);
}

static graft_node *cross_entropy(graft_node *logits, graft_node *classes)
{
    static const node_kind kind = {"cross_entropy", NODE_IDENTITY, cross_entropy_gradient, NULL};
    graft_node *largest =
        graft_stop_gradient(graft_reduce(logits, GRAFT_REDUCE_MAX, ACROSS_OUTPUTS));
    graft_node *total =
        graft_reduce(graft_exp(graft_subtract(logits, largest)), GRAFT_REDUCE_SUM, ACROSS_OUTPUTS);
    graft_node *loss =
        graft_add(graft_subtract(largest, graft_gather(logits, 1, classes)), graft_log(total));
    return node_add((graft_node){.kind = &kind,
                                 .type = GRAFT_FLOAT32,
                                 .shape = graft_node_shape(loss),
                                 .input_count = 3,
                                 .inputs = {loss, logits, classes}});
}

static graft_node *square_gradient(graft_node *node, int input, graft_node *upstream)
{
    return input ? graft_multiply(node->inputs[1], graft_scale(upstream, 2)) : NULL;
}

static graft_node *squared_errors(graft_node *outputs, graft_node *targets)
{
    static const node_kind kind = {"square", NODE_IDENTITY, square_gradient, NULL};
    if (targets->type == GRAFT_INT32)
        targets = graft_cast(is_class(outputs, targets), GRAFT_FLOAT32);
    graft_node *errors = graft_subtract(outputs, targets);
    return node_with_rule(&kind, graft_multiply(errors, errors), errors);
}

static graft_node *mse(graft_node *outputs, graft_node *targets)
{
    return graft_mean(squared_errors(outputs, targets), ACROSS_OUTPUTS);
}

static graft_node *sse(graft_node *outputs, graft_node *targets)
{
    return graft_scale(
        graft_reduce(squared_errors(outputs, targets), GRAFT_REDUCE_SUM, ACROSS_OUTPUTS), 0.5);
}

static const loss_kind losses[] = {
    {"auto", false, NULL},
    {"cross_entropy", true, cross_entropy},
    {"mse", false, mse},
    {"sse", false, sse},
};

bool loss_find(const char *name, const loss_kind **loss, graft_error *error)
{
    int found = name ? FIND_NAME("loss", name, losses, error) : 0;
    *loss = found > 0 ? &losses[found] : NULL;
    return found >= 0;
}

const loss_kind *loss_default(bool classifies)
{
    return &losses[classifies ? 1 : 2];
}
