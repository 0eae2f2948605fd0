/* Operators that combine the elements along some axes. */
#include "onnx/operation.h"

typedef graft_node *combiner(graft_node *a, graft_node *b);

/* Exact for integers, which the devices' reductions do not take. */
static graft_node *by_halves(graft_node *x, int axis, combiner *combine)
{
    const int64_t length = graft_node_shape(x).sizes[axis];
    if (length < 2)
        return x;
    const int64_t half = length / 2;
    graft_node *pairs =
        combine(graft_slice(x, axis, 0, half, 1), graft_slice(x, axis, half, 2 * half, 1));
    graft_node *y = by_halves(pairs, axis, combine);
    return length % 2 ? combine(y, graft_slice(x, axis, length - 1, length, 1)) : y;
}

static graft_node *combined(graft_node *x, uint32_t axes, combiner *combine)
{
    if (x && x->type == GRAFT_FLOAT32 && combine != graft_multiply)
        return graft_reduce(x,
                            combine == graft_add       ? GRAFT_REDUCE_SUM
                            : combine == graft_maximum ? GRAFT_REDUCE_MAX
                                                       : GRAFT_REDUCE_MIN,
                            axes);
    for (int axis = 0; x && axis < x->shape.rank; axis++) {
        if (!(axes >> axis & 1))
            continue;
        if (!x->shape.sizes[axis] && (combine == graft_add || combine == graft_multiply))
            x = graft_pad(x, axis, 0, 1, combine == graft_multiply);
        else if (!x->shape.sizes[axis])
            return graph_fail(x->graph, "an empty axis has no extreme");
        x = by_halves(x, axis, combine);
    }
    return x;
}

static graft_node *drop_axes(operation *op, graft_node *y, uint32_t axes)
{
    if (op_whole(op, "keepdims", 1) || !y)
        return y;
    graft_shape shape = {0};
    for (int axis = 0; axis < y->shape.rank; axis++)
        if (!(axes >> axis & 1))
            op_append(op, &shape, y->shape.sizes[axis]);
    return graft_reshape(y, shape);
}

static uint32_t reduced_axes(operation *op)
{
    const int rank = op_input(op, 0)->shape.rank;
    const uint32_t axes = op_axes(op, op_integers(op, "axes", 1), rank);
    return op_whole(op, "noop_with_empty_axes", 0) || axes ? axes : (1u << rank) - 1;
}

/* The row's unary function comes first, if it has one. */
static graft_node *reduce(operation *op)
{
    const operator_kind *kind = op->step->kind;
    graft_node *x = op_input(op, 0);
    const uint32_t axes = reduced_axes(op);
    return drop_axes(op, combined(kind->unary ? kind->unary(x) : x, axes, kind->binary), axes);
}

static graft_node *reduce_root(operation *op)
{
    return graft_sqrt(reduce(op));
}

static graft_node *reduce_log(operation *op)
{
    return graft_log(reduce(op));
}

static graft_node *reduce_mean(operation *op)
{
    const uint32_t axes = reduced_axes(op);
    return drop_axes(op, graft_mean(op_input(op, 0), axes), axes);
}

/* What to subtract before exp. An infinite one would turn every term into NaN. */
static graft_node *largest_finite(graft_node *x, uint32_t axes)
{
    graft_node *largest = graft_stop_gradient(graft_reduce(x, GRAFT_REDUCE_MAX, axes));
    return node_only_where(node_below(graft_abs(largest), HUGE_VAL), true, largest);
}

static graft_node *log_sum_exp(graft_node *x, uint32_t axes)
{
    return graft_log(graft_reduce(graft_exp(x), GRAFT_REDUCE_SUM, axes));
}

static graft_node *reduce_log_sum_exp(operation *op)
{
    graft_node *x = op_input(op, 0);
    const uint32_t axes = reduced_axes(op);
    graft_node *largest = largest_finite(x, axes);
    return drop_axes(op, graft_add(log_sum_exp(graft_subtract(x, largest), axes), largest), axes);
}

static graft_node *position_of_extreme(operation *op)
{
    graft_node *x = op_input(op, 0);
    const int axis = op_axis(op, op_whole(op, "axis", 0), x->shape.rank);
    const double last = (double)x->shape.sizes[axis] - 1;
    const bool from_end = op_whole(op, "select_last_index", 0);
    combiner *extreme = op->step->kind->binary;
    if (x->type != GRAFT_FLOAT32)
        x = as_float(graft_equal(x, combined(x, 1u << axis, extreme)));
    else if (extreme == graft_minimum)
        x = graft_negate(x);
    graft_node *y =
        graft_reduce(from_end ? op_reverse(x, axis) : x, GRAFT_REDUCE_ARGMAX, 1u << axis);
    op->element = ELEMENT_INT64;
    return drop_axes(op, from_end ? graft_subtract(node_like(y, last), y) : y, 1u << axis);
}

