/* Operators on single elements. */
#include "onnx/operation.h"

static graft_node *unary(operation *op)
{
    return op->step->kind->unary(op_input(op, 0));
}

/* Before opset 7, the second operand's axes could line up with any run of the first's. */
static graft_node *aligned(operation *op, graft_node *b, int axis)
{
    graft_shape shape = b->shape;
    while (axis >= 0 && shape.rank + (int64_t)axis < op_input(op, 0)->shape.rank)
        op_append(op, &shape, 1);
    return graft_reshape(b, shape);
}

static graft_node *second(operation *op)
{
    graft_node *b = op_input(op, 1);
    if (op->opset >= 7)
        return b;
    int axis = op_whole(op, "axis", -1);
    return op_whole(op, "broadcast", 0) ? aligned(op, b, axis) : b;
}

static graft_node *binary(operation *op)
{
    return op->step->kind->binary(op_input(op, 0), second(op));
}

static graft_node *comparison(operation *op)
{
    op->element = ELEMENT_BOOL;
    return binary(op);
}

static graft_node *variadic(operation *op)
{
    graft_node *y = op_input(op, 0);
    for (size_t i = 1; i < op->input_count; i++)
        y = op->step->kind->binary(y, op_input(op, i));
    return y;
}

static graft_node *mean(operation *op)
{
    return graft_scale(variadic(op), 1 / (double)op->input_count);
}

static graft_node *greater(graft_node *a, graft_node *b)
{
    return graft_less(b, a);
}

static graft_node *greater_equal(graft_node *a, graft_node *b)
{
    return graft_less_equal(b, a);
}

static graft_node *either(graft_node *a, graft_node *b)
{
    return graft_apply(GRAFT_OP_OR, a, b, NULL);
}

static graft_node *differing(graft_node *a, graft_node *b)
{
    return graft_apply(GRAFT_OP_XOR, a, b, NULL);
}

static graft_node *is_zero(graft_node *x)
{
    return node_is(x, 0);
}

static graft_node *inverted(graft_node *x)
{
    return graft_subtract(node_like(x, -1), x);
}

/* Rounded toward zero. The devices divide only floats, so two more rounds make up what those lose.
 * Each estimate is a little low, which keeps every product within int32. */
static graft_node *whole_quotient(graft_node *a, graft_node *b)
{
    graft_node *divisor = graft_abs(b);
    graft_node *rest = graft_abs(a);
    graft_node *quotient = node_like(rest, 0);
    for (int round = 0; round < 3; round++) {
        graft_node *estimate =
            graft_scale(graft_divide(as_float(rest), as_float(divisor)), 1 - 0x1p-20);
        graft_node *part =
            round < 2 ? graft_cast(estimate, GRAFT_INT32) : graft_less_equal(divisor, rest);
        quotient = graft_add(quotient, part);
        rest = graft_subtract(rest, graft_multiply(part, divisor));
    }
    return graft_select(differing(node_below(a, 0), node_below(b, 0)), graft_negate(quotient),
                        quotient);
}

static graft_node *quotient(graft_node *a, graft_node *b)
{
    return (graft_node_type(a) == GRAFT_FLOAT32 ? graft_divide : whole_quotient)(a, b);
}

/* With the dividend's sign, or else the divisor's. */
static graft_node *modulo(operation *op)
{
    graft_node *a = op_input(op, 0);
    graft_node *b = op_input(op, 1);
    graft_node *times = quotient(a, b);
    if (a->type == GRAFT_FLOAT32)
        times = graft_select(node_below(times, 0), graft_ceil(times), graft_floor(times));
    graft_node *rest = graft_select(is_zero(times), a, graft_subtract(a, graft_multiply(times, b)));
    if (op_whole(op, "fmod", 0))
        return rest;
    graft_node *opposed = differing(node_below(rest, 0), node_below(b, 0));
    return graft_select(node_and(opposed, is_zero(is_zero(rest))), graft_add(rest, b), rest);
}

/* By squaring, so that it is exact. A negative power leaves nothing, except of 1 and -1. */
static graft_node *whole_power(graft_node *base, graft_node *exponent)
{
    graft_node *size = graft_abs(exponent);
    graft_node *one = node_like(base, 1);
    graft_node *y = one;
    graft_node *factor = base;
    for (int bit = 1; bit < 32; bit *= 2) {
        y = graft_multiply(y, graft_select(node_and(size, node_like(size, bit)), factor, one));
        factor = node_square(graft_select(node_below(size, 2 * bit), one, factor));
    }
    graft_node *vanishes = either(node_below(exponent, 0), greater(size, node_like(size, 31)));
    return node_only_where(node_and(vanishes, is_zero(node_is(graft_abs(base), 1))), false, y);
}

