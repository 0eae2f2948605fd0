/* Reverse-mode differentiation, as a rewrite that adds nodes. A loop's gradient is a loop that runs
 * the other way. */
#include "graph/scan.h"

#include <stdlib.h>

typedef struct flow {
    bool wanted; /* a source is at or below this node */
    bool passed_on;
    graft_node *gradient;
    graft_node *returning; /* of a carry: the state that takes its gradient back a step */
    graft_node *owed;      /* in a loop: the history, or the last value, for an input outside it */
} flow;

/* A state may reach a source through any later step. */
static void mark_wanted(const graft_node *latest, flow *flows)
{
    for (int id = 0; id <= latest->id; id++) {
        const graft_node *node = latest->graph->nodes[id];
        bool passes = node->type == GRAFT_FLOAT32 && node->kind->gradient;
        flows[id].wanted |= passes && node->kind == &state_kind;
        for (int i = 0; passes && i < node->input_count; i++)
            flows[id].wanted |= flows[node->inputs[i]->id].wanted;
    }
}

static void receive(flow *flows, const graft_node *node, graft_node *share)
{
    graft_node **total = &flows[node->id].gradient;
    if (share)
        *total = *total ? graft_add(*total, share) : share;
}

/* Weights that multiply every step's rows get one large product after the loop. */
static bool defers_weights(const graft_node *node)
{
    return node->attributes.opcode == GRAFT_COMMAND_MATMUL && node->shape.rank == 2 &&
           node->inputs[1]->kind == &enter_kind;
}

/* The two parts of a Fourier transform go back through one, which the imaginary part starts. */
static bool pass_on_both_parts(const graft_node *node, flow *flows)
{
    if (node->attributes.opcode != GRAFT_COMMAND_FFT || !node->attributes.slot ||
        !flows[node->id].wanted)
        return false;
    const graft_node *real = node->graph->nodes[node->id - 1];
    if (real->kind != node->kind || real->attributes.axis != node->attributes.axis ||
        real->inputs[0] != node->inputs[0] || real->inputs[1] != node->inputs[1] ||
        !flows[real->id].gradient)
        return false;
    const graft_complex exchanged = graft_fft(
        (graft_complex){flows[node->id].gradient, flows[real->id].gradient}, node->attributes.axis);
    for (int i = 0; i < 2; i++)
        if (flows[node->inputs[i]->id].wanted)
            receive(flows, node->inputs[i], i ? exchanged.real : exchanged.imaginary);
    flows[real->id].passed_on = true;
    return true;
}

static void pass_on(graft_node *node, flow *flows)
{
    flow *own = &flows[node->id];
    if (!own->gradient || own->passed_on || !node->kind->gradient ||
        !graft_shape_count(&node->shape))
        return;
    own->passed_on = true;
    node->graph->label = node->label;
    if (pass_on_both_parts(node, flows))
        return;
    for (int i = 0; i < node->input_count - defers_weights(node); i++)
        if (flows[node->inputs[i]->id].wanted)
            receive(flows, node->inputs[i], node->kind->gradient(node, i, own->gradient));
}

static graft_node *or_zeros(graft_node *gradient, const graft_node *node)
{
    return gradient ? gradient : node_like(node, 0);
}

/* What the loop's results received enters the backward loop. */
static void enter_body(const graph_loop *loop, const graft_node *latest, flow *flows)
{
    for (int id = loop->first; id <= latest->id; id++) {
        graft_node *node = latest->graph->nodes[id];
        flow *own = &flows[id];
        if (node->loop != loop || node->type != GRAFT_FLOAT32)
            continue;
        if (node->kind == &carry_kind)
            own->returning = loop_state(or_zeros(own->gradient, node));
        if (node->kind->stores && flows[node->inputs[0]->id].wanted)
            receive(flows, node->inputs[0],
                    node->kind == &carry_kind ? own->returning : loop_item(own->gradient));
    }
}

static void flow_through_body(graft_node *node, flow *flows, const graph_loop *backward)
{
    flow *own = &flows[node->id];
    if (node->kind == &state_kind && node->type == GRAFT_FLOAT32)
        own->owed = loop_carry(flows[node->inputs[0]->partner->id].returning,
                               or_zeros(own->gradient, node));
    else if (node->kind == &item_kind || node->kind == &enter_kind || defers_weights(node))
        own->owed = loop_history(backward, own->gradient);
    if (!node->kind->stores && !node->attributes.loop)
        pass_on(node, flows);
}

