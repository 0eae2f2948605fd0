/* Arithmetic on tiles. Each loop over lanes becomes a few vector instructions. */
#include "cpu/kernels/functions.h"
#include "cpu/kernels/kernels.h"

#include <math.h>

enum { MOST_INPUTS = 5 };

/* Where every row follows the one before, the tile is one long row. */
INLINE void open_inputs(const value *values, const int *inputs, const int count, value *in,
                        const value *to, int64_t *rows, int64_t *vectors)
{
    bool flat = *rows > 1 && to->row_step == *vectors * LANES;
    UNROLLED for (int i = 0; i < MOST_INPUTS; i++)
    {
        in[i] = i < count ? values[inputs[i]] : in[0];
        flat = flat && in[i].row_step == in[i].column_step * *vectors;
    }
    *vectors *= flat ? *rows : 1;
    *rows = flat ? 1 : *rows;
}

#define TILE_LOOP(name, count, statement)                                                          \
    static void name(const value *values, const int *inputs, const value *result, int64_t rows,    \
                     int64_t vectors)                                                              \
    {                                                                                              \
        const value to = *result;                                                                  \
        value in[MOST_INPUTS];                                                                     \
        open_inputs(values, inputs, count, in, &to, &rows, &vectors);                              \
        for (uint32_t *line = to.at; rows; rows--, line += to.row_step) {                          \
            const uint32_t *a = in[0].at, *b = in[1].at, *c = in[2].at, *d = in[3].at,             \
                           *e = in[4].at;                                                          \
            uint32_t *out = line;                                                                  \
            (void)b, (void)c, (void)d, (void)e;                                                    \
            do {                                                                                   \
                statement;                                                                         \
                a += in[0].column_step, b += in[1].column_step, c += in[2].column_step;            \
                d += in[3].column_step, e += in[4].column_step;                                    \
            } while ((out += LANES) < line + vectors * LANES);                                     \
            UNROLLED for (int k = 0; k < (count); k++) in[k].at += in[k].row_step;                 \
        }                                                                                          \
    }
#define WORDS(name, count, formula)                                                                \
    TILE_LOOP(name, count, EACH_LANE (i, LANES) out[i] = (uint32_t)(formula))
#define VECTORS(name, count, formula) TILE_LOOP(name, count, *(floats *)out = (formula))
#define FLOATS(name, inputs, formula) WORDS(name, inputs, float_bits(formula))
#define FLOAT(input) bits_float((input)[i])
#define V(input) (*(const floats *)(input))
#define INT(input) ((int32_t)(input)[i])

#define A FLOAT(a)
#define B FLOAT(b)
#define C FLOAT(c)
#define D FLOAT(d)
#define E FLOAT(e)

INLINE uint32_t picked(bool first, uint32_t a, uint32_t b)
{
    return b ^ ((a ^ b) & -(uint32_t)first);
}

INLINE float larger(float a, float b)
{
    return bits_float(picked((a > b) | (a != a), float_bits(a), float_bits(b)));
}

INLINE float smaller(float a, float b)
{
    return bits_float(picked((a < b) | (a != a), float_bits(a), float_bits(b)));
}

INLINE floats capped_exps(floats x, floats cap)
{
    return exps(choose((x < cap) | nan_lanes(x), x, cap));
}

enum { F = 1 << GRAFT_FLOAT32, I = 1 << GRAFT_INT32, U = 1 << GRAFT_UINT32, Y = 1 << GRAFT_UINT8 };
enum { ANY = F | I | U | Y };
enum { FIRST = 1, SECOND = 2, EITHER = 3, THIRD = 4, FOURTH = 8 };

/* The operation, the types of its last input and of its result, and its function. The first row
 * that fits is taken. */
