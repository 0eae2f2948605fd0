/* The layers that ONNX has operators for, beyond those that show in the nodes. A writer that
 * returns NULL leaves its layer to be translated node by node. */
#include "onnx/export.h"

#include "onnx/operation.h"

static double argument(const applied *use, const char *name)
{
    const signature *kind = use->layer->kind;
    return call_number(use->layer, FIND_NAME("", name, kind->arguments, NULL));
}

static int parameter_index(exporter *out, const applied *use, const char *name)
{
    const parameter_list *all = &out->model->state->parameters;
    return find_name("", arena_format(out->memory, "%s.%s", use->name, name), all->items,
                     (size_t)all->count, sizeof *all->items, NULL);
}

static const char *weights(exporter *out, const applied *use, const char *name)
{
    const int index = parameter_index(out, use, name);
    return write_parameter(out, index,
                           out->model->state->parameters.items[index].host.tensor.shape);
}

static const char *input(exporter *out, const applied *use)
{
    return write_as(out, use->x, use->x->shape);
}

static const char *with_alpha(exporter *out, const applied *use, const char *type)
{
    Onnx__NodeProto *node = WRITE(out, type, input(out, use));
    attribute_number(out->memory, node, "alpha", call_number(use->layer, 0));
    return node->name;
}

static const char *leaky_relu(exporter *out, const applied *use)
{
    return with_alpha(out, use, "LeakyRelu");
}

static const char *elu(exporter *out, const applied *use)
{
    return with_alpha(out, use, "Elu");
}

static const char *clip(exporter *out, const applied *use)
{
    const double cap = use->layer->kind->arguments->name ? argument(use, "cap") : 6;
    const char *x = input(out, use);
    const char *lowest = write_number(out, 0);
    return WRITE(out, "Clip", x, lowest, write_number(out, cap))->name;
}

static const char *softplus(exporter *out, const applied *use)
{
    return argument(use, "beta") == 1 ? WRITE(out, "Softplus", input(out, use))->name : NULL;
}

static const char *batch_norm(exporter *out, const applied *use)
{
    static const char *const names[] = {"weight", "bias", "running_mean", "running_var"};
    const char *inputs[LENGTH(names) + 2] = {input(out, use)};
    for (size_t i = 0; i < LENGTH(names); i++)
        inputs[i + 1] = weights(out, use, names[i]);
    Onnx__NodeProto *node = write_node(out, "BatchNormalization", inputs);
    attribute_number(out->memory, node, "epsilon", argument(use, "eps"));
    attribute_number(out->memory, node, "momentum", 1 - argument(use, "momentum"));
    return node->name;
}

static const char *layer_norm(exporter *out, const applied *use)
{
    const char *gain = weights(out, use, "weight");
    const char *bias = weights(out, use, "bias");
    Onnx__NodeProto *node = WRITE(out, "LayerNormalization", input(out, use), gain, bias);
    attribute_number(out->memory, node, "epsilon", argument(use, "eps"));
    attribute_whole(out->memory, node, "axis", -(int64_t)argument(use, "axes"));
    return node->name;
}

/* ONNX centres an even window the other way, and runtimes take only pictures and positive terms. */
static const char *lrn(exporter *out, const applied *use)
{
    const int64_t size = (int64_t)argument(use, "size");
    if (size % 2 == 0 || use->x->shape.rank != 4 ||
        argument(use, "alpha") * argument(use, "beta") == 0)
        return NULL;
    Onnx__NodeProto *node = WRITE(out, "LRN", input(out, use));
    attribute_whole(out->memory, node, "size", size);
    attribute_number(out->memory, node, "alpha", argument(use, "alpha"));
    attribute_number(out->memory, node, "beta", argument(use, "beta"));
    attribute_number(out->memory, node, "bias", argument(use, "k"));
    return node->name;
}

static const graft_node *command_below(const graft_node *node)
{
    while (node->kind->role != NODE_COMMAND)
        node = node->inputs[0];
    return node;
}

/* Its nodes pool before an earlier bias and relu, which would hide those from a runtime's fusion.
 */
static const char *max_pool(exporter *out, const applied *use)
{
    return write_pool(out, "MaxPool", use->x, command_below(use->y), use->y->shape)->name;
}

