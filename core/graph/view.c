/* Operations that rearrange elements. */
#include "graph/node.h"

#include "plugin/device.h"

#include <inttypes.h>

const graft_node *view_source(const graft_node *node)
{
    while (node->kind->role == NODE_VIEW)
        node = node->inputs[0];
    return node;
}

bool view_follow(const graft_node *node, graft_view *view)
{
    if (node->kind->role != NODE_VIEW)
        return true;
    if (!view_follow(node->inputs[0], view) || !node->kind->view(node, view))
        return false;
    view->shape = node->shape;
    return true;
}

graft_node *node_view(const node_kind *kind, graft_node *x, graft_shape shape,
                      node_attributes attributes)
{
    if (x->kind->role == NODE_CONSTANT) {
        graft_node constant = *x;
        constant.shape = shape;
        return node_add(constant);
    }
    return node_add((graft_node){.kind = kind,
                                 .type = x->type,
                                 .shape = shape,
                                 .input_count = 1,
                                 .inputs = {x},
                                 .attributes = attributes});
}

static bool reshape_view(const graft_node *node, graft_view *view)
{
    return view_reshape(view, node->shape);
}

static graft_node *reshape_gradient(graft_node *node, int input, graft_node *upstream)
{
    return graft_reshape(upstream, node->inputs[input]->shape);
}

const node_kind reshape_kind = {"reshape", NODE_VIEW, reshape_gradient, reshape_view};

graft_node *graft_reshape(graft_node *x, graft_shape shape)
{
    if (!x || x->graph->error.status || !shape_check(shape, &x->graph->error))
        return NULL;
    if (graft_shape_count(&shape) != graft_shape_count(&x->shape))
        return graph_fail(x->graph, "cannot reshape %s to %s", shape_phrase(x->shape).chars,
                          shape_phrase(shape).chars);
    if (shape_equal(x->shape, shape))
        return x;
    /* The compiler can always lay a computed value out in row-major order. */
    const graft_node *source = view_source(x);
    graft_view view = source->kind->role == NODE_INPUT
                          ? source->attributes.array->view
                          : view_dense(source->shape, source->type, GRAFT_ROW_MAJOR);
    if (!view_follow(x, &view) || !view_reshape(&view, shape))
        x = node_copy(x);
    return x ? node_view(&reshape_kind, x, shape, (node_attributes){0}) : NULL;
}

static bool transpose_view(const graft_node *node, graft_view *view)
{
    swap_at(view->strides, node->attributes.axis, node->attributes.other_axis);
    return true;
}

/* Only gradients cancel transposes: the caller may want the gradient of any of its own. */
static graft_node *transpose_or_undo(graft_node *x, int a, int b)
{
    const bool undoes =
        x->kind == &transpose_kind && x->attributes.axis == a && x->attributes.other_axis == b;
    return undoes ? x->inputs[0] : graft_transpose(x, a, b);
}

/* A transposed product is the product of the transposes. In that form a weight's gradient has the
 * weight's own shape, and its update can fuse with it. */
static graft_node *transpose_gradient(graft_node *node, int input, graft_node *upstream)
{
    int a = node->attributes.axis;
    int b = node->attributes.other_axis;
    if (upstream->attributes.opcode == GRAFT_COMMAND_MATMUL && a == node->shape.rank - 2)
        return graft_matmul(transpose_or_undo(upstream->inputs[1], a, b),
                            transpose_or_undo(upstream->inputs[0], a, b));
    return transpose_or_undo(upstream, a, b);
}

const node_kind transpose_kind = {"transpose", NODE_VIEW, transpose_gradient, transpose_view};

graft_node *graft_transpose(graft_node *x, int axis_a, int axis_b)
{
    if (!x || !node_axis(x, "transpose", &axis_a) || !node_axis(x, "transpose", &axis_b))
        return NULL;
    node_attributes axes = {.axis = axis_a < axis_b ? axis_a : axis_b,
                            .other_axis = axis_a < axis_b ? axis_b : axis_a};
    if (axis_a == axis_b)
        return x;
    graft_shape shape = x->shape;
    swap_at(shape.sizes, axis_a, axis_b);
    return node_view(&transpose_kind, x, shape, axes);
}

