/* The losses, one value a sample. A batch's loss is their mean. */
#include "nn/layer.h"

#include <graft/optimizer.h>

#include <math.h>

enum { ACROSS_OUTPUTS = 1 << 1 };

/* Classes become one-hot rows. A single output has no classes, only the numbers 0 and 1. */
static graft_node *as_numbers(const graft_node *outputs, graft_node *targets)
{
    if (targets->type == GRAFT_INT32 && outputs->shape.sizes[1] > 1)
        targets = graft_equal(node_positions(outputs->graph, outputs->shape, 1), targets);
    return graft_cast(targets, GRAFT_FLOAT32);
}

/* Written out, the gradient is one expression over the logits, with no further sums. */
static graft_node *cross_entropy_gradient(graft_node *node, int input, graft_node *upstream)
{
    return input == 1 ? graft_multiply(node->inputs[2], upstream) : NULL;
}

static graft_node *cross_entropy(graft_node *logits, graft_node *targets, double smoothing)
{
    static const node_kind kind = {"cross_entropy", NODE_IDENTITY, cross_entropy_gradient, NULL};
    graft_node *wanted = as_numbers(logits, targets);
    if (smoothing != 0)
        wanted = graft_shift(graft_scale(wanted, 1 - smoothing),
                             smoothing / (double)logits->shape.sizes[1]);
    graft_node *largest =
        graft_stop_gradient(graft_reduce(logits, GRAFT_REDUCE_MAX, ACROSS_OUTPUTS));
    graft_node *shifted = graft_subtract(logits, largest);
    graft_node *weights = graft_exp(shifted);
    graft_node *total = graft_reduce(weights, GRAFT_REDUCE_SUM, ACROSS_OUTPUTS);
    if (targets->type != GRAFT_INT32 || smoothing != 0)
        return graft_reduce(graft_multiply(wanted, graft_subtract(graft_log(total), shifted)),
                            GRAFT_REDUCE_SUM, ACROSS_OUTPUTS);
    graft_node *loss =
        graft_add(graft_subtract(largest, graft_gather(logits, 1, targets)), graft_log(total));
    graft_node *slope = graft_subtract(graft_divide(weights, total), wanted);
    return node_with_rule_of_two(&kind, loss, logits, slope);
}

/* Two terms of one sign, so that a confident, right answer keeps its tiny loss. */
static graft_node *binary_cross_entropy(graft_node *logits, graft_node *targets, double pos_weight)
{
    targets = as_numbers(logits, targets);
    graft_node *no = node_one_minus(targets);
    graft_node *yes = graft_scale(targets, pos_weight);
    return graft_mean(graft_add(graft_multiply(no, node_softplus(logits)),
                                graft_multiply(yes, node_softplus(graft_scale(logits, -1)))),
                      ACROSS_OUTPUTS);
}

static graft_node *errors_of(graft_node *outputs, graft_node *targets)
{
    return graft_subtract(outputs, as_numbers(outputs, targets));
}

static graft_node *square_gradient(graft_node *node, int input, graft_node *upstream)
{
    return input ? graft_multiply(node->inputs[1], graft_scale(upstream, 2)) : NULL;
}

static graft_node *square(graft_node *x)
{
    static const node_kind kind = {"square", NODE_IDENTITY, square_gradient, NULL};
    return node_with_rule(&kind, graft_multiply(x, x), x);
}

static graft_node *mse(graft_node *outputs, graft_node *targets, double unused)
{
    return graft_mean(square(errors_of(outputs, targets)), ACROSS_OUTPUTS);
}

static graft_node *sse(graft_node *outputs, graft_node *targets, double unused)
{
    return graft_scale(
        graft_reduce(square(errors_of(outputs, targets)), GRAFT_REDUCE_SUM, ACROSS_OUTPUTS), 0.5);
}

static graft_node *mae(graft_node *outputs, graft_node *targets, double unused)
{
    return graft_mean(graft_abs(errors_of(outputs, targets)), ACROSS_OUTPUTS);
}

static graft_node *huber(graft_node *outputs, graft_node *targets, double delta)
{
    graft_node *errors = errors_of(outputs, targets);
    graft_node *slope = node_clamp(errors, -delta, delta);
    graft_node *losses = graft_multiply(slope, graft_subtract(errors, graft_scale(slope, 0.5)));
    return graft_mean(node_with_slope(losses, errors, slope), ACROSS_OUTPUTS);
}

typedef struct loss_row {
    signature signature;
    loss_kind kind;
} loss_row;

