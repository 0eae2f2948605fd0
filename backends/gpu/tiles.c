/* Chooses a product's tile from its shape and the device's limits, by a model of its time. */
#include "gpu/part.h"

#include <math.h>

/* In cycles of one multiprocessor. Fitted to an H100's times for 252 tiles on 14 shapes. */
static const double LANES_A_UNIT = 128; /* multiply-adds a cycle */
static const double BYTES_A_CYCLE = 17; /* from the L2 cache */
static const double LATENCY = 260;      /* of a turn whose loads nothing hides */
static const double DISPATCH = 6700;
static const double QUAD_COST = 55; /* to place, load and stage a quad, in multiply-adds */

typedef struct problem {
    const gpu_limits *limits;
    int64_t batches, rows, columns, depth;
    double quad_cost[2];
    double output_cost;
} problem;

typedef struct choice {
    tile_shape tile;
    int threads;
    int64_t piece_length;
    double cycles;
} choice;

/* In a real step each kernel's code is fetched anew, and a light product has nothing to do
 * meanwhile. Fitted to whole steps, which repeating one kernel does not show. */
static double cold_cycles(const problem *shape, const tile_shape *tile)
{
    const double flops =
        2.0 * (double)(shape->batches * shape->rows * shape->columns) * (double)shape->depth;
    const int squares = tile->squares_down * tile->squares_across;
    const double ending = 8 * shape->output_cost;
    return flops > LIGHT_FLOPS ? 0
                               : 2 * squares * (16.0 * tile->depth / tile->slices + ending) +
                                     8 * (squares - 1) * (256 + ending);
}

static double cycles_for(const problem *shape, const choice *plan)
{
    const tile_shape *tile = &plan->tile;
    const double units = shape->limits->units;
    int squares = tile->squares_down * tile->squares_across;
    int64_t pieces = divide_up(shape->depth, plan->piece_length);
    double groups = (double)(shape->batches * divide_up(shape->rows, tile->rows) *
                             divide_up(shape->columns, tile->columns) * pieces);
    double turns = (double)divide_up(plan->piece_length, tile->depth);
    double area = tile->rows * tile->columns;

    double reads = (tile->squares_down + tile->squares_across) / (16.0 * squares);
    double loads = tile->depth *
                   (tile->rows * shape->quad_cost[LEFT] + tile->columns * shape->quad_cost[RIGHT]) /
                   QUAD;
    double compute = (area * tile->depth * (1 + 3 * reads) + loads * QUAD_COST) / LANES_A_UNIT;
    double turn = fmax(compute, tile->depth * (tile->rows + tile->columns) * 4 / BYTES_A_CYCLE);
    double ending =
        area * (1.25 * tile->slices + (pieces > 1 ? 16 : shape->output_cost)) / LANES_A_UNIT;

    double registers = 88 + 38 * squares;
    double resident = fmax(1, fmin(floor(65536 / (registers * plan->threads)),
                                   floor(104e3 / 4 / product_shared_words(tile, plan->threads))));
    double share = ceil(groups / units);
    double warps = fmin(share, resident) * plan->threads / 32;
    double busy = share * (turns * turn + ending) * (1 + 0.8 / warps);
    double waiting = ceil(share / resident) * (turns + 1 + squares) * LATENCY;
    double partials = (double)(shape->batches * shape->rows * shape->columns * pieces) * 8 /
                      BYTES_A_CYCLE / units;
    return fmax(busy, waiting) + 0.8 * fmin(busy, waiting) + cold_cycles(shape, tile) +
           (pieces > 1 ? DISPATCH + partials : 0);
}

static void try_pieces(const problem *shape, choice next, choice *best)
{
    const tile_shape *tile = &next.tile;
    int64_t tiles = shape->batches * divide_up(shape->rows, tile->rows) *
                    divide_up(shape->columns, tile->columns);
    int64_t fewest = divide_up(shape->depth, (int64_t)LONGEST_LOOP * 2 * tile->slices);
    /* Besides the fewest pieces, those that fill the multiprocessors a whole number of times. */
    for (int64_t fills = 0; fills <= 8; fills++) {
        int64_t pieces = max64(fewest, fills * shape->limits->units / tiles);
        next.piece_length =
            pieces > 1 ? round_up(divide_up(shape->depth, pieces), tile->depth) : shape->depth;
        /* Only workgroups of one size can share a dispatch, so the larger must be clearly better.
         */
        next.cycles = cycles_for(shape, &next) + (next.threads > 128 ? DISPATCH / 4 : 0);
        if (next.cycles < best->cycles)
            *best = next;
    }
}

