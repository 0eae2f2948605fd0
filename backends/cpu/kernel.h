/* What the planner hands to the kernels. The kernels are built once for each instruction set. */
#ifndef CPU_KERNEL_H
#define CPU_KERNEL_H

#include "common/nest.h"

enum {
    TILE = 1024, /* elements that a formula handles at a time: a few tiles fit in L1 */
    WIDEST_VECTOR = 16,
    /* Every array has this many bytes to spare, so loads are always of whole vectors. */
    OVERREAD = 4 * WIDEST_VECTOR,
    DEEPEST = 2048,          /* terms in one block of a product */
    RIGHT_WORDS = 128 << 10, /* a block of its right operand: half of L2 */
    WIDEST_BLOCK = 256,
    TALLEST_STRIP = 96,
    SHARING_ROWS = 8,                             /* of a fold, that multiply by one load */
    TALLY_WORDS = 2 * (TILE + 2 * WIDEST_VECTOR), /* a fold's values and positions */
};

/* Formulas */

/* The axes of a tile along which a value varies. */
enum { SPREAD_ROWS = 1, SPREAD_COLUMNS = 2, SPREAD_ALL = 3 };

/* A term over a tile. The steps lead to the next row and the next vector, in words. */
typedef struct value {
    uint32_t *at;
    int64_t row_step, column_step;
} value;

/* `inputs` index `values`. */
typedef void operation(const value *values, const int *inputs, const value *out, int64_t rows,
                       int64_t vectors);

/* Besides graft_op: a store, and a word that the Philox instruction before it has left in its
 * buffer. */
enum { OP_STORE = 200, OP_OTHER_WORD };

typedef struct instruction {
    int op, spread;
    operation *compute;        /* arithmetic only */
    const nest_access *access; /* arithmetic may have one too: it writes there, to save a store */
    int input_count, inputs[GRAFT_MAX_TERM_INPUTS];
    int slot;
    int other_words;    /* Philox: how many OP_OTHER_WORD follow */
    int buffer;         /* in words from the start of the scratch */
    uint32_t *constant; /* a vector of it */
    bool forwards;      /* a gather of rows that may write them to the store after it */
    bool slow;          /* a costly function, of a value that varies both ways */
    bool in_place;      /* a load uses memory where it lies; a store's source writes it */
} instruction;

/* A formula, compiled for tiles that lie along two of the nest's axes. */
typedef struct routine {
    LIST(instruction) code;
    int *places; /* each term's instruction */
    int row_axis, column_axis;
    int scratch_words;
    bool gathers_rows;
} routine;

/* Folds */

/* How a fold takes in a term, from its sources a and b. */
typedef enum intake {
    TAKE_SUM,
    TAKE_PRODUCT, /* the sum of a * b */
    TAKE_MAX,
    TAKE_MIN,
    TAKE_ARGMAX, /* b is the position */
    /* Only straight from memory: */
    TAKE_SCALED,    /* the sum of a * b, where b is the same in every column */
    TAKE_FIRST_MAX, /* max and argmax, where the positions only rise */
} intake;

typedef struct fold_plan {
    intake kind;
    int sources[2]; /* instructions of `input`; accesses, if the job is direct */
} fold_plan;

/* Convolutions by Winograd's method */

/* A tile of 2 x 4 outputs comes from a patch of 4 x 6 inputs, in 24 multiplications. */
enum {
    TILE_HEIGHT = 2,
    TILE_WIDTH = 4,
    TAPS = 3,
    PATCH_HEIGHT = TILE_HEIGHT + TAPS - 1,
    PATCH_WIDTH = TILE_WIDTH + TAPS - 1,
    PLANES = PATCH_HEIGHT * PATCH_WIDTH,
    TILE_PIXELS = TILE_HEIGHT * TILE_WIDTH,
    FILTER_TAPS = TAPS * TAPS,
    CHANNEL_GROUP = 16,                /* channels whose filters are transformed together */
    FILTER_MEASURES = FILTER_TAPS + 1, /* of a group's filter: each tap's size, and the peak */
    GRADIENT_BLOCK = 128,              /* channels of each operand in a unit of a filter gradient */
    GRADIENT_TILES = 64,               /* that a filter gradient sums at a time */
};

/* Channels-last pictures. */
typedef struct picture {
    int64_t height, width, channels;
    int64_t sample_stride, row_stride, pixel_stride;
} picture;

typedef struct winograd {
    picture in, out; /* a filter gradient's `out` is its right operand */
    int64_t top, left;
    int64_t tiles_down, tiles_across;
    /* Filters, as a forward pass sees them, from the RIGHT access's offset. */
    int64_t first_tap, tap_strides[2], channel_stride, column_stride;
    /* The access to the transformed filters, as [panel][plane][channel][column]. Each channel's
     * weight and then the groups' measures follow them. */
    int prepared;
    int64_t padded_columns, weights_place, measures_place;
    int64_t piece_tiles; /* a filter gradient's */
} winograd;

