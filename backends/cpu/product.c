/* The plans of matrix products and direct convolutions. Their padding is in memory by now. */
#include "cpu/plan.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum {
    PRODUCT_PIECE = 1 << 8,
    SMALLEST_BLAS_PRODUCT = 1 << 18,
    LONGEST_RUN = 256,    /* of additions in a register */
    SUM_WORDS = 64 << 10, /* of a block that takes its terms in several turns */
    SHORTEST_BLOCK = 24,  /* in rows: four tiles, which share the cost of fetching a panel */
    UNIT_CYCLES = 400,
    SHORTEST_PACKING_BLOCK = 64,
};

static bool is_plain_matrix(const nest *loops, int operand, int line, int sum)
{
    const int64_t *strides = loops->accesses.items[operand].strides;
    int inner = strides[sum] == 1 ? sum : line;
    int64_t pitch = strides[line + sum - inner];
    return strides[inner] == 1 && pitch >= loops->sizes[inner] && pitch <= INT_MAX;
}

static bool suits_blas(const nest *loops)
{
    int row = loops->first[AXIS_ROW];
    return loops->rank == row + 3 && loops->sizes[row + 2] <= INT_MAX &&
           loops->sizes[row] * loops->sizes[row + 1] * loops->sizes[row + 2] >=
               SMALLEST_BLAS_PRODUCT &&
           is_plain_matrix(loops, LEFT, row, row + 2) &&
           is_plain_matrix(loops, RIGHT, row + 1, row + 2);
}

/* In cycles. Turned, each run of rows is a unit of its own, and its results are scattered. A tile
 * of few sums waits for each addition. */
bool gains_by_turning(const machine *cpu, int64_t rows, int64_t columns, int64_t depth)
{
    const int64_t lanes = cpu->kernels->lanes;
    const int64_t now = rows * divide_up(columns, lanes) * (depth + 8) / 2;
    const int64_t turned = max64(8, columns * divide_up(rows, lanes)) * depth / 2;
    return 5 * (turned + rows * columns + UNIT_CYCLES) < 4 * now;
}

/* With few columns, most lanes would idle. Then the operands trade places, and the vectors run
 * along the last row axis: along the picture, for a convolution. */
static void turn_if_narrow(const machine *cpu, nest *loops)
{
    const int row = nest_last(loops, AXIS_ROW);
    const int column = row + 1;
    nest_access *operands = loops->accesses.items;
    if (operands[LEFT].strides[row] != 1 ||
        !gains_by_turning(cpu, loops->sizes[row], loops->sizes[column], loops->piece_length))
        return;
    for (int axis = loops->first[AXIS_ROW]; axis < row; axis++)
        loops->roles[axis] = AXIS_BATCH;
    loops->roles[row] = AXIS_COLUMN;
    loops->roles[column] = AXIS_ROW;
    const nest_access left = operands[LEFT];
    operands[LEFT] = operands[RIGHT];
    operands[RIGHT] = left;
    nest_tidy(loops);
}

/* A block is packed if its columns are scattered, or if its rows are so far apart that they would
 * crowd each other out of the cache before all strips have used them. */
static bool needs_packing(const job *work)
{
    const nest *loops = work->loops;
    const int64_t *strides = loops->accesses.items[RIGHT].strides;
    const int column = loops->first[AXIS_COLUMN];
    if (strides[column] != 1 && loops->sizes[column] > 1)
        return true;
    int64_t least;
    int64_t greatest;
    access_span(loops, &loops->accesses.items[RIGHT], column, &least, &greatest);
    return min64(work->depth * llabs(strides[loops->rank - 1]), greatest - least) >
               2 * (int64_t)RIGHT_WORDS &&
           nest_count(loops, AXIS_ROW) > 6;
}

/* The blocks that end soonest, counting idle threads, and that each block fetches its share of
 * both operands. */
void cut_product(const machine *cpu, job *work, int threads)
{
    const nest *loops = work->loops;
    const int64_t panel = cpu->kernels->panel_columns;
    const int64_t rows = nest_count(loops, AXIS_ROW);
    const int64_t columns = nest_count(loops, AXIS_COLUMN);
    const int64_t batches = outer_count(loops, loops->first[AXIS_ROW]);
    const bool keeps_sums = work->blas || work->depth < loops->piece_length;
    /* OpenBLAS orders its sums by the block's shape, so its blocks must not follow the threads. */
    const int64_t ways = work->blas ? 4 : threads;
    const int64_t widest =
        work->blas ? WIDEST_BLOCK : min64(WIDEST_BLOCK, RIGHT_WORDS / work->depth / panel * panel);
    /* The processor prefetches past the end of a row of results, into another thread's. */
    const int64_t edge = 4 + min64(64, 4096 / work->depth);
    double best = INFINITY;
    for (int64_t most_columns = widest; most_columns > 0; most_columns -= panel) {
        const int64_t width = even_part(columns, most_columns, panel);
        const int64_t fewest = keeps_sums ? divide_up(rows, SUM_WORDS / width) : 1;
        for (int64_t parts = fewest; parts < fewest + 4 * ways && parts <= rows; parts++) {
            const int64_t height = divide_up(rows, parts);
            const int64_t units = batches * divide_up(rows, height) * divide_up(columns, width);
            const double block =
                (double)((height + (work->packs ? 12 : 4)) * (min64(width, columns) + edge));
            /* A thread that starts late or runs slowly holds up the rest for part of a block. */
            const double cost = block * ((double)divide_up(units, ways) + (ways > 1 ? 0.1 : 0));
            if (cost < best) {
                best = cost;
                work->rows = height;
                work->columns = width;
                work->units = units;
            }
        }
    }
    work->row_units = divide_up(rows, work->rows);
    work->column_units = divide_up(columns, work->columns);
    work->block_words = work->columns * ((work->packs ? work->depth : 0) +
                                         (keeps_sums ? work->rows : 2 * (int64_t)TALLEST_STRIP));
}

