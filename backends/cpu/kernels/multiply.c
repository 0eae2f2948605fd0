/* Matrix products and convolutions: one block of outputs, summed in L2 and handed to the output
 * formula while it is still there. */
#include "cpu/kernels/vector.h"

typedef struct panel {
    const float *left, *right;
    int64_t left_pitch; /* as pack_left returns it */
    int64_t depth;
    float *sums;
    int64_t sums_pitch;
    bool adds;
} panel;

/* All three sizes are constants at each call, so the sums live in registers. */
INLINE void microkernel(const panel *at, const int64_t rows, const int64_t vectors,
                        const bool along_rows)
{
    floats sums[PANEL_ROWS][2];
    UNROLLED for (int64_t row = 0; row < rows; row++) sums[row][0] = sums[row][1] = (floats){0};
    const float *left = at->left;
    const floats *right = (const floats *)at->right;
    const int64_t left_step = along_rows ? at->left_pitch : 1;
    for (int64_t k = at->depth; k; k--, left += left_step, right += 2) {
        UNROLLED for (int64_t row = 0; row < rows; row++)
        {
            float factor = left[along_rows ? row : row * PANEL_PITCH];
            UNROLLED for (int64_t i = 0; i < vectors; i++) sums[row][i] += factor * right[i];
        }
    }
    float *const out = at->sums;
    const int64_t pitch = at->sums_pitch;
    const bool adds = at->adds;
    UNROLLED for (int64_t row = 0; row < rows; row++)
    {
        floats *line = (floats *)(out + row * pitch);
        UNROLLED for (int64_t i = 0; i < vectors; i++)
        {
            if (adds)
                sums[row][i] += line[i];
            line[i] = sums[row][i];
        }
    }
}

INLINE void microkernel_of_height(const panel *at, const int64_t rows, bool wide)
{
    if (at->left_pitch)
        wide ? microkernel(at, rows, 2, true) : microkernel(at, rows, 1, true);
    else
        wide ? microkernel(at, rows, 2, false) : microkernel(at, rows, 1, false);
}

/* A short panel runs at a third or two thirds of the height; nobody reads the surplus rows. */
static __attribute__((noinline)) void multiply_panel(const panel *at, int64_t rows, int64_t columns)
{
    if (rows > PANEL_ROWS * 2 / 3)
        microkernel_of_height(at, PANEL_ROWS, columns > LANES);
    else if (rows > PANEL_ROWS / 3)
        microkernel_of_height(at, PANEL_ROWS * 2 / 3, columns > LANES);
    else
        microkernel_of_height(at, PANEL_ROWS / 3, columns > LANES);
}

typedef struct block {
    int64_t point[NEST_RANK]; /* the piece and the batch */
    range rows, columns, depth;
    float *sums;
    int64_t pitch;
} block;

static const float *operand_array(const job *work, const workspace *space, int operand)
{
    return space->arrays[work->loops->accesses.items[operand].array];
}

static void multiply_packed(const job *work, workspace *space, const block *out)
{
    float *left = space->blocks;
    float *right = left + LEFT_WORDS;
    for (int64_t done = 0; done < out->depth.count; done += work->depth) {
        range depth = {out->depth.first + done, min64(work->depth, out->depth.count - done)};
        panel at = {.depth = depth.count, .sums_pitch = out->pitch, .adds = done > 0};
        pack_right(work->loops, operand_array(work, space, RIGHT), out->point, out->columns, depth,
                   right);
        at.left_pitch = pack_left(work->loops, operand_array(work, space, LEFT), out->point,
                                  out->rows, depth, left);
        for (int64_t row = 0; row < out->rows.count; row += PANEL_ROWS) {
            for (int64_t column = 0; column < out->columns.count; column += PANEL_COLUMNS) {
                at.left = left + row * (at.left_pitch ? 1 : PANEL_PITCH);
                at.right = right + column * depth.count;
                at.sums = out->sums + row * out->pitch + column;
                multiply_panel(&at, out->rows.count - row, out->columns.count - column);
            }
        }
    }
}

