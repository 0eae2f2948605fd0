/* The bins to remove lie in a few columns of the spectrum, and a real picture's columns come in
 * mirrored pairs. So only those few are transformed, and the low part is then subtracted. */
#include "filter.h"

#include <math.h>

/* In grey levels. Less is rounding, which a flat picture must not have stretched to white. */
static const double FAINTEST = 0.01;

typedef struct design {
    graft_graph *graph;
    int64_t height, width;
    int64_t columns; /* 0, 1, ... hold bins to remove */
    double radius;
} design;

static graft_node *constant(const design *plan, double value)
{
    return graft_constant(plan->graph, GRAFT_FLOAT32, value);
}

static graft_node *positions(const design *plan, int axis)
{
    const graft_shape shape = GRAFT_SHAPE(plan->height, plan->columns);
    const graft_shape line = axis ? GRAFT_SHAPE(1, plan->columns) : GRAFT_SHAPE(plan->height, 1);
    return graft_broadcast(graft_range(plan->graph, line), shape);
}

/* Squares wrap in integers, but their difference from the radius's is exact where it is small; and
 * where it is large, float32 has its sign right. */
static graft_node *is_near(const design *plan, graft_node *down, graft_node *across)
{
    const double limit = ceil(plan->radius * plan->radius);
    graft_node *gaps[2];
    for (int exact = 0; exact < 2; exact++) {
        graft_node *y = graft_cast(down, exact ? GRAFT_UINT32 : GRAFT_FLOAT32);
        graft_node *x = graft_cast(across, exact ? GRAFT_UINT32 : GRAFT_FLOAT32);
        graft_node *square = graft_add(graft_multiply(y, y), graft_multiply(x, x));
        gaps[exact] = graft_subtract(square, graft_constant(plan->graph, graft_node_type(square),
                                                            exact ? fmod(limit, 0x1p32) : limit));
    }
    graft_node *small = graft_less(graft_abs(gaps[0]), constant(plan, 0x1p30));
    graft_node *exact = graft_cast(graft_cast(gaps[1], GRAFT_INT32), GRAFT_FLOAT32);
    return graft_less(graft_select(small, exact, gaps[0]), constant(plan, 0));
}

/* 0 for a bin that stays; else 2, or 1 in a column that is its own mirror image. */
static graft_node *bin_weights(const design *plan)
{
    graft_node *row = positions(plan, 0);
    graft_node *column = positions(plan, 1);
    graft_node *down = graft_minimum(row, graft_shift(graft_negate(row), (double)plan->height));
    graft_node *paired = graft_multiply(
        graft_cast(column, GRAFT_FLOAT32),
        graft_shift(graft_scale(graft_cast(column, GRAFT_FLOAT32), -2), (double)plan->width));
    graft_node *weight = graft_shift(graft_minimum(paired, constant(plan, 1)), 1);
    return graft_select(is_near(plan, down, column), weight, constant(plan, 0));
}

static graft_node *low_part(const design *plan, graft_node *picture)
{
    graft_complex z = graft_fft((graft_complex){picture}, 1);
    z = graft_fft((graft_complex){graft_slice(z.real, 1, 0, plan->columns, 1),
                                  graft_slice(z.imaginary, 1, 0, plan->columns, 1)},
                  0);
    graft_node *weights = bin_weights(plan);
    z = graft_ifft(
        (graft_complex){graft_multiply(z.real, weights), graft_multiply(z.imaginary, weights)}, 0);
    const int64_t rest = plan->width - plan->columns;
    z = (graft_complex){graft_pad(z.real, 1, 0, rest, 0), graft_pad(z.imaginary, 1, 0, rest, 0)};
    return graft_ifft(z, 1).real;
}

static void build(const filter *self, const design *plan)
{
    graft_node *picture = graft_cast(graft_input(plan->graph, self->input), GRAFT_FLOAT32);
    graft_node *size =
        plan->columns ? graft_abs(graft_subtract(picture, low_part(plan, picture))) : picture;
    graft_node *peak = graft_reduce(size, GRAFT_REDUCE_MAX, 3);
    graft_node *gain = graft_select(graft_less(peak, constant(plan, FAINTEST)), constant(plan, 0),
                                    graft_divide(constant(plan, UINT8_MAX), peak));
    graft_assign(self->output,
                 graft_cast(graft_shift(graft_multiply(size, gain), 0.5), GRAFT_UINT8));
}

bool filter_create(filter *self, graft_device *device, int64_t height, int64_t width, double radius,
                   graft_error *error)
{
    const graft_array_params picture = {GRAFT_SHAPE(height, width), GRAFT_UINT8};
    *self = (filter){graft_array_create(device, &picture, error)};
    self->output = self->input ? graft_array_create(device, &picture, error) : NULL;
    design plan = {self->output ? graft_graph_create(error) : NULL, height, width, width / 2 + 1,
                   fmin(radius, (double)(height + width))};
    if (!plan.graph)
        return false;
    plan.columns = (int64_t)fmin(ceil(plan.radius), (double)plan.columns);
    build(self, &plan);
    self->program = graft_program_create(device, plan.graph, NULL, error);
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