/* Each piece stores its results once more, so it must be deep beside them. */
static nest *split_product(nest_list *list, nest *loops)
{
    const int64_t rows = nest_count(loops, AXIS_ROW);
    const int64_t columns = nest_count(loops, AXIS_COLUMN);
    const int64_t length = loops->piece_length;
    const int64_t units =
        outer_count(loops, loops->first[AXIS_ROW]) * divide_up(rows, 96) * divide_up(columns, 128);
    int64_t pieces = 1;
    while (units * pieces * 2 <= ENOUGH_UNITS &&
           length / (pieces * 2) >= max64(PRODUCT_PIECE, 3 * min64(rows, columns)))
        pieces *= 2;
    return split_sum(list, loops, pieces, WIDEST_VECTOR);
}

/* The microkernel can write the results itself if all that the formula does is to store them. */
static int find_plain_store(const machine *cpu, const job *work)
{
    const nest *loops = work->loops;
    const int column = loops->first[AXIS_COLUMN];
    if (work->blas || loops->output.terms.count != 1 || loops->output.stores.count != 1 ||
        loops->output.terms.items[0].op != GRAFT_OP_RESULT)
        return -1;
    const int slot = loops->output.stores.items[0].view;
    return loops->accesses.items[slot].strides[column] == 1 &&
                   loops->sizes[column] % cpu->kernels->lanes == 0 &&
                   work->even_rows == nest_count(loops, AXIS_ROW)
               ? slot
               : -1;
}

/* Whether vectors do better along the sum than along so few columns. */
static bool runs_along_sum(const machine *cpu, const nest *loops)
{
    const int sum = loops->rank - 1;
    const nest_access *operands = loops->accesses.items;
    return 4 * nest_count(loops, AXIS_COLUMN) <= cpu->kernels->lanes &&
           loops->sizes[sum] >= 8 * (int64_t)cpu->kernels->lanes &&
           operands[LEFT].strides[sum] == 1 && operands[RIGHT].strides[sum] == 1;
}

/* Then the vectors do better along the batch. */
static bool is_many_tiny(const machine *cpu, const nest *loops)
{
    return nest_count(loops, AXIS_BATCH) > cpu->kernels->lanes &&
           nest_count(loops, AXIS_ROW) * nest_count(loops, AXIS_COLUMN) * loops->piece_length <=
               4 * (int64_t)cpu->kernels->lanes;
}

void plan_product(const machine *cpu, nest_list *list, nest *loops)
{
    const bool along_sum = runs_along_sum(cpu, loops);
    if (nest_count(loops, AXIS_ROW) == 1 || nest_count(loops, AXIS_SUM) == 1 || along_sum ||
        is_many_tiny(cpu, loops) ||
        (nest_count(loops, AXIS_COLUMN) == 1 &&
         (nest_count(loops, AXIS_BATCH) > 1 || loops->first[AXIS_SUM] == loops->rank - 1))) {
        nest_unfold_product(list->memory, loops);
        loops->sum_is_inner |= along_sum;
        plan_folds(cpu, list, loops);
        return;
    }
    turn_if_narrow(cpu, loops);
    job *work = ARENA_NEW(list->memory, job, 1);
    *work = (job){JOB_PRODUCT, loops, .operands = {LEFT, RIGHT},
                  .blas = suits_blas(loops) ? cpu->blas : NULL};
    nest *finish = split_product(list, loops);
    work->run = even_part(loops->piece_length, LONGEST_RUN, WIDEST_VECTOR);
    work->depth = min64(loops->piece_length,
                        even_part(loops->piece_length, DEEPEST / work->run * work->run, work->run));
    work->packs = !work->blas && needs_packing(work);
    add_job(cpu, list, loops, work, 0.5);
    work->plain_store = find_plain_store(cpu, work);
    work->prefetches = work->work > PARALLEL_CYCLES / 2.0 && !loops->steps;
    const int64_t shortest = work->packs ? SHORTEST_PACKING_BLOCK : SHORTEST_BLOCK;
    /* Every slice of rows reads all of the right operand. */
    if (!work->blas && (loops->roles[work->lead] < AXIS_ROW ||
                        (loops->roles[work->lead] == AXIS_ROW &&
                         nest_count(loops, AXIS_COLUMN) * nest_count(loops, AXIS_SUM) <=
                             2 * (int64_t)RIGHT_WORDS)))
        work->least_slice =
            loops->roles[work->lead] < AXIS_ROW
                ? 1
                : divide_up(shortest * loops->sizes[work->lead], nest_count(loops, AXIS_ROW));
    if (finish)
        plan_folds(cpu, list, finish);
}
