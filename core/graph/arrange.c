/* Operations that move elements by index. */
#include "graph/node.h"

#include <inttypes.h>

enum { MOST_PLACED = 4 };

static graft_node *gather_gradient(graft_node *node, int input, graft_node *upstream)
{
    return node_scatter(upstream, node->attributes.axis, node->inputs[1],
                        node->inputs[input]->shape);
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

/* Inputs 1 and 2 are x and the rest, which is never read where x lies and so needs no mask. */
static graft_node *placed_gradient(graft_node *node, int input, graft_node *upstream)
{
    int axis = node->attributes.axis;
    int64_t start = node->attributes.start;
    if (input != 1)
        return input ? upstream : NULL;
    return graft_slice(upstream, axis, start, start + node->inputs[input]->shape.sizes[axis], 1);
}

graft_node *node_placed(graft_node *x, int axis, int64_t start, graft_node *rest)
{
    static const node_kind kind = {"place", NODE_GATHER};
    static const node_kind rule = {"placed", NODE_IDENTITY, placed_gradient};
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
    return node_add((graft_node){.kind = &rule,
                                 .type = x->type,
                                 .shape = rest->shape,
                                 .input_count = 3,
                                 .inputs = {graft_select(inside, moved, rest), x, rest},
                                 .attributes = {.axis = axis, .start = start}});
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
    return node_placed(x, axis, before, node_filled(x->graph, x->type, shape, value));
}

/* Each element looks at every part that is placed, so many parts go by halves. */
static graft_node *place_all(size_t count, graft_node *const *parts, int axis)
{
    graft_shape shape = parts[0]->shape;
    for (size_t i = 1; i < count; i++)
        shape.sizes[axis] = min64(shape.sizes[axis] + parts[i]->shape.sizes[axis], MOST_ELEMENTS);
    if (count > MOST_PLACED) {
        graft_node *halves[] = {place_all(count / 2, parts, axis),
                                place_all(count - count / 2, parts + count / 2, axis)};
        return halves[0] && halves[1] ? place_all(2, halves, axis) : NULL;
    }
    graft_node *joined = node_filled(parts[0]->graph, parts[0]->type, shape, 0);
    int64_t start = 0;
    for (size_t i = 0; i < count; start += parts[i++]->shape.sizes[axis])
        joined = node_placed(parts[i], axis, start, joined);
    return joined;
}

/* Each part is stored straight into its place. Its number tells a piece from an equal one. */
static graft_node *join(size_t count, graft_node *const *parts, int axis, graft_shape shape)
{
    static const node_kind piece_kind = {"piece", NODE_IDENTITY, .stores = true};
    static const node_kind kind = {"join", NODE_JOIN};
    graft_node *joined = NULL;
    int64_t start = 0;
    for (size_t i = 0; i < count; start += parts[i++]->shape.sizes[axis]) {
        if (!parts[i]->shape.sizes[axis])
            continue;
        graft_node *piece = node_add((graft_node){
            .kind = &piece_kind,
            .type = parts[i]->type,
            .shape = parts[i]->shape,
            .input_count = 1,
            .inputs = {parts[i]},
            .attributes = {.axis = axis, .start = start, .slot = parts[i]->graph->count}});
        joined = node_add((graft_node){.kind = &kind,
                                       .type = parts[i]->type,
                                       .shape = shape,
                                       .input_count = joined ? 2 : 1,
                                       .inputs = {piece, joined}});
    }
    return joined;
}

graft_node *graft_concat(size_t count, graft_node *const *parts, int axis)
{
    PLAIN_FLOATS;
    if (!count || !parts[0] || !node_axis(parts[0], "concat", &axis))
        return NULL;
    graft_shape shape = parts[0]->shape;
    for (size_t i = 0; i < count; i++) {
        if (!parts[i])
            return NULL;
        shape.sizes[axis] = parts[i]->shape.sizes[axis];
        if (!shape_equal(shape, parts[i]->shape) || parts[i]->type != parts[0]->type)
            return graph_fail(parts[0]->graph, "cannot join %s %s and %s %s along axis %d",
                              type_name(parts[0]->type), shape_phrase(parts[0]->shape).chars,
                              type_name(parts[i]->type), shape_phrase(parts[i]->shape).chars, axis);
    }
    graft_node *placed = place_all(count, parts, axis);
    if (!placed || count <= MOST_PLACED || placed->graph->open ||
        !graft_shape_count(&placed->shape))
        return placed;
    return node_either(placed, join(count, parts, axis, placed->shape));
}
