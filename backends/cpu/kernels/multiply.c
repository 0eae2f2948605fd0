/* Matrix products and convolutions. A block of the right operand stays in L2 while strips of rows
 * pass it, and each strip goes to the output formula while it is in L1. */
#include "cpu/kernels/kernels.h"

void finish_rows(const job *work, workspace *space, tile *at, range rows, range columns,
                 float *sums, int64_t pitch)
{
    const nest *loops = work->loops;
    at->columns = columns.count;
    at->pitch = round_up(columns.count, LANES);
    at->result_pitch = pitch;
    at->point[work->output.column_axis] = columns.first;
    const int64_t most = TILE / at->pitch;
    for (int64_t done = 0; done < rows.count; done += at->rows) {
        const int64_t row = rows.first + done;
        set_point(loops, loops->first[AXIS_ROW], loops->first[AXIS_COLUMN], row, at->point);
        at->rows = min64(min64(most, rows.count - done), work->even_rows - row % work->even_rows);
        at->results[0] = sums + done * pitch;
        evaluate(work, &work->output, space, at);
    }
}

typedef struct block {
    int64_t point[NEST_RANK]; /* the piece, the batch and the first column */
    range rows, columns, depth;
    tile out;
    int64_t row_offsets[TALLEST_STRIP + 2 * WIDEST_VECTOR];
} block;

/* What the output formula will read and write for these rows. */
static void wish_for_outputs(const job *work, workspace *space, block *part, range rows)
{
    const routine *code = &work->output;
    int64_t *point = part->out.point;
    set_point(work->loops, work->loops->first[AXIS_ROW], code->column_axis, rows.first, point);
    point[code->column_axis] = part->columns.first;
    for (int i = 0; i < work->stream_count; i++) {
        const nest_access *access = &work->loops->accesses.items[work->streams[i]];
        wish_for(space, floats_at(work, space, work->streams[i], point), part->columns.count,
                 min64(rows.count, work->even_rows - rows.first % work->even_rows),
                 access->strides[code->row_axis], access->written);
    }
}

/* The first strip brings the right operand into the cache, and each the next strip's rows. */
static void wish_for_operands(const job *work, workspace *space, const strip *at, bool first,
                              int64_t next_rows)
{
    const nest *loops = work->loops;
    if (loops->rank > work->output.column_axis + 2)
        return;
    const int64_t *left = loops->accesses.items[LEFT].strides;
    const int64_t pitch = loops->accesses.items[RIGHT].strides[loops->rank - 1];
    for (int64_t column = 0; first && !work->packs && column < at->columns; column += WISH_WORDS) {
        const int64_t skipped = column ? 0 : min64(at->depth, 32);
        wish_for(space, at->right + at->terms[OFFSETS_PITCH] + skipped * pitch + column, WISH_WORDS,
                 at->depth - skipped, pitch, WISH_READ);
    }
    if (!next_rows || work->output.row_axis > loops->first[AXIS_ROW] ||
        at->columns <= PANEL_COLUMNS / 2)
        return;
    const int64_t row_stride = left[work->output.row_axis];
    const float *next = at->left + at->row_offsets[0] + at->rows * row_stride + at->terms[0];
    if (left[loops->rank - 1] == 1)
        wish_for(space, next, at->depth, next_rows, row_stride, WISH_READ);
    else if (row_stride == 1)
        wish_for(space, next, next_rows, at->depth, left[loops->rank - 1], WISH_READ);
}

