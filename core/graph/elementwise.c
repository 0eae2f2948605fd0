/* Operations on single elements. */
#include "graph/node.h"

#include <math.h>

typedef enum operand_types { NUMBERS, FLOATS, INTEGERS, ANY_AFTER_CONDITION } operand_types;

typedef struct scalar_kind {
    node_kind kind;
    int arity;
    operand_types types;
} scalar_kind;

static graft_node *pass_through(graft_node *node, int input, graft_node *upstream)
{
    return upstream;
}

static graft_node *subtract_gradient(graft_node *node, int input, graft_node *upstream)
{
    return input ? graft_scale(upstream, -1) : upstream;
}

static graft_node *multiply_gradient(graft_node *node, int input, graft_node *upstream)
{
    return graft_multiply(upstream, node->inputs[1 - input]);
}

static graft_node *divide_gradient(graft_node *node, int input, graft_node *upstream)
{
    graft_node *quotient = graft_divide(upstream, node->inputs[1]);
    return input ? graft_scale(graft_multiply(quotient, node), -1) : quotient;
}

/* A tie splits the gradient evenly, as in PyTorch. */
static graft_node *extreme_gradient(graft_node *node, int input, graft_node *upstream)
{
    graft_node *tie = graft_equal(node->inputs[0], node->inputs[1]);
    return node_only_where(graft_equal(node->inputs[input], node), true,
                           graft_select(tie, graft_scale(upstream, 0.5), upstream));
}

static graft_node *select_gradient(graft_node *node, int input, graft_node *upstream)
{
    return node_only_where(node->inputs[0], input == 1, upstream);
}

static graft_node *function_gradient(graft_node *node, int input, graft_node *upstream)
{
    graft_node *x = node->inputs[input];
    switch (node->attributes.op) {
    case GRAFT_OP_SQRT: return graft_divide(graft_scale(upstream, 0.5), node);
    case GRAFT_OP_LOG: return graft_divide(upstream, x);
    case GRAFT_OP_LOG1P: return graft_divide(upstream, graft_shift(x, 1));
    case GRAFT_OP_TANH: return graft_multiply(upstream, node_one_minus(node_squared(node)));
    case GRAFT_OP_ERF:
        return graft_multiply(graft_scale(upstream, M_2_SQRTPI),
                              graft_exp(graft_negate(node_squared(x))));
    case GRAFT_OP_SIN: return graft_multiply(upstream, graft_cos(x));
    case GRAFT_OP_COS: return graft_multiply(upstream, graft_negate(graft_sin(x)));
    case GRAFT_OP_ATAN: return graft_divide(upstream, graft_shift(node_squared(x), 1));
    default: return graft_multiply(upstream, graft_exp(x));
    }
}

#define SCALAR(name, gradient, arity, types)                                                       \
    {                                                                                              \
        {name, NODE_SCALAR, gradient, NULL}, arity, types                                          \
    }
