/* Loop nests: the one form to which the cpu and GPU plugins lower every command.
 *
 * Every address is linear in the loop counters. A convolution is then a matrix product whose rows
 * and sum have several axes, and pooling is a reduction; so two kernels do nearly all the work.
 * Everything here runs under arena_guard. */
#ifndef COMMON_NEST_H
#define COMMON_NEST_H

#include "base/arena.h"

enum { CHANNELS = 1, SPACE = 2 }; /* of a picture: its channels' axis, and its first spatial one */
enum { NEST_RANK = 16, MOST_GUARDS = 2 * GRAFT_WINDOW_RANK, MOST_FOLDS = 2 * GRAFT_MAX_REDUCTIONS };

/* A tidy nest has its axes in this order: one PIECE, any BATCH, one or more ROW, one COLUMN and one
 * or more SUM axes. Piece p sums `piece_length` terms, from p * piece_length on. */
typedef enum axis_role {
    AXIS_PIECE,
    AXIS_BATCH,
    AXIS_ROW,
    AXIS_COLUMN,
    AXIS_SUM,
    AXIS_ROLES
} axis_role;

/* A graft_view over the nest's axes. Terms and stores name accesses where they named views. */
typedef struct nest_access {
    int array;
    graft_type type;
    bool written;
    int64_t offset, strides[NEST_RANK];
    int64_t choices, choice_stride;
    int64_t step;
    int guarded; /* if it gathers for a guarded load, the access that is its index; or 0 */
} nest_access;

static inline bool names_access(graft_op op)
{
    return op == GRAFT_OP_LOAD || op == GRAFT_OP_GATHER || op == GRAFT_OP_INDEX;
}

typedef struct formula {
    LIST(graft_term) terms;
    LIST(graft_store) stores;
} formula;

/* Besides graft_reducer, for the GPUs' own nests: the largest of uint32 terms. */
#define REDUCE_LARGEST_WORD ((graft_reducer)5)

typedef struct fold {
    graft_reducer reducer;
    int term;
    int position; /* argmax only: the term to give for the winner */
} fold;

/* The left operand reads as zero unless 0 <= the access's element number < limit. */
typedef struct guard {
    int access;
    int64_t limit;
    int64_t operand_strides[2]; /* how far one unit of it moves each operand */
} guard;

enum { POOLED_ROWS = 4 };
enum { LEFT, RIGHT }; /* a product's first two accesses */

typedef struct nest {
    const char *label;
    int rank;
    int64_t sizes[NEST_RANK];
    axis_role roles[NEST_RANK];
    int first[AXIS_ROLES + 1]; /* the first axis of each role, once tidy */
    int64_t piece_length;
    LIST(nest_access) accesses;

    bool product; /* result 0 is the sum of left * right */
    /* Each POOLED_ROWS rows of a product are a pooling window, of which the output formula gets the
     * maximum and argmax. Its accesses do not move within one. */
    bool pools;
    int guard_count;
    guard guards[MOST_GUARDS];

    int fold_count; /* otherwise the results are folds of `input`; a map has none */
    fold folds[MOST_FOLDS];
    bool sum_is_inner; /* memory is most contiguous along the last SUM axis */
    formula input, output;

    /* A Fourier transform of the terms `parts` of `input`. Both formulas run along its one SUM
     * axis. */
    bool transforms;
    int parts[2];

    int64_t steps;          /* of the scan that it is, or is in; otherwise 0 */
    struct nest_list *body; /* a scan has no axes, and the accesses of all its body */

    double flops, bytes;       /* for profiles */
    const struct nest *pieces; /* whose split sum it finishes, or NULL */
    int wave;                  /* nests of one wave may run together */
    void *plan;                /* the plugin's own */
} nest;

typedef LIST(uint64_t) size_list;

typedef struct nest_list {
    arena *memory;
    LIST(nest *) nests;
    size_list array_bytes; /* the command list's arrays, then those of split sums */
    int binding_count;
    int wave_count;
    bool overlaps; /* a repeat's first wave may run beside the last wave of the repeat before */
} nest_list;

/* Whether nest_lower can express the command. */
bool nest_supports(const graft_command *command);
/* Whether a MATMUL's output is contiguous along its rows. Its nest then has those as its columns,
 * and the operands trade places. */
bool matmul_is_flipped(const graft_command *command);
/* The index of the pooling that can be lowered together with command `conv`, or 0. */
int find_own_pool(int binding_count, const graft_command *const *commands, int count, int conv);

