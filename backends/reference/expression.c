/* The meaning of each scalar operation. */
#include "reference/reference.h"

#include <math.h>

static int64_t element_number(const frame *memory, const graft_view *view, const int64_t *point)
{
    int64_t number = view->offset + memory->step * view->step;
    for (int axis = 0; axis < view->shape.rank; axis++)
        number += point[axis] * view->strides[axis];
    return number;
}

static double from_bits(graft_type type, uint32_t bits)
{
    switch (type) {
    case GRAFT_FLOAT32: return (double)bits_float(bits);
    case GRAFT_INT32: return (int32_t)bits;
    case GRAFT_UINT8: return (uint8_t)bits;
    default: return bits;
    }
}

static uint32_t integer_bits(double value)
{
    return (uint32_t)(int64_t)value;
}

static double load_element(const frame *memory, const graft_view *view, int64_t number)
{
    if (view->type == GRAFT_UINT8)
        return ((const uint8_t *)memory->arrays[view->array])[number];
    return from_bits(view->type, ((const uint32_t *)memory->arrays[view->array])[number]);
}

double reference_load(const frame *memory, const graft_view *view, const int64_t *point)
{
    return load_element(memory, view, element_number(memory, view, point));
}

double reference_dot(const frame *memory, const graft_view *a, const int64_t *a_point, int a_axis,
                     const graft_view *b, const int64_t *b_point, int b_axis, int64_t count)
{
    const float *left =
        (const float *)memory->arrays[a->array] + element_number(memory, a, a_point);
    const float *right =
        (const float *)memory->arrays[b->array] + element_number(memory, b, b_point);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)left[i * a->strides[a_axis]] * (double)right[i * b->strides[b_axis]];
    return sum;
}

static void store(const frame *memory, const graft_view *view, const int64_t *point, double value)
{
    int64_t number = element_number(memory, view, point);
    if (view->type == GRAFT_UINT8)
        ((uint8_t *)memory->arrays[view->array])[number] = (uint8_t)value;
    else
        ((uint32_t *)memory->arrays[view->array])[number] =
            view->type == GRAFT_FLOAT32 ? float_bits((float)value) : integer_bits(value);
}

static double cast(graft_type from, graft_type to, double value)
{
    if (to == GRAFT_FLOAT32)
        return (double)(float)value;
    if (from != GRAFT_FLOAT32)
        return from_bits(to, integer_bits(value));
    double lowest = to == GRAFT_INT32 ? INT32_MIN : 0;
    double highest = to == GRAFT_INT32 ? INT32_MAX : to == GRAFT_UINT8 ? UINT8_MAX : UINT32_MAX;
    return isnan(value) ? 0 : fmin(fmax(trunc((double)(float)value), lowest), highest);
}

static double philox(const double *inputs, int word)
{
    uint32_t state[6];
    for (int i = 0; i < 6; i++)
        state[i] = integer_bits(inputs[i]);
    for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)state[0] * 0xD2511F53;
        uint64_t second = (uint64_t)state[2] * 0xCD9E8D57;
        state[0] = (uint32_t)(second >> 32) ^ state[1] ^ state[4];
        state[1] = (uint32_t)second;
        state[2] = (uint32_t)(first >> 32) ^ state[3] ^ state[5];
        state[3] = (uint32_t)first;
        state[4] += 0x9E3779B9;
        state[5] += 0xBB67AE85;
    }
    return state[word];
}

static double integer_op(const graft_term *term, double first, double second)
{
    uint32_t a = integer_bits(first);
    uint32_t b = integer_bits(second);
    switch (term->op) {
    case GRAFT_OP_ADD: return from_bits(term->type, a + b);
    case GRAFT_OP_SUBTRACT: return from_bits(term->type, a - b);
    case GRAFT_OP_MULTIPLY: return from_bits(term->type, a * b);
    case GRAFT_OP_AND: return from_bits(term->type, a & b);
    case GRAFT_OP_OR: return from_bits(term->type, a | b);
    case GRAFT_OP_XOR: return from_bits(term->type, a ^ b);
    case GRAFT_OP_SHIFT_LEFT: return from_bits(term->type, a << b % 32);
    default: return floor(ldexp(first, -(int)(b % 32)));
    }
}