static void try_depths(const problem *shape, choice next, choice *best)
{
    tile_shape *tile = &next.tile;
    int squares = tile->squares_down * tile->squares_across;
    int tile_threads = tile->rows * tile->columns / (16 * squares);
    if (tile_threads < 4 || tile_threads > next.threads || tile->rows < QUAD * tile->squares_down ||
        tile->columns < QUAD * tile->squares_across)
        return;
    tile->slices = next.threads / tile_threads;
    for (tile->depth = (int)max64(8, tile->slices); tile->depth <= tile->slices * 16;
         tile->depth *= 2) {
        bool fits = product_shared_words(tile, next.threads) * (int)sizeof(float) <=
                    shape->limits->shared_bytes;
        if (fits && tile->depth * (tile->rows + tile->columns) <=
                        next.threads * QUAD * (squares > 2 ? 4 : 8))
            try_pieces(shape, next, best);
    }
}

static choice choose(const problem *shape)
{
    static const int squares[][2] = {{1, 1}, {2, 1}, {2, 2}};
    choice best = {.cycles = HUGE_VAL};
    const int most = (int)min64(256, shape->limits->threads);
    for (int threads = most; threads >= min64(most, 128); threads /= 2)
        for (size_t i = 0; i < LENGTH(squares); i++)
            for (int rows = 8; rows <= 256; rows *= 2)
                for (int columns = shape->columns > QUAD ? 8 : QUAD; columns <= 128; columns *= 2)
                    try_depths(
                        shape,
                        (choice){
                            {rows, columns, 0, squares[i][0], squares[i][1], 0}, threads, 0, 0},
                        &best);
    return best;
}

void plan_marked_tiles(const planner *work, const part *first_try)
{
    arena *memory = work->list->memory;
    nest *loops = nest_copy(memory, first_try->loops);
    loops->label = arena_format(memory, "%s, marked tiles", loops->label);
    loops->flops = loops->bytes = 0;
    loops->accesses.items[first_try->marks].written = false;
    part again = *first_try;
    int area = again.tile.rows * again.tile.columns;
    again.tile =
        (tile_shape){again.tile.rows, again.tile.columns, 16, 2, area > 64 * 64 ? 2 : 1, 1};
    again.write = write_product;
    again.threads = area / (16 * again.tile.squares_down * again.tile.squares_across);
    again.shared_words = product_shared_words(&again.tile, again.threads);
    again.work = 0;
    add_part(work, loops, again);
}

static problem problem_of(const planner *work, const nest *loops)
{
    problem shape = {work->limits,
                     nest_count(loops, AXIS_BATCH),
                     nest_count(loops, AXIS_ROW),
                     nest_count(loops, AXIS_COLUMN),
                     nest_count(loops, AXIS_SUM),
                     {0},
                     (16.0 + 2 * loops->output.terms.count) / (loops->pools ? POOLED_ROWS : 1)};
    for (int operand = LEFT; operand <= RIGHT; operand++)
        shape.quad_cost[operand] = (loads_quads(loops, operand) ? 1 : 1.85) *
                                   (operand == LEFT && loops->guard_count ? 1.5 : 1);
    return shape;
}

static bool is_thin(const problem *shape)
{
    return (shape->columns < QUAD && shape->depth <= 32) || shape->rows <= 2 ||
           shape->columns <= 2 || shape->depth <= 2 || shape->limits->threads < 4;
}

bool product_can_pool(const planner *work, const nest *loops)
{
    const problem shape = problem_of(work, loops);
    if (is_thin(&shape) || count_arrays(loops, NULL) > work->limits->bindings)
        return false;
    const choice best = choose(&shape);
    return best.piece_length == shape.depth && !matrices_win(work, loops, best.cycles - DISPATCH);
}

void plan_product(const planner *work, nest *loops)
{
    const problem shape = problem_of(work, loops);
    if (is_thin(&shape)) {
        nest_unfold_product(work->list->memory, loops);
        plan_fold(work, loops);
        return;
    }
    const choice best = choose(&shape);
    if (!loops->pools && matrices_win(work, loops, best.cycles)) {
        plan_matrix(work, loops);
        return;
    }
    nest *finish =
        best.piece_length < shape.depth ? nest_split(work->list, loops, best.piece_length) : NULL;
    int64_t groups = loops->sizes[0] * shape.batches * divide_up(shape.rows, best.tile.rows) *
                     divide_up(shape.columns, best.tile.columns);
    add_part(work, loops,
             (part){.write = write_product,
                    .threads = best.threads,
                    .shared_words = product_shared_words(&best.tile, best.threads),
                    .groups = groups,
                    .work = 2.0 * (double)(shape.batches * shape.rows * shape.columns) *
                            (double)shape.depth,
                    .heavy = groups > 4 * (int64_t)work->limits->units,
                    .tile = best.tile});
    plan_finish(work, finish);
}
