/* Copies a block of a product's operand into the microkernel's order. For a convolution this is
 * where windows are unrolled and padding appears, one cache-sized block at a time. */
#include "cpu/kernels/vector.h"

#include <stdlib.h>

enum { MOST_RUNS = BLOCK_DEPTH > BLOCK_ROWS ? BLOCK_DEPTH : BLOCK_ROWS };

/* An element's number, and the guards' coordinates there. */
typedef struct place {
    int64_t element;
    int32_t guards[GRAFT_WINDOW_RANK];
} place;

/* Iterations of one role that differ only along its last axis. */
typedef struct run {
    place start;
    int32_t length;
} run;

typedef struct run_list {
    int count;
    place step;
    run runs[MOST_RUNS];
} run_list;

/* With an origin, the places include its axes and the accesses' offsets. */
static void list_runs(const nest *loops, int operand, axis_role role, range wanted,
                      const int64_t *origin, run_list *out)
{
    const nest_access *accesses[1 + GRAFT_WINDOW_RANK] = {&loops->accesses.items[operand]};
    const int guards = operand == LEFT ? loops->guard_count : 0;
    for (int i = 0; i < guards; i++)
        accesses[1 + i] = &loops->accesses.items[loops->guards[i].access];
    const int first = loops->first[role];
    const int last = nest_last(loops, role);
    int64_t point[NEST_RANK] = {0};
    set_point(loops, first, last + 1, wanted.first, point);

    int64_t values[1 + GRAFT_WINDOW_RANK] = {0};
    int64_t steps[1 + GRAFT_WINDOW_RANK] = {0};
    for (int i = 0; i <= guards; i++) {
        values[i] = element_at(loops, accesses[i], point) - accesses[i]->offset;
        values[i] += origin ? element_at(loops, accesses[i], origin) : 0;
        steps[i] = accesses[i]->strides[last];
    }
    out->step = (place){steps[0], {(int32_t)steps[1], (int32_t)steps[2], (int32_t)steps[3]}};
    out->count = 0;
    for (int64_t left = wanted.count; left;) {
        int64_t length = min64(left, loops->sizes[last] - point[last]);
        out->runs[out->count++] =
            (run){{values[0], {(int32_t)values[1], (int32_t)values[2], (int32_t)values[3]}},
                  (int32_t)length};
        left -= length;
        for (int axis = last; axis >= first; axis--) {
            bool wraps = axis == last || point[axis] + 1 == loops->sizes[axis];
            int64_t change = wraps ? -point[axis] : 1;
            point[axis] += change;
            for (int i = 0; i <= guards; i++)
                values[i] += change * accesses[i]->strides[axis];
            if (!wraps)
                break;
        }
    }
}

INLINE void copy_strided(float *to, const float *from, int64_t stride, int64_t count)
{
    if (stride == 1)
        copy_words(to, from, count);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = from[i * stride];
}

/* A guard is linear along a run, so it can fail only at the run's ends. */
INLINE void pack_line(const float *array, place line, const run_list *inner, const uint32_t *limits,
                      int guards, float *out)
{
    const place step = inner->step;
    for (const run *next = inner->runs; next < inner->runs + inner->count; out += next++->length) {
        int32_t low = 0;
        int32_t high = next->length;
        for (int i = 0; i < guards; i++) {
            int32_t start = line.guards[i] + next->start.guards[i];
            if (!step.guards[i]) {
                high = (uint32_t)start < limits[i] ? high : 0;
                continue;
            }
            while (low < high && (uint32_t)(start + low * step.guards[i]) >= limits[i])
                low++;
            while (low < high && (uint32_t)(start + (high - 1) * step.guards[i]) >= limits[i])
                high--;
        }
        if (high - low < next->length)
            fill_words(out, 0, next->length);
        if (low < high)
            copy_strided(out + low,
                         array + (line.element + next->start.element + low * step.element),
                         step.element, high - low);
    }
}

/* How well a role's last axis serves as the inner loop. */
static int64_t run_merit(const nest *loops, axis_role role)
{
    int axis = nest_last(loops, role);
    return min64(loops->sizes[axis], PANEL_COLUMNS) *
           (loops->accesses.items[LEFT].strides[axis] == 1 ? LANES : 1);
}

