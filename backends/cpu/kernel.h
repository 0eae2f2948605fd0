/* What the planner hands to the kernels. The kernels are built once for each instruction set. */
#ifndef CPU_KERNEL_H
#define CPU_KERNEL_H

#include "common/nest.h"

enum {
    TILE = 1024, /* elements that a formula handles at a time: a few tiles fit in L1 */
    WIDEST_VECTOR = 16,
    /* A product's block, sized so that its three buffers stay in L2. */
    BLOCK_ROWS = 264,
    BLOCK_COLUMNS = 256,
    BLOCK_DEPTH = 288,
    PANEL_PITCH = BLOCK_DEPTH + WIDEST_VECTOR, /* an odd number of cache lines */
};

/* How much of a tile a value varies over. */
typedef enum spread { SPREAD_NONE, SPREAD_ROWS, SPREAD_ALL } spread;

/* Besides graft_op: SPREAD_ROWS to SPREAD_ALL, a store, a * b + c, and a word that the
 * Philox instruction before it has left in its buffer. */
enum { OP_EXPAND = 200, OP_STORE, OP_MULTIPLY_ADD, OP_OTHER_WORD };

typedef struct instruction {
    int op;
    graft_type type, input_type;
    spread spread;
    int input_count, inputs[GRAFT_MAX_TERM_INPUTS];
    int slot;
    int other_words; /* Philox: how many OP_OTHER_WORD follow */
    int buffer;      /* in words from the start of the scratch */
    bool may_point;  /* a load may use contiguous memory where it lies */
    uint32_t constant[WIDEST_VECTOR];
} instruction;

/* A formula, compiled for tiles that lie along two of the nest's axes. */
typedef struct routine {
    LIST(instruction) code;
    int *places; /* each term's instruction */
    int row_axis, column_axis;
    int scratch_words;
} routine;

typedef void blas_multiply(bool left_transposed, bool right_transposed, int rows, int columns,
                           int depth, const float *left, int left_pitch, const float *right,
                           int right_pitch, float *sums, int sums_pitch);

/* A nest, cut into units of rows x columns outputs; a task is a run of units. */
typedef struct job {
    const nest *loops;
    routine input, output;
    int64_t rows, columns;
    int64_t row_units, column_units, units, tasks;
    int64_t input_rows, input_columns; /* a reduction's input tile */
    int64_t depth;                     /* of a product's blocks */
    blas_multiply *blas;               /* multiplies the blocks, if not NULL */
    const float (*roots)[2];           /* a transform's: exp(-2 pi i k / length) */
    const int32_t *places;             /* and where each of its points starts out */
    double work;                       /* roughly, in cycles */
} job;

/* One thread's view of a run. */
typedef struct workspace {
    void *const *arrays;
    const uint32_t **values; /* one for each instruction */
    uint32_t *scratch;
    float *blocks; /* BLOCK_WORDS: a product's buffers, or a reduction's accumulators */
} workspace;

enum {
    LEFT_WORDS = (BLOCK_ROWS + 2 * WIDEST_VECTOR) * PANEL_PITCH,
    RIGHT_WORDS = BLOCK_COLUMNS * BLOCK_DEPTH,
    SUM_WORDS = BLOCK_ROWS * (BLOCK_COLUMNS + WIDEST_VECTOR),
    BLOCK_WORDS = LEFT_WORDS + RIGHT_WORDS + SUM_WORDS,
};

typedef struct kernel_set {
    const char *name;
    int lanes;
    int panel_rows, panel_columns; /* the microkernel's tile */
    void (*fold)(const job *work, workspace *space, int64_t unit);
    void (*multiply)(const job *work, workspace *space, int64_t unit);
    void (*transform)(const job *work, workspace *space, int64_t unit);
} kernel_set;

extern const kernel_set kernels_baseline, kernels_avx2, kernels_avx512;

/* `kept` lists the terms that the caller reads afterwards. */
routine routine_compile(arena *memory, const nest *loops, const formula *code, int row_axis,
                        int column_axis, const int *kept, int kept_count);

#endif