static graft_node *power(graft_node *a, graft_node *b)
{
    if (graft_node_type(a) == GRAFT_FLOAT32) {
        bool is_constant = b && b->kind->role == NODE_CONSTANT && b->type == GRAFT_INT32;
        return graft_pow(a, is_constant ? node_filled(b->graph, GRAFT_FLOAT32, b->shape,
                                                      (int32_t)b->attributes.bits)
                                        : as_float(b));
    }
    graft_node *exponent = graft_cast(b, GRAFT_INT32);
    if (b == exponent)
        return whole_power(a, b);
    graft_node *is_whole = graft_equal(as_float(exponent), b);
    return graft_select(is_whole, whole_power(a, node_only_where(is_whole, true, exponent)),
                        graft_cast(graft_pow(as_float(a), b), GRAFT_INT32));
}

static graft_node *shift_bits(operation *op)
{
    graft_op way =
        OP_CHOICE(op, "direction", "LEFT", "RIGHT") ? GRAFT_OP_SHIFT_RIGHT : GRAFT_OP_SHIFT_LEFT;
    graft_node *places = op_input(op, 1);
    number_format format;
    if (!element_format(op->element, &format, NULL) || format.kind != 'u')
        REFUSE(op, "it needs unsigned integers");
    return node_only_where(node_below(places, 32), true,
                           graft_apply(way, op_input(op, 0), places, NULL));
}

static graft_node *converted(operation *op, int element)
{
    graft_error error;
    if (!element_format(element, &(number_format){0}, &error))
        DECLINE(op, "%s", error.message);
    op->element = element;
    graft_node *x = op_input(op, 0);
    return element == ELEMENT_BOOL ? is_zero(is_zero(x)) : graft_cast(x, element_storage(element));
}

static graft_node *cast(operation *op)
{
    return converted(op, op_whole(op, "to", 0));
}

static graft_node *cast_like(operation *op)
{
    return converted(op, op_operand(op, 1)->host.element);
}

static graft_node *where(operation *op)
{
    op->element = op_operand(op, 1)->host.element;
    return graft_select(op_input(op, 0), op_input(op, 1), op_input(op, 2));
}

static graft_node *is_nan(operation *op)
{
    op->element = ELEMENT_BOOL;
    return is_zero(graft_equal(op_input(op, 0), op_input(op, 0)));
}

static graft_node *is_infinite(operation *op)
{
    op->element = ELEMENT_BOOL;
    graft_node *x = op_input(op, 0);
    return either(graft_scale(node_is(x, HUGE_VAL), !!op_whole(op, "detect_positive", 1)),
                  graft_scale(node_is(x, -HUGE_VAL), !!op_whole(op, "detect_negative", 1)));
}

/* No gradient flows at either limit, as in relu6. */
static graft_node *between(graft_node *x, graft_node *lowest, graft_node *highest)
{
    graft_node *raised = lowest ? graft_maximum(x, lowest) : x;
    graft_node *y = highest ? graft_minimum(raised, highest) : raised;
    if (!y || y->type != GRAFT_FLOAT32 || !lowest || !highest || !shape_equal(y->shape, x->shape))
        return y;
    return node_with_slope(y, x, as_float(node_and(graft_less(lowest, y), graft_less(y, highest))));
}

static graft_node *clip(operation *op)
{
    graft_node *x = op_input(op, 0);
    if (op->opset >= 11)
        return between(x, op_input(op, 1), op_input(op, 2));
    return between(x, node_like(x, op_number(op, "min", -HUGE_VAL)),
                   node_like(x, op_number(op, "max", HUGE_VAL)));
}

static graft_node *ramp(graft_node *x, double slope, double middle)
{
    return between(graft_shift(graft_scale(x, slope), middle), node_like(x, 0), node_like(x, 1));
}

static graft_node *hard_sigmoid(operation *op)
{
    return ramp(op_input(op, 0), op_number(op, "alpha", 0.2), op_number(op, "beta", 0.5));
}

static graft_node *hard_swish(graft_node *x)
{
    return graft_multiply(x, ramp(x, 1.0 / 6, 0.5));
}

static graft_node *softsign(graft_node *x)
{
    return graft_divide(x, graft_shift(graft_abs(x), 1));
}

static graft_node *leaky_relu(operation *op)
{
    return op_layer(op, "leaky_relu", &(double){op_number(op, "alpha", 0.01)}, 1, op_input(op, 0));
}

static graft_node *parametric_relu(operation *op)
{
    graft_node *x = op_input(op, 0);
    graft_node *slope = op->opset < 7 ? aligned(op, op_input(op, 1), 1) : op_input(op, 1);
    return graft_select(graft_less(node_like(x, 0), x), x, graft_multiply(x, slope));
}

static graft_node *elu(operation *op)
{
    return op_layer(op, "elu", &(double){op_number(op, "alpha", 1)}, 1, op_input(op, 0));
}

static graft_node *selu(operation *op)
{
    double alpha = op_number(op, "alpha", 1.6732632423543772);
    return graft_scale(op_layer(op, "elu", &alpha, 1, op_input(op, 0)),
                       op_number(op, "gamma", 1.0507009873554805));
}

