/* The plans of maps and reductions. */
#include "cpu/plan.h"

enum {
    FOLD_PIECE = 1 << 15, /* the fewest elements worth a piece of their own */
    SHARED_PIECE = 1 << 14,
    UNCACHED_WORDS = 4 << 20,
    WIDEST_ROW = 8 * TILE,
    LONGEST_CHAIN = 1 << 10, /* of additions into one tally, for accuracy */
};

void cut_folds(job *work)
{
    const nest *loops = work->loops;
    const int row_axis = nest_last(loops, AXIS_ROW);
    work->row_units = divide_up(loops->sizes[row_axis], work->rows);
    work->column_units = divide_up(loops->sizes[row_axis + 1], work->columns);
    work->units = outer_count(loops, row_axis) * work->row_units * work->column_units;
}

/* The access of a term that can be read where it lies, or -1. */
static int plain_load(const nest *loops, int term, int column_axis, int64_t stride)
{
    const graft_term *load = &loops->input.terms.items[term];
    return load->op == GRAFT_OP_LOAD && load->type != GRAFT_UINT8 &&
                   loops->accesses.items[load->slot].strides[column_axis] == stride
               ? load->slot
               : -1;
}

/* Sets the folds' kinds, with terms as their sources. */
static void choose_intakes(const nest *loops, job *work)
{
    static const intake kinds[] = {[GRAFT_REDUCE_SUM] = TAKE_SUM,
                                   [GRAFT_REDUCE_MAX] = TAKE_MAX,
                                   [GRAFT_REDUCE_MIN] = TAKE_MIN,
                                   [GRAFT_REDUCE_ARGMAX] = TAKE_ARGMAX};
    work->fold_count = loops->fold_count;
    for (int i = 0; i < loops->fold_count; i++) {
        const fold *source = &loops->folds[i];
        const graft_term *term = &loops->input.terms.items[source->term];
        const intake kind = kinds[source->reducer];
        work->folds[i] =
            kind == TAKE_SUM && term->op == GRAFT_OP_MULTIPLY
                ? (fold_plan){TAKE_PRODUCT, {term->inputs[0], term->inputs[1]}}
                : (fold_plan){
                      kind, {source->term, kind == TAKE_ARGMAX ? source->position : source->term}};
    }
    /* An argmax finds the maximum on its way. */
    if (work->fold_count == 2 && work->folds[0].kind == TAKE_MAX &&
        work->folds[1].kind == TAKE_ARGMAX && loops->folds[0].term == loops->folds[1].term)
        work->folds[0] = work->folds[--work->fold_count];
}

/* The access of an index that rises from each term to the next and ignores the kept axes, or -1. */
static int rising_position(const nest *loops, int term)
{
    if (!rises_along_sum(loops, term))
        return -1;
    const int slot = loops->input.terms.items[term].slot;
    const nest_access *access = &loops->accesses.items[slot];
    for (int axis = 0; axis < loops->first[AXIS_SUM]; axis++)
        if (access->strides[axis])
            return -1;
    return access->step ? -1 : slot;
}

/* Whether every source lies in memory along the axis. If so, `plans` name their accesses. */
static bool find_in_memory(const nest *loops, const job *work, int axis, fold_plan *plans)
{
    const int64_t stride = 1 + work->skips;
    for (int i = 0; i < work->fold_count; i++) {
        const int *terms = work->folds[i].sources;
        const int side =
            work->folds[i].kind == TAKE_PRODUCT && plain_load(loops, terms[0], axis, stride) < 0;
        fold_plan plan = {work->folds[i].kind,
                          {plain_load(loops, terms[side], axis, stride),
                           plain_load(loops, terms[!side], axis, stride)}};
        if (plan.sources[1] < 0 && !loops->sum_is_inner && plan.kind == TAKE_PRODUCT)
            plan = (fold_plan){TAKE_SCALED,
                               {plan.sources[0], plain_load(loops, terms[!side], axis, 0)}};
        else if (!loops->sum_is_inner && plan.kind == TAKE_ARGMAX)
            plan = (fold_plan){TAKE_FIRST_MAX, {plan.sources[0], rising_position(loops, terms[1])}};
        if (plan.sources[0] < 0 || plan.sources[1] < 0)
            return false;
        plans[i] = plan;
    }
    return work->fold_count > 0;
}

