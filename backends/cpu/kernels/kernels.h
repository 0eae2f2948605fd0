/* What the kernels of one instruction set share. */
#ifndef CPU_KERNELS_KERNELS_H
#define CPU_KERNELS_KERNELS_H

#include "cpu/kernels/vector.h"

#define evaluate FOR_ISA(evaluate)
#define transfer FOR_ISA(transfer)
#define find_operation FOR_ISA(find_operation)
#define join_operations FOR_ISA(join_operations)
#define random_words FOR_ISA(random_words)
#define list_offsets FOR_ISA(list_offsets)
#define list_terms FOR_ISA(list_terms)
#define pack_right FOR_ISA(pack_right)
#define transpose FOR_ISA(transpose)
#define multiply_strip FOR_ISA(multiply_strip)
#define finish_rows FOR_ISA(finish_rows)
#define fold_unit FOR_ISA(fold_unit)
#define scatter_unit FOR_ISA(scatter_unit)
#define multiply_unit FOR_ISA(multiply_unit)
#define transform_unit FOR_ISA(transform_unit)
#define winograd_filters_unit FOR_ISA(winograd_filters_unit)
#define winograd_unit FOR_ISA(winograd_unit)
#define winograd_gradient_unit FOR_ISA(winograd_gradient_unit)

unit_kernel fold_unit, multiply_unit, transform_unit, scatter_unit;
unit_kernel winograd_filters_unit, winograd_unit, winograd_gradient_unit;

/* Addresses */

typedef struct range {
    int64_t first, count;
} range;

INLINE range part_of(int64_t index, int64_t length, int64_t total)
{
    return (range){index * length, min64(length, total - index * length)};
}

/* A piece's terms. A piece axis that moves the accesses itself leaves a sum of one piece. */
INLINE range terms_of(const nest *loops, int64_t piece)
{
    const int64_t total = piece ? nest_count(loops, AXIS_SUM) : 0;
    return total > loops->piece_length ? part_of(piece, loops->piece_length, total)
                                       : (range){0, loops->piece_length};
}

INLINE void clear_point(int64_t *point)
{
    fill_words(point, 0, 2 * (int64_t)NEST_RANK);
}

/* Sets the point's axes from `first` to before `end` from their row-major index. */
INLINE void set_point(const nest *loops, int first, int end, int64_t index, int64_t *point)
{
    for (int axis = end - 1; axis > first; axis--) {
        point[axis] = index ? index % loops->sizes[axis] : 0;
        index = index ? index / loops->sizes[axis] : 0;
    }
    point[first] = index;
}

/* The access's first element in this step and slice. */
INLINE int64_t origin_of(const job *work, const workspace *space, const nest_access *access)
{
    return access->offset + space->step * access->step + space->shift * access->strides[work->lead];
}

/* A tidy nest has at least four axes. */
INLINE int64_t element_at(const job *work, const workspace *space, const nest_access *access,
                          const int64_t *point)
{
    int64_t number = origin_of(work, space, access);
    UNROLLED for (int axis = 0; axis < 4; axis++) number += point[axis] * access->strides[axis];
    for (int axis = 4; axis < work->loops->rank; axis++)
        number += point[axis] * access->strides[axis];
    return number;
}

/* With no point, at the origin. */
INLINE float *floats_at(const job *work, const workspace *space, int slot, const int64_t *point)
{
    const nest_access *access = &work->loops->accesses.items[slot];
    return (float *)space->arrays[access->array] +
           (point ? element_at(work, space, access, point) : origin_of(work, space, access));
}

/* How far some iterations of a role move an access. */
void list_offsets(const nest *loops, int slot, axis_role role, range wanted, int64_t *out);

/* Fills space->terms for two accesses. `slots` also names the list. */
void list_terms(const nest *loops, const int *slots, range wanted, workspace *space);

