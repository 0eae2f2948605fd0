/* Reductions, and the matrix product. */
#include "graph/node.h"

static uint32_t reduced_axes(graft_shape whole, graft_shape reduced)
{
    uint32_t axes = 0;
    int added = whole.rank - reduced.rank;
    for (int axis = 0; axis < whole.rank; axis++)
        if (whole.sizes[axis] != (axis < added ? 1 : reduced.sizes[axis - added]))
            axes |= 1u << axis;
    return axes;
}

/* Ties share the gradient of an extreme, as in torch.amax. */
static graft_node *reduce_gradient(graft_node *node, int input, graft_node *upstream)
{
    graft_node *x = node->inputs[input];
    if (node->attributes.reducer == GRAFT_REDUCE_SUM)
        return graft_broadcast(upstream, x->shape);
    graft_node *won = graft_cast(graft_equal(x, node), GRAFT_FLOAT32);
    return graft_multiply(won, graft_divide(upstream, node_sum_to(won, node->shape)));
}

graft_node *graft_reduce(graft_node *x, graft_reducer reducer, uint32_t axes)
{
    static const node_kind kind = {"reduce", NODE_COMMAND, reduce_gradient, NULL};
    if (!x || !node_is_float(x, kind.name))
        return NULL;
    if (axes >> x->shape.rank || reducer < GRAFT_REDUCE_SUM || reducer > GRAFT_REDUCE_ARGMAX)
        return graph_fail(x->graph, "reduce: unknown reducer, or the axes 0x%x are not all in %s",
                          axes, shape_phrase(x->shape).chars);
    graft_shape shape = x->shape;
    int64_t length = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (axes >> axis & 1) {
            length *= shape.sizes[axis];
            shape.sizes[axis] = 1;
        }
    }
    graft_type type = reducer == GRAFT_REDUCE_ARGMAX ? GRAFT_INT32 : GRAFT_FLOAT32;
    if ((!length && reducer != GRAFT_REDUCE_SUM) || (length > INT32_MAX && type == GRAFT_INT32))
        return graph_fail(x->graph,
                          "reduce: the axes 0x%x of %s have no extreme, or too many positions",
                          axes, shape_phrase(x->shape).chars);
    if (length <= 1)
        return length && type == GRAFT_FLOAT32 ? x : node_filled(x->graph, type, shape, 0);
    return node_add(
        (graft_node){.kind = &kind,
                     .type = type,
                     .shape = shape,
                     .input_count = 1,
                     .inputs = {x},
                     .attributes = {.opcode = GRAFT_COMMAND_REDUCE, .reducer = reducer}});
}

graft_node *node_sum_to(graft_node *x, graft_shape shape)
{
    return x ? graft_reshape(graft_reduce(x, GRAFT_REDUCE_SUM, reduced_axes(x->shape, shape)),
                             shape)
             : NULL;
}

graft_node *graft_mean(graft_node *x, uint32_t axes)
{
    PLAIN_FLOATS;
    graft_node *sum = graft_reduce(x, GRAFT_REDUCE_SUM, axes);
    if (!sum)
        return NULL;
    return graft_scale(sum, (double)graft_shape_count(&sum->shape) /
                                (double)graft_shape_count(&x->shape));
}

graft_node *graft_softmax(graft_node *x, int axis)
{
    if (!x || !node_axis(x, "softmax", &axis))
        return NULL;
    graft_node *largest = graft_stop_gradient(graft_reduce(x, GRAFT_REDUCE_MAX, 1u << axis));
    graft_node *weights = graft_exp(graft_subtract(x, largest));
    return graft_divide(weights, graft_reduce(weights, GRAFT_REDUCE_SUM, 1u << axis));
}

static graft_node *matmul_gradient(graft_node *node, int input, graft_node *upstream)
{
    graft_node *other = graft_transpose(node->inputs[1 - input], -2, -1);
    return input ? graft_matmul(other, upstream) : graft_matmul(upstream, other);
}

static graft_shape with_matrix(graft_shape batch, int64_t rows, int64_t columns)
{
    batch.sizes[batch.rank++] = rows;
    batch.sizes[batch.rank++] = columns;
    return batch;
}

graft_node *graft_matmul(graft_node *a, graft_node *b)
{
    static const node_kind kind = {"matmul", NODE_COMMAND, matmul_gradient, NULL};
    if (!a || !b || !node_is_float(a, kind.name) || !node_is_float(b, kind.name))
        return NULL;
    graft_shape batch_a = a->shape;
    graft_shape batch_b = b->shape;
    graft_shape batch;
    batch_a.rank -= 2;
    batch_b.rank -= 2;
    if (batch_a.rank < 0 || batch_b.rank < 0 || !shape_join(batch_a, batch_b, &batch) ||
        a->shape.sizes[batch_a.rank + 1] != b->shape.sizes[batch_b.rank])
        return graph_fail(a->graph, "matmul: cannot multiply %s by %s",
                          shape_phrase(a->shape).chars, shape_phrase(b->shape).chars);
    int64_t rows = a->shape.sizes[batch_a.rank];
    int64_t depth = b->shape.sizes[batch_b.rank];
    int64_t columns = b->shape.sizes[batch_b.rank + 1];
    if (!depth)
        return node_filled(a->graph, GRAFT_FLOAT32, with_matrix(batch, rows, columns), 0);
    return node_add((graft_node){.kind = &kind,
                                 .type = GRAFT_FLOAT32,
                                 .shape = with_matrix(batch, rows, columns),
                                 .input_count = 2,
                                 .inputs = {graft_broadcast(a, with_matrix(batch, rows, depth)),
                                            graft_broadcast(b, with_matrix(batch, depth, columns))},
                                 .attributes.opcode = GRAFT_COMMAND_MATMUL});
}
