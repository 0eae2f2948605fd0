/* Operators that rearrange elements, or make them from a shape. */
#include "onnx/operation.h"

static graft_node *identity(operation *op)
{
    return op_input(op, 0);
}

static graft_node *reshape(operation *op)
{
    graft_node *x = op_input(op, 0);
    const integers sizes = op_integers(op, NULL, 1);
    const bool allows_zero = op_whole(op, "allowzero", 0);
    graft_shape shape = {0};
    int open = ABSENT;
    for (int axis = 0; axis < sizes.count; axis++) {
        int64_t size = sizes.items[axis];
        if (size == -1 && open == ABSENT)
            open = axis;
        if (!size && !allows_zero)
            size = x->shape.sizes[op_axis(op, axis, x->shape.rank)];
        op_append(op, &shape, axis == open ? 1 : size);
    }
    if (open != ABSENT)
        shape.sizes[open] = graft_shape_count(&x->shape) / max64(graft_shape_count(&shape), 1);
    if (op->use->reshape && op->graph == op->use->graph)
        op->use->reshape(op->use, op->step, &shape);
    return graft_reshape(x, shape);
}

static graft_node *flatten(operation *op)
{
    graft_node *x = op_input(op, 0);
    const int rank = x->shape.rank;
    int axis = op_whole(op, "axis", 1);
    axis = axis == rank ? axis : op_axis(op, axis, rank);
    return graft_reshape(
        x, GRAFT_SHAPE(shape_span(x->shape, 0, axis), shape_span(x->shape, axis, rank)));
}

static graft_node *squeeze(operation *op)
{
    graft_node *x = op_input(op, 0);
    const integers axes = op_integers(op, "axes", 1);
    const uint32_t dropped = op_axes(op, axes, x->shape.rank);
    graft_shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(dropped >> axis & 1))
            op_append(op, &shape, x->shape.sizes[axis]);
    return graft_reshape(x, axes.count ? shape : shape_squeeze(shape));
}

static graft_node *unsqueeze(operation *op)
{
    graft_node *x = op_input(op, 0);
    const integers axes = op_integers(op, "axes", 1);
    graft_shape shape = {x->shape.rank + axes.count};
    const uint32_t added = op_axes(op, axes, shape.rank);
    for (int axis = 0, old = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = added >> axis & 1 ? 1 : x->shape.sizes[old++];
    return graft_reshape(x, shape);
}

static graft_node *transpose(operation *op)
{
    graft_node *x = op_input(op, 0);
    if (!node_attribute(op->step->node, "perm"))
        return graft_permute(x, NULL);
    const integers given = op_exactly(op, "perm", ABSENT, x->shape.rank, 0);
    int order[GRAFT_MAX_RANK];
    for (int i = 0; i < given.count; i++)
        order[i] = (int)given.items[i];
    return graft_permute(x, order);
}

static graft_node *expand(operation *op)
{
    graft_node *x = op_input(op, 0);
    graft_shape shape = op_shape(op, op_integers(op, NULL, 1));
    shape_join(x->shape, shape, &shape);
    return graft_broadcast(x, shape);
}

static graft_node *tile(operation *op)
{
    graft_node *x = op_input(op, 0);
    graft_shape shape = x->shape;
    const integers repeats = op_exactly(op, "repeats", 1, shape.rank, 1);
    for (int axis = 0; axis < shape.rank; axis++) {
        graft_shape runs =
            GRAFT_SHAPE(shape_span(shape, 0, axis), 1, shape_span(shape, axis, shape.rank));
        graft_node *rows = graft_reshape(x, runs);
        runs.sizes[1] = repeats.items[axis];
        rows = op_sound(op, graft_broadcast(rows, runs));
        shape.sizes[axis] *= graft_shape_count(&shape) ? repeats.items[axis] : 1;
        x = repeats.items[axis] == 1 ? x : op_sound(op, graft_reshape(rows, shape));
    }
    return x;
}

static graft_node *concat(operation *op)
{
    graft_node **parts = ARENA_NEW(op->memory, graft_node *, op->input_count);
    for (size_t i = 0; i < op->input_count; i++)
        parts[i] = op_input(op, i);
    return graft_concat(op->input_count, parts, op_whole(op, "axis", 0));
}

static graft_node *split(operation *op)
{
    graft_node *x = op_input(op, 0);
    const int axis = op_axis(op, op_whole(op, "axis", 0), x->shape.rank);
    const int count = (int)op->output_count;
    const int64_t length = x->shape.sizes[axis];
    int64_t *sizes = (int64_t *)op_exactly(op, "split", 1, count, ABSENT).items;
    if (op_whole(op, "num_outputs", count) != count)
        REFUSE(op, "num_outputs is not the number of outputs");
    const int64_t even = sizes[0] == ABSENT ? divide_up(length, max64(count, 1)) : ABSENT;
    for (int i = 0; even != ABSENT && i < count; i++)
        sizes[i] = max64(0, min64(even, length - i * even));
    graft_split(x, axis, op->output_count, sizes, op->outputs);
    return op->outputs[0];
}

static graft_node *slice_axis(graft_node *x, int axis, int64_t start, int64_t stop, int64_t step)
{
    const int64_t length = x->shape.sizes[axis];
    const int64_t backward = step < 0;
    start = min64(max64(start + (start < 0 ? length : 0), 0), length - backward);
    stop = min64(max64(stop + (stop < 0 ? length : 0), -backward), length - backward);
    if (!backward)
        return graft_slice(x, axis, start, max64(start, stop), step);
    return graft_slice(op_reverse(x, axis), axis, length - 1 - start,
                       length - 1 - min64(start, stop), -step);
}

static graft_node *slice(operation *op)
{
    graft_node *x = op_input(op, 0);
    const integers starts = op_integers(op, "starts", 1);
    const integers stops = op_exactly(op, "ends", 2, starts.count, INT32_MAX);
    const integers steps = op_exactly(op, "steps", 4, starts.count, 1);
    const integers axes = op_integers(op, "axes", 3);
    op_exactly(op, "axes", 3, starts.count, 0);
    op_axes(op, axes, x->shape.rank);
    for (int i = 0; i < starts.count; i++)
        x = op_sound(op, slice_axis(x, op_axis(op, axes.items ? axes.items[i] : i, x->shape.rank),
                                    starts.items[i], stops.items[i], steps.items[i]));
    return x;
}

enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };
enum { LONGEST_PADDED = 1 << 26 };

