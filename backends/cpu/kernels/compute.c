/* Arithmetic on tiles. Each loop becomes a few vector instructions. */
#include "cpu/kernels/vector.h"

#include "base/scalar.h"

#include <math.h>

#define WORDS(formula)                                                                             \
    for (const uint32_t *end = out + count; out < end;                                             \
         out += LANES, a += step_a, b += step_b, c += step_c)                                      \
        EACH_LANE (i, LANES)                                                                       \
            out[i] = (uint32_t)(formula);                                                          \
    return
#define FLOATS(formula) WORDS(float_bits(formula))
#define FLOAT(input) bits_float((input)[i])
#define INT(input) ((int32_t)(input)[i])

#define OPERANDS                                                                                   \
    const uint32_t *a = inputs[0], *b = inputs[1], *c = inputs[2];                                 \
    const int64_t step_a = steps[0], step_b = steps[1], step_c = steps[2]

static void compute_floats(int op, uint32_t *out, const uint32_t *const *inputs,
                           const int64_t *steps, int64_t count)
{
    OPERANDS;
    switch (op) {
    case GRAFT_OP_ADD: FLOATS(FLOAT(a) + FLOAT(b));
    case GRAFT_OP_SUBTRACT: FLOATS(FLOAT(a) - FLOAT(b));
    case GRAFT_OP_MULTIPLY: FLOATS(FLOAT(a) * FLOAT(b));
    case OP_MULTIPLY_ADD: FLOATS(FLOAT(a) * FLOAT(b) + FLOAT(c));
    case GRAFT_OP_DIVIDE: FLOATS(FLOAT(a) / FLOAT(b));
    case GRAFT_OP_MINIMUM: FLOATS(minimum(FLOAT(a), FLOAT(b)));
    case GRAFT_OP_MAXIMUM: FLOATS(maximum(FLOAT(a), FLOAT(b)));
    case GRAFT_OP_LESS: WORDS(FLOAT(a) < FLOAT(b));
    case GRAFT_OP_EQUAL: WORDS(FLOAT(a) == FLOAT(b));
    case GRAFT_OP_SQRT: FLOATS(sqrtf(FLOAT(a)));
    case GRAFT_OP_EXP: FLOATS(exponential(FLOAT(a)));
    case GRAFT_OP_EXPM1: FLOATS(exponential_minus_one(FLOAT(a)));
    case GRAFT_OP_LOG: FLOATS(logarithm(FLOAT(a)));
    case GRAFT_OP_TANH: FLOATS(hyperbolic_tangent(FLOAT(a)));
    case GRAFT_OP_LOG1P: FLOATS(logarithm_of_one_plus(FLOAT(a)));
    case GRAFT_OP_ERF: FLOATS(error_function(FLOAT(a)));
    case GRAFT_OP_SIN: FLOATS(sine(FLOAT(a)));
    case GRAFT_OP_COS: FLOATS(turned_sine(FLOAT(a), 1));
    case GRAFT_OP_ATAN: FLOATS(arc_tangent(FLOAT(a)));
    default: FLOATS(round_down(FLOAT(a)));
    }
}

/* Flipping the sign bit makes unsigned words order as signed ones. */
static void compute_integers(int op, bool is_signed, uint32_t *out, const uint32_t *const *inputs,
                             const int64_t *steps, int64_t count)
{
    OPERANDS;
    const int32_t flip = is_signed ? 0 : INT32_MIN;
    switch (op) {
    case GRAFT_OP_ADD: WORDS(a[i] + b[i]);
    case GRAFT_OP_SUBTRACT: WORDS(a[i] - b[i]);
    case GRAFT_OP_MULTIPLY: WORDS(a[i] * b[i]);
    case GRAFT_OP_MINIMUM: WORDS((INT(a) ^ flip) < (INT(b) ^ flip) ? a[i] : b[i]);
    case GRAFT_OP_MAXIMUM: WORDS((INT(a) ^ flip) > (INT(b) ^ flip) ? a[i] : b[i]);
    case GRAFT_OP_LESS: WORDS((INT(a) ^ flip) < (INT(b) ^ flip));
    case GRAFT_OP_EQUAL: WORDS(a[i] == b[i]);
    case GRAFT_OP_SELECT: WORDS(c[i] ^ ((b[i] ^ c[i]) & -(uint32_t)(a[i] != 0)));
    case GRAFT_OP_AND: WORDS(a[i] & b[i]);
    case GRAFT_OP_OR: WORDS(a[i] | b[i]);
    case GRAFT_OP_XOR: WORDS(a[i] ^ b[i]);
    case GRAFT_OP_SHIFT_LEFT: WORDS(a[i] << (b[i] & 31));
    default: WORDS(is_signed ? (uint32_t)(INT(a) >> (b[i] & 31)) : a[i] >> (b[i] & 31));
    }
}

static void cast(graft_type from, graft_type to, uint32_t *out, const uint32_t *const *inputs,
                 const int64_t *steps, int64_t count)
{
    OPERANDS;
    if (to == GRAFT_FLOAT32 && from == GRAFT_UINT32) {
        FLOATS((float)a[i]);
    }
    if (to == GRAFT_FLOAT32) {
        FLOATS((float)INT(a));
    }
    const uint32_t mask = to == GRAFT_UINT8 ? 0xff : 0xffffffff;
    switch (from == GRAFT_FLOAT32 ? to : GRAFT_FLOAT32) {
    case GRAFT_INT32: WORDS(float_to_int(FLOAT(a)));
    case GRAFT_UINT32: WORDS(float_to_uint(FLOAT(a)));
    case GRAFT_UINT8: WORDS(float_to_byte(FLOAT(a)));
    default: WORDS(a[i] & mask);
    }
}

#undef MULTIPLY_HIGH
#define MULTIPLY_HIGH multiply_high

static void random_words(const instruction *next, uint32_t *out, const uint32_t *const *inputs,
                         const int64_t *steps, int64_t count)
{
    for (int64_t vector = 0; vector < count / LANES; vector++) {
        words in[GRAFT_MAX_TERM_INPUTS];
        UNROLLED for (int i = 0; i < GRAFT_MAX_TERM_INPUTS; i++) in[i] =
            *(const words *)(inputs[i] + vector * steps[i]);
        PHILOX_ROUNDS(in[0], in[1], in[2], in[3], in[4], in[5]);
        const words made[] = {in[2], in[3], in[0], in[1]};
        for (int i = 0; i <= next->other_words; i++)
            ((words *)(out + next[i].buffer - next->buffer))[vector] = made[next[i].slot];
    }
}

void compute(const instruction *next, uint32_t *out, const uint32_t *const *inputs,
             const int64_t *steps, int64_t count)
{
    if (next->op == GRAFT_OP_CAST)
        cast(next->input_type, next->type, out, inputs, steps, count);
    else if (next->op == GRAFT_OP_PHILOX)
        random_words(next, out, inputs, steps, count);
    else if (next->input_type == GRAFT_FLOAT32 && next->op != GRAFT_OP_SELECT)
        compute_floats(next->op, out, inputs, steps, count);
    else
        compute_integers(next->op, next->input_type == GRAFT_INT32, out, inputs, steps, count);
}