int64_t pack_left(const nest *loops, const float *array, const int64_t *point, range rows,
                  range depth, float *out)
{
    bool along_rows = run_merit(loops, AXIS_ROW) > run_merit(loops, AXIS_SUM);
    run_list lists[2];
    list_runs(loops, LEFT, AXIS_ROW, rows, point, &lists[0]);
    list_runs(loops, LEFT, AXIS_SUM, depth, NULL, &lists[1]);
    const run_list *outer = &lists[along_rows];
    uint32_t limits[GRAFT_WINDOW_RANK] = {0};
    for (int i = 0; i < loops->guard_count; i++)
        limits[i] = (uint32_t)loops->guards[i].limit;

    const int64_t pitch =
        along_rows ? (divide_up(rows.count + 3, WIDEST_VECTOR) | 1) * WIDEST_VECTOR : PANEL_PITCH;
    for (const run *next = outer->runs; next < outer->runs + outer->count; next++) {
        place line = next->start;
        for (int32_t i = 0; i < next->length; i++, out += pitch) {
            switch (loops->guard_count) {
            case 0: pack_line(array, line, &lists[!along_rows], limits, 0, out); break;
            case 2: pack_line(array, line, &lists[!along_rows], limits, 2, out); break;
            default: pack_line(array, line, &lists[!along_rows], limits, loops->guard_count, out);
            }
            line.element += outer->step.element;
            for (int g = 0; g < GRAFT_WINDOW_RANK; g++)
                line.guards[g] += outer->step.guards[g];
        }
    }
    return along_rows ? pitch : 0;
}

#if LANES == 16
#define EVENS 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define ODDS 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
#elif LANES == 8
#define EVENS 0, 2, 4, 6, 8, 10, 12, 14
#define ODDS 1, 3, 5, 7, 9, 11, 13, 15
#else
#define EVENS 0, 2, 4, 6
#define ODDS 1, 3, 5, 7
#endif

/* Dealing a square's elements into evens and odds, log2(LANES) times, transposes it. */
void transpose(const float *from, int64_t stride, int64_t columns, int64_t depth, float *to,
               int64_t pitch)
{
    floats square[LANES];
    UNROLLED for (int64_t i = 0; i < LANES; i++) square[i] =
        i >= columns     ? (floats){0}
        : depth == LANES ? *(const floats *)(from + i * stride)
                         : load_some(from + i * stride, depth);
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
    UNROLLED for (int64_t i = 0; i < LANES; i++) if (i < depth) * (floats *)(to + i * pitch) =
        square[i];
}

INLINE void pack_right_row(const float *from, int64_t stride, int64_t columns, int64_t panel_words,
                           float *to)
{
    for (; columns >= PANEL_COLUMNS;
         columns -= PANEL_COLUMNS, to += panel_words, from += stride * PANEL_COLUMNS)
        copy_strided(to, from, stride, PANEL_COLUMNS);
    if (columns) {
        fill_words(to, 0, PANEL_COLUMNS);
        copy_strided(to, from, stride, columns);
    }
}

void pack_right(const nest *loops, const float *array, const int64_t *point, range columns,
                range depth, float *out)
{
    run_list sums;
    list_runs(loops, RIGHT, AXIS_SUM, depth, point, &sums);
    const int64_t stride = loops->accesses.items[RIGHT].strides[loops->first[AXIS_COLUMN]];
    const int64_t panel_words = depth.count * PANEL_COLUMNS;
    for (const run *next = sums.runs; next < sums.runs + sums.count;
         out += next++->length * PANEL_COLUMNS) {
        const float *from = array + (next->start.element + columns.first * stride);
        if (stride == 1 || sums.step.element != 1) {
            for (int64_t k = 0; k < next->length; k++)
                pack_right_row(from + k * sums.step.element, stride, columns.count, panel_words,
                               out + k * PANEL_COLUMNS);
            continue;
        }
        for (int64_t column = 0; column < columns.count; column += LANES)
            for (int64_t k = 0; k < next->length; k += LANES)
                transpose(from + column * stride + k, stride, columns.count - column,
                          min64(LANES, next->length - k),
                          out + column / PANEL_COLUMNS * panel_words + column % PANEL_COLUMNS +
                              k * PANEL_COLUMNS,
                          PANEL_COLUMNS);
    }
}