// clang-format off
#define LOSS(function, takes_logits, binary, ...) \
    {{#function, {__VA_ARGS__}}, {#function, takes_logits, binary, function}}
// clang-format on

static const loss_row losses[] = {
    {{"auto"}},
    LOSS(cross_entropy, true, false, TAKES_FRACTION("label_smoothing", 0)),
    LOSS(mse, false, false, {0}),
    LOSS(sse, false, false, {0}),
    LOSS(binary_cross_entropy, true, true, TAKES_AMOUNT("pos_weight", 1)),
    LOSS(mae, false, false, {0}),
    LOSS(huber, false, false, TAKES_NUMBER("delta", 1e-9, 1e9, 1)),
};

const call_table loss_table = CALL_TABLE("loss", losses);

bool loss_parse(arena *memory, const char *description, const loss_kind **loss, graft_error *error)
{
    *loss = NULL;
    const call *settings =
        call_parse(memory, &loss_table, description ? description : "auto", error);
    if (!settings || settings->kind == &losses[0].signature)
        return settings;
    loss_kind chosen = ((const loss_row *)settings->kind)->kind;
    chosen.argument = call_number(settings, 0);
    if (chosen.argument != settings->kind->arguments[0].fallback[0])
        chosen.name = settings->text;
    *loss = arena_copy(memory, &chosen, sizeof chosen);
    return *loss || FAIL_MEMORY(error);
}

const loss_kind *loss_default(bool classifies)
{
    return &losses[classifies ? 1 : 2].kind;
}

graft_node *loss_apply(const loss_kind *loss, graft_node *outputs, graft_node *targets)
{
    if (!outputs || !targets)
        return NULL;
    int64_t batch = outputs->shape.sizes[0];
    int64_t steps = targets->type == GRAFT_INT32 ? targets->shape.sizes[1] : 1;
    int64_t width = outputs->shape.sizes[1] / steps;
    if (loss->formula == cross_entropy && width < 2)
        return graph_fail(outputs->graph, "cross_entropy needs 2 or more outputs, not 1; for one "
                                          "output there is binary_cross_entropy");
    outputs = graft_reshape(outputs, GRAFT_SHAPE(batch * steps, width));
    targets = graft_reshape(targets, GRAFT_SHAPE(batch * steps, targets->shape.sizes[1] / steps));
    graft_node *rows = outputs && targets ? loss->formula(outputs, targets, loss->argument) : NULL;
    rows = graft_reshape(rows, GRAFT_SHAPE(batch, steps));
    return loss->formula == sse ? graft_reduce(rows, GRAFT_REDUCE_SUM, ACROSS_OUTPUTS)
                                : graft_mean(rows, ACROSS_OUTPUTS);
}

static bool targets_fit(const graft_node *outputs, const graft_node *targets)
{
    graft_shape wanted = outputs->shape;
    if (wanted.rank < 2 || !graft_shape_count(&wanted))
        return graph_fail(outputs->graph, "a loss needs outputs of [batch, ...], not %s",
                          shape_phrase(wanted).chars);
    if (targets->type != GRAFT_FLOAT32 && !shape_equal(targets->shape, wanted))
        wanted.sizes[wanted.rank - 1] = 1;
    return (shape_equal(shape_squeeze(targets->shape), shape_squeeze(wanted)) &&
            targets->shape.sizes[0] == wanted.sizes[0]) ||
           graph_fail(outputs->graph, "%s targets of shape %s do not fit outputs of shape %s",
                      type_name(targets->type), shape_phrase(targets->shape).chars,
                      shape_phrase(outputs->shape).chars);
}

/* Only the device sees these classes, so one that is out of range makes the loss NaN, and
 * its gradient too. */
static graft_node *unless_strange(graft_node *each, graft_node *classes, int64_t count)
{
    graft_node *numbers = graft_cast(classes, GRAFT_UINT32);
    graft_node *known = graft_less(numbers, node_like(numbers, (double)max64(count, 2)));
    graft_node *marks = graft_select(known, graft_constant(each->graph, GRAFT_FLOAT32, 0),
                                     graft_constant(each->graph, GRAFT_FLOAT32, (double)NAN));
    return graft_multiply(each,
                          graft_shift(graft_reduce(marks, GRAFT_REDUCE_SUM, ACROSS_OUTPUTS), 1));
}

graft_node *graft_loss(const char *loss, graft_node *outputs, graft_node *targets)
{
    PLAIN_FLOATS;
    if (!outputs || !targets || outputs->graph->error.status)
        return NULL;
    graft_graph *graph = outputs->graph;
    const loss_kind *kind;
    if (!loss_parse(&graph->memory, loss, &kind, &graph->error) || !targets_fit(outputs, targets))
        return NULL;
    int64_t batch = outputs->shape.sizes[0];
    int64_t width = outputs->shape.sizes[outputs->shape.rank - 1];
    int64_t values = graft_shape_count(&outputs->shape) / batch;
    int64_t wanted = graft_shape_count(&targets->shape) / batch;
    bool classifies = wanted < values;
    kind = kind ? kind : loss_default(classifies);
    /* Probabilities, like classes, are one set for each step. */
    int64_t sets = !classifies && kind->formula == cross_entropy ? values / width : 1;
    targets = graft_reshape(graft_cast(targets, classifies ? GRAFT_INT32 : GRAFT_FLOAT32),
                            GRAFT_SHAPE(batch * sets, wanted / sets));
    graft_node *each = loss_apply(kind,
                                  graft_reshape(kind->takes_logits ? node_logits(outputs) : outputs,
                                                GRAFT_SHAPE(batch * sets, values / sets)),
                                  targets);
    if (each && classifies)
        each = unless_strange(each, targets, width);
    return graft_reshape(graft_mean(each, 3), (graft_shape){0});
}