static graft_node *pad_by_copies(operation *op, graft_node *x, int axis, int64_t before,
                                 int64_t after, int mode)
{
    x = op_sound(op, op_pad(x, axis, min64(before, 0), min64(after, 0), 0));
    if (before <= 0 && after <= 0)
        return x;
    const int64_t length = x->shape.sizes[axis];
    const int64_t count = max64(before, 0) + length + max64(after, 0);
    if (!length || count > LONGEST_PADDED)
        REFUSE(op, "it pads an empty axis, or one past the limit of %d", LONGEST_PADDED);
    const int64_t period = mode == PAD_WRAP ? length : max64(2 * length - 2, 1);
    int32_t *positions = ARENA_NEW(op->memory, int32_t, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t place = i - max64(before, 0);
        int64_t phase = (place % period + period) % period;
        positions[i] = (int32_t)(mode == PAD_EDGE ? max64(0, min64(place, length - 1))
                                 : phase < length ? phase
                                                  : period - phase);
    }
    return op_take(op, x, axis, positions, count);
}

static graft_node *pad(operation *op)
{
    graft_node *x = op_input(op, 0);
    const int mode = OP_CHOICE(op, "mode", "constant", "reflect", "edge", "wrap");
    const double value = op_scalar(op, "value", 2, 0);
    const integers axes = op_integers(op, NULL, 3);
    const int count = axes.items ? axes.count : x->shape.rank;
    const int64_t *widths = op_exactly(op, "pads", 1, 2 * count, 0).items;
    for (int i = 0; i < count; i++) {
        int axis = op_axis(op, axes.items ? axes.items[i] : i, x->shape.rank);
        x = op_sound(op, mode == PAD_CONSTANT
                             ? op_pad(x, axis, widths[i], widths[count + i], value)
                             : pad_by_copies(op, x, axis, widths[i], widths[count + i], mode));
    }
    return x;
}

static int64_t block_size(operation *op, const graft_node *x)
{
    int size = op_whole(op, "blocksize", 0);
    if (x->shape.rank != 4 || size < 1 || size > 1 << 7)
        REFUSE(op, "it needs pictures, and a blocksize from 1 to 128");
    return size;
}

static graft_node *depth_to_space(operation *op)
{
    graft_node *x = op_input(op, 0);
    const int64_t block = block_size(op, x);
    const int64_t *sizes = x->shape.sizes;
    const int64_t channels = sizes[1] / (block * block);
    graft_shape whole = GRAFT_SHAPE(sizes[0], channels, sizes[2] * block, sizes[3] * block);
    if (OP_CHOICE(op, "mode", "DCR", "CRD"))
        x = graft_permute(
            graft_reshape(x, GRAFT_SHAPE(sizes[0], channels, block, block, sizes[2], sizes[3])),
            (int[]){0, 1, 4, 2, 5, 3});
    else
        x = graft_permute(
            graft_reshape(x, GRAFT_SHAPE(sizes[0], block, block, channels, sizes[2], sizes[3])),
            (int[]){0, 3, 4, 1, 5, 2});
    return graft_reshape(x, whole);
}

static graft_node *space_to_depth(operation *op)
{
    graft_node *x = op_input(op, 0);
    const int64_t block = block_size(op, x);
    const int64_t *sizes = x->shape.sizes;
    const int64_t height = sizes[2] / block;
    const int64_t width = sizes[3] / block;
    x = graft_reshape(x, GRAFT_SHAPE(sizes[0], sizes[1], height, block, width, block));
    return graft_reshape(graft_permute(x, (int[]){0, 3, 5, 1, 2, 4}),
                         GRAFT_SHAPE(sizes[0], sizes[1] * block * block, height, width));
}