static const scalar_kind scalars[] = {
    [GRAFT_OP_CONSTANT] = SCALAR("constant", NULL, 0, NUMBERS),
    [GRAFT_OP_LOAD] = SCALAR("load", NULL, 0, NUMBERS),
    [GRAFT_OP_GATHER] = SCALAR("gather", NULL, 0, NUMBERS),
    [GRAFT_OP_INDEX] = SCALAR("index", NULL, 0, NUMBERS),
    [GRAFT_OP_RESULT] = SCALAR("result", NULL, 0, NUMBERS),
    [GRAFT_OP_CAST] = SCALAR("cast", NULL, 0, NUMBERS),
    [GRAFT_OP_ADD] = SCALAR("add", pass_through, 2, NUMBERS),
    [GRAFT_OP_SUBTRACT] = SCALAR("subtract", subtract_gradient, 2, NUMBERS),
    [GRAFT_OP_MULTIPLY] = SCALAR("multiply", multiply_gradient, 2, NUMBERS),
    [GRAFT_OP_DIVIDE] = SCALAR("divide", divide_gradient, 2, FLOATS),
    [GRAFT_OP_MINIMUM] = SCALAR("minimum", extreme_gradient, 2, NUMBERS),
    [GRAFT_OP_MAXIMUM] = SCALAR("maximum", extreme_gradient, 2, NUMBERS),
    [GRAFT_OP_LESS] = SCALAR("less", NULL, 2, NUMBERS),
    [GRAFT_OP_EQUAL] = SCALAR("equal", NULL, 2, NUMBERS),
    [GRAFT_OP_SELECT] = SCALAR("select", select_gradient, 3, ANY_AFTER_CONDITION),
    [GRAFT_OP_AND] = SCALAR("and", NULL, 2, INTEGERS),
    [GRAFT_OP_OR] = SCALAR("or", NULL, 2, INTEGERS),
    [GRAFT_OP_XOR] = SCALAR("xor", NULL, 2, INTEGERS),
    [GRAFT_OP_SHIFT_LEFT] = SCALAR("shift_left", NULL, 2, INTEGERS),
    [GRAFT_OP_SHIFT_RIGHT] = SCALAR("shift_right", NULL, 2, INTEGERS),
    [GRAFT_OP_SQRT] = SCALAR("sqrt", function_gradient, 1, FLOATS),
    [GRAFT_OP_EXP] = SCALAR("exp", function_gradient, 1, FLOATS),
    [GRAFT_OP_EXPM1] = SCALAR("expm1", function_gradient, 1, FLOATS),
    [GRAFT_OP_LOG] = SCALAR("log", function_gradient, 1, FLOATS),
    [GRAFT_OP_TANH] = SCALAR("tanh", function_gradient, 1, FLOATS),
    [GRAFT_OP_LOG1P] = SCALAR("log1p", function_gradient, 1, FLOATS),
    [GRAFT_OP_ERF] = SCALAR("erf", function_gradient, 1, FLOATS),
    [GRAFT_OP_SIN] = SCALAR("sin", function_gradient, 1, FLOATS),
    [GRAFT_OP_COS] = SCALAR("cos", function_gradient, 1, FLOATS),
    [GRAFT_OP_ATAN] = SCALAR("atan", function_gradient, 1, FLOATS),
    [GRAFT_OP_FLOOR] = SCALAR("floor", NULL, 1, FLOATS),
    [GRAFT_OP_ROUND] = SCALAR("round", NULL, 1, FLOATS),
    [GRAFT_OP_PHILOX] = SCALAR("philox", NULL, 0, INTEGERS),
};

const char *op_name(graft_op op)
{
    return (size_t)op < LENGTH(scalars) && scalars[op].kind.name ? scalars[op].kind.name : "?";
}

static bool check_types(const scalar_kind *scalar, graft_node *const *inputs, int count)
{
    const char *name = scalar->kind.name;
    graft_graph *graph = inputs[0]->graph;
    int first = scalar->types == ANY_AFTER_CONDITION && count > 1;
    if (first && inputs[0]->type != GRAFT_INT32)
        return graph_fail(graph, "%s needs an int32 condition, not %s", name,
                          type_name(inputs[0]->type));
    graft_type type = inputs[first]->type;
    for (int i = first; i < count; i++)
        if (inputs[i]->type != type)
            return graph_fail(graph, "%s mixes %s and %s; cast one", name, type_name(type),
                              type_name(inputs[i]->type));
    bool allowed =
        first || (type == GRAFT_FLOAT32 ? scalar->types != INTEGERS
                                        : type != GRAFT_UINT8 && scalar->types != FLOATS);
    return allowed || graph_fail(graph, "%s does not take %s; cast it", name, type_name(type));
}

static graft_node *add_scalar(graft_op op, graft_type type, graft_node *const *inputs, int count,
                              int slot)
{
    graft_node draft = {.kind = &scalars[op].kind,
                        .type = type,
                        .input_count = count,
                        .attributes = {.op = op, .slot = slot}};
    for (int i = 0; i < count; i++)
        if (!shape_join(draft.shape, inputs[i]->shape, &draft.shape))
            return graph_fail(inputs[i]->graph, "%s: the shapes %s and %s do not broadcast",
                              draft.kind->name, shape_phrase(draft.shape).chars,
                              shape_phrase(inputs[i]->shape).chars);
    for (int i = 0; i < count; i++)
        draft.inputs[i] = graft_broadcast(inputs[i], draft.shape);
    return node_add(draft);
}

