/* Maps and reductions. A reduction adds whole input tiles into a tile of accumulators, and only at
 * the end folds that tile along its summed axes. */
#include "cpu/kernels/vector.h"

#include "base/scalar.h"

#include <math.h>

typedef struct tally {
    float *values;
    int32_t *positions; /* argmax only */
} tally;

static tally tally_of(const workspace *space, int index)
{
    float *values = space->blocks + (int64_t)index * 2 * (TILE + WIDEST_VECTOR);
    return (tally){values, (int32_t *)(values + TILE + WIDEST_VECTOR)};
}

INLINE tally tally_at(tally start, int64_t offset)
{
    return (tally){start.values + offset, start.positions + offset};
}

INLINE void combine_vector(graft_reducer reducer, tally into, const uint32_t *values,
                           const uint32_t *positions, int64_t count)
{
    float *best = into.values;
    int32_t *best_position = into.positions;
    if (reducer == GRAFT_REDUCE_SUM) {
        EACH_LANE (i, count)
            best[i] += bits_float(values[i]);
        return;
    }
    if (reducer == GRAFT_REDUCE_MAX) {
        EACH_LANE (i, count)
            best[i] = maximum(best[i], bits_float(values[i]));
        return;
    }
    if (reducer == GRAFT_REDUCE_MIN) {
        EACH_LANE (i, count)
            best[i] = minimum(best[i], bits_float(values[i]));
        return;
    }
    EACH_LANE (i, count) {
        uint32_t wins = -(uint32_t)displaces(bits_float(values[i]), (int32_t)positions[i], best[i],
                                             best_position[i]);
        best[i] = bits_float((values[i] & wins) | (float_bits(best[i]) & ~wins));
        best_position[i] = (int32_t)((positions[i] & wins) | ((uint32_t)best_position[i] & ~wins));
    }
}

typedef struct source {
    const uint32_t *start;
    int64_t step; /* 0 if it is one repeated vector, else 1 */
} source;

static void combine(graft_reducer reducer, tally into, source values, source positions,
                    int64_t count)
{
    int64_t done = 0;
    for (; done + LANES <= count; done += LANES)
        combine_vector(reducer, tally_at(into, done), values.start + done * values.step,
                       positions.start + done * positions.step, LANES);
    combine_vector(reducer, tally_at(into, done), values.start + done * values.step,
                   positions.start + done * positions.step, count - done);
}

/* Folds `count` runs of `length` words into the first, by halves. */
static void collapse(graft_reducer reducer, tally runs, int64_t count, int64_t length)
{
    while (count > 1) {
        int64_t half = (count + 1) / 2;
        tally upper = tally_at(runs, half * length);
        combine(reducer, runs, (source){(const uint32_t *)upper.values, 1},
                (source){(const uint32_t *)upper.positions, 1}, (count - half) * length);
        count = half;
    }
}

static source term_source(const job *work, const workspace *space, int term, int64_t offset)
{
    int place = work->input.places[term];
    int64_t step = work->input.code.items[place].spread != SPREAD_NONE;
    return (source){space->values[place] + offset * step, step};
}

static void accumulate(const job *work, workspace *space, const tile *in, bool ragged)
{
    const nest *loops = work->loops;
    evaluate(loops, &work->input, space, in);
    for (int i = 0; i < loops->fold_count; i++) {
        const fold *kind = &loops->folds[i];
        int position = kind->reducer == GRAFT_REDUCE_ARGMAX ? kind->position : kind->term;
        for (int64_t row = 0; row < (ragged ? in->rows : 1); row++)
            combine(kind->reducer, tally_at(tally_of(space, i), row * in->pitch),
                    term_source(work, space, kind->term, row * in->pitch),
                    term_source(work, space, position, row * in->pitch),
                    ragged ? in->columns : in->rows * in->pitch);
    }
}

static void sum_piece(const job *work, workspace *space, tile in)
{
    const nest *loops = work->loops;
    const int row_axis = work->input.row_axis;
    const int column_axis = work->input.column_axis;
    const int64_t whole_columns = in.columns;
    int64_t term = in.point[0] * loops->piece_length;
    const int64_t end = min64(term + loops->piece_length, nest_count(loops, AXIS_SUM));
    while (term < end) {
        set_point(loops, loops->first[AXIS_SUM], loops->rank, term, in.point);
        int64_t taken = 1;
        if (loops->sum_is_inner)
            taken = in.columns = min64(min64(work->input_columns, end - term),
                                       loops->sizes[column_axis] - in.point[column_axis]);
        if (loops->roles[row_axis] == AXIS_SUM) {
            bool whole_rows = !loops->sum_is_inner || taken == loops->sizes[column_axis];
            in.rows = whole_rows ? min64(min64(work->input_rows, (end - term) / taken),
                                         loops->sizes[row_axis] - in.point[row_axis])
                                 : 1;
            taken *= in.rows;
        }
        accumulate(work, space, &in, in.columns != whole_columns);
        term += taken;
    }
}

static void reduce(const job *work, workspace *space, tile *out)
{
    const nest *loops = work->loops;
    const bool rows_summed = loops->roles[work->input.row_axis] == AXIS_SUM;
    tile in = *out;
    if (loops->sum_is_inner) {
        in.rows = out->columns;
        in.columns = work->input_columns;
        in.pitch = round_up(in.columns, LANES);
    }
    in.rows = rows_summed ? work->input_rows : in.rows;
    for (int i = 0; i < loops->fold_count; i++) {
        graft_reducer reducer = loops->folds[i].reducer;
        float start = reducer == GRAFT_REDUCE_SUM   ? 0
                      : reducer == GRAFT_REDUCE_MIN ? INFINITY
                                                    : -INFINITY;
        fill_words(tally_of(space, i).values, float_bits(start), in.rows * in.pitch);
        if (reducer == GRAFT_REDUCE_ARGMAX)
            fill_words(tally_of(space, i).positions, INT32_MAX, in.rows * in.pitch);
    }
    sum_piece(work, space, in);

    for (int i = 0; i < loops->fold_count; i++) {
        graft_reducer reducer = loops->folds[i].reducer;
        tally sums = tally_of(space, i);
        if (rows_summed)
            collapse(reducer, sums, in.rows, in.pitch);
        for (int64_t row = 0; loops->sum_is_inner && row < out->columns; row++) {
            collapse(reducer, tally_at(sums, row * in.pitch), in.columns, 1);
            sums.values[row] = sums.values[row * in.pitch];
            sums.positions[row] = sums.positions[row * in.pitch];
        }
        out->results[i] = reducer == GRAFT_REDUCE_ARGMAX ? (const uint32_t *)sums.positions
                                                         : (const uint32_t *)sums.values;
    }
    out->result_pitch = out->pitch;
}

void fold_unit(const job *work, workspace *space, int64_t unit)
{
    const nest *loops = work->loops;
    const int row_axis = work->output.row_axis;
    const int column_axis = work->output.column_axis;
    tile out = {0};
    out.point[column_axis] = unit % work->column_units * work->columns;
    unit /= work->column_units;
    out.point[row_axis] = unit % work->row_units * work->rows;
    set_point(loops, 0, row_axis, unit / work->row_units, out.point);
    out.rows = min64(work->rows, loops->sizes[row_axis] - out.point[row_axis]);
    out.columns = min64(work->columns, loops->sizes[column_axis] - out.point[column_axis]);
    out.pitch = round_up(out.columns, LANES);
    if (loops->fold_count)
        reduce(work, space, &out);
    evaluate(loops, &work->output, space, &out);
}
