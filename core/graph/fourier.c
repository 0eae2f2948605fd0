/* Fourier transforms of any length, from the command for short ones with small factors. */
#include "graph/node.h"

#include <inttypes.h>
#include <math.h>

enum { LONGEST = 1 << 22 };

static graft_complex exchanged(graft_complex x)
{
    return (graft_complex){x.imaginary, x.real};
}

static graft_complex times(graft_complex a, graft_complex b)
{
    return (graft_complex){
        graft_subtract(graft_multiply(a.real, b.real), graft_multiply(a.imaginary, b.imaginary)),
        graft_add(graft_multiply(a.real, b.imaginary), graft_multiply(a.imaginary, b.real))};
}

#define BOTH(function, x, ...)                                                                     \
    ((graft_complex){function((x).real, __VA_ARGS__), function((x).imaginary, __VA_ARGS__)})

static graft_complex short_transform(graft_complex x, int axis);

/* The transform with its parts exchanged, going in and coming out, is its own adjoint. */
static graft_node *transform_gradient(graft_node *node, int input, graft_node *upstream)
{
    graft_complex flow = {upstream, node_like(upstream, 0)};
    flow = short_transform(node->attributes.slot ? flow : exchanged(flow), node->attributes.axis);
    return input ? flow.real : flow.imaginary;
}

static graft_complex short_transform(graft_complex x, int axis)
{
    static const node_kind kind = {"fft", NODE_COMMAND, transform_gradient, NULL};
    graft_node *parts[2];
    for (int slot = 0; slot < 2; slot++)
        parts[slot] = node_add(
            (graft_node){.kind = &kind,
                         .type = GRAFT_FLOAT32,
                         .shape = graft_node_shape(x.real),
                         .input_count = 2,
                         .inputs = {x.real, x.imaginary},
                         .attributes = {.opcode = GRAFT_COMMAND_FFT, .axis = axis, .slot = slot}});
    return (graft_complex){parts[0], parts[1]};
}

static bool has_small_factors(int64_t length)
{
    for (int factor = 2; factor <= 7; factor++)
        while (length % factor == 0)
            length /= factor;
    return length == 1;
}

/* exp(-2 pi i a b / period). Whole periods come off in integers, which wrap but end up exact. */
static graft_complex root(graft_node *a, graft_node *b, int64_t period)
{
    graft_node *product =
        graft_multiply(graft_cast(a, GRAFT_FLOAT32), graft_cast(b, GRAFT_FLOAT32));
    graft_node *periods =
        graft_cast(graft_shift(graft_scale(product, 1 / (double)period), 0.5), GRAFT_INT32);
    graft_node *rest = graft_subtract(graft_multiply(a, b), graft_scale(periods, (double)period));
    graft_node *angle = graft_scale(graft_cast(rest, GRAFT_FLOAT32), -2 * M_PI / (double)period);
    return (graft_complex){graft_cos(angle), graft_sin(angle)};
}

/* These take x as [before, length, after]. */
static graft_complex transform(graft_complex x);

/* Cooley and Tukey: the line is a matrix, whose columns and then rows are transformed. */
static graft_complex in_two_steps(graft_complex x)
{
    graft_graph *graph = x.real->graph;
    const graft_shape shape = x.real->shape;
    const int64_t length = shape.sizes[1];
    int64_t rows = min64((int64_t)sqrt((double)length), GRAFT_LONGEST_FFT);
    while (length % rows)
        rows--;
    const int64_t columns = length / rows;
    x = BOTH(graft_reshape, x, GRAFT_SHAPE(shape.sizes[0], rows, columns, shape.sizes[2]));
    x = times(short_transform(x, 1), root(graft_range(graph, GRAFT_SHAPE(rows, 1, 1)),
                                          graft_range(graph, GRAFT_SHAPE(columns, 1)), length));
    x = BOTH(graft_transpose, x, 1, 2);
    x = columns <= GRAFT_LONGEST_FFT
            ? short_transform(x, 1)
            : transform(BOTH(graft_reshape, x,
                             GRAFT_SHAPE(shape.sizes[0], columns, rows * shape.sizes[2])));
    return BOTH(graft_reshape, x, shape);
}

