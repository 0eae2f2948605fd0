/* How far a float32 result may lie from the true one. The bound is itself a graph, built node by
 * node to first order, and the reference evaluates it for every element. NULL means exact. */
#include "conformance/suite.h"

#include <float.h>
#include <math.h>

static const double ROUNDING = 0x1p-24;

static graft_node *plus(graft_node *a, graft_node *b)
{
    return a && b ? graft_add(a, b) : a ? a : b;
}

static graft_node *times(graft_node *bound, graft_node *factor)
{
    return bound ? graft_multiply(bound, graft_abs(factor)) : NULL;
}

static graft_node *or_zero(graft_node *bound, const graft_node *like)
{
    return bound ? bound : node_filled(like->graph, GRAFT_FLOAT32, like->shape, 0);
}

/* A few roundings of this size, or a flush to zero. */
static graft_node *roundings(graft_node *size, double count)
{
    return graft_shift(graft_scale(graft_abs(size), count * ROUNDING), (double)FLT_MIN);
}

/* The same operation on other operands. */
static graft_node *again(const graft_node *node, graft_node *first, graft_node *second)
{
    graft_node copy = *node;
    copy.type = GRAFT_FLOAT32;
    copy.inputs[0] = first;
    copy.inputs[1] = node->input_count > 1 ? second : NULL;
    return first && (second || node->input_count < 2) ? node_add(copy) : NULL;
}

/* Each operation may be off by what Vulkan and OpenCL allow it (2.5 units in the last place for a
 * quotient, 3 for a root or a logarithm, 4 for sin, 5 for tanh), and the reference by half a unit
 * more. */
static graft_node *scalar_bound(graft_node *node, graft_node *const *errors)
{
    graft_node *a = node->inputs[0];
    graft_node *b = node->inputs[1];
    switch (node->attributes.op) {
    case GRAFT_OP_ADD:
    case GRAFT_OP_SUBTRACT:
        return plus(plus(errors[0], errors[1]), plus(roundings(a, 2), roundings(b, 2)));
    case GRAFT_OP_MULTIPLY:
        return plus(plus(times(errors[0], plus(graft_abs(b), errors[1])), times(errors[1], a)),
                    roundings(node, 2));
    case GRAFT_OP_DIVIDE:
        return plus(
            times(plus(errors[0], times(errors[1], node)), graft_divide(node_like(b, 1), b)),
            roundings(node, 6));
    case GRAFT_OP_SQRT:
        return plus(errors[0] ? graft_divide(errors[0], graft_add(node, graft_sqrt(errors[0])))
                              : NULL,
                    roundings(node, 7));
    case GRAFT_OP_EXP:
    case GRAFT_OP_EXPM1: return plus(times(errors[0], graft_exp(a)), roundings(node, 7));
    case GRAFT_OP_LOG:
        return plus(times(errors[0], graft_divide(node_like(a, 1), a)), roundings(node, 7));
    case GRAFT_OP_LOG1P:
        return plus(times(errors[0], graft_divide(node_like(a, 1), graft_shift(a, 1))),
                    roundings(node, 7));
    case GRAFT_OP_SIN:
    case GRAFT_OP_COS: return plus(errors[0], roundings(node, 9));
    case GRAFT_OP_ERF: return plus(graft_scale(errors[0], M_2_SQRTPI), roundings(node, 11));
    case GRAFT_OP_ATAN:
    case GRAFT_OP_TANH: return plus(errors[0], roundings(node, 11));
    case GRAFT_OP_FLOOR:
    case GRAFT_OP_ROUND:
        return errors[0] ? graft_subtract(again(node, graft_add(a, errors[0]), NULL),
                                          again(node, graft_subtract(a, errors[0]), NULL))
                         : NULL;
    case GRAFT_OP_CAST: return errors[0];
    default: return plus(errors[0], errors[1]);
    }
}

/* A comparison of values closer than their errors may go either way, and then so may a select. */
static graft_node *choice_bound(graft_node *node, graft_node *const *errors)
{
    graft_node *const *in = node->inputs;
    if (node->attributes.op != GRAFT_OP_SELECT) {
        graft_node *slack = plus(errors[0], errors[1]);
        if (!slack || in[0]->type != GRAFT_FLOAT32)
            return slack;
        return graft_cast(graft_less(graft_abs(graft_subtract(in[0], in[1])), slack),
                          GRAFT_FLOAT32);
    }
    graft_node *chosen = errors[1] || errors[2] ? graft_select(in[0], or_zero(errors[1], node),
                                                               or_zero(errors[2], node))
                                                : NULL;
    graft_node *gap =
        graft_subtract(graft_cast(in[1], GRAFT_FLOAT32), graft_cast(in[2], GRAFT_FLOAT32));
    return plus(chosen, times(errors[0], plus(graft_abs(gap), plus(errors[1], errors[2]))));
}

