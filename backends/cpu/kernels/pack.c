/* Finding and moving a product's operands. */
#include "cpu/kernels/kernels.h"

void list_offsets(const nest *loops, int slot, axis_role role, range wanted, int64_t *out)
{
    const int64_t *strides = loops->accesses.items[slot].strides;
    const int first = loops->first[role];
    const int last = nest_last(loops, role);
    int64_t point[NEST_RANK];
    set_point(loops, first, last + 1, wanted.first, point);
    int64_t offset = 0;
    for (int axis = first; axis <= last; axis++)
        offset += point[axis] * strides[axis];
    for (int64_t done = 0; done < wanted.count;) {
        const int64_t length = min64(wanted.count - done, loops->sizes[last] - point[last]);
        count_up(out + done, offset, strides[last], length);
        done += length;
        for (int axis = last; axis >= first; axis--) {
            const bool wraps = axis == last || point[axis] + 1 == loops->sizes[axis];
            const int64_t change = wraps ? -point[axis] : 1;
            point[axis] += change;
            offset += change * strides[axis];
            if (!wraps)
                break;
        }
    }
}

void list_terms(const nest *loops, const int *slots, range wanted, workspace *space)
{
    const bool from_start = !wanted.first;
    for (int i = 0; i < 2 && !(from_start && space->listed == slots); i++)
        list_offsets(loops, slots[i], AXIS_SUM, wanted, (*space->terms)[i]);
    space->listed = from_start ? slots : NULL;
}

/* Dealing a square's elements into evens and odds, log2(LANES) times, transposes it. */
void transpose(const float *from, int64_t stride, int64_t lines, int64_t length, float *to,
               int64_t pitch, int64_t width)
{
    floats square[LANES];
    UNROLLED for (int64_t i = 0; i < LANES; i++)
    {
        square[i] = *(const floats *)from;
        from += i + 1 < lines ? stride : 0;
    }
    UNROLLED for (int turn = 0; turn < __builtin_ctz(LANES); turn++)
    {
        floats dealt[LANES];
        UNROLLED for (int64_t i = 0; i < LANES / 2; i++)
        {
            dealt[i] = __builtin_shufflevector(square[2 * i], square[2 * i + 1], EVENS);
            dealt[LANES / 2 + i] = __builtin_shufflevector(square[2 * i], square[2 * i + 1], ODDS);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = dealt[i];
    }
    UNROLLED for (int64_t i = 0; i < LANES; i++)
    {
        if (i < length && width == LANES)
            *(floats *)(to + i * pitch) = square[i];
        else if (i < length)
            store_some(to + i * pitch, square[i], width);
    }
}

static void pack_rows(const strip *at, const int64_t *offsets, float *panels)
{
    enum { AHEAD = 16 };
    const int64_t depth = at->depth;
    const int64_t columns = at->columns;
    const float *right = at->right;
    for (int64_t k = 0; k < depth; k++) {
        const float *later = right + offsets[min64(k + AHEAD, depth - 1)];
        for (int64_t column = 0; column < columns; column += LANES) {
            const int64_t within = column % PANEL_COLUMNS;
            __builtin_prefetch(later + column);
            *(floats *)(panels + (column - within) * depth + k * PANEL_COLUMNS + within) =
                *(const floats *)(right + offsets[k] + column);
        }
    }
}

/* Terms that follow each other in memory move in squares. */
static void pack_columns(const float *from, const int64_t *offsets, int64_t depth, int64_t stride,
                         int64_t columns, float *to)
{
    for (int64_t k = 0, length = 1; k < depth; k += length, length = 1) {
        while (length < min64(LANES, depth - k) && offsets[k + length] == offsets[k] + length)
            length++;
        if (length > 1)
            transpose(from + offsets[k], stride, columns, length, to + k * PANEL_COLUMNS,
                      PANEL_COLUMNS, LANES);
        else
            for (int64_t i = 0; i < columns; i++)
                to[k * PANEL_COLUMNS + i] = from[offsets[k] + i * stride];
    }
}

void pack_right(strip *at, int64_t *offsets, int64_t stride, float *panels)
{
    if (stride == 1)
        pack_rows(at, offsets, panels);
    for (int64_t column = 0; stride != 1 && column < at->columns; column += LANES) {
        const int64_t within = column % PANEL_COLUMNS;
        pack_columns(at->right + column * stride, offsets, at->depth, stride,
                     min64(LANES, at->columns - column),
                     panels + (column - within) * at->depth + within);
    }
    count_up(offsets, 0, PANEL_COLUMNS, at->depth);
    at->right = panels;
    at->panel_step = at->depth * PANEL_COLUMNS;
}