static graft_node *steps_as_rows(graft_node *history)
{
    graft_shape shape = graft_node_shape(history);
    return graft_reshape(history, GRAFT_SHAPE(shape.sizes[0] * shape.sizes[1], shape.sizes[2]));
}

static void leave_body(graft_node *node, flow *flows)
{
    graft_node *owed = flows[node->id].owed;
    graft_node *input = node->inputs[0];
    node->graph->label = node->label;
    if (defers_weights(node)) {
        graft_node *rows = steps_as_rows(loop_history(node->loop, input));
        receive(flows, node->inputs[1]->inputs[0],
                graft_matmul(graft_transpose(rows, 0, 1), steps_as_rows(owed)));
    } else {
        receive(flows, input, node->kind == &enter_kind ? node_sum_to(owed, input->shape) : owed);
    }
}

static void flow_through_loop(const graph_loop *loop, const graft_node *latest, flow *flows)
{
    graft_graph *graph = latest->graph;
    graph_loop *backward = loop_open(graph, loop->length, !loop->reversed);
    if (!backward)
        return;
    backward->replays = loop;
    enter_body(loop, latest, flows);
    for (int id = loop->end - 1; id >= loop->first; id--)
        if (graph->nodes[id]->loop == loop)
            flow_through_body(graph->nodes[id], flows, backward);
    loop_close(graph);
    for (int id = loop->end - 1; id >= loop->first; id--)
        if (flows[id].owed)
            leave_body(graph->nodes[id], flows);
}

/* A loop's results, which are views of what it stores, lie among its body and must come first. */
static void flow_from_results(const graph_loop *loop, const graft_node *latest, flow *flows)
{
    for (int id = loop->end - 1; id >= loop->first; id--) {
        graft_node *node = latest->graph->nodes[id];
        if (!node->loop && view_source(node)->loop == loop)
            pass_on(node, flows);
    }
    bool reached = false;
    for (int id = loop->first; id <= latest->id; id++)
        reached |= latest->graph->nodes[id]->loop == loop && flows[id].gradient;
    if (reached)
        flow_through_loop(loop, latest, flows);
}

/* A loss inside a step is differentiated within that step, down to what enters it. */
static void flow_back(graft_node *loss, const graft_node *latest, flow *flows)
{
    graft_graph *graph = loss->graph;
    const char *label = graph->label;
    const graph_loop *done = NULL;
    flows[loss->id].gradient = node_like(loss, 1);
    for (int id = latest->id; id >= 0 && !graph->error.status; id--) {
        graft_node *node = graph->nodes[id];
        const graph_loop *loop = node->loop ? node->loop : node->attributes.loop;
        if (!loss->loop && loop && loop != done && id < loop->end) {
            flow_from_results(loop, latest, flows);
            done = loop;
        }
        if (node->loop == loss->loop && !(node->loop && node->attributes.loop))
            pass_on(node, flows);
    }
    graph->label = label;
}

void graft_gradients(graft_node *loss, size_t count, graft_node *const *sources,
                     graft_node **gradients)
{
    PLAIN_FLOATS;
    for (size_t i = 0; i < count; i++)
        gradients[i] = NULL;
    if (!loss || !node_is_float(loss, "a loss"))
        return;
    graft_graph *graph = loss->graph;
    const graft_node *latest = graph->nodes[graph->count - 1];
    flow *flows = allocate((size_t)graph->count, sizeof *flows, NULL);
    if (!flows) {
        graph_fail_memory(graph);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (!sources[i] || sources[i]->graph != graph || sources[i]->loop != loss->loop)
            graph_fail(graph, "gradient source %zu is not in the loss's graph or scan step", i);
        else if (sources[i]->kind->role == NODE_CONSTANT)
            graph_fail(graph, "gradient source %zu is a constant; read it from an array", i);
        else if (node_is_float(sources[i], "a gradient"))
            flows[sources[i]->id].wanted = true;
    }
    mark_wanted(latest, flows);
    flow_back(loss, latest, flows);
    for (size_t i = 0; i < count && sources[i] && !graph->error.status; i++)
        gradients[i] = or_zeros(flows[sources[i]->id].gradient, sources[i]);
    free(flows);
}
