#include "nn/model.h"

#include <stdlib.h>

graft_model *graft_model_parse(const char *layers, graft_error *error)
{
    graft_model *model = allocate(1, sizeof *model, error);
    if (!model)
        return NULL;
    model->calls = calls_parse(&model->memory, &layer_table, layers, error);
    model->layers = model->calls ? arena_format(&model->memory, "%s", layers) : NULL;
    if (model->layers)
        return model;
    if (model->calls)
        (void)FAIL_MEMORY(error);
    graft_model_free(model);
    return NULL;
}

void model_adopt(graft_model *model, model_state *state)
{
    if (model->resident)
        model->evict(model->resident);
    model->resident = NULL;
    state_free(model->state);
    model->state = state;
}

void graft_model_free(graft_model *model)
{
    if (!model)
        return;
    model_adopt(model, NULL);
    arena_free(&model->memory);
    free(model);
}

const graft_model_info *graft_model_describe(const graft_model *model)
{
    return model && model->state ? &model->state->info : NULL;
}

const graft_tensor *graft_model_tensor(const graft_model *model, const char *name)
{
    for (int i = 0; name && model && model->state && i < model->state->parameters.count; i++)
        if (!strcmp(model->state->parameters.items[i].host.name, name))
            return &model->state->parameters.items[i].host.tensor;
    return NULL;
}

typedef struct dry_run {
    model_state *state;
    graft_graph *graph;
    graft_error *error;
} dry_run;

static bool size_layers(void *context)
{
    const dry_run *run = context;
    model_state *state = run->state;
    network net = {.graph = run->graph, .memory = &state->memory};
    graft_node *x = node_filled(run->graph, GRAFT_FLOAT32, shape_prepend(1, state->info.input), 0);
    graft_node *y = network_apply(&net, state->calls, x);
    if (!graft_graph_check(run->graph, run->error) || !y)
        return false;
    state->parameters = net.parameters;
    state->info.output = shape_rest(y->shape);
    state->info.layer_infos = net.layers.items;
    state->info.layer_count = (size_t)net.layers.count;
    for (int i = 0; i < net.layers.count; i++)
        state->info.parameters += net.layers.items[i].parameters;
    return true;
}

model_state *state_create(const graft_model *model, graft_shape input, graft_error *error)
{
    model_state *state = allocate(1, sizeof *state, error);
    dry_run run = {state, graft_graph_create(error), error};
    if (state) {
        state->calls = model->calls;
        state->info = (graft_model_info){.layers = model->layers, .input = input, .input_range = 1};
    }
    bool done = state && run.graph && arena_guard(&state->memory, size_layers, &run, error);
    graft_graph_free(run.graph);
    if (done)
        return state;
    state_free(state);
    return NULL;
}

void state_free(model_state *state)
{
    if (state)
        arena_free(&state->memory);
    free(state);
}

bool state_allocate(model_state *state, graft_error *error)
{
    for (int i = 0; i < state->parameters.count; i++) {
        named_tensor *host = &state->parameters.items[i].host;
        if (!host->tensor.values)
            host->tensor.values = arena_allocate(&state->memory, tensor_bytes(&host->tensor), 1);
        if (!host->tensor.values)
            return FAIL(error, GRAFT_OUT_OF_MEMORY,
                        "out of host memory: \"%s\" of shape %s needs %s", host->name,
                        shape_phrase(host->tensor.shape).chars,
                        bytes_phrase(tensor_bytes(&host->tensor)).chars);
    }
    return true;
}

void arrays_free(graft_array **arrays, int count)
{
    for (int i = 0; arrays && i < count; i++)
        graft_array_free(arrays[i]);
    free(arrays);
}

graft_array **state_upload(const model_state *state, const model_state *source,
                           graft_device *device, graft_error *error)
{
    graft_array **arrays = allocate((size_t)state->parameters.count, sizeof(graft_array *), error);
    for (int i = 0; arrays && i < state->parameters.count; i++) {
        const parameter *next = &state->parameters.items[i];
        arrays[i] = graft_array_create(
            device,
            &(graft_array_params){next->host.tensor.shape, next->host.tensor.type, next->layout,
                                  source ? source->parameters.items[i].host.tensor.values : NULL},
            error);
        if (!arrays[i]) {
            error_prefix(error, "the weights \"%s\"", next->host.name);
            arrays_free(arrays, i);
            return NULL;
        }
    }
    return arrays;
}

forward_pass state_forward(const model_state *state, network *net, graft_node *inputs)
{
    const graft_model_info *info = &state->info;
    int64_t batch = graft_node_shape(inputs).sizes[0];
    graft_node *x = graft_cast(inputs, GRAFT_FLOAT32);
    x = graft_divide(graft_subtract(x, node_like(x, info->input_offset)),
                     node_like(x, info->input_range));
    graft_node *y =
        network_apply(net, state->calls, graft_reshape(x, shape_prepend(batch, info->input)));
    graft_shape rows = GRAFT_SHAPE(batch, graft_shape_count(&info->output));
    net->graph->label = state->loss->name;
    return (forward_pass){graft_reshape(y, rows), graft_reshape(y ? net->logits : NULL, rows)};
}

graft_node *state_losses(const model_state *state, forward_pass pass, graft_node *targets)
{
    targets = graft_cast(targets, state->info.classifies ? GRAFT_INT32 : GRAFT_FLOAT32);
    if (!pass.outputs || !pass.logits || !targets)
        return NULL;
    return state->loss->build(state->loss->takes_logits ? pass.logits : pass.outputs, targets);
}
