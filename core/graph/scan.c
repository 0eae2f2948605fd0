/* Loops with carried state. gradient.c differentiates them. */
#include "graph/scan.h"

#include <inttypes.h>

static bool same_view(const graft_node *node, graft_view *view)
{
    return true;
}

void loop_step_view(const graph_loop *loop, int64_t stride, graft_view *view)
{
    view->offset += loop->reversed ? (loop->length - 1) * stride : 0;
    view->step = loop->reversed ? -stride : stride;
}

static bool item_view(const graft_node *node, graft_view *view)
{
    loop_step_view(node->loop, view->strides[0], view);
    memmove(view->strides, view->strides + 1, (GRAFT_MAX_RANK - 1) * sizeof view->strides[0]);
    view->strides[GRAFT_MAX_RANK - 1] = 0;
    return true;
}

static bool history_view(const graft_node *node, graft_view *view)
{
    memmove(view->strides + 1, view->strides, (GRAFT_MAX_RANK - 1) * sizeof view->strides[0]);
    view->strides[0] = graft_shape_count(&view->shape);
    return true;
}

const node_kind enter_kind = {"enter", NODE_VIEW, to_first_input, same_view};
const node_kind item_kind = {"item", NODE_VIEW, to_first_input, item_view};
const node_kind state_kind = {"state", NODE_VIEW, to_first_input, same_view};
const node_kind carry_kind = {"carry", NODE_IDENTITY, to_first_input, .stores = true};
const node_kind record_kind = {"record", NODE_IDENTITY, to_first_input, .stores = true};
static const node_kind start_kind = {"start", NODE_IDENTITY, to_first_input, .stores = true};
static const node_kind last_kind = {"last", NODE_VIEW, to_first_input, same_view};
static const node_kind history_kind = {"history", NODE_VIEW, to_first_input, history_view};

static graft_node *cross(const node_kind *kind, const graph_loop *loop, graft_node *x,
                         graft_shape shape)
{
    return x && loop ? node_view(kind, x, shape, (node_attributes){.loop = (graph_loop *)loop})
                     : NULL;
}

graft_node *loop_item(graft_node *sequence)
{
    return sequence
               ? cross(&item_kind, sequence->graph->open, sequence, shape_rest(sequence->shape))
               : NULL;
}

graft_node *loop_state(graft_node *initial)
{
    if (!initial)
        return NULL;
    /* Its place in the graph tells a start from another of equal value. */
    graft_node *start = node_add((graft_node){.kind = &start_kind,
                                              .type = initial->type,
                                              .shape = initial->shape,
                                              .input_count = 1,
                                              .inputs = {initial},
                                              .attributes.slot = initial->graph->count});
    return cross(&state_kind, initial->graph->open, start, initial->shape);
}

graft_node *loop_carry(graft_node *state, graft_node *next)
{
    graft_node *carry = state ? node_with_rule(&carry_kind, next, state) : NULL;
    if (!carry)
        return NULL;
    state->inputs[0]->partner = carry;
    return cross(&last_kind, state->loop, carry, state->shape);
}

graft_node *loop_history(const graph_loop *loop, graft_node *node)
{
    if (!node || !loop)
        return NULL;
    if (node->shape.rank == GRAFT_MAX_RANK)
        return graph_fail(node->graph, "a history of %s would have too many axes",
                          shape_phrase(node->shape).chars);
    graft_shape shape = shape_prepend(loop->length, node->shape);
    if (!node->loop)
        return graft_broadcast(node, shape);
    if (node->kind == &reshape_kind && node->inputs[0]->shape.rank < GRAFT_MAX_RANK)
        return graft_reshape(loop_history(loop, node->inputs[0]), shape);
    return cross(&history_kind, loop, node_with_rule(&record_kind, node, NULL), shape);
}

/* A gradient's loop reads what the forward loop computed from its history. */
static graft_node *replay(graft_node *node)
{
    if (node->kind == &enter_kind)
        return node->inputs[0];
    if (node->kind == &item_kind)
        return loop_item(node->inputs[0]);
    if (node->kind == &state_kind || node->kind->role != NODE_VIEW)
        return loop_item(loop_history(node->loop, node));
    return node_add(*node);
}

