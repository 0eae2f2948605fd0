/* Operators that take indices. One out of range is an error if it is known on the host. A device
 * cannot report it, so there a gather gives NaN, or int32's lowest value, rather than a neighbour.
 */
#include "onnx/operation.h"

typedef struct places {
    graft_node *index;  /* never negative, if valid */
    graft_node *inside; /* NULL if all are known to be valid */
} places;

/* `stride` and `first` pick the indices for this axis from the host's copy of input 1. */
static places resolve(operation *op, graft_node *index, int64_t length, int64_t first,
                      int64_t stride)
{
    const graft_tensor *known = &op_operand(op, 1)->host.tensor;
    bool negative = !known->values;
    for (int64_t i = first; known->values && i < graft_shape_count(&known->shape); i += stride) {
        double number = tensor_at(known, i);
        if (!(number >= (double)-length && number < (double)length))
            REFUSE(op, "the index %.0f is outside an axis of size %" PRId64, number, length);
        negative |= number < 0;
    }
    if (negative)
        index = graft_select(node_below(index, 0), graft_shift(index, (double)length), index);
    return (places){op_sound(op, index),
                    known->values ? NULL
                                  : node_below(graft_cast(index, GRAFT_UINT32), (double)length)};
}

static graft_node *fetch(graft_node *x, int axis, places at)
{
    graft_node *y = graft_gather(x, axis, at.index);
    if (!at.inside || !y)
        return y;
    return graft_select(at.inside, y,
                        node_like(y, y->type == GRAFT_INT32 ? INT32_MIN : (double)NAN));
}

static graft_node *gather(operation *op)
{
    graft_node *x = op_input(op, 0);
    const graft_tensor *indices = &op_operand(op, 1)->host.tensor;
    const int axis = op_axis(op, op_whole(op, "axis", 0), x->shape.rank);
    const int64_t length = x->shape.sizes[axis];
    graft_shape shape = {0};
    for (int other = 0; other < x->shape.rank; other++)
        for (int i = 0; i < (other == axis ? indices->shape.rank : 1); i++)
            op_append(op, &shape, other == axis ? indices->shape.sizes[i] : x->shape.sizes[other]);
    graft_shape line = line_shape(x->shape, axis);
    line.sizes[axis] = graft_shape_count(&indices->shape);
    places at = resolve(op, graft_reshape(op_input(op, 1), line), length, 0, 1);
    if (!indices->values || line.sizes[axis] != 1)
        return graft_reshape(fetch(x, axis, at), shape);
    int64_t place = ((int64_t)tensor_at(indices, 0) + length) % length;
    return graft_reshape(graft_slice(x, axis, place, place + 1, 1), shape);
}

static graft_node *gather_elements(operation *op)
{
    graft_node *x = op_input(op, 0);
    graft_node *indices = op_input(op, 1);
    const int axis = op_axis(op, op_whole(op, "axis", 0), x->shape.rank);
    places at = resolve(op, indices, x->shape.sizes[axis], 0, 1);
    for (int other = 0; other < indices->shape.rank; other++)
        x = other == axis ? x : graft_slice(x, other, 0, indices->shape.sizes[other], 1);
    return fetch(x, axis, at);
}

/* x as [batches, rows, width], and the row that each tuple of indices names, as [batches, n, 1]. */
static places find_rows(operation *op, int batch_rank, graft_node **x, graft_shape *taken)
{
    graft_node *tuples = op_input(op, 1);
    const graft_shape data = (*x)->shape;
    const int last = op_axis(op, -1, tuples->shape.rank);
    const int64_t depth = tuples->shape.sizes[last];
    if (batch_rank < 0 || batch_rank > last || depth < 1 || batch_rank + depth > data.rank ||
        memcmp(data.sizes, tuples->shape.sizes, (size_t)batch_rank * sizeof depth) != 0)
        REFUSE(op, "indices of shape %s do not fit data of shape %s",
               shape_phrase(tuples->shape).chars, shape_phrase(data).chars);
    const int end = batch_rank + (int)depth;
    const int64_t batches = shape_span(data, 0, batch_rank);
    *taken = tuples->shape;
    taken->rank--;
    for (int axis = end; axis < data.rank; axis++)
        op_append(op, taken, data.sizes[axis]);
    *x = op_sound(op, graft_reshape(*x, GRAFT_SHAPE(batches, shape_span(data, batch_rank, end),
                                                    shape_span(data, end, data.rank))));
    tuples = graft_reshape(
        tuples, GRAFT_SHAPE(batches, shape_span(tuples->shape, batch_rank, last), depth));
    places rows = {0};
    for (int i = 0; i < depth; i++) {
        const int64_t length = data.sizes[batch_rank + i];
        places at = resolve(op, graft_slice(tuples, 2, i, i + 1, 1), length, i, depth);
        rows.index = i ? graft_add(graft_scale(rows.index, (double)length), at.index) : at.index;
        rows.inside = rows.inside ? node_and(rows.inside, at.inside) : at.inside;
    }
    op_sound(op, rows.index);
    return rows;
}

