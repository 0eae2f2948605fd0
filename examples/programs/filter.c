/* The bins to remove lie in the spectrum's first few rows and in their mirror images, which a real
 * picture only repeats. So just those rows are computed, and the low part that they make is
 * subtracted from the picture.
 *
 * To get the first `rows` bins of a column, take every `phases`-th pixel from each start, transform
 * these short lines, and add them up, each turned by its start's delay. */
#include "filter.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_PHASES = 8, MOST_BANDS = 256 };
enum { COSINES, SINES, WEIGHTS, TABLES };

/* In grey levels. Less is rounding, which a flat picture must not have stretched to white. */
static const double FAINTEST = 0.01;

typedef struct design {
    int64_t height, width;
    double radius;
    int64_t rows, phases; /* their product is the height */
    graft_graph *graph;
    graft_node *tables[TABLES];
} design;

/* A bin that goes counts twice, for its mirror image too, unless it is in that image's row. */
static double table_entry(const design *plan, int table, double row, double column)
{
    const double height = (double)plan->height;
    if (table != WEIGHTS)
        return (table == COSINES ? cos : sin)(2 * M_PI * row * column / height);
    const double across = fmin(column, (double)plan->width - column);
    if (row * row + across * across >= plan->radius * plan->radius || 2 * row > height)
        return 0;
    return (row == 0 || 2 * row == height ? 1.0 : 2.0) / (double)plan->phases;
}

static bool add_table(design *plan, graft_device *device, int table, graft_error *error)
{
    const int64_t columns = table == WEIGHTS ? plan->width : plan->phases;
    float *values = malloc((size_t)(plan->rows * columns) * sizeof *values);
    *error = (graft_error){GRAFT_OUT_OF_MEMORY, "out of host memory"};
    for (int64_t row = 0; values && row < plan->rows; row++)
        for (int64_t column = 0; column < columns; column++)
            values[row * columns + column] =
                (float)table_entry(plan, table, (double)row, (double)column);
    const graft_array_params params = {table == WEIGHTS ? GRAFT_SHAPE(plan->rows, 1, columns)
                                                        : GRAFT_SHAPE(plan->rows, columns, 1),
                                       .values = values};
    graft_array *array = values ? graft_array_create(device, &params, error) : NULL;
    plan->tables[table] = graft_input(plan->graph, array);
    graft_array_free(array);
    free(values);
    return array;
}

/* z is [rows, phases, width]. */
static graft_complex delay(const design *plan, graft_complex z, double sign)
{
    graft_node *cosines = plan->tables[COSINES];
    graft_node *sines = plan->tables[SINES];
    return (graft_complex){graft_add(graft_multiply(z.real, cosines),
                                     graft_scale(graft_multiply(z.imaginary, sines), sign)),
                           graft_add(graft_multiply(z.imaginary, cosines),
                                     graft_scale(graft_multiply(z.real, sines), -sign))};
}

/* Unlike a reduction, a sum of slices fuses with the transform that reads it. */
static graft_node *add_phases(const design *plan, graft_node *x)
{
    graft_node *sum = graft_slice(x, 1, 0, 1, 1);
    for (int64_t phase = 1; phase < plan->phases; phase++)
        sum = graft_add(sum, graft_slice(x, 1, phase, phase + 1, 1));
    return sum;
}

static graft_node *low_part(const design *plan, graft_node *picture)
{
    graft_node *weights = plan->tables[WEIGHTS];
    graft_complex z = delay(plan, graft_fft((graft_complex){picture}, 0), 1);
    z = graft_fft((graft_complex){add_phases(plan, z.real), add_phases(plan, z.imaginary)}, 2);
    z = (graft_complex){graft_multiply(z.real, weights), graft_multiply(z.imaginary, weights)};
    return graft_ifft(delay(plan, graft_ifft(z, 2), -1), 0).real;
}

static graft_node *constant(const design *plan, double value)
{
    return graft_constant(plan->graph, GRAFT_FLOAT32, value);
}

/* Each row finds the peak among the bands' own, which spares a GPU a dispatch. */
static graft_node *find_peak(const design *plan, graft_node *size)
{
    int64_t bands = MOST_BANDS;
    while (plan->height % bands)
        bands--;
    size = graft_reshape(size, GRAFT_SHAPE(bands, plan->height / bands * plan->width));
    graft_node *peaks = graft_transpose(graft_reduce(size, GRAFT_REDUCE_MAX, 1 << 1), 0, 1);
    peaks = graft_broadcast(peaks, GRAFT_SHAPE(plan->height, bands));
    return graft_reduce(peaks, GRAFT_REDUCE_MAX, 1 << 1);
}

static void build(const filter *self, const design *plan)
{
    graft_node *pixels = graft_reshape(graft_input(plan->graph, self->input),
                                       GRAFT_SHAPE(plan->rows, plan->phases, plan->width));
    graft_node *picture = graft_cast(pixels, GRAFT_FLOAT32);
    graft_node *size = graft_reshape(graft_abs(graft_subtract(picture, low_part(plan, picture))),
                                     GRAFT_SHAPE(plan->height, plan->width));
    graft_node *peak = find_peak(plan, size);
    graft_node *gain = graft_select(graft_less(peak, constant(plan, FAINTEST)), constant(plan, 0),
                                    graft_divide(constant(plan, UINT8_MAX), peak));
    graft_node *levels = graft_shift(graft_multiply(size, gain), 0.5);
    graft_assign(self->output, graft_cast(levels, GRAFT_UINT8));
}

bool filter_create(filter *self, graft_device *device, int64_t height, int64_t width, double radius,
                   graft_error *error)
{
    design plan = {height, width, radius, .phases = MOST_PHASES};
    while (plan.phases > 1 &&
           (height % plan.phases || radius * (double)plan.phases > (double)height))
        plan.phases--;
    plan.rows = height / plan.phases;
    const graft_array_params picture = {GRAFT_SHAPE(height, width), GRAFT_UINT8};
    *self = (filter){graft_array_create(device, &picture, error)};
    self->output = self->input ? graft_array_create(device, &picture, error) : NULL;
    plan.graph = self->output ? graft_graph_create(error) : NULL;
    bool done = plan.graph;
    for (int table = 0; done && table < TABLES; table++)
        done = add_table(&plan, device, table, error);
    if (done) {
        build(self, &plan);
        self->program = graft_program_create(device, plan.graph, NULL, error);
    }
    graft_graph_free(plan.graph);
    return self->program;
}

void filter_free(filter *self)
{
    graft_program_free(self->program);
    graft_array_free(self->output);
    graft_array_free(self->input);
}

bool filter_run(const filter *self, const uint8_t *picture, uint8_t *result, graft_error *error)
{
    const graft_shape shape = graft_array_shape(self->input);
    const size_t bytes = (size_t)graft_shape_count(&shape);
    return graft_array_write(self->input, picture, bytes, error) &&
           graft_program_run(self->program, 1, error) &&
           graft_array_read(self->output, result, bytes, error);
}