static double float_op(graft_op op, double a, double b)
{
    switch (op) {
    case GRAFT_OP_ADD: return a + b;
    case GRAFT_OP_SUBTRACT: return a - b;
    case GRAFT_OP_MULTIPLY: return a * b;
    case GRAFT_OP_DIVIDE: return a / b;
    case GRAFT_OP_SQRT: return sqrt(a);
    case GRAFT_OP_EXP: return exp(a);
    case GRAFT_OP_EXPM1: return expm1(a);
    case GRAFT_OP_LOG: return log(a);
    case GRAFT_OP_TANH: return tanh(a);
    case GRAFT_OP_LOG1P: return log1p(a);
    case GRAFT_OP_ERF: return erf(a);
    case GRAFT_OP_SIN: return sin(a);
    case GRAFT_OP_COS: return cos(a);
    case GRAFT_OP_ATAN: return atan(a);
    case GRAFT_OP_FLOOR: return floor((double)(float)a);
    default: return rint((double)(float)a);
    }
}

/* Compares what a store would hold, so that a value equals its stored copy. */
static double compare(graft_op op, graft_type type, double a, double b)
{
    if (type == GRAFT_FLOAT32) {
        a = (double)(float)a;
        b = (double)(float)b;
    }
    return op == GRAFT_OP_LESS ? a < b : a == b;
}

static double term_value(const frame *memory, const graft_expression *expression,
                         const graft_term *term, const int64_t *point, const double *in)
{
    const graft_view *views = expression->views;
    switch (term->op) {
    case GRAFT_OP_CONSTANT: return from_bits(term->type, term->bits);
    case GRAFT_OP_LOAD: return reference_load(memory, &views[term->slot], point);
    case GRAFT_OP_GATHER: {
        const graft_view *view = &views[term->slot];
        int64_t choice = max64(0, min64((int64_t)in[0], view->choices - 1));
        return load_element(memory, view,
                            element_number(memory, view, point) + choice * view->choice_stride);
    }
    case GRAFT_OP_INDEX: return (double)element_number(memory, &views[term->slot], point);
    case GRAFT_OP_CAST: return cast(expression->terms[term->inputs[0]].type, term->type, in[0]);
    case GRAFT_OP_MINIMUM: return isnan(in[0]) || in[0] < in[1] ? in[0] : in[1];
    case GRAFT_OP_MAXIMUM: return isnan(in[0]) || in[0] > in[1] ? in[0] : in[1];
    case GRAFT_OP_LESS:
    case GRAFT_OP_EQUAL:
        return compare(term->op, expression->terms[term->inputs[0]].type, in[0], in[1]);
    case GRAFT_OP_SELECT: return in[0] != 0 ? in[1] : in[2];
    case GRAFT_OP_PHILOX: return philox(in, term->slot);
    default:
        return term->type == GRAFT_FLOAT32 ? float_op(term->op, in[0], in[1])
                                           : integer_op(term, in[0], in[1]);
    }
}

void reference_evaluate(const frame *memory, const graft_expression *expression,
                        const int64_t *point, const double *results, double *terms)
{
    for (int index = 0; index < expression->term_count; index++) {
        const graft_term *term = &expression->terms[index];
        double inputs[GRAFT_MAX_TERM_INPUTS] = {0};
        for (int i = 0; i < term->input_count; i++)
            inputs[i] = terms[term->inputs[i]];
        terms[index] = term->op == GRAFT_OP_RESULT
                           ? results[term->slot]
                           : term_value(memory, expression, term, point, inputs);
    }
    for (int i = 0; i < expression->store_count; i++)
        store(memory, &expression->views[expression->stores[i].view], point,
              terms[expression->stores[i].term]);
}