// clang-format off
#define OPERATIONS(ROW)                                                                            \
    ROW(GRAFT_OP_ADD, F, F, FLOATS, add, 2, FLOAT(a) + FLOAT(b))                                   \
    ROW(GRAFT_OP_SUBTRACT, F, F, FLOATS, subtract, 2, FLOAT(a) - FLOAT(b))                         \
    ROW(GRAFT_OP_MULTIPLY, F, F, FLOATS, multiply, 2, FLOAT(a) * FLOAT(b))                         \
    ROW(GRAFT_OP_DIVIDE, F, F, FLOATS, divide, 2, FLOAT(a) / FLOAT(b))                             \
    ROW(GRAFT_OP_MINIMUM, F, F, FLOATS, least, 2, smaller(FLOAT(a), FLOAT(b)))                     \
    ROW(GRAFT_OP_MAXIMUM, F, F, FLOATS, greatest, 2, larger(FLOAT(a), FLOAT(b)))                   \
    ROW(GRAFT_OP_LESS, F, ANY, WORDS, less, 2, FLOAT(a) < FLOAT(b))                                \
    ROW(GRAFT_OP_EQUAL, F, ANY, WORDS, equal, 2, FLOAT(a) == FLOAT(b))                             \
    ROW(GRAFT_OP_SQRT, F, F, FLOATS, root, 1, sqrtf(FLOAT(a)))                                     \
    ROW(GRAFT_OP_EXP, F, F, VECTORS, exp, 1, exps(V(a)))                                           \
    ROW(GRAFT_OP_EXPM1, F, F, FLOATS, expm1, 1, exponential_minus_one(FLOAT(a)))                   \
    ROW(GRAFT_OP_LOG, F, F, FLOATS, log, 1, logarithm(FLOAT(a)))                                   \
    ROW(GRAFT_OP_TANH, F, F, VECTORS, tanh, 1, tanhs(V(a)))                                        \
    ROW(GRAFT_OP_LOG1P, F, F, FLOATS, log1p, 1, logarithm_of_one_plus(FLOAT(a)))                   \
    ROW(GRAFT_OP_ERF, F, F, VECTORS, erf, 1, erfs(V(a)))                                           \
    ROW(GRAFT_OP_SIN, F, F, VECTORS, sin, 1, sines(V(a)))                                          \
    ROW(GRAFT_OP_COS, F, F, VECTORS, cos, 1, turned_sines(V(a), (words){0} + 1))                   \
    ROW(GRAFT_OP_ATAN, F, F, FLOATS, atan, 1, arc_tangent(FLOAT(a)))                               \
    ROW(GRAFT_OP_FLOOR, F, F, FLOATS, floor, 1, floorf(FLOAT(a)))                                  \
    ROW(GRAFT_OP_ROUND, F, F, FLOATS, round, 1, rintf(FLOAT(a))) \
    ROW(GRAFT_OP_ADD, ANY, ANY, WORDS, add_words, 2, a[i] + b[i])                                  \
    ROW(GRAFT_OP_SUBTRACT, ANY, ANY, WORDS, subtract_words, 2, a[i] - b[i])                        \
    ROW(GRAFT_OP_MULTIPLY, ANY, ANY, WORDS, multiply_words, 2, a[i] * b[i])                        \
    ROW(GRAFT_OP_MINIMUM, I, ANY, WORDS, least_int, 2, INT(a) < INT(b) ? a[i] : b[i])              \
    ROW(GRAFT_OP_MINIMUM, ANY, ANY, WORDS, least_word, 2, a[i] < b[i] ? a[i] : b[i])               \
    ROW(GRAFT_OP_MAXIMUM, I, ANY, WORDS, greatest_int, 2, INT(a) > INT(b) ? a[i] : b[i])           \
    ROW(GRAFT_OP_MAXIMUM, ANY, ANY, WORDS, greatest_word, 2, a[i] > b[i] ? a[i] : b[i])            \
    ROW(GRAFT_OP_LESS, I, ANY, WORDS, less_int, 2, INT(a) < INT(b))                                \
    ROW(GRAFT_OP_LESS, ANY, ANY, WORDS, less_word, 2, a[i] < b[i])                                 \
    ROW(GRAFT_OP_EQUAL, ANY, ANY, WORDS, equal_words, 2, a[i] == b[i])                             \
    ROW(GRAFT_OP_SELECT, ANY, ANY, WORDS, select, 3, picked(a[i] != 0, b[i], c[i]))                \
    ROW(GRAFT_OP_AND, ANY, ANY, WORDS, both, 2, a[i] & b[i])                                       \
    ROW(GRAFT_OP_OR, ANY, ANY, WORDS, either, 2, a[i] | b[i])                                      \
    ROW(GRAFT_OP_XOR, ANY, ANY, WORDS, differ, 2, a[i] ^ b[i])                                     \
    ROW(GRAFT_OP_SHIFT_LEFT, ANY, ANY, WORDS, shift_left, 2, a[i] << (b[i] & 31))                  \
    ROW(GRAFT_OP_SHIFT_RIGHT, ANY, I, WORDS, shift_int, 2, INT(a) >> (b[i] & 31))                  \
    ROW(GRAFT_OP_SHIFT_RIGHT, ANY, ANY, WORDS, shift_word, 2, a[i] >> (b[i] & 31))                 \
    ROW(GRAFT_OP_CAST, U, F, FLOATS, from_word, 1, (float)a[i])                                    \
    ROW(GRAFT_OP_CAST, I | Y, F, FLOATS, from_int, 1, (float)INT(a))                               \
    ROW(GRAFT_OP_CAST, F, I, WORDS, to_int, 1, float_to_int(FLOAT(a)))                             \
    ROW(GRAFT_OP_CAST, F, U, WORDS, to_word, 1, float_to_uint(FLOAT(a)))                           \
    ROW(GRAFT_OP_CAST, F, Y, WORDS, to_byte, 1, float_to_byte(FLOAT(a)))                           \
    ROW(GRAFT_OP_CAST, ANY, Y, WORDS, low_byte, 1, a[i] & 0xff)