/* A whole and odd number of cache lines, so that rows and planes spread over the cache. */
static inline int64_t spread_out(int64_t words)
{
    return (divide_up(words, WIDEST_VECTOR) | 1) * WIDEST_VECTOR;
}

/* Jobs */

typedef void blas_multiply(bool left_transposed, bool right_transposed, int rows, int columns,
                           int depth, const float *left, int left_pitch, const float *right,
                           int right_pitch, float *sums, int sums_pitch);

typedef enum job_kind {
    JOB_FOLD, /* and maps */
    JOB_PRODUCT,
    JOB_TRANSFORM,
    JOB_SCATTER,
    JOB_WINOGRAD_FILTERS,
    JOB_WINOGRAD,
    JOB_WINOGRAD_GRADIENT,
    JOB_KINDS
} job_kind;

enum { SCATTERED, INDICES, SUMS }; /* a scatter's accesses */

/* A nest, cut into units of rows x columns outputs. */
typedef struct job {
    job_kind kind;
    const nest *loops;
    routine input, output;
    int64_t rows, columns;
    int64_t row_units, column_units, units;
    int64_t block_words; /* of a thread's own memory */
    double work;         /* roughly, in cycles */

    /* In a chain, a thread runs a slice of the axis `lead`, best no thinner than `least_slice`.
     * That is 0 for a job that cannot be sliced. */
    int lead;
    int64_t least_slice;

    int64_t input_rows, input_columns; /* a reduction's input tile */
    bool columns_lead; /* the other axes lie within the columns' stride, and are walked first */
    bool direct;       /* it needs no `input`: its terms lie in memory */
    /* A long sum of long rows takes its terms from a few places far apart, and from each place the
     * next row in turn: memory is fastest in long streams. Its one row may be longer than a tile.
     */
    bool streams_terms;
    /* The columns' terms lie two apart. It sums those between too, and then drops them. */
    bool skips;
    int fold_count;
    fold_plan folds[MOST_FOLDS];

    int operands[2];
    int64_t depth, run;  /* a product's terms in a block, and in one run of additions */
    int64_t even_rows;   /* rows that the output formula can take as one axis */
    bool packs;          /* the right operand, a block at a time */
    int plain_store;     /* the access, if the output formula only stores whole vectors; or -1 */
    blas_multiply *blas; /* multiplies the blocks, if not NULL */
    bool prefetches, bypasses_cache;
    int stream_count, streams[4]; /* accesses of the output formula that are worth prefetching */
    const winograd *tiles;

    const float (*roots)[2]; /* a transform's: exp(-2 pi i k / length) */
    const int32_t *places;   /* and where each of its points starts out */
} job;

static inline int64_t count_tiles(const job *work)
{
    const winograd *tiles = work->tiles;
    return nest_count(work->loops, work->kind == JOB_WINOGRAD ? AXIS_ROW : AXIS_SUM) /
           (tiles->out.height * tiles->out.width) * tiles->tiles_down * tiles->tiles_across;
}

/* Where each term of a sum lies in two arrays. A list may be written one vector too far. */
enum { OFFSETS_PITCH = DEEPEST + 3 * WIDEST_VECTOR };
typedef int64_t term_offsets[2][OFFSETS_PITCH];

enum { MOST_WISHES = 4096 - WIDEST_VECTOR };

/* One thread's view of a run. */
typedef struct workspace {
    void **arrays;
    int64_t step;  /* of the scan */
    int64_t shift; /* along the job's lead axis */
    value *values; /* one for each instruction */
    uint32_t *scratch;
    term_offsets *terms;
    const void
        *listed; /* names what `terms` holds, for the next unit that wants the same; or NULL */
    float *blocks;
    int64_t *wishes; /* addresses to prefetch */
    int64_t wish_count;
} workspace;

typedef void unit_kernel(const job *work, workspace *space, int64_t unit);

typedef struct kernel_set {
    const char *name;
    int lanes;
    int panel_columns; /* of the microkernel's widest tile */
    operation *(*operation_for)(int op, graft_type input_type, graft_type type);
    /* One that does both, on the inner's inputs and then the outer's others; or NULL. */
    operation *(*joined)(operation *outer, int side, operation *inner);
    unit_kernel *run[JOB_KINDS];
    bool fuses; /* a multiplication and an addition, with one rounding */
} kernel_set;

extern const kernel_set kernels_baseline, kernels_avx2, kernels_avx512;

/* `kept` lists the terms that the caller reads afterwards. */
routine routine_compile(arena *memory, const kernel_set *kernels, const nest *loops,
                        const formula *code, int row_axis, int column_axis, const int *kept,
                        int kept_count);

#endif