static double terms_summed(const graft_node *node)
{
    const graft_shape *first = &node->inputs[0]->shape;
    const int32_t *size = node->attributes.window.size;
    double taps = (double)size[0] * size[1] * size[2];
    switch (node->attributes.opcode) {
    case GRAFT_COMMAND_REDUCE:
        return (double)graft_shape_count(first) / (double)graft_shape_count(&node->shape);
    case GRAFT_COMMAND_SCATTER: return (double)first->sizes[node->attributes.axis];
    case GRAFT_COMMAND_MATMUL: return (double)first->sizes[first->rank - 1];
    case GRAFT_COMMAND_CONV_FILTER_GRADIENT:
        return (double)graft_shape_count(&node->inputs[1]->shape) / (double)node->shape.sizes[0];
    case GRAFT_COMMAND_MAX_POOL_GRADIENT: return taps;
    default: return taps * (double)first->sizes[1] / node->attributes.window.groups;
    }
}

static graft_node *length_along(graft_node *real, graft_node *imaginary, int axis)
{
    graft_node *squares = plus(graft_multiply(real, real), graft_multiply(imaginary, imaginary));
    return graft_sqrt(graft_reduce(squares, GRAFT_REDUCE_SUM, 1u << axis));
}

/* The results are about as large as the input's Euclidean length, and each pass errs by a few
 * roundings of that or of the result itself. The inputs' own errors add up like random ones. */
static graft_node *transform_bound(graft_node *node, graft_node *const *errors)
{
    const int axis = node->attributes.axis;
    graft_node *size = plus(length_along(node->inputs[0], node->inputs[1], axis), graft_abs(node));
    return plus(roundings(size, 8 + 2 * log2((double)node->shape.sizes[axis])),
                length_along(errors[0], errors[1], axis));
}

/* n terms summed in any order err by at most n roundings of the sum of their sizes, and in practice
 * by a small multiple of the square root of n (Higham and Mary, 2019). Operands cut to float16 or
 * tf32 err by thousands. */
static graft_node *command_bound(const trial *test, graft_node *node, graft_node *const *errors)
{
    graft_opcode opcode = node->attributes.opcode;
    if (node->type != GRAFT_FLOAT32)
        return NULL;
    if (opcode == GRAFT_COMMAND_FFT)
        return transform_bound(node, errors);
    if (opcode == GRAFT_COMMAND_MAX_POOL || node->attributes.reducer > GRAFT_REDUCE_SUM) {
        graft_node largest = *node;
        largest.attributes.reducer = opcode == GRAFT_COMMAND_REDUCE ? GRAFT_REDUCE_MAX : 0;
        return again(&largest, errors[0], NULL);
    }
    bool product = node->input_count == 2 && opcode != GRAFT_COMMAND_MAX_POOL_GRADIENT &&
                   opcode != GRAFT_COMMAND_SCATTER;
    graft_node *a = graft_abs(node->inputs[0]);
    graft_node *b = product ? graft_abs(node->inputs[1]) : node->inputs[1];
    double terms = terms_summed(node);
    double operands = product && test->rounds_operands ? 2 * 0x1p-8 : 0;
    graft_node *slack =
        plus(errors[0], graft_scale(a, (3 + fmin(terms, 2 * sqrt(terms))) * ROUNDING + operands));
    return graft_shift(
        plus(again(node, slack, b), product ? again(node, plus(a, errors[0]), errors[1]) : NULL),
        terms * (double)FLT_MIN);
}

static graft_node *bound_for(trial *test, graft_node *node)
{
    if (node->attributes.loop)
        return node->type == GRAFT_FLOAT32 ? error_bound(test, unrolled(test, node)) : NULL;
    if (node->kind == &either_kind)
        return error_bound(test, node->inputs[node->inputs[1]->kind->role == NODE_COMMAND]);
    graft_node *errors[GRAFT_MAX_TERM_INPUTS] = {0};
    for (int i = 0; i < node->input_count; i++)
        errors[i] = error_bound(test, node->inputs[i]);
    graft_op op = node->attributes.op;
    switch (node->kind->role) {
    case NODE_VIEW:
    case NODE_GATHER: return again(node, errors[0], node->inputs[1]);
    case NODE_IDENTITY: return node_copy(errors[0]);
    case NODE_COMMAND: return command_bound(test, node, errors);
    case NODE_SCALAR:
        if (op >= GRAFT_OP_LESS && op <= GRAFT_OP_SELECT)
            return node_copy(choice_bound(node, errors));
        return node->type == GRAFT_FLOAT32 ? node_copy(scalar_bound(node, errors)) : NULL;
    default: return NULL;
    }
}

/* The list holds the node itself where the bound is known to be NULL. */
graft_node *error_bound(trial *test, graft_node *node)
{
    if (!node)
        return NULL;
    while (test->error_bounds.count <= node->id)
        LIST_ADD(test->memory, test->error_bounds, NULL);
    if (!test->error_bounds.items[node->id]) {
        graft_node *bound = graft_shape_count(&node->shape) ? bound_for(test, node) : NULL;
        test->error_bounds.items[node->id] = bound ? bound : node;
    }
    return test->error_bounds.items[node->id] == node ? NULL : test->error_bounds.items[node->id];
}
