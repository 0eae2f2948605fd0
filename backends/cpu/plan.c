#include "cpu/plan.h"

#include <limits.h>
#include <math.h>

enum {
    ENOUGH_UNITS = 32,       /* to keep many cores busy; with fewer, a long sum is split */
    FOLD_PIECE = 1 << 15,    /* the fewest elements worth a piece of their own */
    LONGEST_CHAIN = 1 << 12, /* of additions into one accumulator, for accuracy */
    PRODUCT_PIECE = 1 << 10,
    TASK_CYCLES = 1 << 14,
    SMALLEST_BLAS_PRODUCT = 1 << 18,
};

static int64_t outer_count(const nest *loops, int end)
{
    int64_t count = 1;
    for (int axis = 0; axis < end; axis++)
        count *= loops->sizes[axis];
    return count;
}

/* The length of equal parts that are at most `longest` and a multiple of `unit`, as `longest` is.
 */
static int64_t even_part(int64_t total, int64_t longest, int64_t unit)
{
    return round_up(divide_up(total, divide_up(total, longest)), unit);
}

static void add_job(const machine *cpu, nest_list *list, nest *loops, job *work)
{
    work->loops = loops;
    if (!loops->transforms)
        work->output =
            routine_compile(list->memory, loops, &loops->output, nest_last(loops, AXIS_ROW),
                            loops->first[AXIS_COLUMN], NULL, 0);
    double outputs = (double)outer_count(loops, loops->first[AXIS_SUM]);
    double term_cost =
        loops->product ? 0.5 : work->input.code.count + loops->fold_count + 32 * loops->transforms;
    work->work = outputs * ((double)loops->piece_length * term_cost + work->output.code.count) /
                 cpu->kernels->lanes;
    work->tasks = min64(work->units, 1 + (int64_t)(work->work / TASK_CYCLES));
    loops->plan = work;
    LIST_ADD(list->memory, list->nests, loops);
}

/* A tile spans the last row axis, so that one should be long. */
static void lengthen_rows(nest *loops, int64_t wanted)
{
    int last = nest_last(loops, AXIS_ROW);
    for (int axis = last - 1;
         axis >= loops->first[AXIS_ROW] && loops->sizes[last] < min64(wanted, 4); axis--)
        if (loops->sizes[axis] > loops->sizes[last])
            nest_swap_axes(loops, axis, last);
}

/* Picks the input tile's axes: its columns where memory is contiguous, and its rows along a kept
 * axis or a summed one, whichever fills the tile better. */
static void shape_tiles(const machine *cpu, nest *loops, job *work, int *row_axis, int *column_axis)
{
    int kept_row = nest_last(loops, AXIS_ROW);
    int kept_column = loops->first[AXIS_COLUMN];
    bool inner = loops->sum_is_inner;
    *column_axis = inner ? loops->rank - 1 : kept_column;
    int64_t columns = min64(loops->sizes[*column_axis],
                            even_part(loops->sizes[*column_axis], TILE, WIDEST_VECTOR));
    int64_t room = TILE / round_up(columns, cpu->kernels->lanes);
    lengthen_rows(loops, room);

    int kept = inner ? kept_column : kept_row;
    int summed = loops->rank - 1 - inner;
    bool rows_summed =
        loops->roles[summed] == AXIS_SUM && min64(loops->sizes[summed], room) > loops->sizes[kept];
    *row_axis = rows_summed ? summed : kept;
    work->input_columns = columns;
    work->input_rows = even_part(loops->sizes[*row_axis], room, 1);
    int64_t kept_rows = rows_summed ? 1 : work->input_rows;
    work->rows = inner ? 1 : kept_rows;
    work->columns = inner ? kept_rows : columns;
    work->row_units = divide_up(loops->sizes[kept_row], work->rows);
    work->column_units = divide_up(loops->sizes[kept_column], work->columns);
    work->units = outer_count(loops, kept_row) * work->row_units * work->column_units;
}

static void plan_folds(const machine *cpu, nest_list *list, nest *loops)
{
    job *work = ARENA_NEW(list->memory, job, 1);
    int row_axis;
    int column_axis;
    shape_tiles(cpu, loops, work, &row_axis, &column_axis);

    int64_t length = loops->piece_length;
    int64_t outputs = work->rows * work->columns;
    int64_t terms_a_tile = work->input_rows * work->input_columns / outputs;
    int64_t pieces = max64(min64(ENOUGH_UNITS / work->units, length * outputs / FOLD_PIECE),
                           divide_up(length, terms_a_tile * LONGEST_CHAIN));
    int64_t piece_length = round_up(divide_up(length, pieces), terms_a_tile);
    nest *finish = piece_length < length ? nest_split(list, loops, piece_length) : NULL;
    work->units *= loops->sizes[0];

    int kept[2 * MOST_FOLDS];
    int kept_count = 0;
    for (int i = 0; i < loops->fold_count; i++) {
        kept[kept_count++] = loops->folds[i].term;
        if (loops->folds[i].reducer == GRAFT_REDUCE_ARGMAX)
            kept[kept_count++] = loops->folds[i].position;
    }
    work->input = routine_compile(list->memory, loops, &loops->input, row_axis, column_axis, kept,
                                  kept_count);
    add_job(cpu, list, loops, work);
    if (finish)
        plan_folds(cpu, list, finish);
}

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
    return !loops->guard_count && loops->rank == row + 3 && loops->sizes[row + 2] <= INT_MAX &&
           loops->sizes[row] * loops->sizes[row + 1] * loops->sizes[row + 2] >=
               SMALLEST_BLAS_PRODUCT &&
           is_plain_matrix(loops, LEFT, row, row + 2) &&
           is_plain_matrix(loops, RIGHT, row + 1, row + 2);
}

