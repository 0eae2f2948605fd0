/* Scatter-add. A unit owns some results, and takes their terms in the order of the indices. */
#include "cpu/kernels/kernels.h"

enum { AHEAD = 8 };

/* The terms of one line, and the results that a unit owns along it. */
typedef struct line {
    const float *values;
    const int32_t *indices;
    float *sums;
    int64_t count, choices, columns;
    range owned;
    int64_t value_step, index_step;
} line;

/* The place among the owned results, which is past them for another unit's term. */
INLINE uint64_t place_of(const line *in, const int32_t *index)
{
    return (uint64_t)(max64(0, min64(*index, in->choices - 1)) - in->owned.first);
}

static void add_rows(const line in)
{
    const int64_t whole = in.columns / LANES;
    for (int64_t term = 0; term < in.count; term++) {
        const uint64_t later =
            place_of(&in, in.indices + min64(term + AHEAD, in.count - 1) * in.index_step);
        for (int64_t i = 0; later < (uint64_t)in.owned.count && i < min64(in.columns, 256); i += 16)
            __builtin_prefetch(in.sums + (int64_t)later * in.columns + i, 1);
        const uint64_t place = place_of(&in, in.indices + term * in.index_step);
        if (place >= (uint64_t)in.owned.count)
            continue;
        floats *to = (floats *)(in.sums + (int64_t)place * in.columns);
        const floats *from = (const floats *)(in.values + term * in.value_step);
        for (int64_t i = 0; i < whole; i++)
            to[i] += from[i];
        for (int64_t i = whole * LANES; i < in.columns; i++)
            ((float *)to)[i] += ((const float *)from)[i];
    }
}

/* Another unit's terms go to a spare word, since a branch on them would be unforeseeable. */
static void add_elements(const line in)
{
    float spare[WIDEST_VECTOR] = {0};
    for (int64_t term = 0; term < in.count; term++) {
        const uint64_t place = place_of(&in, in.indices + term * in.index_step);
        const bool own = place < (uint64_t)in.owned.count;
        float *const targets[] = {&spare[term % WIDEST_VECTOR],
                                  in.sums + (own ? (int64_t)place : 0)};
        *targets[own] += in.values[term * in.value_step];
    }
}

void scatter_unit(const job *work, workspace *space, int64_t unit)
{
    const nest *loops = work->loops;
    const nest_access *accesses = loops->accesses.items;
    const int sum = loops->rank - 1;
    int64_t point[NEST_RANK];
    clear_point(point);
    set_point(loops, 0, sum - 1, unit / work->row_units, point);
    line in = {floats_at(work, space, SCATTERED, point),
               (const int32_t *)floats_at(work, space, INDICES, point),
               floats_at(work, space, SUMS, point),
               loops->sizes[sum],
               accesses[SUMS].choices,
               loops->sizes[sum - 1],
               part_of(unit % work->row_units, work->rows, accesses[SUMS].choices),
               accesses[SCATTERED].strides[sum],
               accesses[INDICES].strides[sum]};
    in.sums += in.owned.first * in.columns;
    fill_words(in.sums, 0, in.owned.count * in.columns);
    if (in.columns > 1)
        add_rows(in);
    else
        add_elements(in);
}
