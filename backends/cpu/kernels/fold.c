/* Maps and reductions. A reduction takes in some terms at a time in registers, and adds what they
 * come to into a tally: a tile of results, or a vector for each result if the columns are summed.
 */
#include "cpu/kernels/kernels.h"

#include <math.h>

enum { ROWS_AHEAD = 2, STREAM_AHEAD = 1024 };

typedef struct partial {
    floats value, position; /* the position holds ints */
} partial;

INLINE bool has_position(intake kind)
{
    return kind == TAKE_ARGMAX || kind == TAKE_FIRST_MAX;
}

INLINE bool adds_up(intake kind)
{
    return kind == TAKE_SUM || kind == TAKE_PRODUCT || kind == TAKE_SCALED;
}

INLINE partial nothing(intake kind)
{
    return (partial){repeated(adds_up(kind)      ? 0
                              : kind == TAKE_MIN ? INFINITY
                                                 : -INFINITY),
                     (floats)((ints){0} + INT32_MAX)};
}

INLINE partial merge(intake kind, partial old, partial next)
{
    const floats a = old.value;
    const floats b = next.value;
    if (adds_up(kind))
        return (partial){a + b};
    if (!has_position(kind))
        return (partial){choose(nan_lanes(a), a, choose(kind == TAKE_MAX ? a > b : a < b, a, b))};
    ints wins = ~(b <= a) & ~nan_lanes(a);
    if (kind == TAKE_ARGMAX)
        wins |=
            ((a == b) | (nan_lanes(a) & nan_lanes(b))) & ((ints)next.position < (ints)old.position);
    return (partial){choose(wins, b, a), choose(wins, next.position, old.position)};
}

INLINE partial take(intake kind, partial old, floats a, floats b)
{
    if (kind == TAKE_PRODUCT || kind == TAKE_SCALED)
        return (partial){a * b + old.value};
    return merge(kind, old, (partial){a, b});
}

/* A tally's values, with its positions half of TALLY_WORDS on. */
INLINE partial read_tally(intake kind, const float *tally)
{
    return (partial){*(const floats *)tally,
                     has_position(kind) ? *(const floats *)(tally + TALLY_WORDS / 2) : (floats){0}};
}

INLINE void write_tally(intake kind, float *tally, partial next, bool first)
{
    if (!first)
        next = merge(kind, read_tally(kind, tally), next);
    *(floats *)tally = next.value;
    if (has_position(kind))
        *(floats *)(tally + TALLY_WORDS / 2) = next.position;
}

/* Some terms of one fold. */
typedef struct sweep {
    value a, b;
    int64_t rows, columns;
    const int64_t *terms; /* where the columns are kept: term_offsets, `count` long */
    int64_t count;
    int64_t first_position; /* TAKE_FIRST_MAX, whose b is no more than its offsets */
    float *tally;
    bool rows_summed, first;
    int64_t spacing; /* of the terms in their list */
} sweep;

INLINE void sweep_vectors(intake kind, const sweep *in, const uint32_t *a, const uint32_t *b,
                          float *tally, const int64_t vectors)
{
    partial sums[4];
    UNROLLED for (int64_t i = 0; i < vectors; i++)
    {
        sums[i] = nothing(kind);
        if (kind == TAKE_FIRST_MAX)
            sums[i].position =
                (floats)((ints){0} + (int32_t)(in->first_position + in->terms[OFFSETS_PITCH]));
    }
    for (const int64_t *term = in->terms; term < in->terms + in->count; term += in->spacing) {
        const int64_t other = term[OFFSETS_PITCH];
        if (adds_up(kind) && in->spacing > 1)
            for (int64_t i = 0; i < vectors * LANES; i += WIDEST_VECTOR)
                __builtin_prefetch(a + *term + STREAM_AHEAD + i);
        UNROLLED for (int64_t i = 0; i < vectors; i++) sums[i] = take(
            kind, sums[i], *(const floats *)(a + *term + i * in->a.column_step),
            kind == TAKE_FIRST_MAX ? (floats)((ints){0} + (int32_t)(in->first_position + other))
            : kind == TAKE_SCALED  ? repeated(((const float *)b)[other])
                                   : *(const floats *)(b + other + i * in->b.column_step));
    }
    UNROLLED for (int64_t i = 0; i < vectors; i++)
        write_tally(kind, tally + i * LANES, sums[i], in->first);
}

