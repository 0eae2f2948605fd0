/* Arithmetic on tiles. Each loop over lanes becomes a few vector instructions. */
#include "cpu/kernels/kernels.h"

#include "base/scalar.h"

#include <math.h>

INLINE bool is_flat(const value *term, int64_t vectors)
{
    return term->row_step == term->column_step * vectors;
}

/* Where every row follows the one before, the tile is one long row. */
#define WORDS(name, inputs, formula)                                                               \
    static void name(const value *first, const value *second, const value *third,                  \
                     const value *result, int64_t rows, int64_t vectors)                           \
    {                                                                                              \
        const value x = *first, y = (inputs) > 1 ? *second : x, z = (inputs) > 2 ? *third : x;     \
        const value to = *result;                                                                  \
        if (is_flat(&x, vectors) && is_flat(&y, vectors) && is_flat(&z, vectors) &&                \
            to.row_step == vectors * LANES) {                                                      \
            vectors *= rows;                                                                       \
            rows = 1;                                                                              \
        }                                                                                          \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            const uint32_t *a = x.at + row * x.row_step, *b = y.at + row * y.row_step;             \
            const uint32_t *c = z.at + row * z.row_step;                                           \
            uint32_t *out = to.at + row * to.row_step, *end = out + vectors * LANES;               \
            do {                                                                                   \
                EACH_LANE (i, LANES)                                                               \
                    out[i] = (uint32_t)(formula);                                                  \
                a += x.column_step, b += y.column_step, c += z.column_step;                        \
            } while ((out += LANES) < end);                                                        \
        }                                                                                          \
    }
#define FLOATS(name, inputs, formula) WORDS(name, inputs, float_bits(formula))
#define FLOAT(input) bits_float((input)[i])
#define INT(input) ((int32_t)(input)[i])

enum { F = 1 << GRAFT_FLOAT32, I = 1 << GRAFT_INT32, U = 1 << GRAFT_UINT32, B = 1 << GRAFT_UINT8 };
enum { ANY = F | I | U | B };

/* The operation, the types of its last input and of its result, and its function. The first row
 * that fits is taken. */
