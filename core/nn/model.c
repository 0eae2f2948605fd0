#include "nn/model.h"

#include <stdlib.h>

graft_model *graft_model_parse(const char *layers, graft_error *error)
{
    PLAIN_FLOATS;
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

void model_evict(graft_model *model)
{
    if (model->resident)
        model->evict(model->resident);
    model->resident = NULL;
}

void model_adopt(graft_model *model, model_state *state)
{
    model_evict(model);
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

bool graft_model_knows_targets(const graft_model *model)
{
    return model && model->state && !model->state->undecided;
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
    state->activated = net.activated;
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
        state->graph = model->graph;
        state->info = (graft_model_info){.layers = model->layers, .input = input};
    }
    bool done = state && run.graph && arena_guard(&state->memory, size_layers, &run, error);
    graft_graph_free(run.graph);
    if (done)
        return state;
    state_free(state);
    return NULL;
}

void state_settle(model_state *state, const loss_kind *loss, int64_t labels)
{
    graft_model_info *info = &state->info;
    state->loss = loss;
    info->loss = loss->name;
    info->probabilities = loss->takes_logits;
    info->labels = labels;
    info->classifies = labels > 0;
    info->classes = labels ? max64(2, graft_shape_count(&info->output) / labels) : 0;
    info->class_names = labels && info->targets.count && info->targets.items->category_count
                            ? info->targets.items->categories
                            : NULL;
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

static bool upload_vector(graft_array **array, size_t count, const double *numbers,
                          graft_device *device, graft_error *error)
{
    if (count < 2)
        return true;
    float *values = allocate(count, sizeof *values, error);
    for (size_t i = 0; values && i < count; i++)
        values[i] = (float)numbers[i];
    *array = values
                 ? graft_array_create(
                       device, &(graft_array_params){GRAFT_SHAPE((int64_t)count), .values = values},
                       error)
                 : NULL;
    free(values);
    return *array;
}

static bool upload_scaling(graft_array **pair, const graft_scaling *scaling, graft_device *device,
                           graft_error *error)
{
    return upload_vector(&pair[0], scaling->count, scaling->offsets, device, error) &&
           upload_vector(&pair[1], scaling->count, scaling->ranges, device, error);
}

graft_array **state_upload(const model_state *state, const model_state *source,
                           graft_device *device, graft_error *error)
{
    const int count = state->parameters.count;
    graft_array **arrays = allocate((size_t)state_array_count(state), sizeof(graft_array *), error);
    bool done = arrays;
    for (int i = 0; done && i < count; i++) {
        const parameter *next = &state->parameters.items[i];
        arrays[i] = graft_array_create(
            device,
            &(graft_array_params){next->host.tensor.shape, next->host.tensor.type, next->layout,
                                  source ? source->parameters.items[i].host.tensor.values : NULL},
            error);
        done = arrays[i] || FAIL_AT(error, "the weights \"%s\"", next->host.name);
    }
    if (done &&
        upload_scaling(arrays + count + INPUT_OFFSETS, &state->info.input_scale, device, error) &&
        upload_scaling(arrays + count + TARGET_OFFSETS, &state->info.target_scale, device, error))
        return arrays;
    arrays_free(arrays, state_array_count(state));
    return NULL;
}

/* A scaling's offsets or ranges, to broadcast over a batch like x. */
static graft_node *scaling_term(const graft_scaling *scaling, const double *numbers,
                                graft_array *array, const graft_node *x)
{
    if (!x || !array)
        return node_like(x, *numbers);
    graft_shape shape = {x->shape.rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    shape.sizes[1 + scaling->axis] = (int64_t)scaling->count;
    return graft_reshape(graft_input(x->graph, array), shape);
}

static graft_node *apply_scaling(const graft_scaling *scaling, graft_array *const *pair,
                                 graft_node *x)
{
    if (!scaling->count)
        return x;
    return graft_divide(graft_subtract(x, scaling_term(scaling, scaling->offsets, pair[0], x)),
                        scaling_term(scaling, scaling->ranges, pair[1], x));
}

static graft_node *undo_scaling(const graft_scaling *scaling, graft_array *const *pair,
                                graft_node *x)
{
    if (!scaling->count)
        return x;
    return graft_add(graft_multiply(x, scaling_term(scaling, scaling->ranges, pair[1], x)),
                     scaling_term(scaling, scaling->offsets, pair[0], x));
}

forward_pass state_forward(const model_state *state, network *net, graft_node *inputs)
{
    const graft_model_info *info = &state->info;
    graft_array *const *scalings = net->arrays + state->parameters.count;
    const int64_t batch = graft_node_shape(inputs).sizes[0];
    const graft_shape shape = shape_prepend(batch, info->input);
    graft_node *x = graft_cast(inputs, GRAFT_FLOAT32);
    /* One scale for all values fuses with whatever made the flat batch. */
    x = apply_scaling(&info->input_scale, scalings + INPUT_OFFSETS,
                      info->input_scale.count > 1 ? graft_reshape(x, shape) : x);
    graft_node *y = network_apply(net, state->calls, graft_reshape(x, shape));
    graft_shape rows = GRAFT_SHAPE(batch, graft_shape_count(&info->output));
    net->graph->label = state->loss->name;
    forward_pass pass = {graft_reshape(y, rows), graft_reshape(y ? net->logits : NULL, rows),
                         .scalings = scalings};
    pass.numbers = undo_scaling(&info->target_scale, scalings + TARGET_OFFSETS, pass.outputs);
    return pass;
}

graft_node *state_losses(const model_state *state, forward_pass pass, graft_node *targets)
{
    return loss_apply(state->loss, state->loss->takes_logits ? pass.logits : pass.numbers,
                      graft_cast(targets, state->info.classifies ? GRAFT_INT32 : GRAFT_FLOAT32));
}

graft_node *state_objective(const model_state *state, forward_pass pass, graft_node *targets)
{
    pass.numbers = pass.outputs;
    if (state->info.target_scale.count)
        targets = apply_scaling(&state->info.target_scale, pass.scalings + TARGET_OFFSETS,
                                graft_cast(targets, GRAFT_FLOAT32));
    return state_losses(state, pass, targets);
}