static bool is_float_constant(const graft_node *node, float value)
{
    return node->kind->role == NODE_CONSTANT && node->type == GRAFT_FLOAT32 &&
           node->attributes.bits == float_bits(value);
}

/* Only rewrites that keep every value, which gradients leave many chances for. */
static graft_node *simplify(graft_node *node)
{
    if (!node || node->input_count != 2 || node->type != GRAFT_FLOAT32)
        return node;
    graft_node *a = node->inputs[0];
    graft_node *b = node->inputs[1];
    graft_op op = node->attributes.op;
    if (op == GRAFT_OP_MULTIPLY && a->kind->role == NODE_CONSTANT && b->kind->role == NODE_CONSTANT)
        return node_like(a,
                         (double)(bits_float(a->attributes.bits) * bits_float(b->attributes.bits)));
    if (op == GRAFT_OP_MULTIPLY && is_float_constant(a, 1))
        return b;
    if ((op == GRAFT_OP_MULTIPLY || op == GRAFT_OP_DIVIDE) && is_float_constant(b, 1))
        return a;
    return op == GRAFT_OP_SUBTRACT && is_float_constant(b, 0) ? a : node;
}

graft_node *graft_apply(graft_op op, graft_node *a, graft_node *b, graft_node *c)
{
    PLAIN_FLOATS;
    graft_node *inputs[] = {a, b, c};
    if (!a)
        return NULL;
    int arity = (size_t)op < LENGTH(scalars) ? scalars[op].arity : 0;
    if (arity < 1 || arity > 3)
        return graph_fail(a->graph, "graft_apply does not take operation %d", (int)op);
    for (int i = 0; i < 3; i++)
        if ((inputs[i] != NULL) != (i < arity))
            return graph_fail(a->graph, "%s takes %d operands", op_name(op), arity);
    if (!check_types(&scalars[op], inputs, arity))
        return NULL;
    bool compares = op == GRAFT_OP_LESS || op == GRAFT_OP_EQUAL;
    return simplify(
        add_scalar(op, compares ? GRAFT_INT32 : inputs[arity - 1]->type, inputs, arity, 0));
}

#define BINARY(name, op)                                                                           \
    graft_node *name(graft_node *a, graft_node *b)                                                 \
    {                                                                                              \
        return graft_apply(op, a, b, NULL);                                                        \
    }
#define UNARY(name, op)                                                                            \
    graft_node *name(graft_node *x)                                                                \
    {                                                                                              \
        return graft_apply(op, x, NULL, NULL);                                                     \
    }
BINARY(graft_add, GRAFT_OP_ADD)
BINARY(graft_subtract, GRAFT_OP_SUBTRACT)
BINARY(graft_multiply, GRAFT_OP_MULTIPLY)
BINARY(graft_divide, GRAFT_OP_DIVIDE)
BINARY(graft_minimum, GRAFT_OP_MINIMUM)
BINARY(graft_maximum, GRAFT_OP_MAXIMUM)
BINARY(graft_less, GRAFT_OP_LESS)
BINARY(graft_equal, GRAFT_OP_EQUAL)
UNARY(graft_sqrt, GRAFT_OP_SQRT)
UNARY(graft_exp, GRAFT_OP_EXP)
UNARY(graft_log, GRAFT_OP_LOG)
UNARY(graft_tanh, GRAFT_OP_TANH)
UNARY(graft_expm1, GRAFT_OP_EXPM1)
UNARY(graft_log1p, GRAFT_OP_LOG1P)
UNARY(graft_erf, GRAFT_OP_ERF)
UNARY(graft_sin, GRAFT_OP_SIN)
UNARY(graft_cos, GRAFT_OP_COS)
UNARY(graft_atan, GRAFT_OP_ATAN)
UNARY(graft_floor, GRAFT_OP_FLOOR)
UNARY(graft_round, GRAFT_OP_ROUND)

graft_node *graft_select(graft_node *condition, graft_node *a, graft_node *b)
{
    return graft_apply(GRAFT_OP_SELECT, condition, a, b);
}

graft_node *graft_scale(graft_node *x, double factor)
{
    return graft_multiply(x, node_like(x, factor));
}