/* Bluestein: between two products with a chirp, the transform is a circular convolution, which may
 * have any length from twice its own. */
static graft_complex by_convolution(graft_complex x)
{
    graft_graph *graph = x.real->graph;
    const int64_t length = x.real->shape.sizes[1];
    int64_t padded = 2 * length - 1;
    while (!has_small_factors(padded))
        padded++;
    graft_node *place = graft_range(graph, GRAFT_SHAPE(1, padded, 1));
    graft_node *distance = graft_minimum(place, graft_shift(graft_negate(place), (double)padded));
    graft_complex chirp = root(distance, distance, 2 * length);
    graft_complex filter = transform((graft_complex){chirp.real, graft_negate(chirp.imaginary)});
    chirp = BOTH(graft_slice, chirp, 1, 0, length, 1);
    x = times(x, chirp);
    x = times(transform(BOTH(graft_pad, x, 1, 0, padded - length, 0)),
              BOTH(graft_scale, filter, 1 / (double)padded));
    x = exchanged(transform(exchanged(x)));
    return times(BOTH(graft_slice, x, 1, 0, length, 1), chirp);
}

static graft_complex transform(graft_complex x)
{
    if (!x.real || !x.imaginary)
        return (graft_complex){0};
    const int64_t length = x.real->shape.sizes[1];
    if (!has_small_factors(length))
        return by_convolution(x);
    return length <= GRAFT_LONGEST_FFT ? short_transform(x, 1) : in_two_steps(x);
}

/* Gives both parts one shape. */
static bool check(graft_complex *x, int *axis)
{
    graft_shape shape;
    x->imaginary = x->imaginary ? x->imaginary : node_like(x->real, 0);
    if (!x->real || !x->imaginary || !node_is_float(x->real, "fft") ||
        !node_is_float(x->imaginary, "fft"))
        return false;
    if (!shape_join(x->real->shape, x->imaginary->shape, &shape))
        return graph_fail(x->real->graph, "fft: the shapes %s and %s do not broadcast",
                          shape_phrase(x->real->shape).chars,
                          shape_phrase(x->imaginary->shape).chars);
    *x = BOTH(graft_broadcast, *x, shape);
    return x->real && x->imaginary && node_axis(x->real, "fft", axis) &&
           (shape.sizes[*axis] <= LONGEST ||
            graph_fail(x->real->graph, "fft takes up to %d points, not %" PRId64, LONGEST,
                       shape.sizes[*axis]));
}

graft_complex graft_fft(graft_complex x, int axis)
{
    PLAIN_FLOATS;
    if (!check(&x, &axis))
        return (graft_complex){0};
    const graft_shape shape = x.real->shape;
    const int64_t length = shape.sizes[axis];
    if (length < 2 || !graft_shape_count(&shape))
        return x;
    if (length <= GRAFT_LONGEST_FFT && has_small_factors(length))
        return short_transform(x, axis);
    graft_shape lines = GRAFT_SHAPE(1, length, 1);
    for (int other = 0; other < shape.rank; other++)
        lines.sizes[other < axis ? 0 : 2] *= other == axis ? 1 : shape.sizes[other];
    x = transform(BOTH(graft_reshape, x, lines));
    return BOTH(graft_reshape, x, shape);
}

graft_complex graft_ifft(graft_complex x, int axis)
{
    PLAIN_FLOATS;
    if (!check(&x, &axis))
        return (graft_complex){0};
    const double length = (double)max64(x.real->shape.sizes[axis], 1);
    x = exchanged(graft_fft(exchanged(x), axis));
    return BOTH(graft_scale, x, 1 / length);
}