static bool bring_inputs(graft_node *draft)
{
    graph_loop *open = draft->graph->open;
    for (int i = 0; i < draft->input_count; i++) {
        graft_node **input = &draft->inputs[i];
        if ((*input)->loop && open && (*input)->loop == open->replays)
            *input = replay(*input);
        if (!*input)
            return false;
        if ((*input)->loop && (*input)->loop != open)
            return graph_fail(draft->graph, "%s uses a node of a scan's step outside that step",
                              draft->kind->name);
        draft->loop = (*input)->loop ? open : draft->loop;
    }
    for (int i = 0; draft->loop && i < draft->input_count; i++)
        if (!draft->inputs[i]->loop &&
            !(draft->inputs[i] =
                  cross(&enter_kind, open, draft->inputs[i], draft->inputs[i]->shape)))
            return false;
    return true;
}

bool loop_admit(graft_node *draft)
{
    const node_kind *kind = draft->kind;
    const bool leaves = kind == &last_kind || kind == &history_kind;
    draft->partner = NULL;
    draft->loop = kind == &record_kind ? draft->inputs[0]->loop : NULL;
    if (kind == &enter_kind || kind == &item_kind || kind == &state_kind)
        draft->loop = draft->attributes.loop;
    else if (!leaves && !draft->loop && !bring_inputs(draft))
        return false;
    draft->era = draft->loop ? 2 * draft->loop->number : 0;
    for (int i = 0; !draft->loop && i < draft->input_count; i++)
        draft->era = (int)max64(draft->era, draft->inputs[i]->era + leaves);
    return true;
}

graph_loop *loop_open(graft_graph *graph, int64_t length, bool reversed)
{
    if (graph->open) {
        graph_fail(graph, "a scan's step cannot hold another scan");
        return NULL;
    }
    const graph_loop loop = {length, reversed, ++graph->loop_count, graph->count};
    graph->open = arena_copy(&graph->memory, &loop, sizeof loop);
    if (!graph->open)
        graph_fail_memory(graph);
    return graph->open;
}

void loop_close(graft_graph *graph)
{
    graph->open->end = graph->count;
    graph->open = NULL;
}

/* Returns the number of steps, or 0 after a failure. */
static int64_t count_steps(graft_graph *graph, const graft_scan_params *params)
{
    int64_t steps = params->steps;
    for (size_t i = 0; i < params->sequence_count; i++) {
        graft_shape shape = graft_node_shape(params->sequences[i]);
        steps = steps ? steps : shape.sizes[0];
        if (!shape.rank || shape.sizes[0] != steps || params->sequences[i]->graph != graph)
            graph_fail(graph, "scan: sequence %zu, of shape %s, does not have %" PRId64 " items", i,
                       shape_phrase(shape).chars, steps);
    }
    if (steps < 1 || steps > INT32_MAX || !params->step)
        graph_fail(graph, "scan needs a step function and 1 to 2^31 steps, not %" PRId64, steps);
    return graph->error.status ? 0 : steps;
}

static graft_node *checked_next(graft_graph *graph, const graft_node *state, graft_node *next,
                                size_t index)
{
    if (state && next && next->type == state->type && shape_equal(next->shape, state->shape))
        return next;
    return graph_fail(graph,
                      "scan: the step gives state %zu the shape %s, another type, or no value",
                      index, shape_phrase(graft_node_shape(next)).chars);
}

void graft_scan(const graft_scan_params *params, graft_node **last, graft_node **history)
{
    const size_t count = params ? params->state_count : 0;
    for (size_t i = 0; last && i < count; i++)
        last[i] = NULL;
    for (size_t i = 0; history && i < count; i++)
        history[i] = NULL;
    graft_graph *graph = count && params->initial[0] ? params->initial[0]->graph : NULL;
    int64_t steps = graph ? count_steps(graph, params) : 0;
    graft_node **states =
        steps ? ARENA_NEW(&graph->memory, graft_node *, 2 * count + params->sequence_count) : NULL;
    if (steps && !states)
        graph_fail_memory(graph);
    const graph_loop *loop = states ? loop_open(graph, steps, params->reverse) : NULL;
    if (!loop)
        return;
    graft_node **next = states + count;
    graft_node **items = next + count;
    for (size_t i = 0; i < count; i++)
        states[i] = loop_state(params->initial[i]);
    for (size_t i = 0; i < params->sequence_count; i++)
        items[i] = loop_item(params->sequences[i]);
    params->step(params->user, states, items, next);
    for (size_t i = 0; i < count; i++) {
        graft_node *value = checked_next(graph, states[i], next[i], i);
        graft_node *end = loop_carry(states[i], value);
        if (last)
            last[i] = end;
        if (history)
            history[i] = loop_history(loop, value);
    }
    loop_close(graph);
}
