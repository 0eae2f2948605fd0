/* Functions of single elements that are composed from the backends' operations. */
#include "graph/node.h"

#include <math.h>

graft_node *node_only_where(graft_node *condition, bool wanted, graft_node *x)
{
    graft_node *zero = node_like(x, 0);
    return graft_select(condition, wanted ? x : zero, wanted ? zero : x);
}

graft_node *node_one_minus(graft_node *x)
{
    return graft_subtract(node_like(x, 1), x);
}

graft_node *node_squared(graft_node *x)
{
    return graft_multiply(x, x);
}

graft_node *node_clamp(graft_node *x, double lowest, double highest)
{
    return graft_minimum(graft_maximum(x, node_like(x, lowest)), node_like(x, highest));
}

graft_node *node_is_positive(graft_node *x)
{
    return graft_less(node_like(x, 0), x);
}

static graft_node *is_negative(graft_node *x)
{
    return graft_less(x, node_like(x, 0));
}

static graft_node *with_sign_of(graft_node *size, graft_node *x)
{
    return graft_select(is_negative(x), graft_negate(size), size);
}

/* A function whose gradient is not left to its formula, which has kinks or overflows that the
 * function has not. */
#define FUNCTION(name, formula, slope)                                                             \
    static graft_node *name##_gradient(graft_node *y, int input, graft_node *upstream)             \
    {                                                                                              \
        graft_node *x = y->inputs[1];                                                              \
        return input ? graft_multiply(upstream, slope) : NULL;                                     \
    }                                                                                              \
    graft_node *graft_##name(graft_node *x)                                                        \
    {                                                                                              \
        static const node_kind kind = {#name, NODE_IDENTITY, name##_gradient, NULL};               \
        return node_with_rule(&kind, formula, x);                                                  \
    }

graft_node *graft_less_equal(graft_node *a, graft_node *b)
{
    return graft_apply(GRAFT_OP_OR, graft_less(a, b), graft_equal(a, b), NULL);
}

graft_node *graft_sign(graft_node *x)
{
    graft_node *size = graft_select(node_is_positive(x), node_like(x, 1), x);
    return graft_stop_gradient(graft_select(is_negative(x), node_like(x, -1), size));
}

graft_node *graft_ceil(graft_node *x)
{
    return graft_negate(graft_floor(graft_negate(x)));
}

static graft_node *is_odd(graft_node *whole)
{
    graft_node *half = graft_scale(whole, 0.5);
    return graft_less(graft_floor(half), half);
}

graft_node *graft_tan(graft_node *x)
{
    return graft_divide(graft_sin(x), graft_cos(x));
}

static graft_node *reciprocal(graft_node *x)
{
    return graft_divide(node_like(x, 1), x);
}

/* sqrt(1 - x^2), exact near 1 and -1. */
static graft_node *other_leg(graft_node *x)
{
    return graft_sqrt(graft_multiply(node_one_minus(x), graft_shift(x, 1)));
}

/* Half the angle, so that nothing is divided by zero. */
static graft_node *arc_sine(graft_node *x)
{
    return graft_scale(graft_atan(graft_divide(x, graft_shift(other_leg(x), 1))), 2);
}

static graft_node *arc_cosine(graft_node *x)
{
    graft_node *half = graft_atan(graft_divide(other_leg(x), graft_shift(graft_abs(x), 1)));
    return graft_select(is_negative(x), graft_shift(graft_scale(half, -2), M_PI),
                        graft_scale(half, 2));
}

/* exp(|x|) / 2, which is finite further than exp is. */
static graft_node *half_growth(graft_node *x)
{
    graft_node *root = graft_exp(graft_scale(graft_abs(x), 0.5));
    return graft_multiply(graft_scale(root, 0.5), root);
}

static graft_node *decay(graft_node *x)
{
    return graft_expm1(graft_scale(graft_abs(x), -2));
}

/* Past 2^14 the square no longer matters, and would soon overflow. */
static graft_node *log_of_double_if_large(graft_node *x, graft_node *otherwise)
{
    return graft_select(graft_less(node_like(x, 0x1p14), x), graft_shift(graft_log(x), M_LN2),
                        otherwise);
}

static graft_node *area_sine(graft_node *size)
{
    graft_node *root = graft_sqrt(graft_shift(node_squared(size), 1));
    return log_of_double_if_large(
        size, graft_log1p(graft_add(size, graft_divide(node_squared(size), graft_shift(root, 1)))));
}

/* sqrt(x^2 - 1) for x from 1 on, and NaN below. */
static graft_node *far_leg(graft_node *x)
{
    return graft_multiply(graft_sqrt(graft_shift(x, -1)), graft_sqrt(graft_shift(x, 1)));
}

FUNCTION(abs, graft_maximum(x, graft_subtract(node_like(x, 0), x)), graft_sign(x))
FUNCTION(asin, arc_sine(x), reciprocal(other_leg(x)))
FUNCTION(acos, arc_cosine(x), graft_negate(reciprocal(other_leg(x))))
FUNCTION(sinh, with_sign_of(graft_multiply(half_growth(x), graft_negate(decay(x))), x),
         graft_cosh(x))
FUNCTION(cosh, graft_multiply(half_growth(x), graft_shift(decay(x), 2)), graft_sinh(x))
FUNCTION(asinh, with_sign_of(area_sine(graft_abs(x)), x),
         reciprocal(graft_sqrt(graft_shift(node_squared(x), 1))))
FUNCTION(acosh, log_of_double_if_large(x, graft_log1p(graft_add(graft_shift(x, -1), far_leg(x)))),
         reciprocal(far_leg(x)))
FUNCTION(atanh, graft_scale(graft_subtract(graft_log1p(x), graft_log1p(graft_negate(x))), 0.5),
         reciprocal(graft_multiply(node_one_minus(x), graft_shift(x, 1))))

static graft_node *whole_power(graft_node *x, int exponent)
{
    if (exponent < 0)
        return reciprocal(whole_power(x, -exponent));
    if (exponent < 2)
        return exponent ? x : node_like(x, 1);
    graft_node *even = node_squared(whole_power(x, exponent / 2));
    return exponent % 2 ? graft_multiply(even, x) : even;
}

static graft_node *is_zero(graft_node *x)
{
    return graft_equal(x, node_like(x, 0));
}

/* Inputs 1 and 2 are the base and the exponent. As in PyTorch, zeros give no NaN. */
static graft_node *power_gradient(graft_node *node, int input, graft_node *upstream)
{
    graft_node *a = node->inputs[1];
    graft_node *b = node->inputs[2];
    if (input == 1)
        return node_only_where(
            is_zero(b), false,
            graft_multiply(graft_multiply(upstream, b), graft_pow(a, graft_shift(b, -1))));
    return input ? node_only_where(is_zero(node), false,
                                   graft_multiply(graft_multiply(upstream, node), graft_log(a)))
                 : NULL;
}

graft_node *graft_pow(graft_node *a, graft_node *b)
{
    PLAIN_FLOATS;
    static const node_kind kind = {"pow", NODE_IDENTITY, power_gradient, NULL};
    if (!a || !b || !node_is_float(a, kind.name) || !node_is_float(b, kind.name))
        return NULL;
    graft_shape shape;
    if (!shape_join(a->shape, b->shape, &shape))
        return graph_fail(a->graph, "pow: the shapes %s and %s do not broadcast",
                          shape_phrase(a->shape).chars, shape_phrase(b->shape).chars);
    a = graft_broadcast(a, shape);
    float exponent = b->kind->role == NODE_CONSTANT ? bits_float(b->attributes.bits) : NAN;
    if (fabsf(exponent) <= 16 && exponent == floorf(exponent))
        return whole_power(a, (int)exponent);
    if (exponent == 0.5f)
        return graft_sqrt(a);
    b = graft_broadcast(b, shape);
    graft_node *logarithm = graft_log(graft_abs(a));
    graft_node *plain_one = graft_apply(GRAFT_OP_OR, is_zero(b), is_zero(logarithm), NULL);
    graft_node *size = graft_exp(node_only_where(plain_one, false, graft_multiply(b, logarithm)));
    graft_node *of_negative =
        graft_select(graft_equal(graft_floor(b), b),
                     graft_select(is_odd(b), graft_negate(size), size), node_like(a, (double)NAN));
    return node_with_rule_of_two(&kind, graft_select(is_negative(a), of_negative, size), a, b);
}
