/* A module's layers, gradients and steps as nodes. */
#include "nn/module.h"

typedef struct application {
    network net;
    graft_module *module;
    const recording *record;
} application;

static graft_node *recall(network *net, const char *name, graft_shape shape, graft_array **keep)
{
    const application *use = (const application *)net;
    graft_graph *graph = net->graph;
    const char *whole = arena_format(&graph->memory, "%s.%s", net->layer_name, name);
    if (!whole || graph->error.status)
        return graph_fail_memory(graph);
    const carried *state = module_state(use->module, whole, shape, &graph->error);
    if (!state)
        return NULL;
    if (net->replays)
        return graft_input(graph, state->before);
    *keep = state->now;
    graft_node *start = node_latest(graph, state->now);
    if (use->record)
        graft_assign(state->before, start);
    return start;
}

graft_node *module_apply(graft_module *module, const part *layers, graft_node *x, graft_mode mode,
                         const recording *record)
{
    static graft_array *const none[1];
    if (!x)
        return NULL;
    graft_graph *graph = x->graph;
    if (x->shape.rank < 2 || !graft_shape_count(&x->shape))
        return graph_fail(graph, "layers need a batch of samples, [batch, ...], not %s",
                          shape_phrase(x->shape).chars);
    application use = {
        {.graph = graph,
         .arrays = module->arrays.items ? module->arrays.items + layers->first : none,
         .replays = record && record->replays,
         .recall = module->params.stateful ? recall : NULL,
         .layer_name = layers->name},
        module,
        record};
    network *net = &use.net;
    if (mode == GRAFT_TRAINING) {
        net->seed = graft_input(graph, module->scalars[SEED]);
        net->step = node_latest(graph, net->replays ? record->draw : module->scalars[DRAWS]);
    }
    const char *label = graph->label;
    x = graft_cast(x, GRAFT_FLOAT32);
    net->checked = record ? x : NULL;
    graft_node *y = network_apply(net, layers->calls, x);
    if (net->stream_count && graph->open)
        y = graph_fail(graph, "dropout in a scan's step would drop the same values at each step; "
                              "apply it outside the scan");
    if (net->stream_count && !net->replays) {
        node_reassign(module->scalars[DRAWS], graft_shift(net->step, 1));
        if (record)
            graft_assign(record->draw, net->step);
    }
    graph->label = label;
    return y;
}

static bool is_sound(const graft_module *module, const graft_node *node)
{
    return node && !node->graph->error.status && module_exists(module, &node->graph->error);
}

graft_node *graft_module_apply(graft_module *module, graft_node *x, graft_mode mode)
{
    PLAIN_FLOATS;
    const part *layers = is_sound(module, x) ? module_main(module, &x->graph->error) : NULL;
    return layers ? module_apply(module, layers, x, mode, NULL) : NULL;
}

graft_node *graft_module_branch(graft_module *module, const char *name, const char *layers,
                                graft_node *x, graft_mode mode)
{
    PLAIN_FLOATS;
    if (!is_sound(module, x))
        return NULL;
    /* A digit or a point could make two parameters' names the same. */
    if (!name || !layers || strchr("0123456789", *name) || name[strcspn(name, "., \t\r\n")])
        return graph_fail(x->graph, "a branch needs layers, and a name that starts with no digit "
                                    "and has no point, comma or space");
    for (int i = 0; i < module->parts.count; i++) {
        const part *known = &module->parts.items[i];
        if (!known->name || strcmp(known->name, name) != 0)
            continue;
        return strcmp(known->layers, layers) != 0
                   ? graph_fail(x->graph, "the branch \"%s\" is \"%s\", not \"%s\"", name,
                                known->layers, layers)
                   : module_apply(module, known, x, mode, NULL);
    }
    const part *added = module_add(
        module, name, layers, x->shape.rank ? shape_rest(x->shape) : x->shape, &x->graph->error);
    return added ? module_apply(module, added, x, mode, NULL) : NULL;
}

