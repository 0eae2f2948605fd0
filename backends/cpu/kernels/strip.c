/* The microkernel. It finds both operands through lists of offsets, so one kernel serves every
 * layout and every convolution, and the left operand is never packed. */
#include "cpu/kernels/kernels.h"

enum { TALLEST = 8, LINE_WORDS = 16 };

typedef struct patch {
    const float *left, *right;
    const int64_t *row_offsets, *terms;
    int64_t depth;
    float *sums;
    int64_t pitch;
    bool adds;
    const int64_t *wish, *wishes_end;
    int64_t gap; /* terms between two wishes */
} patch;

INLINE void grant(int64_t wish)
{
    const float *start = (const float *)(intptr_t)wish; // NOLINT(performance-no-int-to-ptr)
    if (wish & WISH_WRITE)
        UNROLLED for (int i = 0; i < WISH_WORDS; i += LINE_WORDS) __builtin_prefetch(start + i, 1);
    else
        UNROLLED for (int i = 0; i < WISH_WORDS; i += LINE_WORDS)
            __builtin_prefetch(start + i, 0, 2);
}

/* Both sizes are constants at each call, so the sums live in registers. */
INLINE void microkernel(patch *at, const int64_t rows, const int64_t vectors)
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
    const int64_t *term = at->terms;
    const int64_t *const end = term + at->depth;
    do {
        const int64_t *pause = end;
        if (at->wish < at->wishes_end) {
            grant(*at->wish++);
            pause = end - term > at->gap ? term + at->gap : end;
        }
        do {
            floats line[PANEL_VECTORS];
            UNROLLED for (int64_t i = 0; i < vectors; i++) line[i] =
                ((const floats *)(right + term[OFFSETS_PITCH]))[i];
            UNROLLED for (int64_t row = 0; row < rows; row++)
            {
                const floats factor = repeated(left[row][*term]);
                UNROLLED for (int64_t i = 0; i < vectors; i++) sums[row][i] += factor * line[i];
#ifdef __AVX2__
                /* Or gcc sums into the factor's register, and then moves the sums about. */
                if (vectors > 1)
                    __asm__("" : "+v"(sums[row][vectors - 1]) : "v"(factor));
#endif
            }
        } while (++term < pause);
    } while (term < end);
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
    static void multiply_##rows##_##vectors(patch *at)                                             \
    {                                                                                              \
        microkernel(at, rows, vectors);                                                            \
    }
SIZES(DEFINE)

#define LISTED(rows, vectors) [(vectors)-1][(rows)-1] = multiply_##rows##_##vectors,
static void (*const microkernels[PANEL_VECTORS][TALLEST])(patch *) = {SIZES(LISTED)};

/* Of two last tiles, neither is left very short. */
INLINE void multiply_panel(patch *at, int64_t left, int64_t vectors)
{
    const int64_t tallest = vectors == PANEL_VECTORS ? 6 : TALLEST;
    while (left) {
        const int64_t rows = left >= 2 * tallest ? tallest : left > tallest ? (left + 1) / 2 : left;
        microkernels[vectors - 1][rows - 1](at);
        at->row_offsets += rows;
        at->sums += rows * at->pitch;
        left -= rows;
    }
}

void multiply_strip(const strip *whole, workspace *space)
{
    patch at = {whole->left, whole->right, .pitch = whole->pitch, .wish = space->wishes,
                .wishes_end = space->wishes + space->wish_count};
    const int64_t turns =
        whole->depth * divide_up(whole->rows, TALLEST) * divide_up(whole->columns, PANEL_COLUMNS);
    at.gap = space->wish_count ? max64(1, turns / space->wish_count) : 0;
    space->wish_count = 0;
    for (int64_t column = 0; column < whole->columns; column += PANEL_COLUMNS) {
        for (int64_t done = 0; done < whole->depth; done += whole->run) {
            at.row_offsets = whole->row_offsets;
            at.terms = whole->terms + done;
            at.depth = min64(whole->run, whole->depth - done);
            at.sums = whole->sums + column;
            at.adds = whole->adds || done;
            multiply_panel(&at, whole->rows,
                           min64(PANEL_VECTORS, divide_up(whole->columns - column, LANES)));
        }
        at.right += whole->panel_step;
    }
}