static graft_node *gather_rows(operation *op)
{
    graft_node *x = op_input(op, 0);
    graft_shape taken;
    places rows = find_rows(op, op_whole(op, "batch_dims", 0), &x, &taken);
    return graft_reshape(fetch(x, 1, rows), taken);
}

/* x is [before, rows, after], and the updates [before, n, after]. Each element of x looks at every
 * index; without a reduction the last update wins. */
static graft_node *scatter(operation *op, graft_node *x, graft_node *updates, places at)
{
    enum { REPLACE, ADD, MAX, MIN };
    const int reduction = OP_CHOICE(op, "reduction", "none", "add", "max", "min");
    const graft_shape given = op_sound(op, updates)->shape;
    const graft_shape named = op_sound(op, at.index)->shape;
    const int64_t rows = op_sound(op, x)->shape.sizes[1];
    if (!graft_shape_count(&given))
        return x;
    if (given.sizes[1] > 1 << 24 || (reduction != REPLACE && x->type != GRAFT_FLOAT32))
        DECLINE(op, "it has over 2^24 updates, or reduces integers");
    graft_node *index =
        at.inside ? graft_select(at.inside, at.index, node_like(at.index, -1)) : at.index;
    graft_node *hit =
        op_sound(op, graft_equal(graft_reshape(index, GRAFT_SHAPE(named.sizes[0], 1, named.sizes[1],
                                                                  named.sizes[2])),
                                 graft_range(op->graph, GRAFT_SHAPE(rows, 1, 1))));
    graft_node *offers = reduction == REPLACE
                             ? as_float(node_positions(op->graph, hit->shape, 2))
                             : graft_reshape(updates, GRAFT_SHAPE(given.sizes[0], 1, given.sizes[1],
                                                                  given.sizes[2]));
    const double nothing[] = {-1, 0, -HUGE_VAL, HUGE_VAL};
    const graft_reducer reducers[] = {GRAFT_REDUCE_MAX, GRAFT_REDUCE_SUM, GRAFT_REDUCE_MAX,
                                      GRAFT_REDUCE_MIN};
    graft_node *best =
        op_sound(op, graft_reduce(graft_select(hit, offers, node_like(offers, nothing[reduction])),
                                  reducers[reduction], 1 << 2));
    best = graft_reshape(best, GRAFT_SHAPE(best->shape.sizes[0], rows, best->shape.sizes[3]));
    if (reduction != REPLACE)
        return (reduction == ADD   ? graft_add
                : reduction == MAX ? graft_maximum
                                   : graft_minimum)(x, best);
    return graft_select(node_below(best, 0), x,
                        graft_gather(updates, 1, graft_cast(best, GRAFT_INT32)));
}

static graft_node *scatter_rows(operation *op)
{
    graft_node *x = op_input(op, 0);
    const graft_shape shape = x->shape;
    graft_shape taken;
    places rows = find_rows(op, 0, &x, &taken);
    graft_node *updates = graft_reshape(
        op_input(op, 2), GRAFT_SHAPE(1, rows.index->shape.sizes[1], x->shape.sizes[2]));
    return graft_reshape(scatter(op, x, updates, rows), shape);
}

static graft_node *around(graft_node *x, int axis)
{
    const graft_shape shape = graft_node_shape(x);
    return graft_reshape(x, GRAFT_SHAPE(shape_span(shape, 0, axis), shape.sizes[axis],
                                        shape_span(shape, axis + 1, shape.rank)));
}

static graft_node *scatter_elements(operation *op)
{
    graft_node *x = op_input(op, 0);
    graft_node *updates = op_input(op, 2);
    const int axis = op_axis(op, op_whole(op, "axis", 0), x->shape.rank);
    if (updates->shape.rank != x->shape.rank ||
        !shape_equal(updates->shape, op_input(op, 1)->shape))
        REFUSE(op, "its data, indices and updates differ in shape");
    places at = resolve(op, op_input(op, 1), x->shape.sizes[axis], 0, 1);
    for (int other = 0; other < x->shape.rank; other++) {
        int64_t gap = other == axis ? 0 : x->shape.sizes[other] - at.index->shape.sizes[other];
        at.index = op_sound(op, graft_pad(at.index, other, 0, gap, -1));
        updates = graft_pad(updates, other, 0, gap, 0);
    }
    return graft_reshape(
        scatter(op, around(x, axis), around(updates, axis), (places){around(at.index, axis)}),
        x->shape);
}