static graft_node *celu(operation *op)
{
    double alpha = op_number(op, "alpha", 1);
    graft_node *x = op_input(op, 0);
    graft_node *below = graft_expm1(graft_scale(graft_minimum(x, node_like(x, 0)), 1 / alpha));
    return graft_add(graft_maximum(x, node_like(x, 0)), graft_scale(below, alpha));
}

static graft_node *gelu(operation *op)
{
    return op_layer(op, "gelu", &(double){OP_CHOICE(op, "approximate", "none", "tanh")}, 1,
                    op_input(op, 0));
}

static graft_node *mish(operation *op)
{
    return op_layer(op, "mish", NULL, 0, op_input(op, 0));
}

static graft_node *swish(operation *op)
{
    graft_node *x = op_input(op, 0);
    return graft_multiply(x, graft_sigmoid(graft_scale(x, op_number(op, "alpha", 1))));
}

static graft_node *thresholded_relu(operation *op)
{
    graft_node *x = op_input(op, 0);
    return node_only_where(greater(x, node_like(x, op_number(op, "alpha", 1))), true, x);
}

static graft_node *shrink(operation *op)
{
    graft_node *x = op_input(op, 0);
    graft_node *outside = greater(graft_abs(x), node_like(x, op_number(op, "lambd", 0.5)));
    return node_only_where(outside, true,
                           graft_subtract(x, graft_scale(graft_sign(x), op_number(op, "bias", 0))));
}

// clang-format off
#define UNARY(name, function) {name, unary, 1, .unary = (function)}
#define BINARY(name, build, function) {name, build, 2, .untrained = INPUTS_FROM(0), .binary = (function)}
#define VARIADIC(name, build, function) {name, build, 1, .binary = (function)}
// clang-format on

const operator_kind elementwise_operators[] = {
    UNARY("Abs", graft_abs),
    UNARY("Acos", graft_acos),
    UNARY("Acosh", graft_acosh),
    UNARY("Asin", graft_asin),
    UNARY("Asinh", graft_asinh),
    UNARY("Atan", graft_atan),
    UNARY("Atanh", graft_atanh),
    UNARY("BitwiseNot", inverted),
    UNARY("Ceil", graft_ceil),
    UNARY("Cos", graft_cos),
    UNARY("Cosh", graft_cosh),
    UNARY("Erf", graft_erf),
    UNARY("Exp", graft_exp),
    UNARY("Floor", graft_floor),
    UNARY("HardSwish", hard_swish),
    UNARY("Log", graft_log),
    UNARY("Neg", graft_negate),
    UNARY("Not", is_zero),
    UNARY("Reciprocal", node_reciprocal),
    UNARY("Relu", graft_relu),
    UNARY("Round", graft_round),
    UNARY("Sigmoid", graft_sigmoid),
    UNARY("Sign", graft_sign),
    UNARY("Sin", graft_sin),
    UNARY("Sinh", graft_sinh),
    UNARY("Softplus", node_softplus),
    UNARY("Softsign", softsign),
    UNARY("Sqrt", graft_sqrt),
    UNARY("Tan", graft_tan),
    UNARY("Tanh", graft_tanh),
    {"Add", binary, 2, .binary = graft_add},
    {"Mul", binary, 2, .binary = graft_multiply},
    BINARY("Sub", binary, graft_subtract),
    BINARY("Div", binary, quotient),
    BINARY("Pow", binary, power),
    BINARY("Mod", modulo, NULL),
    BINARY("And", binary, node_and),
    BINARY("Or", binary, either),
    BINARY("Xor", binary, differing),
    BINARY("BitwiseAnd", binary, node_and),
    BINARY("BitwiseOr", binary, either),
    BINARY("BitwiseXor", binary, differing),
    BINARY("BitShift", shift_bits, NULL),
    BINARY("Equal", comparison, graft_equal),
    BINARY("Greater", comparison, greater),
    BINARY("GreaterOrEqual", comparison, greater_equal),
    BINARY("Less", comparison, graft_less),
    BINARY("LessOrEqual", comparison, graft_less_equal),
    VARIADIC("Max", variadic, graft_maximum),
    VARIADIC("Min", variadic, graft_minimum),
    VARIADIC("Sum", variadic, graft_add),
    VARIADIC("Mean", mean, graft_add),
    {"Cast", cast, 1, .traits = MOVES},
    {"CastLike", cast_like, 2, .traits = MOVES},
    {"Where", where, 3, .untrained = INPUTS_FROM(0)},
    {"IsNaN", is_nan, 1},
    {"IsInf", is_infinite, 1},
    {"Clip", clip, 1, .untrained = INPUTS_FROM(1)},
    {"Celu", celu, 1},
    {"Elu", elu, 1},
    {"Gelu", gelu, 1},
    {"HardSigmoid", hard_sigmoid, 1},
    {"LeakyRelu", leaky_relu, 1},
    {"Mish", mish, 1},
    {"PRelu", parametric_relu, 2},
    {"Selu", selu, 1},
    {"Shrink", shrink, 1},
    {"Swish", swish, 1},
    {"ThresholdedRelu", thresholded_relu, 1},
    {0},
};