graft_node *graft_permute(graft_node *x, const int *axes)
{
    int order[GRAFT_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (int place = 0; x && place < x->shape.rank; place++) {
        int wanted = axes ? axes[place] : x->shape.rank - 1 - place;
        if (!node_axis(x, "permute", &wanted))
            return NULL;
        int found = place;
        while (found < x->shape.rank && order[found] != wanted)
            found++;
        if (found == x->shape.rank)
            return graph_fail(x->graph, "permute names axis %d twice", wanted);
        order[found] = order[place];
        x = graft_transpose(x, place, found);
    }
    return x;
}

bool shape_join(graft_shape a, graft_shape b, graft_shape *joined)
{
    graft_shape longer = a.rank > b.rank ? a : b;
    graft_shape shorter = a.rank > b.rank ? b : a;
    for (int axis = 0; axis < shorter.rank; axis++) {
        int64_t *size = &longer.sizes[longer.rank - shorter.rank + axis];
        if (*size == 1)
            *size = shorter.sizes[axis];
        else if (shorter.sizes[axis] != 1 && shorter.sizes[axis] != *size)
            return false;
    }
    *joined = longer;
    return true;
}

static bool broadcast_view(const graft_node *node, graft_view *view)
{
    int added = node->shape.rank - view->shape.rank;
    for (int axis = node->shape.rank - 1; axis >= 0; axis--) {
        bool repeats = axis < added || view->shape.sizes[axis - added] == 1;
        view->strides[axis] = repeats ? 0 : view->strides[axis - added];
    }
    return true;
}

static graft_node *broadcast_gradient(graft_node *node, int input, graft_node *upstream)
{
    return node_sum_to(upstream, node->inputs[input]->shape);
}

const node_kind broadcast_kind = {"broadcast", NODE_VIEW, broadcast_gradient, broadcast_view};

graft_node *graft_broadcast(graft_node *x, graft_shape shape)
{
    graft_shape joined;
    if (!x || x->graph->error.status || !shape_check(shape, &x->graph->error))
        return NULL;
    if (!shape_join(x->shape, shape, &joined) || !shape_equal(joined, shape))
        return graph_fail(x->graph, "cannot broadcast %s to %s", shape_phrase(x->shape).chars,
                          shape_phrase(shape).chars);
    return shape_equal(x->shape, shape)
               ? x
               : node_view(&broadcast_kind, x, shape, (node_attributes){0});
}

bool view_is_trivial(const graft_node *node)
{
    return (node->kind == &reshape_kind || node->kind == &broadcast_kind) &&
           shape_equal(shape_squeeze(node->shape), shape_squeeze(node->inputs[0]->shape));
}

graft_shape line_shape(graft_shape shape, int axis)
{
    for (int other = 0; other < shape.rank; other++)
        if (other != axis)
            shape.sizes[other] = 1;
    return shape;
}

graft_node *node_positions(graft_graph *graph, graft_shape shape, int axis)
{
    return graft_broadcast(graft_range(graph, line_shape(shape, axis)), shape);
}

static bool slice_view(const graft_node *node, graft_view *view)
{
    view->offset += node->attributes.start * view->strides[node->attributes.axis];
    view->strides[node->attributes.axis] *= node->attributes.step;
    return true;
}

/* Each run of `step` elements takes one of the slice's, at its start; the runs are then shifted
 * into place. */
static graft_node *slice_gradient(graft_node *node, int input, graft_node *upstream)
{
    graft_graph *graph = node->graph;
    int axis = node->attributes.axis;
    int64_t count = node->shape.sizes[axis];
    int64_t start = node->attributes.start;
    if (node->attributes.step == 1)
        return graft_pad(upstream, axis, start,
                         node->inputs[input]->shape.sizes[axis] - start - count, 0);
    graft_shape line = line_shape(node->inputs[input]->shape, axis);
    graft_shape runs = GRAFT_SHAPE(count, node->attributes.step);
    graft_shape flat = line;
    flat.sizes[axis] = count * node->attributes.step;

    graft_node *place = graft_shift(graft_range(graph, line), (double)-start);
    graft_node *run =
        graft_gather(graft_reshape(node_positions(graph, runs, 0), flat), axis, place);
    graft_node *taken = graft_equal(graft_scale(run, (double)node->attributes.step), place);
    return graft_select(taken, graft_gather(upstream, axis, run),
                        graft_constant(graph, GRAFT_FLOAT32, 0));
}

graft_node *graft_slice(graft_node *x, int axis, int64_t start, int64_t stop, int64_t step)
{
    static const node_kind kind = {"slice", NODE_VIEW, slice_gradient, slice_view};
    if (!x || !node_axis(x, kind.name, &axis))
        return NULL;
    if (start < 0 || stop < start || stop > x->shape.sizes[axis] || step < 1)
        return graph_fail(x->graph,
                          "cannot slice %" PRId64 ":%" PRId64 ":%" PRId64 " from axis %d of %s",
                          start, stop, step, axis, shape_phrase(x->shape).chars);
    step = min64(step, max64(stop - start, 1));
    graft_shape shape = x->shape;
    shape.sizes[axis] = divide_up(stop - start, step);
    if (shape_equal(shape, x->shape))
        return x;
    return node_view(&kind, x, shape,
                     (node_attributes){.axis = axis, .start = start, .step = step});
}

void graft_split(graft_node *x, int axis, size_t count, const int64_t *sizes, graft_node **parts)
{
    int64_t length = x && node_axis(x, "split", &axis) ? x->shape.sizes[axis] : 0;
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t size = sizes ? sizes[i] : length / (int64_t)count;
        int64_t stop = start + max64(-1, min64(size, MOST_ELEMENTS));
        parts[i] = graft_slice(x, axis, start, stop, 1);
        start = parts[i] ? stop : start;
    }
    if (x && start != length)
        graph_fail(x->graph, "split: %zu parts cover %" PRId64 " of the %" PRId64 " along axis %d",
                   count, start, length, axis);
}