/* Where all rows multiply by the same b, as in a depthwise convolution, several share its loads. */
INLINE void sweep_rows(const sweep *in, int64_t row, int64_t vectors, const int64_t rows)
{
    for (int64_t vector = 0; vector < vectors; vector++) {
        const uint32_t *a = in->a.at + row * in->a.row_step + vector * in->a.column_step;
        const uint32_t *b = in->b.at + vector * in->b.column_step;
        floats sums[SHARING_ROWS];
        UNROLLED for (int64_t i = 0; i < rows; i++) sums[i] = repeated(0);
        for (const int64_t *term = in->terms; term < in->terms + in->count; term += in->spacing) {
            const floats factor = *(const floats *)(b + term[OFFSETS_PITCH]);
            UNROLLED for (int64_t i = 0; i < rows; i++) sums[i] +=
                *(const floats *)(a + *term + i * in->a.row_step) * factor;
        }
        UNROLLED for (int64_t i = 0; i < rows; i++)
            write_tally(TAKE_SUM, in->tally + ((row + i) * vectors + vector) * LANES,
                        (partial){sums[i]}, in->first);
    }
}

INLINE void sweep_down(intake kind, const sweep in)
{
    const int64_t vectors = divide_up(in.columns, LANES);
    int64_t row = 0;
    if (kind == TAKE_PRODUCT && !in.b.row_step) {
        for (; row + SHARING_ROWS <= in.rows; row += SHARING_ROWS)
            sweep_rows(&in, row, vectors, SHARING_ROWS);
        for (; row + SHARING_ROWS / 2 <= in.rows; row += SHARING_ROWS / 2)
            sweep_rows(&in, row, vectors, SHARING_ROWS / 2);
    }
    for (; row < in.rows; row++) {
        for (int64_t done = 0; done < vectors;) {
            const uint32_t *a = in.a.at + row * in.a.row_step + done * in.a.column_step;
            const uint32_t *b = in.b.at + row * in.b.row_step + done * in.b.column_step;
            float *tally = in.tally + (row * vectors + done) * LANES;
            const int64_t width = vectors - done >= 4 ? 4 : min64(vectors - done, 2);
            if (width == 4)
                sweep_vectors(kind, &in, a, b, tally, 4);
            else if (width == 2)
                sweep_vectors(kind, &in, a, b, tally, 2);
            else
                sweep_vectors(kind, &in, a, b, tally, 1);
            done += width;
        }
    }
}

INLINE partial sweep_row(intake kind, const sweep *in, const uint32_t *a, const uint32_t *b)
{
    const int64_t step_a = in->a.column_step;
    const int64_t step_b = in->b.column_step;
    partial sum = nothing(kind);
    int64_t left = in->columns;
    if (left >= 4 * (int64_t)LANES) {
        partial sums[4] = {sum, sum, sum, sum};
        for (; left >= 4 * (int64_t)LANES; left -= 4 * (int64_t)LANES)
            UNROLLED for (int i = 0; i < 4; i++, a += step_a, b += step_b) sums[i] =
                take(kind, sums[i], *(const floats *)a, *(const floats *)b);
        sum = merge(kind, merge(kind, sums[0], sums[1]), merge(kind, sums[2], sums[3]));
    }
    for (; left >= LANES; left -= LANES, a += step_a, b += step_b)
        sum = take(kind, sum, *(const floats *)a, *(const floats *)b);
    if (!left)
        return sum;
    const partial more = take(kind, sum, *(const floats *)a, *(const floats *)b);
    const ints inside = LANE_NUMBERS < (int32_t)left;
    return (partial){choose(inside, more.value, sum.value),
                     choose(inside, more.position, sum.position)};
}

INLINE void sweep_along(intake kind, const sweep in)
{
    partial all = nothing(kind);
    for (int64_t row = 0; row < in.rows; row++) {
        const partial sum =
            sweep_row(kind, &in, in.a.at + row * in.a.row_step, in.b.at + row * in.b.row_step);
        if (in.rows_summed)
            all = merge(kind, all, sum);
        else
            write_tally(kind, in.tally + row * LANES, sum, in.first);
    }
    if (in.rows_summed)
        write_tally(kind, in.tally, all, in.first);
}

/* Each round merges neighbouring lanes, until a vector has become one lane. */
INLINE void merge_lanes(intake kind, float *tally, int64_t count)
{
    for (int lanes = LANES; lanes > 1; lanes /= 2, count = (count + 1) / 2) {
        for (int64_t i = 0; i < count; i += 2) {
            const partial a = read_tally(kind, tally + i * LANES);
            const partial b = read_tally(kind, tally + min64(i + 1, count - 1) * LANES);
#define DEALT(lanes)                                                                               \
    (partial){__builtin_shufflevector(a.value, b.value, lanes),                                    \
              __builtin_shufflevector(a.position, b.position, lanes)}
            write_tally(kind, tally + i / 2 * LANES, merge(kind, DEALT(EVENS), DEALT(ODDS)), true);
        }
    }
}