static graft_node *sizes_node(operation *op, graft_shape shape, const int64_t *sizes)
{
    int32_t *values = ARENA_NEW(op->memory, int32_t, GRAFT_MAX_RANK);
    for (int64_t i = 0; i < graft_shape_count(&shape); i++) {
        if (sizes[i] > INT32_MAX)
            DECLINE(op, "the size %" PRId64 " does not fit in int32", sizes[i]);
        values[i] = (int32_t)sizes[i];
    }
    op->element = ELEMENT_INT64;
    return op_constant(op, GRAFT_INT32, shape, values);
}

static graft_node *shape_of(operation *op)
{
    const graft_shape *shape = &op_operand(op, 0)->host.tensor.shape;
    int64_t ends[] = {op_whole(op, "start", 0), op_whole(op, "end", shape->rank)};
    for (int i = 0; i < 2; i++)
        ends[i] = max64(0, min64(ends[i] + (ends[i] < 0 ? shape->rank : 0), shape->rank));
    return sizes_node(op, GRAFT_SHAPE(max64(ends[1] - ends[0], 0)), shape->sizes + ends[0]);
}

static graft_node *size_of(operation *op)
{
    return sizes_node(op, (graft_shape){0},
                      &(int64_t){graft_shape_count(&op_operand(op, 0)->host.tensor.shape)});
}

static graft_node *constant_of_shape(operation *op)
{
    const Onnx__AttributeProto *given = op_attribute(op, "value", ATTRIBUTE(TENSOR));
    host_tensor value = {{.type = GRAFT_FLOAT32, .values = &(float){0}}, ELEMENT_FLOAT};
    if (given && (!given->t || !tensor_decode(op->memory, given->t, NULL, &value, NULL) ||
                  graft_shape_count(&value.tensor.shape) != 1 || value.clamped))
        DECLINE(op, "its value is not one number that fits in float32 or int32");
    op->element = value.element;
    return node_filled(op->graph, value.tensor.type, op_shape(op, op_integers(op, NULL, 0)),
                       tensor_at(&value.tensor, 0));
}

static graft_node *range(operation *op)
{
    const double start = op_scalar(op, NULL, 0, 0);
    const double step = op_scalar(op, NULL, 2, 1);
    const double count = ceil((op_scalar(op, NULL, 1, 0) - start) / step);
    if (!(count <= INT32_MAX) || step == 0)
        REFUSE(op, "it has no end, or more elements than int32 counts");
    graft_node *places = graft_range(op->graph, GRAFT_SHAPE((int64_t)fmax(count, 0)));
    return graft_shift(graft_scale(graft_cast(places, element_storage(op->element)), step), start);
}

/* The column less the row, over the last two axes. */
static graft_node *diagonals(operation *op, graft_shape shape)
{
    return graft_subtract(node_positions(op->graph, shape, op_axis(op, -1, shape.rank)),
                          node_positions(op->graph, shape, op_axis(op, -2, shape.rank)));
}

static graft_node *eye_like(operation *op)
{
    op->element = op_whole(op, "dtype", op->element);
    graft_node *places = diagonals(op, op_operand(op, 0)->host.tensor.shape);
    return graft_cast(node_is(places, op_whole(op, "k", 0)), element_storage(op->element));
}

static graft_node *triangle(operation *op)
{
    graft_node *x = op_input(op, 0);
    graft_node *places = diagonals(op, x->shape);
    graft_node *edge = node_like(places, op_scalar(op, NULL, 1, 0));
    return node_only_where(
        op_whole(op, "upper", 1) ? graft_less(places, edge) : graft_less(edge, places), false, x);
}

const operator_kind shape_operators[] = {
    {"Identity", identity, 1, .traits = MOVES},
    {"Reshape", reshape, 2, INPUT(1), .traits = MOVES},
    {"Flatten", flatten, 1, .traits = MOVES},
    {"Squeeze", squeeze, 1, INPUT(1), .traits = MOVES},
    {"Unsqueeze", unsqueeze, 1, INPUT(1), .traits = MOVES},
    {"Transpose", transpose, 1, .traits = MOVES},
    {"Expand", expand, 2, INPUT(1), .traits = MOVES},
    {"Tile", tile, 2, INPUT(1), .traits = MOVES},
    {"Concat", concat, 1, .traits = MOVES},
    {"Split", split, 1, INPUT(1), .traits = MOVES},
    {"Slice", slice, 1, INPUTS_FROM(1), .traits = MOVES | CLAMPS},
    {"Pad", pad, 1, INPUTS_FROM(1)},
    {"DepthToSpace", depth_to_space, 1, .traits = MOVES},
    {"SpaceToDepth", space_to_depth, 1, .traits = MOVES},
    {"Shape", shape_of, 1, .traits = READS_SHAPE},
    {"Size", size_of, 1, .traits = READS_SHAPE},
    {"EyeLike", eye_like, 1, .traits = READS_SHAPE},
    {"ConstantOfShape", constant_of_shape, 1, INPUT(0)},
    {"Range", range, 3, INPUTS_FROM(0)},
    {"Trilu", triangle, 1, INPUT(1), INPUT(0)},
    {0},
};