typedef struct nest_taker {
    /* Gets each nest. It may rewrite or split the nest, and adds what it makes of it to the list.
     */
    void (*choose)(void *user, nest_list *out, nest *loops);
    void *user;
    /* If not NULL, it is asked whether to take a convolution and its pooling as this one nest. */
    bool (*takes_pooled)(void *user, nest_list *out, const nest *loops);
    bool exact_taps; /* a pooling's gradient takes more nests, and none looks past its window */
} nest_taker;

void nest_lower_for(nest_list *out, arena *memory, const graft_command_list *list,
                    nest_taker taker);
/* The same with no pooled nests. */
static inline void nest_lower(nest_list *out, arena *memory, const graft_command_list *list,
                              void (*choose)(void *user, nest_list *out, nest *loops), void *user)
{
    nest_lower_for(out, memory, list, (nest_taker){choose, user});
}

/* Takes the body's accesses and arrays, once it is planned and scheduled. */
void nest_close_scan(nest_list *list, nest *scan);

/* With accesses of its own. The formulas are shared, so replace them rather than add to them. */
nest *nest_copy(arena *memory, const nest *source);

/* The iterations of all axes of a role. */
int64_t nest_count(const nest *loops, axis_role role);
static inline int nest_last(const nest *loops, axis_role role)
{
    return loops->first[role + 1] - 1;
}
/* The least and greatest element numbers reached along the axes from `first_axis` on. */
void access_span(const nest *loops, const nest_access *access, int first_axis, int64_t *least,
                 int64_t *greatest);

/* Whether the term is an index that grows from each term of the sum to the next. */
bool rises_along_sum(const nest *loops, int term);
/* Whether a formula's memory is more contiguous along the last SUM axis than along the columns. */
bool formula_runs_along_sum(const nest *loops, const formula *code);
/* A transform's passes, first to last, each of radix 2, 3, 4, 5 or 7. Returns how many. */
enum { MOST_PASSES = 8, LARGEST_RADIX = 7 };
int transform_radices(int64_t length, int radices[MOST_PASSES]);

/* Sets `bytes` from the accesses. */
void nest_count_bytes(nest *loops);

/* Sorts, merges and drops axes, and drops guards that always hold. */
void nest_tidy(nest *loops);
void nest_swap_axes(nest *loops, int a, int b);
/* Turns a product into a reduction, for shapes too thin for tiles. */
void nest_unfold_product(arena *memory, nest *loops);
/* Makes the result zero, for a sum with no terms. Settle the nest next. */
void nest_sum_nothing(arena *memory, nest *loops);
/* Cuts the sum into pieces whose results go to a new array, and returns the nest that finishes
 * them. The order of summation depends only on `piece_length`. */
nest *nest_split(nest_list *list, nest *loops, int64_t piece_length);

/* Formula building, for the lowering. Each returns a term's index. */
int formula_add(arena *memory, formula *code, graft_op op, graft_type type, int a, int b, int c);
int formula_leaf(arena *memory, formula *code, graft_op op, graft_type type, int slot,
                 uint32_t bits);
/* An operand's element, from a safe address even where a guard fails. */
int nest_load_operand(arena *memory, nest *loops, int operand);
/* `value` where all guards hold, else `otherwise`. */
int nest_guarded(arena *memory, nest *loops, int value, float otherwise);
/* Ends a rewrite: drops the guards and unused accesses, and makes a one-term sum a map. */
void nest_settle(arena *memory, nest *loops);

/* Puts each nest in the first wave that its reads and writes allow, and sorts by wave. */
void nest_schedule(nest_list *list);
/* Gathers the light sums that only end in bindings, such as weights' gradients, in the last two
 * waves. There they fill the device together, and hold up nothing on the way. */
void nest_postpone(nest_list *list, double most_flops, double most_bytes);
void nest_sort_by_wave(nest_list *list);
void nest_report_wave(const nest_list *list, int wave, double seconds,
                      graft_timing_callback *report, void *user);
/* Whether no binding stands in the way of `overlaps`, and the first wave's arrays are small. */
bool nest_can_overlap(const nest_list *list);
/* With `overlaps`, what the first wave writes has two places, which repeats take in turn. This is
 * the distance between them, or 0. */
uint64_t nest_second_place(const nest_list *list, int array, uint64_t alignment);
/* Gives each virtual array an offset. Memory is reused only from one wave to a later one, so reuse
 * never adds a barrier. */
bool nest_place_arrays(const nest_list *list, const graft_host *host, uint64_t alignment,
                       uint64_t page, uint64_t *offsets, uint64_t *total, graft_error *error);

#endif
