/* Chooses a product's tile on the matrix units, by a model of its time. */
#include "gpu/part.h"

#include <math.h>

/* In cycles of one multiprocessor. */
static const double DISPATCH = 5000;
static const double BYTES_A_CYCLE = 12; /* of a pass over an operand */

/* As measured on an H100. */
static const struct {
    tile_shape tile;
    double rates[2]; /* multiply-adds a cycle: at float32 accuracy, and in bfloat16 */
    int resident;    /* workgroups a multiprocessor */
} shapes[] = {
    {{128, 128, 32, 4, 2}, {215, 520}, 1},
    {{128, 64, 32, 4, 2}, {190, 380}, 2},
    {{64, 64, 32, 2, 2}, {175, 300}, 3},
    {{128, 32, 32, 2, 2}, {140, 230}, 3},
};

typedef struct choice {
    tile_shape tile;
    int64_t piece_length;
    double cycles;
} choice;

static int64_t count_tiles(const nest *loops, const tile_shape *tile)
{
    return nest_count(loops, AXIS_BATCH) * divide_up(nest_count(loops, AXIS_ROW), tile->rows) *
           divide_up(nest_count(loops, AXIS_COLUMN), tile->columns);
}

static void try_shape(const gpu_limits *limits, const nest *loops, size_t index, choice *best)
{
    const int64_t depth = loops->piece_length;
    /* bfloat16 takes half the shared memory, so twice the terms fit. */
    tile_shape deepened = shapes[index].tile;
    deepened.depth *= limits->bfloat16 && depth >= 256 ? 2 : 1;
    const tile_shape *tile = &deepened;
    const int64_t tiles = count_tiles(loops, tile);
    const double area = tile->rows * tile->columns;
    for (int64_t fills = 0; fills <= 8; fills++) {
        int64_t pieces =
            max64(divide_up(depth, (int64_t)LONGEST_LOOP * 4), fills * limits->units / tiles);
        int64_t length = pieces > 1 ? round_up(divide_up(depth, pieces), tile->depth) : depth;
        pieces = divide_up(depth, length);
        double share = (double)divide_up(tiles * pieces, limits->units);
        double turns = (double)divide_up(length, tile->depth);
        double busy =
            share * area * (turns * tile->depth + 160) / shapes[index].rates[limits->bfloat16];
        double waiting =
            ceil(share / shapes[index].resident) * (turns + 2 * tile->squares_down) * 900;
        double partials = pieces > 1 ? DISPATCH + (double)(tiles * pieces) * area * 8 /
                                                      BYTES_A_CYCLE / limits->units
                                     : 0;
        double cycles = fmax(busy, waiting) + 0.8 * fmin(busy, waiting) + partials;
        if (cycles < best->cycles)
            *best = (choice){*tile, length, cycles};
    }
}

static double scale_cycles(const planner *work, const nest *loops)
{
    const uint64_t *bytes = work->list->array_bytes.items;
    return 3 * DISPATCH + (double)(bytes[loops->accesses.items[LEFT].array] +
                                   bytes[loops->accesses.items[RIGHT].array]) /
                              BYTES_A_CYCLE / work->limits->units;
}

static choice choose(const planner *work, const nest *loops)
{
    choice best = {.cycles = HUGE_VAL};
    for (size_t i = 0; i < LENGTH(shapes); i++)
        try_shape(work->limits, loops, i, &best);
    return best;
}

bool matrices_win(const planner *work, const nest *loops, double plain_cycles)
{
    const gpu_limits *limits = work->limits;
    /* In a very short sum, the split's own few roundings would be more than float32 makes. */
    if (!limits->matrices || loops->piece_length < 32 ||
        loops->accesses.count + 4 > limits->bindings)
        return false;
    return limits->prefers_matrices ||
           choose(work, loops).cycles + (limits->bfloat16 ? 0 : scale_cycles(work, loops)) <=
               plain_cycles;
}

void plan_matrix(const planner *work, nest *loops)
{
    const gpu_limits *limits = work->limits;
    const choice best = choose(work, loops);
    const tile_shape *tile = &best.tile;
    part draft = {.write = write_matrix,
                  .loops = loops,
                  .threads = tile->rows * tile->columns /
                             (256 * tile->squares_down * tile->squares_across) * SUBGROUP,
                  .work = 2.0 *
                          (double)(nest_count(loops, AXIS_BATCH) * nest_count(loops, AXIS_ROW) *
                                   nest_count(loops, AXIS_COLUMN)) *
                          (double)loops->piece_length,
                  .heavy = true,
                  .tile = *tile};
    nest *finish = best.piece_length < loops->piece_length
                       ? nest_split(work->list, loops, best.piece_length)
                       : NULL;
    for (int operand = LEFT; operand <= RIGHT && !limits->bfloat16; operand++)
        draft.scales[operand] = plan_scales(work, loops, operand);
    draft.groups = loops->sizes[0] * count_tiles(loops, tile);
    draft.shared_words = matrix_shared_words(&draft);
    if (!limits->bfloat16) {
        int array = LIST_ADD(work->list->memory, work->list->array_bytes,
                             (uint64_t)draft.groups * sizeof(uint32_t));
        draft.marks = LIST_ADD(work->list->memory, loops->accesses,
                               (nest_access){array, GRAFT_UINT32, .written = true});
    }
    const part *added = add_part(work, loops, draft);
    if (added->marks)
        plan_marked_tiles(work, added);
    plan_finish(work, finish);
}