/* A row axis along which an access is contiguous although the columns scatter it, or 0. */
static int crossing_axis(const nest *loops)
{
    const int column = loops->first[AXIS_COLUMN];
    for (int i = 0; i < loops->accesses.count && !loops->sum_is_inner; i++) {
        const nest_access *access = &loops->accesses.items[i];
        for (int axis = loops->first[AXIS_ROW]; axis < column; axis++)
            if (access->array != GRAFT_NO_ARRAY && access->strides[axis] == 1 &&
                access->strides[column] > 1 && loops->sizes[axis] > 4)
                return axis;
    }
    return 0;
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

/* Whether all rows multiply by the same vectors. */
static bool shares_factors(const nest *loops, const job *work)
{
    const int row = nest_last(loops, AXIS_ROW);
    const int factor = plain_load(loops, work->folds[0].sources[1], row + 1, 1);
    return work->folds[0].kind == TAKE_PRODUCT && factor >= 0 && loops->sizes[row] > 1 &&
           !loops->accesses.items[factor].strides[row];
}

/* Picks the input tile: its columns where memory is contiguous, and its rows along a kept axis or a
 * summed one, whichever fills the tile better. Returns the rows' axis. Terms that lie in memory
 * need no buffers, so only the tally limits their tile. */
static int shape_tiles(const machine *cpu, nest *loops, job *work, int column_axis, bool in_memory)
{
    const int kept_row = nest_last(loops, AXIS_ROW);
    const bool inner = loops->sum_is_inner;
    const int crossing = crossing_axis(loops);
    const int64_t size = loops->sizes[column_axis];
    const bool shares = work->direct && !work->streams_terms && shares_factors(loops, work);
    const int64_t widest = crossing                                      ? TILE / WIDEST_VECTOR
                           : shares || work->columns_lead                ? TILE / SHARING_ROWS
                           : (inner && in_memory) || work->streams_terms ? WIDEST_ROW
                                                                         : TILE;
    const int64_t columns = min64(size, even_part(size, widest, WIDEST_VECTOR));
    int64_t room = max64(1, TILE / round_up(columns, cpu->kernels->lanes));
    if (inner && in_memory)
        room = min64(TILE / WIDEST_VECTOR, 16 * (int64_t)TILE / columns);
    if (crossing)
        nest_swap_axes(loops, crossing, kept_row);
    lengthen_rows(loops, room);

    const int kept = kept_row + inner;
    const int summed = loops->rank - 1 - inner;
    const bool rows_summed = !work->direct && loops->roles[summed] == AXIS_SUM &&
                             min64(loops->sizes[summed], room) > loops->sizes[kept];
    const int row_axis = rows_summed ? summed : kept;
    const int64_t unit = (crossing || inner) && room >= WIDEST_VECTOR ? WIDEST_VECTOR
                         : shares                                     ? SHARING_ROWS
                                                                      : 1;
    work->input_columns = columns;
    work->input_rows =
        min64(loops->sizes[row_axis], even_part(loops->sizes[row_axis], room / unit * unit, unit));
    const int64_t kept_rows = rows_summed ? 1 : work->input_rows;
    work->rows = inner ? 1 : kept_rows;
    work->columns = inner ? kept_rows : columns;
    return row_axis;
}

static nest *split_folds(nest_list *list, nest *loops, const job *work)
{
    const int64_t length = loops->piece_length;
    const int64_t outputs = work->rows * work->columns;
    const int64_t terms_a_tile =
        work->direct ? work->run : work->input_rows * work->input_columns / outputs;
    const int64_t pieces = max64(
        min64(ENOUGH_UNITS / work->units, length * outputs / FOLD_PIECE / (1 + 3 * work->direct)),
        divide_up(length, terms_a_tile * LONGEST_CHAIN));
    /* Terms that many results share should stay in L2 from one result to the next. */
    const bool shared = loops->sum_is_inner && loops->flops > 2 * loops->bytes;
    return split_sum(list, loops, max64(pieces, shared ? length / SHARED_PIECE : 1), terms_a_tile);
}

/* Sets the folds' sources, once splitting has added to the folds. */
static void compile_input(const machine *cpu, arena *memory, const nest *loops, job *work,
                          int row_axis, int column_axis)
{
    choose_intakes(loops, work);
    fold_plan plans[MOST_FOLDS];
    work->direct = work->direct && find_in_memory(loops, work, column_axis, plans);
    work->skips &= work->direct;
    if (work->direct) {
        memcpy(work->folds, plans, (size_t)work->fold_count * sizeof *plans);
        return;
    }
    int kept[2 * MOST_FOLDS];
    for (int i = 0; i < 2 * work->fold_count; i++)
        kept[i] = work->folds[i / 2].sources[i % 2];
    const routine input = routine_compile(memory, cpu->kernels, loops, &loops->input, row_axis,
                                          column_axis, kept, 2 * work->fold_count);
    for (int i = 0; i < 2 * work->fold_count; i++)
        work->folds[i / 2].sources[i % 2] = input.places[kept[i]];
    work->input = input;
}

/* Results that no cache would hold, and that are not updates in place. */
static bool writes_past_cache(const nest *loops)
{
    const nest_access *accesses = loops->accesses.items;
    for (int i = 0; i < loops->accesses.count; i++)
        for (int j = 0; accesses[i].written && j < loops->accesses.count; j++)
            if (!accesses[j].written && accesses[j].array == accesses[i].array)
                return false;
    return outer_count(loops, loops->first[AXIS_SUM]) >= 2 * (int64_t)UNCACHED_WORDS &&
           loops->sizes[loops->first[AXIS_COLUMN]] >= 4 * (int64_t)WIDEST_VECTOR;
}

/* Whether the axis is long, and no access moves by more than `stride` along it. */
static bool is_compact_along(const machine *cpu, const nest *loops, int axis, int64_t stride)
{
    bool compact = loops->sizes[axis] >= cpu->kernels->lanes && cpu->kernels->lanes > 4;
    for (int i = 0; i < loops->accesses.count; i++) {
        const nest_access *access = &loops->accesses.items[i];
        compact &= access->array == GRAFT_NO_ARRAY ||
                   (!access->choices && access->type != GRAFT_UINT8 && access->strides[axis] >= 0 &&
                    access->strides[axis] <= stride);
    }
    return compact;
}

/* Along an axis of three or four, most lanes would idle. The vectors then take another. Returns
 * whether that was a row axis. */
static bool avoid_short_vectors(const machine *cpu, nest *loops)
{
    const int lanes = cpu->kernels->lanes;
    const int column = loops->first[AXIS_COLUMN];
    const int sum = loops->rank - 1;
    const int64_t length = loops->sizes[loops->sum_is_inner ? sum : column];
    const int64_t stride = 4 * length <= lanes ? lanes * 3 / 4 : 3;
    if (2 * length > lanes)
        return false;
    int chosen = 0;
    for (int axis = column; !chosen && axis >= loops->first[AXIS_ROW]; axis--)
        chosen = is_compact_along(cpu, loops, axis, stride) ? axis : 0;
    if (!chosen && is_compact_along(cpu, loops, sum, stride)) {
        loops->sum_is_inner = true;
        return false;
    }
    /* A tile of a few values costs more than scattered loads would. */
    const bool cramped = length * loops->sizes[column - !loops->sum_is_inner] <= 2 * (int64_t)lanes;
    for (int least = lanes; cramped && least >= max64(lanes / 2, length + 1); least /= 2)
        for (int axis = column; !chosen && axis >= loops->first[AXIS_ROW]; axis--)
            chosen = loops->sizes[axis] >= least ? axis : 0;
    if (!chosen)
        return false;
    nest_swap_axes(loops, chosen, column);
    loops->roles[chosen] = AXIS_ROW;
    loops->roles[column] = AXIS_COLUMN;
    loops->sum_is_inner = false;
    return chosen != column;
}

void plan_folds(const machine *cpu, nest_list *list, nest *loops)
{
    const bool turned = avoid_short_vectors(cpu, loops);
    job *work = ARENA_NEW(list->memory, job, 1);
    const int column_axis = loops->sum_is_inner ? loops->rank - 1 : loops->first[AXIS_COLUMN];
    fold_plan plans[MOST_FOLDS];
    *work =
        (job){JOB_FOLD, loops, .block_words = max64((int64_t)MOST_FOLDS * TALLY_WORDS, WIDEST_ROW),
              .least_slice = 1, .columns_lead = turned};
    choose_intakes(loops, work);
    bool in_memory = find_in_memory(loops, work, column_axis, plans);
    work->skips = !in_memory && !loops->sum_is_inner && work->fold_count == 1;
    if (work->skips)
        in_memory = work->skips =
            find_in_memory(loops, work, column_axis, plans) && plans[0].kind == TAKE_SCALED;
    work->direct = in_memory && !loops->sum_is_inner;
    work->streams_terms = work->direct && !work->skips && loops->fold_count == 1 &&
                          plans[0].kind != TAKE_FIRST_MAX && loops->piece_length >= 64 &&
                          loops->bytes >= UNCACHED_WORDS * sizeof(float) &&
                          loops->sizes[column_axis] >= 256;
    const int row_axis = shape_tiles(cpu, loops, work, column_axis, in_memory);
    work->run = work->streams_terms ? 2 : work->columns > 256 && loops->piece_length > 16 ? 8 : 32;
    cut_folds(work);
    nest *finish = split_folds(list, loops, work);
    compile_input(cpu, list->memory, loops, work, row_axis, column_axis);
    add_job(cpu, list, loops, work, 1.5 * (work->input.code.count + work->fold_count));
    work->bypasses_cache = writes_past_cache(loops);
    work->prefetches = work->work > PARALLEL_CYCLES && !loops->steps && !work->bypasses_cache;
    if (finish)
        plan_folds(cpu, list, finish);
}