/* Lists 0, step, 2 * step and so on after `first`, in whole vectors. */
INLINE void count_up(int64_t *out, int64_t first, int64_t step, int64_t count)
{
    typedef int64_t longs __attribute__((vector_size(LANES * 4), aligned(8), may_alias));
    longs numbers = (longs)((word_pairs)LANE_NUMBERS >> 33) * step + first;
    for (int64_t i = 0; i < count; i += LANES / 2, numbers += LANES / 2 * step)
        *(longs *)(out + i) = numbers;
}

/* Formulas */

/* Rows x columns points from `point` on. In buffers, rows lie `pitch` words apart. */
typedef struct tile {
    int64_t point[NEST_RANK];
    int64_t rows, columns, pitch;
    int64_t rows_ahead; /* that values of the rows alone also cover, for a gather to prefetch */
    void *results[MOST_FOLDS];
    int64_t result_pitch;
} tile;

INLINE void clear_tile(tile *at)
{
    clear_point(at->point);
    at->rows_ahead = 0;
}

INLINE int64_t rows_of(const instruction *next, const tile *at)
{
    return next->spread == SPREAD_ALL    ? at->rows
           : next->spread == SPREAD_ROWS ? at->rows + at->rows_ahead
                                         : 1;
}

void evaluate(const job *work, const routine *code, workspace *space, const tile *at);
/* Runs an instruction that has an access. */
void transfer(const job *work, const routine *code, const workspace *space, const tile *at,
              const instruction *next, const value *out);
operation *find_operation(int op, graft_type input_type, graft_type type);
operation *join_operations(operation *outer, int side, operation *inner);
void random_words(const instruction *next, const value *values, const value *out, int64_t rows,
                  int64_t vectors);

/* `lines` runs of `length` words become `length` runs of `width` words. None is over LANES. */
void transpose(const float *from, int64_t stride, int64_t lines, int64_t length, float *to,
               int64_t pitch, int64_t width);

/* Products */

/* Memory that the microkernel asks for a little at a time, so that it arrives behind the
 * arithmetic. A line that another core has read takes long to get for writing, above all from
 * another die. */
enum { WISH_WORDS = 64, WISH_READ = 0, WISH_WRITE = 1 };

INLINE void wish_for(workspace *space, const void *start, int64_t length, int64_t rows,
                     int64_t pitch, int intent)
{
    const int64_t first = (int64_t)(intptr_t)start + intent;
    if (length == pitch) {
        length *= rows;
        rows = 1;
    }
    const int64_t parts = divide_up(length, WISH_WORDS);
    if (parts * rows > MOST_WISHES - space->wish_count)
        return;
    int64_t *out = space->wishes + space->wish_count;
    space->wish_count += parts * rows;
    if (parts == 1)
        count_up(out, first, 4 * pitch, rows);
    for (int64_t row = 0; parts > 1 && row < rows; row++)
        count_up(out + row * parts, first + 4 * row * pitch, 4 * (int64_t)WISH_WORDS, parts);
}

/* Element (row, k) of the left operand is left[row_offsets[row] + terms[k]]. Row k of the right
 * one starts at right[terms[OFFSETS_PITCH + k]], in panels of PANEL_COLUMNS. */
typedef struct strip {
    const float *left, *right;
    const int64_t *row_offsets, *terms;
    int64_t rows, columns, depth;
    int64_t run;        /* terms to sum in registers before they are added to `sums` */
    int64_t panel_step; /* in the right operand */
    float *sums;        /* written in whole vectors */
    int64_t pitch;
    bool adds;
} strip;

/* Grants and forgets the wishes. */
void multiply_strip(const strip *whole, workspace *space);
/* Copies the right operand into panels of [depth][PANEL_COLUMNS], and points the strip and
 * `offsets` at them. The columns lie `stride` apart. */
void pack_right(strip *at, int64_t *offsets, int64_t stride, float *panels);
/* Runs the output formula on sums of a product. at->point gives the piece and the batch. */
void finish_rows(const job *work, workspace *space, tile *at, range rows, range columns,
                 float *sums, int64_t pitch);

#endif
