#include "nn/layer.h"

#include "plugin/device.h"

#include <math.h>

static const call_table *const parts[] = {&dense_layers,       &window_layers, &sequence_layers,
                                          &normalising_layers, &noise_layers,  &shape_layers,
                                          &activation_layers};
const call_table layer_table = {"layer", .count = LENGTH(parts), .parts = parts};

graft_node *network_parameter(network *net, parameter wanted, graft_array **array)
{
    graft_array *own = net->arrays ? net->arrays[net->parameter_count] : NULL;
    graft_tensor *tensor = &wanted.host.tensor;
    net->parameter_count++;
    if (array)
        *array = own;
    if (own && !shape_equal(own->view.shape, tensor->shape))
        return graph_fail(net->graph, "they need a \"%s\" of shape %s, but it has %s",
                          wanted.host.name, shape_phrase(tensor->shape).chars,
                          shape_phrase(own->view.shape).chars);
    if (own)
        return graft_input(net->graph, own);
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

static bool names_parameter(const char *name, size_t length, const parameter *candidate)
{
    const char *whole = candidate->host.name;
    return candidate->trained && !strncmp(whole, name, length) &&
           (!whole[length] || whole[length] == '.');
}

bool parameters_freeze(parameter *parameters, int count, const char *names, graft_error *error)
{
    static const char separators[] = ", \t\r\n";
    /* The first pass only checks, so that a bad name changes nothing. */
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; pass && i < count; i++)
            parameters[i].frozen = false;
        for (const char *at = names ? names : ""; *(at += strspn(at, separators));) {
            size_t length = strcspn(at, separators);
            bool found = false;
            for (int i = 0; i < count; i++) {
                bool named = names_parameter(at, length, &parameters[i]);
                parameters[i].frozen |= named && pass;
                found |= named;
            }
            if (!found)
                return FAIL(error, GRAFT_INVALID,
                            "cannot freeze \"%.*s\": it names no weights, nor a layer that has any",
                            (int)length, at);
            at += length;
        }
    }
    return true;
}

graft_node *random_bits(graft_node *seed, graft_node *a, graft_node *b, graft_node *c, int stream)
{
    if (!seed)
        return NULL;
    graft_node *counter[] = {a, b, c, graft_constant(seed->graph, GRAFT_INT32, stream)};
    graft_node *key[] = {graft_slice(seed, 0, 0, 1, 1), graft_slice(seed, 0, 1, 2, 1)};
    return graft_philox(counter, key, 0);
}

/* An imported model may have folded another axis into that of the samples. */
graft_node *network_places(const network *net, graft_node *positions)
{
    if (!positions || !net->first_sample)
        return positions;
    const int64_t first = net->first_sample * positions->shape.sizes[0] / net->sample_count;
    return graft_shift(positions, (double)first);
}

graft_node *random_event(graft_node *bits, double chance)
{
    if (bits && chance >= 1)
        return node_filled(bits->graph, GRAFT_INT32, bits->shape, 1);
    return graft_less(bits, node_like(bits, floor(chance * 0x1p32)));
}

graft_node *network_apply(network *net, const call *layers, graft_node *x)
{
    graft_graph *graph = net->graph;
    const char *outer = net->layer_name;
    net->input = net->input ? net->input : x;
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
        if (!y && !net->blamed && kind->role != LAYER_IMPORTED)
            error_prefix(&graph->error, "layer %s, %s, on samples of shape %s", name, layers->text,
                         shape_phrase(shape_rest(x->shape)).chars);
        net->blamed = !y;
        if (y && info >= 0)
            net->layers.items[info].output = shape_rest(y->shape);
        if (y && net->observe)
            net->observe(net, layers, name, x, y);
        if (kind->role != LAYER_IMPORTED)
            net->logits = kind->role == LAYER_ACTIVATES ? node_logits(y) : y;
        if (kind->role != LAYER_PASSES)
            net->activated = kind->role == LAYER_ACTIVATES;
        x = y;
    }
    net->layer_name = outer;
    return x;
}