// clang-format off
#define OPERATIONS(ROW)                                                                            \
    ROW(GRAFT_OP_ADD, F, F, FLOATS, add, 2, FLOAT(a) + FLOAT(b))                                   \
    ROW(GRAFT_OP_SUBTRACT, F, F, FLOATS, subtract, 2, FLOAT(a) - FLOAT(b))                         \
    ROW(GRAFT_OP_MULTIPLY, F, F, FLOATS, multiply, 2, FLOAT(a) * FLOAT(b))                         \
    ROW(OP_MULTIPLY_ADD, F, F, FLOATS, multiply_add, 3, FLOAT(a) * FLOAT(b) + FLOAT(c))            \
    ROW(OP_MULTIPLY_SUBTRACT, F, F, FLOATS, multiply_subtract, 3, FLOAT(a) * FLOAT(b) - FLOAT(c))  \
    ROW(OP_SUBTRACT_PRODUCT, F, F, FLOATS, subtract_product, 3, FLOAT(c) - FLOAT(a) * FLOAT(b))    \
    ROW(GRAFT_OP_DIVIDE, F, F, FLOATS, divide, 2, FLOAT(a) / FLOAT(b))                             \
    ROW(GRAFT_OP_MINIMUM, F, F, WORDS, least, 2,                                                   \
        (FLOAT(a) < FLOAT(b)) | isnan(FLOAT(a)) ? a[i] : b[i])                                     \
    ROW(GRAFT_OP_MAXIMUM, F, F, WORDS, greatest, 2,                                                \
        (FLOAT(a) > FLOAT(b)) | isnan(FLOAT(a)) ? a[i] : b[i])                                     \
    ROW(GRAFT_OP_LESS, F, ANY, WORDS, less, 2, FLOAT(a) < FLOAT(b))                                \
    ROW(GRAFT_OP_EQUAL, F, ANY, WORDS, equal, 2, FLOAT(a) == FLOAT(b))                             \
    ROW(GRAFT_OP_SQRT, F, F, FLOATS, root, 1, sqrtf(FLOAT(a)))                                     \
    ROW(GRAFT_OP_EXP, F, F, FLOATS, exp, 1, exponential(FLOAT(a)))                                 \
    ROW(GRAFT_OP_EXPM1, F, F, FLOATS, expm1, 1, exponential_minus_one(FLOAT(a)))                   \
    ROW(GRAFT_OP_LOG, F, F, FLOATS, log, 1, logarithm(FLOAT(a)))                                   \
    ROW(GRAFT_OP_TANH, F, F, FLOATS, tanh, 1, hyperbolic_tangent(FLOAT(a)))                        \
    ROW(GRAFT_OP_LOG1P, F, F, FLOATS, log1p, 1, logarithm_of_one_plus(FLOAT(a)))                   \
    ROW(GRAFT_OP_ERF, F, F, FLOATS, erf, 1, error_function(FLOAT(a)))                              \
    ROW(GRAFT_OP_SIN, F, F, FLOATS, sin, 1, sine(FLOAT(a)))                                        \
    ROW(GRAFT_OP_COS, F, F, FLOATS, cos, 1, turned_sine(FLOAT(a), 1))                              \
    ROW(GRAFT_OP_ATAN, F, F, FLOATS, atan, 1, arc_tangent(FLOAT(a)))                               \
    ROW(GRAFT_OP_FLOOR, F, F, FLOATS, floor, 1, round_down(FLOAT(a)))                              \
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
    ROW(GRAFT_OP_SELECT, ANY, ANY, WORDS, select, 3,                                               \
        c[i] ^ ((b[i] ^ c[i]) & -(uint32_t)(a[i] != 0)))                                           \
    ROW(GRAFT_OP_AND, ANY, ANY, WORDS, both, 2, a[i] & b[i])                                       \
    ROW(GRAFT_OP_OR, ANY, ANY, WORDS, either, 2, a[i] | b[i])                                      \
    ROW(GRAFT_OP_XOR, ANY, ANY, WORDS, differ, 2, a[i] ^ b[i])                                     \
    ROW(GRAFT_OP_SHIFT_LEFT, ANY, ANY, WORDS, shift_left, 2, a[i] << (b[i] & 31))                  \
    ROW(GRAFT_OP_SHIFT_RIGHT, ANY, I, WORDS, shift_int, 2, INT(a) >> (b[i] & 31))                  \
    ROW(GRAFT_OP_SHIFT_RIGHT, ANY, ANY, WORDS, shift_word, 2, a[i] >> (b[i] & 31))                 \
    ROW(GRAFT_OP_CAST, U, F, FLOATS, from_word, 1, (float)a[i])                                    \
    ROW(GRAFT_OP_CAST, I | B, F, FLOATS, from_int, 1, (float)INT(a))                               \
    ROW(GRAFT_OP_CAST, F, I, WORDS, to_int, 1, float_to_int(FLOAT(a)))                             \
    ROW(GRAFT_OP_CAST, F, U, WORDS, to_word, 1, float_to_uint(FLOAT(a)))                           \
    ROW(GRAFT_OP_CAST, F, B, WORDS, to_byte, 1, float_to_byte(FLOAT(a)))                           \
    ROW(GRAFT_OP_CAST, ANY, B, WORDS, low_byte, 1, a[i] & 0xff)                                    \
    ROW(GRAFT_OP_CAST, ANY, ANY, WORDS, same, 1, a[i])
// clang-format on

#define DEFINE(op, from, to, form, name, inputs, formula) form(tile_##name, inputs, formula)
OPERATIONS(DEFINE)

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

#undef MULTIPLY_HIGH
#define MULTIPLY_HIGH multiply_high

void random_words(const instruction *next, const value *values, const value *out, int64_t rows,
                  int64_t vectors)
{
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t vector = 0; vector < vectors; vector++) {
            words in[GRAFT_MAX_TERM_INPUTS];
            UNROLLED for (int i = 0; i < GRAFT_MAX_TERM_INPUTS; i++)
            {
                const value *from = &values[next->inputs[i]];
                in[i] = *(words *)(from->at + row * from->row_step + vector * from->column_step);
            }
            PHILOX_ROUNDS(in[0], in[1], in[2], in[3], in[4], in[5]);
            const words made[] = {in[2], in[3], in[0], in[1]};
            uint32_t *to = out->at + row * out->row_step + vector * LANES;
            for (int i = 0; i <= next->other_words; i++)
                *(words *)(to + next[i].buffer - next->buffer) = made[next[i].slot];
        }
    }
}