/* Only for plain matrices: one row axis, one sum axis, and a stride of 1 in each operand. */
static void multiply_with_blas(const job *work, const workspace *space, const block *out)
{
    const nest *loops = work->loops;
    const nest_access *left = &loops->accesses.items[LEFT];
    const nest_access *right = &loops->accesses.items[RIGHT];
    const int row = loops->first[AXIS_ROW];
    const int column = row + 1;
    const int sum = row + 2;
    int64_t point[NEST_RANK];
    memcpy(point, out->point, sizeof point);
    point[row] = out->rows.first;
    point[column] = out->columns.first;
    point[sum] = out->depth.first;
    bool left_transposed = left->strides[sum] != 1;
    bool right_transposed = right->strides[column] != 1;
    work->blas(left_transposed, right_transposed, (int)out->rows.count, (int)out->columns.count,
               (int)out->depth.count,
               operand_array(work, space, LEFT) + element_at(loops, left, point),
               (int)left->strides[left_transposed ? sum : row],
               operand_array(work, space, RIGHT) + element_at(loops, right, point),
               (int)right->strides[right_transposed ? column : sum], out->sums, (int)out->pitch);
}

static void finish_block(const job *work, workspace *space, const block *out)
{
    const nest *loops = work->loops;
    const int row_axis = work->output.row_axis;
    tile at = {.columns = out->columns.count,
               .pitch = round_up(out->columns.count, LANES),
               .result_pitch = out->pitch};
    memcpy(at.point, out->point, sizeof at.point);
    at.point[work->output.column_axis] = out->columns.first;
    for (int64_t row = 0; row < out->rows.count; row += at.rows) {
        set_point(loops, loops->first[AXIS_ROW], row_axis + 1, out->rows.first + row, at.point);
        at.rows = min64(min64(TILE / at.pitch, out->rows.count - row),
                        loops->sizes[row_axis] - at.point[row_axis]);
        at.results[0] = (const uint32_t *)(out->sums + row * out->pitch);
        evaluate(loops, &work->output, space, &at);
    }
}

static range part_of(int64_t index, int64_t length, int64_t total)
{
    return (range){index * length, min64(length, total - index * length)};
}

void multiply_unit(const job *work, workspace *space, int64_t unit)
{
    const nest *loops = work->loops;
    block out = {.sums = space->blocks + LEFT_WORDS + RIGHT_WORDS};
    /* Neighbouring units go to one thread. Giving it the same columns of a layer's weights in the
     * forward pass and in the update keeps them in its own cache. */
    const bool by_columns = work->row_units <= 4 * work->column_units;
    int64_t row_unit = (by_columns ? unit : unit / work->column_units) % work->row_units;
    int64_t column_unit = (by_columns ? unit / work->row_units : unit) % work->column_units;
    out.columns = part_of(column_unit, work->columns, nest_count(loops, AXIS_COLUMN));
    out.rows = part_of(row_unit, work->rows, nest_count(loops, AXIS_ROW));
    set_point(loops, 0, loops->first[AXIS_ROW], unit / (work->row_units * work->column_units),
              out.point);
    out.depth = part_of(out.point[0], loops->piece_length, nest_count(loops, AXIS_SUM));
    out.pitch = round_up(out.columns.count, LANES);
    if (work->blas)
        multiply_with_blas(work, space, &out);
    else
        multiply_packed(work, space, &out);
    finish_block(work, space, &out);
}

#define STRING_NOW(name) #name
#define STRING(name) STRING_NOW(name)
const kernel_set FOR_ISA(kernels) = {STRING(ISA), LANES,         PANEL_ROWS,    PANEL_COLUMNS,
                                     fold_unit,   multiply_unit, transform_unit};
