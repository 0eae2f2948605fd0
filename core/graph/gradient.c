/* Reverse-mode differentiation, as a rewrite that adds nodes. */
#include "graph/node.h"

#include <stdlib.h>

typedef struct flow {
    bool wanted; /* a source is at or below this node */
    graft_node *gradient;
} flow;

static void mark_wanted(const graft_node *loss, flow *flows)
{
    for (int id = 0; id <= loss->id; id++) {
        const graft_node *node = loss->graph->nodes[id];
        bool passes = node->type == GRAFT_FLOAT32 && node->kind->gradient;
        for (int i = 0; passes && i < node->input_count; i++)
            flows[id].wanted |= flows[node->inputs[i]->id].wanted;
    }
}

static void flow_back(graft_node *loss, flow *flows)
{
    graft_graph *graph = loss->graph;
    const char *label = graph->label;
    flows[loss->id].gradient = node_like(loss, 1);
    for (int id = loss->id; id >= 0; id--) {
        graft_node *node = graph->nodes[id];
        if (!flows[id].gradient || !node->kind->gradient || !graft_shape_count(&node->shape))
            continue;
        graph->label = node->label;
        for (int i = 0; i < node->input_count; i++) {
            flow *input = &flows[node->inputs[i]->id];
            graft_node *share =
                input->wanted ? node->kind->gradient(node, i, flows[id].gradient) : NULL;
            if (share)
                input->gradient = input->gradient ? graft_add(input->gradient, share) : share;
        }
    }
    graph->label = label;
}

void graft_gradients(graft_node *loss, size_t count, graft_node *const *sources,
                     graft_node **gradients)
{
    for (size_t i = 0; i < count; i++)
        gradients[i] = NULL;
    if (!loss || !node_is_float(loss, "a loss"))
        return;
    graft_graph *graph = loss->graph;
    flow *flows = allocate((size_t)graph->count, sizeof *flows, NULL);
    if (!flows) {
        graph_fail_memory(graph);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (!sources[i] || sources[i]->graph != graph)
            graph_fail(graph, "gradient source %zu is not in the loss's graph", i);
        else if (node_is_float(sources[i], "a gradient"))
            flows[sources[i]->id].wanted = true;
    }
    mark_wanted(loss, flows);
    flow_back(loss, flows);
    for (size_t i = 0; i < count && sources[i] && !graph->error.status; i++) {
        graft_node *gradient = flows[sources[i]->id].gradient;
        gradients[i] = gradient ? gradient : node_like(sources[i], 0);
    }
    free(flows);
}
