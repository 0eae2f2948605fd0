/* Operations that move elements by index. */
#include "graph/node.h"

#include <inttypes.h>

enum {
    FEW_ROWS = 256,        /* up to here a scatter is quickest as a product */
    MOST_LINKED = 1 << 24, /* positions that float32 counts exactly */
};

static graft_node *as_integers(graft_node *positions)
{
    return graft_cast(positions, GRAFT_INT32);
}

/* The first column of each row in which `hit` holds, or the number of columns. */
static graft_node *first_hit(graft_node *hit)
{
    if (!hit)
        return NULL;
    graft_node *places = graft_cast(node_positions(hit->graph, hit->shape, 1), GRAFT_FLOAT32);
    graft_node *none = node_like(places, (double)hit->shape.sizes[1]);
    return as_integers(graft_reduce(graft_select(hit, places, none), GRAFT_REDUCE_MIN, 1 << 1));
}

/* Row `link` of the values, or zeros for a link past the end. */
static graft_node *linked_rows(graft_node *values, graft_node *link, int64_t count)
{
    return node_only_where(graft_less(link, node_like(link, (double)count)), true,
                           graft_gather(values, 0, link));
}

/* Links each row to the next with the same index, and adds along the links in doubling jumps. */
static graft_node *scatter_by_links(graft_node *values, graft_node *indices, graft_node *hit)
{
    graft_graph *graph = values->graph;
    int64_t count = values->shape.sizes[0];
    graft_node *later = graft_less(graft_range(graph, GRAFT_SHAPE(count, 1)),
                                   graft_range(graph, GRAFT_SHAPE(1, count)));
    graft_node *same = graft_equal(indices, graft_transpose(indices, 0, 1));
    graft_node *link = first_hit(graft_apply(GRAFT_OP_AND, later, same, NULL));
    for (int64_t jump = 1; jump < count; jump *= 2) {
        values = graft_add(values, linked_rows(values, link, count));
        link = graft_maximum(link, graft_gather(link, 0, link));
    }
    return linked_rows(values, first_hit(hit), count);
}

/* values is [count, width], and the indices are [count, 1]. */
static graft_node *scatter_rows(graft_node *values, graft_node *indices, int64_t rows)
{
    if (!values || !indices)
        return NULL;
    graft_node *hit = graft_equal(graft_range(values->graph, GRAFT_SHAPE(rows, 1)),
                                  graft_transpose(indices, 0, 1));
    if (rows > FEW_ROWS && values->shape.sizes[0] < MOST_LINKED)
        return scatter_by_links(values, indices, hit);
    return graft_matmul(graft_cast(hit, GRAFT_FLOAT32), values);
}

/* The indices, less the broadcast that graft_gather gave them, if they vary along `axis` alone. */
static graft_node *line_of(graft_node *indices, int axis)
{
    graft_node *line = indices->kind == &broadcast_kind ? indices->inputs[0] : indices;
    return shape_equal(line->shape, line_shape(indices->shape, axis)) ? line : NULL;
}

static graft_node *clamped(graft_node *indices, int64_t count)
{
    return graft_minimum(graft_maximum(indices, node_like(indices, 0)),
                         node_like(indices, (double)count - 1));
}

/* Every sum has a fixed order. Without whole rows to move, each position looks at every index. */
static graft_node *gather_gradient(graft_node *node, int input, graft_node *upstream)
{
    graft_shape source = node->inputs[input]->shape;
    const int axis = node->attributes.axis;
    const int64_t rows = source.sizes[axis];
    const int64_t count = node->shape.sizes[axis];
    int64_t before = 1;
    int64_t after = 1;
    for (int other = 0; other < source.rank; other++)
        *(other < axis ? &before : &after) *= other == axis ? 1 : source.sizes[other];
    graft_node *line = line_of(node->inputs[1], axis);
    if (line && before * after > 1) {
        graft_node *values =
            graft_reshape(graft_transpose(upstream, 0, axis), GRAFT_SHAPE(count, before * after));
        graft_node *sums =
            scatter_rows(values, clamped(graft_reshape(line, GRAFT_SHAPE(count, 1)), rows), rows);
        swap_at(source.sizes, 0, axis);
        return graft_transpose(graft_reshape(sums, source), 0, axis);
    }
    graft_shape taken = GRAFT_SHAPE(before, 1, count, after);
    graft_node *hit = graft_equal(clamped(graft_reshape(node->inputs[1], taken), rows),
                                  graft_range(node->graph, GRAFT_SHAPE(rows, 1, 1)));
    graft_node *shares = node_only_where(hit, true, graft_reshape(upstream, taken));
    return graft_reshape(graft_reduce(shares, GRAFT_REDUCE_SUM, 1 << 2), source);
}

