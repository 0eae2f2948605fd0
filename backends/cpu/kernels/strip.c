/* The microkernel. It finds both operands through lists of offsets, so one kernel serves every
 * layout and every convolution, and the left operand is never packed. */
#include "cpu/kernels/kernels.h"

enum { TALLEST = 8, LINE_WORDS = 16 };

/* One call. With each term it asks for a cache line of the next panel, and for one of `later`. */
typedef struct patch {
    const float *left, *right, *ahead, *later;
    const int64_t *row_offsets, *terms;
    int64_t depth;
    float *sums;
    int64_t pitch;
    bool adds;
} patch;

/* Both sizes are constants at each call, so the sums live in registers. */
INLINE void microkernel(const patch *at, const int64_t rows, const int64_t vectors)
{
    floats sums[TALLEST][PANEL_VECTORS];
    const float *left[TALLEST];
    UNROLLED for (int64_t row = 0; row < rows; row++)
    {
        left[row] = at->left + at->row_offsets[row];
        __asm__("" : "+r"(left[row])); /* or the compiler adds the two anew for every term */
        UNROLLED for (int64_t i = 0; i < vectors; i++) sums[row][i] = (floats){0};
    }
    const float *const right = at->right;
    const float *const ahead = at->ahead;
    const float *later = at->later;
    const int64_t *term = at->terms;
    const int64_t *const end = term + at->depth;
    do {
        floats line[PANEL_VECTORS];
        UNROLLED for (int64_t i = 0; i < vectors; i++) line[i] =
            ((const floats *)(right + term[OFFSETS_PITCH]))[i];
        __builtin_prefetch(ahead + term[OFFSETS_PITCH], 0, 2);
        __builtin_prefetch(later, 0, 2);
        later += LINE_WORDS;
        UNROLLED for (int64_t row = 0; row < rows; row++)
        {
            const float factor = left[row][*term];
            UNROLLED for (int64_t i = 0; i < vectors; i++) sums[row][i] += factor * line[i];
        }
    } while (++term < end);
    float *out = at->sums;
    const int64_t pitch = at->pitch;
    if (at->adds)
        UNROLLED for (int64_t row = 0; row < rows; row++)
            UNROLLED for (int64_t i = 0; i < vectors; i++) sums[row][i] +=
            ((floats *)(out + row * pitch))[i];
    UNROLLED for (int64_t row = 0; row < rows; row++, out += pitch)
        UNROLLED for (int64_t i = 0; i < vectors; i++)((floats *)out)[i] = sums[row][i];
}

#define HEIGHTS(SIZE, vectors)                                                                     \
    SIZE(1, vectors)                                                                               \
    SIZE(2, vectors) SIZE(3, vectors) SIZE(4, vectors) SIZE(5, vectors) SIZE(6, vectors)
#define ALL_HEIGHTS(SIZE, vectors) HEIGHTS(SIZE, vectors) SIZE(7, vectors) SIZE(8, vectors)
#if PANEL_VECTORS == 4
#define SIZES(SIZE) ALL_HEIGHTS(SIZE, 1) ALL_HEIGHTS(SIZE, 2) ALL_HEIGHTS(SIZE, 3) HEIGHTS(SIZE, 4)
#else
#define SIZES(SIZE) ALL_HEIGHTS(SIZE, 1) HEIGHTS(SIZE, 2)
#endif

#define DEFINE(rows, vectors)                                                                      \
    static void multiply_##rows##_##vectors(const patch *at)                                       \
    {                                                                                              \
        microkernel(at, rows, vectors);                                                            \
    }
SIZES(DEFINE)

#define LISTED(rows, vectors) [(vectors)-1][(rows)-1] = multiply_##rows##_##vectors,
static void (*const microkernels[PANEL_VECTORS][TALLEST])(const patch *) = {SIZES(LISTED)};

/* Of two last tiles, neither is left very short. */
INLINE void multiply_panel(const strip *whole, patch *at, int64_t vectors, const float *next,
                           stretch *later)
{
    const int64_t tallest = vectors == PANEL_VECTORS ? 6 : TALLEST;
    int64_t line = 0;
    for (int64_t left = whole->rows; left; line += LINE_WORDS) {
        const int64_t rows = left >= 2 * tallest ? tallest : left > tallest ? (left + 1) / 2 : left;
        at->ahead = next && line < PANEL_COLUMNS ? next + line : at->right;
        at->later = (const float *)at->terms;
        for (size_t i = 0; i < LENGTH(whole->later); i++) {
            if (later[i].words > 0) {
                at->later = later[i].start;
                later[i].start += at->depth * LINE_WORDS;
                later[i].words -= at->depth * LINE_WORDS;
                break;
            }
        }
        microkernels[vectors - 1][rows - 1](at);
        at->row_offsets += rows;
        at->sums += rows * at->pitch;
        left -= rows;
    }
}

void multiply_strip(const strip *whole)
{
    stretch later[LENGTH(whole->later)];
    memcpy(later, whole->later, sizeof later);
    patch at = {whole->left, whole->right, .pitch = whole->pitch};
    for (int64_t column = 0; column < whole->columns; column += PANEL_COLUMNS) {
        const bool last = column + PANEL_COLUMNS >= whole->columns;
        for (int64_t done = 0; done < whole->depth; done += whole->run) {
            at.row_offsets = whole->row_offsets;
            at.terms = whole->terms + done;
            at.depth = min64(whole->run, whole->depth - done);
            at.sums = whole->sums + column;
            at.adds = whole->adds || done;
            const int64_t *right_terms = at.terms + OFFSETS_PITCH;
            const float *next = done + at.depth < whole->depth
                                    ? at.right + (right_terms[at.depth] - right_terms[0])
                                : last ? NULL
                                       : at.right + whole->panel_step - right_terms[0];
            multiply_panel(whole, &at,
                           last ? divide_up(whole->columns - column, LANES) : PANEL_VECTORS,
                           whole->cold ? next : NULL, later);
        }
        at.right += whole->panel_step;
    }
}