/* What a partial window overhangs is written as padding, which must then not count. */
static const char *avg_pool(exporter *out, const applied *use)
{
    const graft_node *command = command_below(use->y);
    const int32_t *pad = command->attributes.window.pad;
    const bool counts_pad = argument(use, "count_include_pad") != 0 && (pad[0] || pad[1] || pad[2]);
    if (counts_pad && argument(use, "ceil") != 0)
        return NULL;
    Onnx__NodeProto *node = write_pool(out, "AveragePool", use->x, command, use->y->shape);
    attribute_whole(out->memory, node, "count_include_pad", counts_pad);
    return node->name;
}

static const char *global_avg_pool(exporter *out, const applied *use)
{
    return WRITE(out, "Flatten", WRITE(out, "GlobalAveragePool", input(out, use))->name)->name;
}

/* One direction of the named tensors, end to end, with each one's gates in ONNX's order. */
static const char *regated(exporter *out, const applied *use, const char *name,
                           const char *const parts[2], const char *order)
{
    const size_t gates = strlen(order);
    graft_shape shape = {0};
    span values = {0};
    char *to = NULL;
    for (int part = 0; part < 2 && parts[part]; part++) {
        const int index = parameter_index(out, use, parts[part]);
        if (index < 0)
            return NULL;
        const graft_tensor *tensor = &out->model->state->parameters.items[index].host.tensor;
        const size_t bytes = tensor_bytes(tensor) / gates;
        if (!part) {
            shape = shape_prepend(1, tensor->shape);
            shape.sizes[1] *= parts[1] ? 2 : 1;
            values.bytes = (size_t)graft_shape_count(&shape) * sizeof(float);
            values.data = to = ARENA_NEW(out->memory, char, values.bytes);
        }
        for (size_t gate = 0; gate < gates; gate++, to += bytes)
            memcpy(to, (const char *)tensor->values + (size_t)(order[gate] - '0') * bytes, bytes);
    }
    return initializer_add(out->memory, out->graph,
                           arena_format(out->memory, "%s.%s", use->name, name), ELEMENT_FLOAT,
                           shape, values)
        ->name;
}

static const char *recurrent(exporter *out, const applied *use)
{
    const bool is_lstm = !strcmp(use->layer->kind->name, "lstm");
    const char *order = is_lstm ? "0312" : "102";
    const char *inward = regated(out, use, "W", (const char *[]){"weight_ih_l0", NULL}, order);
    const char *looped = regated(out, use, "R", (const char *[]){"weight_hh_l0", NULL}, order);
    const char *biases =
        regated(out, use, "B", (const char *[]){"bias_ih_l0", "bias_hh_l0"}, order);
    Onnx__NodeProto *node =
        WRITE(out, is_lstm ? "LSTM" : "GRU", write_transpose(out, input(out, use), 3, 0, 1), inward,
              looped, biases);
    attribute_whole(out->memory, node, "hidden_size", (int64_t)argument(use, "units"));
    if (!is_lstm)
        attribute_whole(out->memory, node, "linear_before_reset", 1);
    const bool last = argument(use, "last") != 0;
    if (last) {
        node->output[0] = "";
        FIELD_ADD(out->memory, node, output, node->name);
    }
    const char *y = WRITE(out, "Squeeze", node->name, write_list(out, &(int64_t){!last}, 1))->name;
    return last ? y : write_transpose(out, y, 3, 0, 1);
}

void write_layer(exporter *out, const applied *layer)
{
    static const struct {
        const char *name;
        const char *(*write)(exporter *out, const applied *use);
    } writers[] = {
        {"avg_pool", avg_pool},
        {"batch_norm", batch_norm},
        {"clipped_relu", clip},
        {"elu", elu},
        {"global_avg_pool", global_avg_pool},
        {"gru", recurrent},
        {"layer_norm", layer_norm},
        {"leaky_relu", leaky_relu},
        {"lrn", lrn},
        {"lstm", recurrent},
        {"max_pool", max_pool},
        {"relu6", clip},
        {"softplus", softplus},
    };
    const int found = FIND_NAME("", layer->layer->kind->name, writers, NULL);
    out->layer = layer;
    out->prefix = layer->name;
    const char *name =
        found < 0 || out->nodes[layer->y->id].name ? NULL : writers[found].write(out, layer);
    if (name)
        out->nodes[layer->y->id] = (written){name, layer->y->shape};
    else
        write_nodes(out, layer->y);
}