graft_node *graft_negate(graft_node *x)
{
    return graft_scale(x, -1);
}

graft_node *graft_shift(graft_node *x, double term)
{
    return graft_add(x, node_like(x, term));
}

graft_node *graft_cast(graft_node *x, graft_type type)
{
    if (!x || x->type == type)
        return x;
    if (type < GRAFT_FLOAT32 || type > GRAFT_UINT8)
        return graph_fail(x->graph, "cannot cast to an unknown type");
    return add_scalar(GRAFT_OP_CAST, type, &x, 1, 0);
}

graft_node *graft_philox(graft_node *const counter[4], graft_node *const key[2], int word)
{
    graft_node *inputs[6];
    for (int i = 0; i < 6; i++) {
        inputs[i] = !counter || !key ? NULL : i < 4 ? counter[i] : key[i - 4];
        if (!inputs[i] || !check_types(&scalars[GRAFT_OP_PHILOX], &inputs[i], 1))
            return NULL;
    }
    if (word < 0 || word > 3)
        return graph_fail(inputs[0]->graph, "philox has words 0 to 3, not %d", word);
    return add_scalar(GRAFT_OP_PHILOX, GRAFT_UINT32, inputs, 6, word);
}

graft_node *node_with_rule_of_two(const node_kind *kind, graft_node *x, graft_node *a,
                                  graft_node *b)
{
    return node_add((graft_node){.kind = kind,
                                 .type = graft_node_type(x),
                                 .shape = graft_node_shape(x),
                                 .input_count = 3,
                                 .inputs = {x, a, b}});
}

graft_node *node_with_rule(const node_kind *kind, graft_node *x, graft_node *source)
{
    if (!x)
        return NULL;
    return node_add((graft_node){.kind = kind,
                                 .type = x->type,
                                 .shape = x->shape,
                                 .input_count = source ? 2 : 1,
                                 .inputs = {x, source}});
}

graft_node *node_copy(graft_node *x)
{
    static const node_kind kind = {"copy", NODE_IDENTITY, pass_through, NULL};
    return node_with_rule(&kind, x, NULL);
}

const node_kind not_negative_kind = {"not_negative", NODE_IDENTITY, pass_through, NULL};

graft_node *node_not_negative(graft_node *x)
{
    return node_with_rule(&not_negative_kind, x, NULL);
}

graft_node *to_first_input(graft_node *node, int input, graft_node *upstream)
{
    return input ? NULL : upstream;
}

const node_kind either_kind = {"either", NODE_IDENTITY, to_first_input, NULL};

graft_node *node_either(graft_node *plain, graft_node *quick)
{
    return quick ? node_with_rule(&either_kind, plain, quick) : NULL;
}

graft_node *graft_stop_gradient(graft_node *x)
{
    static const node_kind kind = {"stop_gradient", NODE_IDENTITY, NULL, NULL};
    return node_with_rule(&kind, x, NULL);
}

/* The gradients of relu and sigmoid use their outputs, which the next layer keeps anyway. */
static graft_node *relu_gradient(graft_node *node, int input, graft_node *upstream)
{
    return input ? node_only_where(node_is_positive(node), true, upstream) : NULL;
}

const node_kind relu_kind = {"relu", NODE_IDENTITY, relu_gradient, NULL};

graft_node *graft_relu(graft_node *x)
{
    return node_with_rule(&relu_kind, graft_maximum(x, node_like(x, 0)), x);
}

static graft_node *sigmoid_gradient(graft_node *node, int input, graft_node *upstream)
{
    if (!input)
        return NULL;
    return graft_multiply(upstream, graft_multiply(node, node_one_minus(node)));
}

graft_node *graft_sigmoid(graft_node *x)
{
    static const node_kind kind = {"sigmoid", NODE_IDENTITY, sigmoid_gradient, NULL};
    if (!x || !node_is_float(x, kind.name))
        return NULL;
    /* GPUs divide badly by more than 2^126, which exp(87) stays under. */
    graft_node *negated = graft_minimum(graft_negate(x), node_like(x, 87));
    return node_with_rule(&kind, graft_divide(node_like(x, 1), graft_shift(graft_exp(negated), 1)),
                          x);
}