/* The weights that steps change. Each list has room for one more. */
typedef struct trained_weights {
    size_t count;
    int *indices;
    graft_array **arrays;
    graft_node **nodes, **gradients;
} trained_weights;

/* Given a loss, it leaves out the branches that were not applied before it. */
static bool find_trained(const graft_module *module, graft_graph *graph, const graft_node *loss,
                         trained_weights *found)
{
    int room = module->parameters.count + 1;
    *found = (trained_weights){0, ARENA_NEW(&graph->memory, int, room),
                               ARENA_NEW(&graph->memory, graft_array *, room),
                               ARENA_NEW(&graph->memory, graft_node *, room),
                               ARENA_NEW(&graph->memory, graft_node *, room)};
    if (!found->indices || !found->arrays || !found->nodes || !found->gradients) {
        graph_fail_memory(graph);
        return false;
    }
    for (int i = 0; i < module->parameters.count; i++) {
        if (!module->parameters.items[i].trained || module->parameters.items[i].frozen)
            continue;
        graft_node *node = graft_input(graph, module->arrays.items[i]);
        if (loss && node && node->id > loss->id)
            continue;
        found->indices[found->count] = i;
        found->arrays[found->count] = module->arrays.items[i];
        found->nodes[found->count++] = node;
    }
    return true;
}

static graft_array *gradient_array(graft_module *module, graft_graph *graph, int index)
{
    return graph->error.status ? NULL : module_gradient(module, index, &graph->error);
}

graft_node *module_differentiate(graft_module *module, graft_node *loss, graft_node *x, bool adds)
{
    trained_weights weights;
    if (!loss || !find_trained(module, loss->graph, NULL, &weights))
        return NULL;
    weights.nodes[weights.count] = x;
    graft_gradients(loss, weights.count + (x != NULL), weights.nodes, weights.gradients);
    for (size_t i = 0; i < weights.count; i++) {
        graft_array *array = gradient_array(module, loss->graph, weights.indices[i]);
        graft_assign(array, adds ? graft_add(graft_input(loss->graph, array), weights.gradients[i])
                                 : weights.gradients[i]);
    }
    return weights.gradients[weights.count];
}

void graft_module_store_gradients(graft_module *module, graft_node *loss)
{
    PLAIN_FLOATS;
    if (is_sound(module, loss))
        module_differentiate(module, loss, NULL, false);
}

void module_add_step(graft_module *module, graft_graph *graph, graft_node *loss)
{
    trained_weights weights;
    if (!find_trained(module, graph, loss, &weights))
        return;
    if (!weights.count)
        graph_fail(graph, "the module has no weights to train here");
    const graft_module_params *params = &module->params;
    graft_step_params step = {graft_input(graph, module->scalars[RATE]),
                              graft_input(graph, module->scalars[STEP]),
                              params->schedule,
                              params->epoch_steps,
                              params->total_steps,
                              params->clip};
    graft_assign(module->scalars[STEP], graft_shift(step.step, 1));
    if (loss) {
        graft_optimizer_minimize(module->optimizer, loss, weights.count, weights.arrays, &step);
        return;
    }
    for (size_t i = 0; i < weights.count; i++)
        weights.gradients[i] =
            graft_input(graph, gradient_array(module, graph, weights.indices[i]));
    graft_optimizer_step(module->optimizer, weights.count, weights.arrays, weights.gradients,
                         &step);
    for (int i = 0; i < module->gradients.count; i++) {
        graft_array *gradient = module->gradients.items[i];
        if (gradient)
            graft_assign(gradient, node_filled(graph, GRAFT_FLOAT32, gradient->view.shape, 0));
    }
}

void graft_module_minimize(graft_module *module, graft_node *loss)
{
    PLAIN_FLOATS;
    if (is_sound(module, loss))
        module_add_step(module, loss->graph, loss);
}