/* Each kind gets code of its own. */
#define FOR_KIND(kind, call, ...)                                                                  \
    switch (kind) {                                                                                \
    case TAKE_SUM: call(TAKE_SUM, __VA_ARGS__); break;                                             \
    case TAKE_PRODUCT: call(TAKE_PRODUCT, __VA_ARGS__); break;                                     \
    case TAKE_MAX: call(TAKE_MAX, __VA_ARGS__); break;                                             \
    case TAKE_MIN: call(TAKE_MIN, __VA_ARGS__); break;                                             \
    default: call(TAKE_ARGMAX, __VA_ARGS__);                                                       \
    }

static void run_sweep(intake kind, const sweep *in)
{
    if (kind == TAKE_SCALED) {
        sweep_down(TAKE_SCALED, *in);
    } else if (kind == TAKE_FIRST_MAX) {
        sweep_down(TAKE_FIRST_MAX, *in);
    } else if (in->terms) {
        FOR_KIND(kind, sweep_down, *in)
    } else {
        FOR_KIND(kind, sweep_along, *in)
    }
}

static float *tally_of(const workspace *space, int index)
{
    return space->blocks + (int64_t)index * TALLY_WORDS;
}

static value direct_source(const job *work, const workspace *space, int slot, const tile *out)
{
    const nest_access *access = &work->loops->accesses.items[slot];
    return (value){(uint32_t *)floats_at(work, space, slot, out->point),
                   access->strides[work->output.row_axis],
                   access->strides[work->output.column_axis] ? LANES : 0};
}

static void sum_from_memory(const job *work, workspace *space, const tile *out, range terms)
{
    const nest *loops = work->loops;
    for (int index = 0; index < work->fold_count; index++) {
        const fold_plan *plan = &work->folds[index];
        const bool positions = plan->kind == TAKE_FIRST_MAX;
        sweep in = {direct_source(work, space, plan->sources[0], out),
                    direct_source(work, space, plan->sources[!positions], out),
                    out->rows,
                    work->skips ? 2 * out->columns - 1 : out->columns,
                    .first_position = loops->accesses.items[plan->sources[1]].offset,
                    .tally = tally_of(space, index)};
        for (int64_t listed = 0; listed < terms.count; listed += DEEPEST) {
            const range part = {terms.first + listed, min64(DEEPEST, terms.count - listed)};
            list_terms(loops, plan->sources, part, space);
            const int64_t sweeps = divide_up(part.count, work->run);
            in.spacing = work->streams_terms ? sweeps : 1;
            for (int64_t turn = 0; turn < sweeps; turn++) {
                const int64_t start = work->streams_terms ? turn : turn * work->run;
                in.terms = (*space->terms)[0] + start;
                in.count = min64(work->run * in.spacing, part.count - start);
                in.first = !listed && !turn;
                run_sweep(plan->kind, &in);
            }
        }
    }
}

static void sum_tile(const job *work, workspace *space, const tile *at, bool first)
{
    const nest *loops = work->loops;
    const bool rows_summed = loops->roles[work->input.row_axis] == AXIS_SUM;
    evaluate(work, &work->input, space, at);
    for (int index = 0; index < work->fold_count; index++) {
        const fold_plan *plan = &work->folds[index];
        sweep in = {space->values[plan->sources[0]],
                    space->values[plan->sources[1]],
                    at->rows,
                    at->columns,
                    NULL,
                    1,
                    0,
                    tally_of(space, index),
                    rows_summed,
                    first,
                    1};
        if (!loops->sum_is_inner) {
            if (rows_summed) {
                in.count = in.rows;
                in.rows = 1;
            }
            in.terms = (*space->terms)[0];
            space->listed = NULL;
            count_up((*space->terms)[0], 0, in.a.row_step, in.count);
            count_up((*space->terms)[1], 0, in.b.row_step, in.count);
        }
        run_sweep(plan->kind, &in);
    }
}