static graft_node *one_hot(operation *op)
{
    graft_node *indices = graft_cast(op_input(op, 0), GRAFT_INT32);
    const double depth = trunc(op_scalar(op, NULL, 1, 0));
    const graft_shape given = op_operand(op, 0)->host.tensor.shape;
    const int axis = op_axis(op, op_whole(op, "axis", -1), given.rank + 1);
    if (!(depth >= 1 && depth <= INT32_MAX))
        REFUSE(op, "the depth %g is out of range", depth);
    graft_shape shape = {0};
    for (int i = 0; i <= given.rank; i++)
        op_append(op, &shape, i == axis ? 1 : given.sizes[i - (i > axis)]);
    indices = graft_reshape(indices, shape);
    indices = graft_select(node_below(indices, 0), graft_shift(indices, depth), indices);
    shape.sizes[axis] = (int64_t)depth;
    graft_node *values[2];
    graft_split(op_input(op, 2), 0, 2, NULL, values);
    op->element = op_operand(op, 2)->host.element;
    return graft_select(graft_equal(indices, node_positions(op->graph, shape, axis)), values[1],
                        values[0]);
}

/* An element's place in the order is the count of those that beat it. NaN is the largest. */
static graft_node *top_k(operation *op)
{
    graft_node *x = op_input(op, 0);
    const int axis = op_axis(op, op_whole(op, "axis", -1), x->shape.rank);
    const int count = op_whole(op, "k", (int)fmin(fmax(op_scalar(op, NULL, 1, 0), -1), INT32_MAX));
    const bool largest = op_whole(op, "largest", 1);
    op_whole(op, "sorted", 1);
    graft_shape shape = x->shape;
    if (count < 1 || count > shape.sizes[axis] || shape.sizes[axis] > 1 << 16)
        DECLINE(op, "it takes %d of %" PRId64 "; the limit is 65,536", count, shape.sizes[axis]);
    graft_node *keys =
        x->type == GRAFT_FLOAT32 ? graft_select(graft_equal(x, x), x, node_like(x, HUGE_VAL)) : x;
    const graft_shape runs = op_sound(op, around(keys, axis))->shape;
    graft_node *own =
        graft_reshape(keys, GRAFT_SHAPE(runs.sizes[0], 1, runs.sizes[1], runs.sizes[2]));
    graft_node *other = graft_transpose(own, 1, 2);
    graft_node *earlier = graft_less(graft_range(op->graph, GRAFT_SHAPE(runs.sizes[1], 1, 1)),
                                     graft_range(op->graph, GRAFT_SHAPE(runs.sizes[1], 1)));
    graft_node *beaten = graft_select(graft_equal(own, other), earlier,
                                      largest ? graft_less(own, other) : graft_less(other, own));
    graft_node *place = graft_reduce(as_float(beaten), GRAFT_REDUCE_SUM, 1 << 1);
    graft_node *hit =
        graft_equal(place, as_float(graft_range(op->graph, GRAFT_SHAPE(count, 1, 1))));
    shape.sizes[axis] = count;
    graft_node *indices =
        graft_reshape(graft_reduce(as_float(hit), GRAFT_REDUCE_ARGMAX, 1 << 2), shape);
    if (op_wants(op, 1))
        op->outputs[1] = indices;
    op->later_element = ELEMENT_INT64;
    return graft_gather(x, axis, indices);
}

const operator_kind index_operators[] = {
    {"Gather", gather, 2, .traits = MOVES},
    {"GatherElements", gather_elements, 2, .traits = MOVES},
    {"GatherND", gather_rows, 2, .traits = MOVES},
    {"Scatter", scatter_elements, 3, .untrained = INPUTS_FROM(0)},
    {"ScatterElements", scatter_elements, 3, .untrained = INPUTS_FROM(0)},
    {"ScatterND", scatter_rows, 3, .untrained = INPUTS_FROM(0)},
    {"OneHot", one_hot, 3, INPUT(1), INPUTS_FROM(0)},
    {"TopK", top_k, 1, INPUT(1)},
    {0},
};