static graft_node *global_pool(operation *op)
{
    graft_node *x = op_input(op, 0);
    const uint32_t axes = ((1u << x->shape.rank) - 1) & ~3u;
    return op->step->kind->binary ? combined(x, axes, op->step->kind->binary) : graft_mean(x, axes);
}

static graft_node *cumulative_sum(operation *op)
{
    graft_node *x = op_input(op, 0);
    const int axis =
        op_axis(op, (int64_t)fmax(-99, fmin(op_scalar(op, NULL, 1, 0), 99)), x->shape.rank);
    const int64_t length = x->shape.sizes[axis];
    const int64_t way = op_whole(op, "reverse", 0) ? -1 : 1;
    if (op_whole(op, "exclusive", 0))
        x = op_pad(x, axis, way, -way, 0);
    for (int64_t jump = 1; jump < length; jump *= 2)
        x = graft_add(x, op_pad(x, axis, way * jump, -way * jump, 0));
    return x;
}

static graft_node *log_softmax(graft_node *x)
{
    const uint32_t last = 1u << (x->shape.rank - 1);
    graft_node *shifted =
        graft_subtract(x, graft_stop_gradient(graft_reduce(x, GRAFT_REDUCE_MAX, last)));
    return graft_subtract(shifted, log_sum_exp(shifted, last));
}

static graft_node *hardmax(graft_node *x)
{
    const int last = x->shape.rank - 1;
    return as_float(graft_equal(node_positions(x->graph, x->shape, last),
                                graft_reduce(x, GRAFT_REDUCE_ARGMAX, 1u << last)));
}

/* The row's function works along the last axis. Before opset 13, every axis from `axis` on counted
 * as that one. */
static graft_node *along_rows(operation *op)
{
    graft_node *x = op_input(op, 0);
    const graft_shape shape = x->shape;
    const int axis = op_axis(op, op_whole(op, "axis", op->opset < 13 ? 1 : -1), shape.rank);
    graft_node *(*function)(graft_node *) = op->step->kind->unary;
    if (op->opset >= 13 || axis == shape.rank - 1)
        return graft_transpose(function(op_sound(op, graft_transpose(x, axis, -1))), axis, -1);
    graft_shape rows = GRAFT_SHAPE(shape_span(shape, 0, axis), shape_span(shape, axis, shape.rank));
    return graft_reshape(function(op_sound(op, graft_reshape(x, rows))), shape);
}

const operator_kind reduce_operators[] = {
    {"ReduceSum", reduce, 1, INPUT(1), .binary = graft_add},
    {"ReduceProd", reduce, 1, INPUT(1), .binary = graft_multiply},
    {"ReduceMax", reduce, 1, INPUT(1), .binary = graft_maximum},
    {"ReduceMin", reduce, 1, INPUT(1), .binary = graft_minimum},
    {"ReduceL1", reduce, 1, INPUT(1), .unary = graft_abs, .binary = graft_add},
    {"ReduceSumSquare", reduce, 1, INPUT(1), .unary = node_square, .binary = graft_add},
    {"ReduceL2", reduce_root, 1, INPUT(1), .unary = node_square, .binary = graft_add},
    {"ReduceLogSum", reduce_log, 1, INPUT(1), .binary = graft_add},
    {"ReduceLogSumExp", reduce_log_sum_exp, 1, INPUT(1)},
    {"ReduceMean", reduce_mean, 1, INPUT(1)},
    {"ArgMax", position_of_extreme, 1, .binary = graft_maximum},
    {"ArgMin", position_of_extreme, 1, .binary = graft_minimum},
    {"GlobalAveragePool", global_pool, 1},
    {"GlobalMaxPool", global_pool, 1, .binary = graft_maximum},
    {"CumSum", cumulative_sum, 2, INPUT(1)},
    {"Softmax", along_rows, 1, .unary = node_softmax},
    {"LogSoftmax", along_rows, 1, .unary = log_softmax},
    {"Hardmax", along_rows, 1, .unary = hardmax},
    {0},
};
