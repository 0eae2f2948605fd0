/* Resize, an axis at a time. The host works out which inputs each output mixes, and how. */
#include "onnx/operation.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH, CORNERS, ASYMMETRIC, TENSORFLOW };
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL };
enum { MOST_TAPS = 256, LONGEST_RESIZED = 1 << 20 };

typedef struct resampling {
    int mode, coordinates, rounding;
    double sharpness;
    bool excludes_outside, antialiases;
} resampling;

typedef struct stretch {
    int64_t from, to;
    double scale;
} stretch;

static double source_of(const resampling *how, stretch axis, int64_t output)
{
    const double place = (double)output;
    const double centred = (place + 0.5) / axis.scale - 0.5;
    const double from = (double)axis.from;
    switch (how->coordinates) {
    case SYMMETRIC: return centred + (from - (double)axis.to / axis.scale) / 2;
    case PYTORCH: return axis.to > 1 ? centred : 0;
    case CORNERS: return axis.to > 1 ? place * (from - 1) / (double)(axis.to - 1) : 0;
    case ASYMMETRIC: return place / axis.scale;
    case TENSORFLOW: return centred + 0.5;
    default: return centred;
    }
}

/* In float32, so that a place that falls on a boundary stays there. */
static double nearest_to(const resampling *how, double exact)
{
    const double place = (double)(float)exact;
    switch (how->rounding) {
    case PREFER_FLOOR: return ceil(place - 0.5);
    case PREFER_CEIL: return floor(place + 0.5);
    case FLOOR: return floor(place);
    default: return ceil(place);
    }
}

static double kernel_at(const resampling *how, double distance)
{
    const double a = how->sharpness;
    const double d = fabs(distance);
    if (how->mode == LINEAR)
        return fmax(1 - d, 0);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? a * (((d - 5) * d + 8) * d - 4)
                   : 0;
}

static int32_t clamped(double place, stretch axis)
{
    return (int32_t)fmax(0, fmin(place, (double)axis.from - 1));
}

static graft_node *pick(operation *op, const resampling *how, graft_node *x, int axis,
                        stretch change)
{
    int32_t *places = ARENA_NEW(op->memory, int32_t, change.to);
    for (int64_t i = 0; i < change.to; i++)
        places[i] = clamped(nearest_to(how, source_of(how, change, i)), change);
    return op_take(op, x, axis, places, change.to);
}

static graft_node *mix(operation *op, const resampling *how, graft_node *x, int axis,
                       stretch change)
{
    const double narrowing = how->antialiases ? fmin(change.scale, 1) : 1;
    const double reach = ceil((how->mode == LINEAR ? 1 : 2) / narrowing);
    if (2 * reach > MOST_TAPS)
        DECLINE(op, "antialiasing would mix more than %d inputs", MOST_TAPS);
    const int taps = 2 * (int)reach;
    int32_t *places = ARENA_NEW(op->memory, int32_t, taps * change.to);
    float *weights = ARENA_NEW(op->memory, float, taps *change.to);
    for (int64_t i = 0; i < change.to; i++) {
        const double source = source_of(how, change, i);
        double shares[MOST_TAPS];
        double total = 0;
        for (int tap = 0; tap < taps; tap++) {
            const double place = floor(source) - reach + 1 + tap;
            places[tap * change.to + i] = clamped(place, change);
            bool counts = !how->excludes_outside || place == clamped(place, change);
            total += shares[tap] = counts ? kernel_at(how, (place - source) * narrowing) : 0;
        }
        for (int tap = 0; tap < taps; tap++)
            weights[tap * change.to + i] = (float)(shares[tap] / total);
    }
    graft_shape line = line_shape(x->shape, axis);
    line.sizes[axis] = change.to;
    graft_node *y = NULL;
    for (int tap = 0; tap < taps; tap++) {
        graft_node *term =
            graft_multiply(op_take(op, x, axis, places + tap * change.to, change.to),
                           op_constant(op, GRAFT_FLOAT32, line, weights + tap * change.to));
        y = tap ? graft_add(y, term) : term;
    }
    return y;
}

static resampling read_resampling(operation *op)
{
    resampling how = {OP_CHOICE(op, "mode", "nearest", "linear", "cubic", "bilinear")};
    how.mode = how.mode > CUBIC ? LINEAR : how.mode;
    if (op->opset < 11)
        return (resampling){how.mode, ASYMMETRIC, FLOOR};
    how.coordinates =
        OP_CHOICE(op, "coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric",
                  "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn");
    how.rounding =
        OP_CHOICE(op, "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil");
    how.sharpness = op_number(op, "cubic_coeff_a", -0.75);
    how.excludes_outside = op_whole(op, "exclude_outside", 0);
    how.antialiases = op_whole(op, "antialias", 0);
    op_number(op, "extrapolation_value", 0);
    OP_CHOICE(op, "keep_aspect_ratio_policy", "stretch");
    return how;
}

/* The scales as floats, or else the sizes as integers. */
static graft_tensor read_target(operation *op)
{
    const Onnx__AttributeProto *listed = op_attribute(op, "scales", ATTRIBUTE(FLOATS));
    if (listed)
        return (graft_tensor){GRAFT_SHAPE((int64_t)listed->n_floats), GRAFT_FLOAT32,
                              listed->floats};
    for (size_t i = op->opset < 11 ? 1 : 2; i < op->input_count; i++) {
        const graft_tensor *given = op_setting(op, i);
        if (given && graft_shape_count(&given->shape))
            return *given;
    }
    REFUSE(op, "it has neither scales nor sizes");
}

static graft_node *resize(operation *op)
{
    graft_node *x = op_input(op, 0);
    resampling how = read_resampling(op);
    const graft_tensor target = read_target(op);
    const integers axes = op_integers(op, "axes", ABSENT);
    const int count = axes.items ? axes.count : x->shape.rank;
    op_axes(op, axes, x->shape.rank);
    if (graft_shape_count(&target.shape) != count)
        REFUSE(op, "it needs %d scales or sizes", count);
    for (int i = 0; i < count; i++) {
        const int axis = op_axis(op, axes.items ? axes.items[i] : i, x->shape.rank);
        const double given = tensor_at(&target, i);
        const double from = (double)x->shape.sizes[axis];
        const double scale = target.type == GRAFT_FLOAT32 ? given : given / from;
        const double to =
            target.type == GRAFT_FLOAT32 ? floor((double)(float)(from * scale)) : given;
        if (scale == 1)
            continue;
        if (!(to >= 1 && to <= LONGEST_RESIZED && from >= 1 && from <= INT32_MAX))
            REFUSE(op, "it resizes %g to %g; the limit is %d", from, to, LONGEST_RESIZED);
        if (how.coordinates == CORNERS && target.type == GRAFT_FLOAT32 &&
            to != (double)(float)(from * scale))
            DECLINE(op, "the standard and its runtimes differ on align_corners with a scale that "
                        "gives no whole size; export it with sizes");
        if (op->opset < 11)
            how.rounding = scale < 1 ? CEIL : FLOOR;
        x = op_sound(op, (how.mode == NEAREST ? pick : mix)(
                             op, &how, x, axis, (stretch){(int64_t)from, (int64_t)to, scale}));
    }
    return x;
}

const operator_kind resize_operators[] = {
    {"Resize", resize, 1, INPUTS_FROM(1)},
    {"Upsample", resize, 1, INPUTS_FROM(1)},
    {0},
};