/* Pairs that run as one, which saves a store and a load: the outer operation, the inputs at which
 * it may take the inner one, and the joint function. That may in turn be part of another pair. */
#define PAIRS(ROW)                                                                                 \
    ROW(add, EITHER, multiply, FLOATS, multiply_add, 3, A * B + C)                                 \
    ROW(subtract, FIRST, multiply, FLOATS, multiply_subtract, 3, A * B - C)                        \
    ROW(subtract, SECOND, multiply, FLOATS, subtract_product, 3, C - A * B)                        \
    ROW(multiply_add, THIRD, multiply, FLOATS, two_products, 4, A * B + C * D)                     \
    ROW(multiply, EITHER, multiply, FLOATS, triple, 3, A * B * C)                                  \
    ROW(multiply_add, THIRD, triple, FLOATS, triple_and_product, 5, A * B * C + D * E)             \
    ROW(add, EITHER, triple, FLOATS, triple_add, 4, A * B * C + D)                                 \
    ROW(triple_add, FOURTH, multiply, FLOATS, product_and_triple, 5, C * D * E + A * B)            \
    ROW(multiply, EITHER, subtract, FLOATS, scaled_gap, 3, (A - B) * C)                            \
    ROW(add, EITHER, scaled_gap, FLOATS, scaled_gap_add, 4, (A - B) * C + D)                       \
    ROW(multiply_add, EITHER, scaled_gap, FLOATS, rescaled_gap, 5, (A - B) * C * D + E) \
    ROW(multiply, EITHER, subtract_product, FLOATS, scaled_rest, 4, (C - A * B) * D)               \
    ROW(add, EITHER, scaled_rest, FLOATS, scaled_rest_add, 5, (C - A * B) * D + E)                 \
    ROW(multiply, EITHER, multiply_add, FLOATS, scaled_line, 4, (A * B + C) * D)                   \
    ROW(add, EITHER, scaled_line, FLOATS, two_lines, 5, (A * B + C) * D + E)                       \
    ROW(add, EITHER, add, FLOATS, add_three, 3, A + B + C)                                         \
    ROW(add, EITHER, root, FLOATS, root_add, 2, sqrtf(A) + B)                                      \
    ROW(divide, SECOND, root_add, FLOATS, over_root, 3, C / (sqrtf(A) + B))                        \
    ROW(over_root, THIRD, multiply, FLOATS, product_over_root, 4, A * B / (sqrtf(C) + D))          \
    ROW(subtract, SECOND, product_over_root, FLOATS, descend, 5, E - A * B / (sqrtf(C) + D))       \
    ROW(greatest, FIRST, add, FLOATS, floored_sum, 3, larger(A + B, C))                            \
    ROW(greatest, FIRST, multiply_add, FLOATS, floored_line, 4, larger(A * B + C, D))              \
    ROW(greatest, FIRST, scaled_gap_add, FLOATS, floored_gap, 5, larger((A - B) * C + D, E))       \
    ROW(least, FIRST, floored_sum, FLOATS, clamped_sum, 4, smaller(larger(A + B, C), D))           \
    ROW(multiply, EITHER, greatest, FLOATS, floored_product, 3, larger(A, B) * C)                  \
    ROW(least, FIRST, greatest, FLOATS, clamp, 3, smaller(larger(A, B), C))                        \
    ROW(least, FIRST, multiply, FLOATS, capped_product, 3, smaller(A * B, C))                      \
    ROW(exp, FIRST, subtract, VECTORS, exp_of_gap, 2, exps(V(a) - V(b)))                           \
    ROW(exp, FIRST, multiply, VECTORS, exp_of_product, 2, exps(V(a) * V(b)))                       \
    ROW(divide, FIRST, exp_of_gap, VECTORS, share, 3, exps(V(a) - V(b)) / V(c))                    \
    ROW(exp, FIRST, capped_product, VECTORS, growth, 3, capped_exps(V(a) * V(b), V(c)))            \
    ROW(add, EITHER, growth, VECTORS, grown, 4, capped_exps(V(a) * V(b), V(c)) + V(d))             \
    ROW(divide, SECOND, grown, VECTORS, logistic, 5, V(e) / (capped_exps(V(a) * V(b), V(c)) + V(d)))\
    ROW(erf, FIRST, multiply, VECTORS, erf_of_product, 2, erfs(V(a) * V(b)))                       \
    ROW(multiply_add, EITHER, erf_of_product, VECTORS, normal, 4, erfs(V(a) * V(b)) * V(c) + V(d)) \
    ROW(select, FIRST, less, WORDS, select_less, 4, picked(A < B, c[i], d[i]))                     \
    ROW(select, FIRST, equal_words, WORDS, select_equal, 4, picked(a[i] == b[i], c[i], d[i]))      \
    ROW(select, FIRST, both, WORDS, select_bit, 4, picked((a[i] & b[i]) != 0, c[i], d[i]))         \
    ROW(differ, EITHER, shift_left, WORDS, mix_left, 3, a[i] << (b[i] & 31) ^ c[i])                \
    ROW(differ, EITHER, shift_word, WORDS, mix_right, 3, a[i] >> (b[i] & 31) ^ c[i])               \
    ROW(both, EITHER, shift_word, WORDS, field, 3, a[i] >> (b[i] & 31) & c[i])                     \
    ROW(add_words, EITHER, shift_word, WORDS, shifted_add, 3, (a[i] >> (b[i] & 31)) + c[i])        \
    ROW(add_words, EITHER, less_word, WORDS, carry, 3, (a[i] < b[i]) + c[i])                       \
    ROW(either, EITHER, either, WORDS, any_of_three, 3, a[i] | b[i] | c[i])                        \
    ROW(either, EITHER, add_words, WORDS, sum_or, 3, (a[i] + b[i]) | c[i])                         \
    ROW(either, EITHER, shift_left, WORDS, shifted_or, 3, a[i] << (b[i] & 31) | c[i])              \
    ROW(sum_or, THIRD, subtract_words, WORDS, outside, 4, (a[i] - b[i]) | (c[i] + d[i]))           \
    ROW(either, EITHER, outside, WORDS, outside_or, 5, (a[i] - b[i]) | (c[i] + d[i]) | e[i])       \
    ROW(both, EITHER, differ, WORDS, masked_difference, 3, (a[i] ^ b[i]) & c[i])                   \
    ROW(shift_word, FIRST, multiply_words, WORDS, top_of_product, 3, a[i] * b[i] >> (c[i] & 31))   \
    ROW(from_int, FIRST, shift_word, FLOATS, from_top, 2, (float)(int32_t)(a[i] >> (b[i] & 31)))   \
    ROW(multiply, EITHER, from_top, FLOATS, fraction, 3, (float)(int32_t)(a[i] >> (b[i] & 31)) * C)\
    ROW(multiply, EITHER, from_int, FLOATS, scaled_int, 2, (float)INT(a) * B)                      \
    ROW(add, EITHER, scaled_int, FLOATS, int_line, 3, (float)INT(a) * B + C)                       \
    ROW(select, FIRST, less_word, WORDS, select_below, 4, picked(a[i] < b[i], c[i], d[i]))         \
    ROW(add_words, EITHER, both, WORDS, masked_add, 3, (a[i] & b[i]) + c[i])
// clang-format on

#define DEFINE(op, from, to, form, name, inputs, formula) form(tile_##name, inputs, formula)
OPERATIONS(DEFINE)
PAIRS(DEFINE)

operation *find_operation(int op, graft_type input_type, graft_type type)
{
#define LISTED(op, from, to, form, name, inputs, formula) {op, from, to, tile_##name},
    static const struct {
        int op, input_types, types;
        operation *compute;
    } rows[] = {OPERATIONS(LISTED)};
    for (size_t i = 0; i < LENGTH(rows); i++)
        if (rows[i].op == op && rows[i].input_types >> input_type & rows[i].types >> type & 1)
            return rows[i].compute;
    return NULL;
}

operation *join_operations(operation *outer, int side, operation *inner)
{
#define PAIRED(outer, sides, inner, form, name, inputs, formula)                                   \
    {tile_##outer, sides, tile_##inner, tile_##name},
    static const struct {
        operation *outer;
        int sides;
        operation *inner, *both;
    } rows[] = {PAIRS(PAIRED)};
    for (size_t i = 0; i < LENGTH(rows); i++)
        if (rows[i].outer == outer && rows[i].inner == inner && rows[i].sides >> side & 1)
            return rows[i].both;
    return NULL;
}
