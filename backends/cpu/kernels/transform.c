/* Fourier transforms, of as many lines at once as a vector has lanes. The points go in with their
 * digits reversed, and each pass then joins neighbouring transforms into a longer one. */
#include "cpu/kernels/kernels.h"

#include "base/scalar.h"

#define UNROLL UNROLLED
#include "shaders/butterfly.h"

enum { POINTS = TILE / LANES }; /* of each line, in one tile */

typedef struct complex_vector {
    floats parts[2];
} complex_vector;

INLINE void run_pass(const job *work, complex_vector *points, int64_t span, const uint radix)
{
    const int64_t length = work->loops->piece_length;
    const int64_t turn = length / span / radix;
    for (complex_vector *run = points; run < points + length; run += span * radix) {
        for (int64_t within = 0; within < span; within++) {
            floats real[LARGEST_RADIX];
            floats imaginary[LARGEST_RADIX];
            floats out_real[LARGEST_RADIX];
            floats out_imaginary[LARGEST_RADIX];
            UNROLL for (uint k = 0; k < radix; k++)
            {
                const float *root = work->roots[k * within * turn];
                real[k] = run[within + k * span].parts[0];
                imaginary[k] = run[within + k * span].parts[1];
                if (k)
                    ROTATE(floats, real[k], imaginary[k], root[0], root[1])
            }
            BUTTERFLY(floats, radix, real, imaginary, out_real, out_imaginary)
            UNROLL for (uint k = 0; k < radix; k++) run[within + k * span] =
                (complex_vector){{out_real[k], out_imaginary[k]}};
        }
    }
}

static void run_passes(const job *work, complex_vector *points)
{
    int radices[MOST_PASSES];
    const int passes = transform_radices(work->loops->piece_length, radices);
    int64_t span = 1;
    for (int pass = 0; pass < passes; span *= radices[pass++]) {
        switch (radices[pass]) {
        case 2: run_pass(work, points, span, 2); break;
        case 3: run_pass(work, points, span, 3); break;
        case 4: run_pass(work, points, span, 4); break;
        case 5: run_pass(work, points, span, 5); break;
        default: run_pass(work, points, span, 7);
        }
    }
}

/* Shapes the tile for `count` points of `lines` lines, and says if its rows are the lines. */
static bool shape_tile(const nest *loops, const routine *code, int64_t lines, int64_t count,
                       tile *at)
{
    const bool along = code->column_axis == loops->rank - 1;
    at->rows = along ? lines : count;
    at->columns = along ? count : lines;
    at->pitch = round_up(at->columns, LANES);
    return along;
}

static void take_inputs(const job *work, workspace *space, tile *at, int64_t lines, int64_t count,
                        complex_vector *points)
{
    const bool along = shape_tile(work->loops, &work->input, lines, count, at);
    const int32_t *places = work->places + at->point[work->loops->rank - 1];
    evaluate(work, &work->input, space, at);
    for (int part = 0; part < 2; part++) {
        const value from = space->values[work->input.places[work->loops->parts[part]]];
        floats turned[POINTS];
        for (int64_t i = 0; along && i < count; i += LANES)
            transpose((const float *)from.at + i / LANES * from.column_step, from.row_step, lines,
                      LANES, (float *)&turned[i], LANES, LANES);
        for (int64_t i = 0; i < count; i++)
            points[places[i]].parts[part] =
                along ? turned[i] : *(const floats *)(from.at + i * from.row_step);
    }
}

static void give_results(const job *work, workspace *space, tile *at, int64_t lines, int64_t count,
                         complex_vector *points)
{
    const bool along = shape_tile(work->loops, &work->output, lines, count, at);
    floats turned[2][POINTS];
    at->result_pitch = along ? at->pitch : 2 * (int64_t)LANES;
    for (int part = 0; part < 2; part++) {
        for (int64_t i = 0; along && i < count; i += LANES)
            transpose((const float *)&points[i].parts[part], 2 * (int64_t)LANES, count - i, LANES,
                      (float *)turned[part] + i, at->pitch, LANES);
        at->results[part] = along ? turned[part] : &points->parts[part];
    }
    evaluate(work, &work->output, space, at);
    at->results[0] = at->results[1] = NULL;
}

void transform_unit(const job *work, workspace *space, int64_t unit)
{
    const nest *loops = work->loops;
    const int column = loops->first[AXIS_COLUMN];
    const int64_t length = loops->piece_length;
    complex_vector *points = (complex_vector *)space->blocks;
    tile at = {0};
    set_point(loops, 0, column, unit / work->column_units, at.point);
    at.point[column] = unit % work->column_units * LANES;
    const int64_t lines = min64(LANES, loops->sizes[column] - at.point[column]);
    int64_t *first = &at.point[loops->rank - 1];
    for (*first = 0; *first < length; *first += POINTS)
        take_inputs(work, space, &at, lines, min64(POINTS, length - *first), points);
    run_passes(work, points);
    for (*first = 0; *first < length; *first += POINTS)
        give_results(work, space, &at, lines, min64(POINTS, length - *first), points + *first);
}
