#include "nn/network.h"

graft_node *network_parameter(network *net, parameter wanted, graft_array **array)
{
    graft_array *own = net->arrays ? net->arrays[net->parameter_count] : NULL;
    net->parameter_count++;
    if (array)
        *array = own;
    if (own)
        return graft_input(net->graph, own);
    graft_tensor *tensor = &wanted.host.tensor;
    tensor->type = tensor->type ? tensor->type : GRAFT_FLOAT32;
    graft_node *stand_in = node_filled(net->graph, tensor->type, tensor->shape, 0);
    if (stand_in) {
        wanted.host.name = arena_format(net->memory, "%s.%s", net->layer_name, wanted.host.name);
        LIST_ADD(net->memory, net->parameters, wanted);
        if (wanted.trained)
            net->layers.items[net->layers.count - 1].parameters +=
                graft_shape_count(&tensor->shape);
    }
    return stand_in;
}

graft_node *random_bits(graft_node *seed, graft_node *a, graft_node *b, graft_node *c, int stream)
{
    if (!seed)
        return NULL;
    graft_node *counter[] = {a, b, c, graft_constant(seed->graph, GRAFT_INT32, stream)};
    graft_node *key[] = {graft_slice(seed, 0, 0, 1, 1), graft_slice(seed, 0, 1, 2, 1)};
    return graft_philox(counter, key, 0);
}

graft_node *network_apply(network *net, const call *layers, graft_node *x)
{
    graft_graph *graph = net->graph;
    const char *outer = net->layer_name;
    for (int index = 0; layers && x; layers = layers->next, index++) {
        const layer_kind *kind = (const layer_kind *)layers->kind;
        const char *name =
            arena_format(&graph->memory, "%s%s%d", outer ? outer : "", outer ? "." : "", index);
        graph->label =
            name ? arena_format(&graph->memory, "%s %s", name, kind->signature.name) : NULL;
        if (!graph->label)
            return graph_fail_memory(graph);
        net->layer_name = name;
        int info = net->arrays
                       ? -1
                       : LIST_ADD(net->memory, net->layers,
                                  (graft_layer_info){.name = arena_format(net->memory, "%s", name),
                                                     .text = layers->text});
        graft_node *y = kind->build(net, layers, x);
        if (!y && !net->blamed)
            error_prefix(&graph->error, "layer %s, %s, on samples of shape %s", name, layers->text,
                         shape_phrase(shape_rest(x->shape)).chars);
        net->blamed = !y;
        if (y && info >= 0)
            net->layers.items[info].output = shape_rest(y->shape);
        net->logits = kind->squashes ? x : y;
        x = y;
    }
    net->layer_name = outer;
    return x;
}
