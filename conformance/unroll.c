/* Writes a scan out step by step, so that its error can be bounded like any other graph's. */
#include "conformance/suite.h"

#include "graph/scan.h"

static int64_t place_of(const graph_loop *loop, int64_t step)
{
    return loop->reversed ? loop->length - 1 - step : step;
}

/* `copies` holds each step's copy of each of the loop's nodes. */
static graft_node *copy_at(graft_node **copies, graft_node *node, int64_t step)
{
    const graph_loop *loop = node->loop;
    graft_node *input = node->inputs[0];
    if (node->kind->stores)
        return copy_at(copies, input, step);
    if (node->kind == &enter_kind || (node->kind == &state_kind && !step))
        return node->kind == &enter_kind ? input : input->inputs[0];
    if (node->kind == &state_kind)
        return copy_at(copies, input->partner, step - 1);
    if (node->kind == &item_kind)
        return graft_reshape(
            graft_slice(input, 0, place_of(loop, step), place_of(loop, step) + 1, 1), node->shape);
    if (!loop)
        return node;
    graft_node *unshared = NULL;
    graft_node **copy = node->id < loop->end
                            ? &copies[step * (loop->end - loop->first) + node->id - loop->first]
                            : &unshared;
    if (!*copy) {
        graft_node draft = *node;
        for (int i = 0; i < node->input_count; i++)
            draft.inputs[i] = copy_at(copies, node->inputs[i], step);
        *copy = node->kind->role == NODE_VIEW && draft.inputs[0]
                    ? node_view(node->kind, draft.inputs[0], node->shape, node->attributes)
                    : node_add(draft);
    }
    return *copy;
}

graft_node *unrolled(trial *test, graft_node *result)
{
    graft_node *inside = result->inputs[0];
    const graph_loop *loop = inside->loop;
    graft_node **copies =
        ARENA_NEW(test->memory, graft_node *, loop->length * (loop->end - loop->first));
    if (inside->kind == &carry_kind)
        return copy_at(copies, inside, loop->length - 1);
    graft_node **steps = ARENA_NEW(test->memory, graft_node *, loop->length);
    for (int64_t step = 0; step < loop->length; step++)
        steps[place_of(loop, step)] =
            graft_reshape(copy_at(copies, inside, step), shape_prepend(1, inside->shape));
    return graft_concat((size_t)loop->length, steps, 0);
}