/* Borrows the tile for the input, and gives it back as it was. */
static void sum_tiles(const job *work, workspace *space, tile *at, range terms)
{
    const nest *loops = work->loops;
    const int row_axis = work->input.row_axis;
    const int column_axis = work->input.column_axis;
    const int64_t rows = at->rows;
    const int64_t columns = at->columns;
    const int64_t end = terms.first + terms.count;
    at->rows = loops->sum_is_inner ? columns : rows;
    for (int64_t term = terms.first, taken = 1; term < end; term += taken) {
        set_point(loops, loops->first[AXIS_SUM], loops->rank, term, at->point);
        taken = 1;
        if (loops->sum_is_inner)
            taken = at->columns = min64(min64(work->input_columns, end - term),
                                        loops->sizes[column_axis] - at->point[column_axis]);
        if (loops->roles[row_axis] == AXIS_SUM) {
            bool whole_rows = !loops->sum_is_inner || taken == loops->sizes[column_axis];
            at->rows = whole_rows ? min64(min64(work->input_rows, (end - term) / taken),
                                          loops->sizes[row_axis] - at->point[row_axis])
                                  : 1;
            taken *= at->rows;
        }
        at->pitch = round_up(at->columns, LANES);
        sum_tile(work, space, at, term == terms.first);
    }
    at->rows = rows;
    at->columns = columns;
    at->pitch = round_up(columns, LANES);
}

static void keep_even_columns(float *tally, const tile *out)
{
    const int64_t pitch = round_up(2 * out->columns - 1, LANES);
    for (int64_t row = 0; row < out->rows; row++) {
        for (int64_t column = 0; column < out->columns; column += LANES) {
            const floats *pair = (const floats *)(tally + row * pitch + 2 * column);
            *(floats *)(tally + row * out->pitch + column) =
                __builtin_shufflevector(pair[0], pair[1], EVENS);
        }
    }
}

static void reduce(const job *work, workspace *space, tile *out)
{
    const nest *loops = work->loops;
    const range terms = terms_of(loops, out->point[0]);
    if (work->direct)
        sum_from_memory(work, space, out, terms);
    else
        sum_tiles(work, space, out, terms);
    if (work->skips)
        keep_even_columns(tally_of(space, 0), out);
    for (int i = 0; loops->sum_is_inner && i < work->fold_count; i++)
        FOR_KIND(work->folds[i].kind, merge_lanes, tally_of(space, i), out->columns)
    for (int i = 0; i < loops->fold_count; i++)
        out->results[i] = tally_of(space, work->fold_count < loops->fold_count ? 0 : i) +
                          (loops->folds[i].reducer == GRAFT_REDUCE_ARGMAX ? TALLY_WORDS / 2 : 0);
    out->result_pitch = out->pitch;
}

/* Lines that another core has read take long to get for writing. */
static void claim_outputs(const job *work, const workspace *space, const tile *out)
{
    for (int i = 0; i < work->stream_count; i++) {
        const nest_access *access = &work->loops->accesses.items[work->streams[i]];
        const float *line = floats_at(work, space, work->streams[i], out->point);
        for (int64_t row = 0; access->written && row < out->rows;
             row++, line += access->strides[work->output.row_axis])
            for (int64_t column = 0; column < out->columns; column += WIDEST_VECTOR)
                __builtin_prefetch(line + column, 1);
    }
}

void fold_unit(const job *work, workspace *space, int64_t unit)
{
    const nest *loops = work->loops;
    const int row_axis = work->output.row_axis;
    const int column_axis = work->output.column_axis;
    tile out;
    clear_tile(&out);
    if (unit) {
        const int64_t divisor =
            work->columns_lead ? work->units / work->column_units : work->column_units;
        out.point[column_axis] =
            (work->columns_lead ? unit / divisor : unit % divisor) * work->columns;
        unit = work->columns_lead ? unit % divisor : unit / divisor;
        out.point[row_axis] = unit % work->row_units * work->rows;
        set_point(loops, 0, row_axis, unit / work->row_units, out.point);
    }
    out.rows = min64(work->rows, loops->sizes[row_axis] - out.point[row_axis]);
    out.columns = min64(work->columns, loops->sizes[column_axis] - out.point[column_axis]);
    out.pitch = round_up(out.columns, LANES);
    if (work->prefetches)
        claim_outputs(work, space, &out);
    if (loops->fold_count)
        reduce(work, space, &out);
    if (work->output.gathers_rows && out.rows <= ROWS_AHEAD)
        out.rows_ahead = min64(ROWS_AHEAD, loops->sizes[row_axis] - out.point[row_axis] - out.rows);
    for (int64_t left = out.columns - TILE; left > 0; left -= TILE) {
        out.columns = out.pitch = TILE;
        evaluate(work, &work->output, space, &out);
        out.point[column_axis] += TILE;
        out.results[0] = (float *)out.results[0] + TILE;
        out.columns = left;
        out.pitch = round_up(left, LANES);
    }
    evaluate(work, &work->output, space, &out);
}