/* Several blocks of terms need the sums of all rows; one needs only those of a strip. */
static void multiply_rows(const job *work, workspace *space, block *part, strip *at, bool last)
{
    const nest *loops = work->loops;
    const int64_t pitch = round_up(at->columns, LANES);
    const int64_t height = TALLEST_STRIP / (pitch <= 32 ? 1 : pitch <= 64 ? 2 : 4);
    float *const buffer = space->blocks + (work->packs ? work->depth * work->columns : 0);
    at->row_offsets = part->row_offsets;
    at->pitch = work->plain_store < 0
                    ? pitch
                    : loops->accesses.items[work->plain_store].strides[work->output.row_axis];
    for (int64_t done = 0; done < part->rows.count; done += at->rows) {
        const int64_t left = part->rows.count - done;
        const range rows = {part->rows.first + done, left < height + 12 ? left : height};
        at->rows = rows.count;
        list_offsets(loops, LEFT, AXIS_ROW, rows, part->row_offsets);
        at->sums =
            work->plain_store < 0
                ? buffer + (work->depth < loops->piece_length ? done * pitch : 0)
                : floats_at(work, space, work->plain_store, part->point) + rows.first * at->pitch;
        if (work->prefetches)
            wish_for_operands(work, space, at, !done, min64(height, left - rows.count));
        if (work->prefetches && last)
            wish_for_outputs(work, space, part, rows);
        multiply_strip(at, space);
        if (last && work->plain_store < 0)
            finish_rows(work, space, &part->out, rows, part->columns, at->sums, pitch);
    }
}

static void multiply_block(const job *work, workspace *space, block *part)
{
    const nest *loops = work->loops;
    for (int64_t done = 0; done < part->depth.count; done += work->depth) {
        const range terms = {part->depth.first + done,
                             min64(work->depth, part->depth.count - done)};
        list_terms(loops, work->operands, terms, space);
        strip at = {floats_at(work, space, LEFT, part->point),
                    floats_at(work, space, RIGHT, part->point),
                    .terms = (*space->terms)[LEFT],
                    .columns = part->columns.count,
                    .depth = terms.count,
                    .run = work->run,
                    .panel_step = PANEL_COLUMNS,
                    .adds = done > 0};
        space->listed = work->packs ? NULL : space->listed;
        if (work->packs)
            pack_right(&at, (*space->terms)[RIGHT],
                       loops->accesses.items[RIGHT].strides[work->output.column_axis],
                       space->blocks);
        multiply_rows(work, space, part, &at, done + terms.count == part->depth.count);
    }
}

/* Only for plain matrices: one row axis, one sum axis, and a stride of 1 in each operand. */
static void multiply_with_blas(const job *work, workspace *space, block *part)
{
    const nest *loops = work->loops;
    const int64_t *left = loops->accesses.items[LEFT].strides;
    const int64_t *right = loops->accesses.items[RIGHT].strides;
    const int row = loops->first[AXIS_ROW];
    const int column = row + 1;
    const int sum = row + 2;
    const int64_t pitch = round_up(part->columns.count, LANES);
    part->point[row] = part->rows.first;
    part->point[sum] = part->depth.first;
    const bool left_transposed = left[sum] != 1;
    const bool right_transposed = right[column] != 1;
    work->blas(left_transposed, right_transposed, (int)part->rows.count, (int)part->columns.count,
               (int)part->depth.count, floats_at(work, space, LEFT, part->point),
               (int)left[left_transposed ? sum : row], floats_at(work, space, RIGHT, part->point),
               (int)right[right_transposed ? column : sum], space->blocks, (int)pitch);
    finish_rows(work, space, &part->out, part->rows, part->columns, space->blocks, pitch);
}

void multiply_unit(const job *work, workspace *space, int64_t unit)
{
    const nest *loops = work->loops;
    /* Neighbouring units go to one thread. Giving it the same columns of a layer's weights in the
     * forward pass and in the update keeps them in its own cache. */
    const bool by_columns = work->row_units <= 4 * work->column_units;
    const int64_t row_unit = (by_columns ? unit : unit / work->column_units) % work->row_units;
    const int64_t column_unit = (by_columns ? unit / work->row_units : unit) % work->column_units;
    block part;
    clear_point(part.point);
    set_point(loops, 0, loops->first[AXIS_ROW], unit / (work->row_units * work->column_units),
              part.point);
    part.out.rows_ahead = 0;
    memcpy(part.out.point, part.point, sizeof part.point);
    part.columns = part_of(column_unit, work->columns, loops->sizes[work->output.column_axis]);
    part.rows = part_of(row_unit, work->rows, nest_count(loops, AXIS_ROW));
    part.depth = terms_of(loops, part.point[0]);
    part.point[work->output.column_axis] = part.columns.first;
    (work->blas ? multiply_with_blas : multiply_block)(work, space, &part);
}