graft_node *graft_gather(graft_node *x, int axis, graft_node *indices)
{
    static const node_kind kind = {"gather", NODE_GATHER, gather_gradient, NULL};
    if (!x || !indices || !node_axis(x, kind.name, &axis))
        return NULL;
    graft_shape shape = x->shape;
    shape.sizes[axis] = 1;
    if (indices->type != GRAFT_INT32 || indices->shape.rank != shape.rank ||
        !shape_join(shape, indices->shape, &shape) || !x->shape.sizes[axis] ||
        x->shape.sizes[axis] > INT32_MAX)
        return graph_fail(x->graph, "cannot gather along axis %d of %s with %s indices of shape %s",
                          axis, shape_phrase(x->shape).chars, type_name(indices->type),
                          shape_phrase(indices->shape).chars);
    graft_shape source = shape;
    source.sizes[axis] = x->shape.sizes[axis];
    return node_add(
        (graft_node){.kind = &kind,
                     .type = x->type,
                     .shape = shape,
                     .input_count = 2,
                     .inputs = {graft_broadcast(x, source), graft_broadcast(indices, shape)},
                     .attributes.axis = axis});
}

static graft_node *placed_gradient(graft_node *node, int input, graft_node *upstream)
{
    int axis = node->attributes.axis;
    int64_t start = node->attributes.start;
    return graft_slice(upstream, axis, start, start + node->inputs[input]->shape.sizes[axis], 1);
}

/* x, from `start` on along an axis of the shape; `rest` everywhere else. */
static graft_node *place(graft_node *x, int axis, int64_t start, graft_node *rest)
{
    static const node_kind kind = {"place", NODE_GATHER, placed_gradient, NULL};
    if (!x || !rest || !x->shape.sizes[axis])
        return x ? rest : NULL;
    if (shape_equal(x->shape, rest->shape))
        return x;
    graft_node *index = graft_shift(node_positions(x->graph, rest->shape, axis), (double)-start);
    graft_node *unsigned_index = graft_cast(index, GRAFT_UINT32);
    graft_node *inside =
        graft_less(unsigned_index, node_like(unsigned_index, (double)x->shape.sizes[axis]));
    graft_node *moved = node_add((graft_node){.kind = &kind,
                                              .type = x->type,
                                              .shape = rest->shape,
                                              .input_count = 2,
                                              .inputs = {x, index},
                                              .attributes = {.axis = axis, .start = start}});
    return graft_select(inside, moved, rest);
}

graft_node *graft_pad(graft_node *x, int axis, int64_t before, int64_t after, double value)
{
    PLAIN_FLOATS;
    if (!x || !node_axis(x, "pad", &axis))
        return NULL;
    if (min64(before, after) < 0 || max64(before, after) > INT32_MAX)
        return graph_fail(x->graph, "cannot pad by %" PRId64 " and %" PRId64, before, after);
    graft_shape shape = x->shape;
    shape.sizes[axis] += before + after;
    return place(x, axis, before, node_filled(x->graph, x->type, shape, value));
}

/* Each element looks at every part of one join, so many parts are joined by halves. */
graft_node *graft_concat(size_t count, graft_node *const *parts, int axis)
{
    PLAIN_FLOATS;
    if (!count || !parts[0] || !node_axis(parts[0], "concat", &axis))
        return NULL;
    graft_shape shape = parts[0]->shape;
    int64_t length = 0;
    for (size_t i = 0; i < count; i++) {
        if (!parts[i])
            return NULL;
        shape.sizes[axis] = parts[i]->shape.sizes[axis];
        if (!shape_equal(shape, parts[i]->shape) || parts[i]->type != parts[0]->type)
            return graph_fail(parts[0]->graph, "cannot join %s %s and %s %s along axis %d",
                              type_name(parts[0]->type), shape_phrase(parts[0]->shape).chars,
                              type_name(parts[i]->type), shape_phrase(parts[i]->shape).chars, axis);
        length = min64(length + shape.sizes[axis], MOST_ELEMENTS);
    }
    if (count > 4) {
        graft_node *halves[] = {graft_concat(count / 2, parts, axis),
                                graft_concat(count - count / 2, parts + count / 2, axis)};
        return graft_concat(2, halves, axis);
    }
    shape.sizes[axis] = length;
    graft_node *joined = node_filled(parts[0]->graph, parts[0]->type, shape, 0);
    int64_t start = 0;
    for (size_t i = 0; i < count; start += parts[i++]->shape.sizes[axis])
        joined = place(parts[i], axis, start, joined);
    return joined;
}