/* The blocks that end soonest, counting idle threads and the packing that smaller ones repeat. */
static void shape_blocks(const machine *cpu, const nest *loops, job *work, int64_t threads)
{
    const kernel_set *kernels = cpu->kernels;
    int64_t rows = nest_count(loops, AXIS_ROW);
    int64_t columns = nest_count(loops, AXIS_COLUMN);
    int64_t batches = outer_count(loops, loops->first[AXIS_ROW]);
    int64_t best = INT64_MAX;
    for (int64_t most_rows = BLOCK_ROWS; most_rows > 0; most_rows -= kernels->panel_rows) {
        for (int64_t most_columns = BLOCK_COLUMNS; most_columns > 0;
             most_columns -= kernels->panel_columns) {
            int64_t height = even_part(rows, most_rows, kernels->panel_rows);
            int64_t width = even_part(columns, most_columns, kernels->panel_columns);
            int64_t units = batches * divide_up(rows, height) * divide_up(columns, width);
            int64_t cost = divide_up(units, threads) * (height * width + 8 * (height + width));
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
}

static void plan_product(const machine *cpu, nest_list *list, nest *loops)
{
    job *work = ARENA_NEW(list->memory, job, 1);
    work->blas = suits_blas(loops) ? cpu->blas : NULL;
    shape_blocks(cpu, loops, work, 1);
    /* Each piece stores its block once more, so it must be deep beside the block's width. */
    int64_t length = loops->piece_length;
    int64_t pieces = 1;
    while (work->units * pieces * 2 <= ENOUGH_UNITS &&
           length / (pieces * 2) >= max64(PRODUCT_PIECE, 16 * min64(work->rows, work->columns)))
        pieces *= 2;
    nest *finish = pieces > 1
                       ? nest_split(list, loops, round_up(divide_up(length, pieces), WIDEST_VECTOR))
                       : NULL;
    /* OpenBLAS orders its sums by the block's shape, so its blocks must not follow the threads. */
    shape_blocks(cpu, loops, work, work->blas ? 4 : cpu->threads);
    work->depth = even_part(loops->piece_length, BLOCK_DEPTH, WIDEST_VECTOR);
    add_job(cpu, list, loops, work);
    if (finish)
        plan_folds(cpu, list, finish);
}

static routine transform_routine(arena *memory, const nest *loops, const formula *code, int kept)
{
    const int axes[] = {loops->rank - 1, loops->first[AXIS_COLUMN]};
    const bool along = formula_runs_along_sum(loops, code);
    return routine_compile(memory, loops, code, axes[along], axes[!along], loops->parts, kept);
}

/* A unit is as many lines as a vector has lanes. */
static void plan_transform(const machine *cpu, nest_list *list, nest *loops)
{
    const int64_t length = loops->piece_length;
    float(*roots)[2] = arena_allocate(list->memory, (size_t)length, sizeof *roots);
    int32_t *places = ARENA_NEW(list->memory, int32_t, length);
    int radices[MOST_PASSES];
    const int passes = transform_radices(length, radices);
    for (int64_t point = 0; point < length; point++) {
        roots[point][0] = (float)cos(2 * M_PI * (double)point / (double)length);
        roots[point][1] = (float)-sin(2 * M_PI * (double)point / (double)length);
        int64_t rest = point;
        for (int pass = passes - 1; pass >= 0; rest /= radices[pass--])
            places[point] = places[point] * radices[pass] + (int32_t)(rest % radices[pass]);
    }
    job *work = ARENA_NEW(list->memory, job, 1);
    *work = (job){.input = transform_routine(list->memory, loops, &loops->input, 2),
                  .output = transform_routine(list->memory, loops, &loops->output, 0),
                  .column_units = divide_up(nest_count(loops, AXIS_COLUMN), cpu->kernels->lanes),
                  .roots = (const float(*)[2])roots,
                  .places = places};
    work->units = nest_count(loops, AXIS_ROW) * work->column_units;
    add_job(cpu, list, loops, work);
}

void plan_nest(void *user, nest_list *list, nest *loops)
{
    if (loops->body) {
        LIST_ADD(list->memory, list->nests, loops);
        return;
    }
    bool thin = nest_count(loops, AXIS_ROW) == 1 || nest_count(loops, AXIS_SUM) == 1 ||
                (nest_count(loops, AXIS_COLUMN) == 1 &&
                 (!loops->guard_count || nest_count(loops, AXIS_BATCH) > 1));
    if (loops->product && thin)
        nest_unfold_product(list->memory, loops);
    (loops->product      ? plan_product
     : loops->transforms ? plan_transform
                         : plan_folds)(user, list, loops);
}
