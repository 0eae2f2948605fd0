#include "train/trainer.h"

#include "base/scalar.h"
#include "plugin/device.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

bool scale_parse(const char *scale, double *offset, double *range, graft_error *error)
{
    static const char *const names[] = {"auto", "none", "MIN:MAX"};
    *offset = 0;
    const char *colon = scale ? scan_number(scale, offset) : NULL;
    if (!colon) {
        int found = scale ? FIND_NAME("scale", scale, names, error) : 0;
        *range = found;
        return found == 2
                   ? FAIL(error, GRAFT_INVALID, "put numbers in place of MIN:MAX, such as 0:255")
                   : found >= 0;
    }
    colon += strspn(colon, " ");
    if (*colon != ':' || !parse_number(colon + 1, range, NULL))
        return FAIL(error, GRAFT_INVALID, "the scale \"%s\" is not MIN:MAX, such as 0:255", scale);
    *range -= *offset;
    return (isnormal((float)*range) && isfinite((float)*offset)) ||
           FAIL(error, GRAFT_INVALID, "the scale \"%s\" has no width, or is past float32", scale);
}

static bool fill_defaults(graft_train_params *params, const graft_data *data, graft_error *error)
{
    if (params->batch < 0 || params->epochs < 0 ||
        !(params->lr >= 0 && params->lr <= (double)FLT_MAX))
        return FAIL(error, GRAFT_INVALID,
                    "the batch, the epochs and the learning rate must be positive");
    params->optimizer = params->optimizer ? params->optimizer : "adam";
    params->lr = params->lr != 0 ? params->lr : 0.001;
    params->batch = min64(params->batch ? params->batch : 128, data_count(data));
    params->epochs = params->epochs ? params->epochs : 10;
    return params->epochs <= INT32_MAX / divide_up(data_count(data), params->batch) ||
           FAIL(error, GRAFT_INVALID, "a run can take at most 2^31 steps");
}

/* "auto" keeps what an already trained model has. */
static bool choose_scale_and_loss(trainer *run, const model_state *old, graft_error *error)
{
    model_state *state = run->state;
    graft_model_info *info = &state->info;
    if (!scale_parse(run->params.scale, &info->input_offset, &info->input_range, error) ||
        !loss_find(run->params.loss, &state->loss, error))
        return false;
    if (info->input_range == 0) {
        info->input_offset = old ? old->info.input_offset : 0;
        info->input_range = old                                            ? old->info.input_range
                            : run->data->inputs.tensor.type == GRAFT_UINT8 ? 255
                                                                           : 1;
    }
    info->classifies =
        data_holds_classes(run->data, info->output) || (state->loss && state->loss->takes_logits);
    if (!state->loss)
        state->loss = old && old->info.classifies == info->classifies
                          ? old->loss
                          : loss_default(info->classifies);
    info->loss = state->loss->name;
    return true;
}

static bool check_data(const graft_data *data, const graft_model_info *info, graft_error *error)
{
    return !data || (data_check_inputs(data, info, error) && data_check_targets(data, info, error));
}

static bool read_init(model_state *state, const char *path, graft_error *error)
{
    safetensors file;
    bool done = safetensors_open(&file, path, error) && state_read(state, &file, error);
    safetensors_close(&file);
    return done;
}

/* One exact conversion and one product, so that every backend gets the same bits. */
static graft_node *starting_values(graft_graph *graph, graft_node *seed, const parameter *wanted,
                                   int index)
{
    const graft_tensor *tensor = &wanted->host.tensor;
    if (wanted->spread == 0)
        return node_filled(graph, tensor->type, tensor->shape, wanted->initial);
    graft_node *zero = graft_constant(graph, GRAFT_INT32, 0);
    graft_node *bits = random_bits(seed, graft_range(graph, tensor->shape),
                                   graft_shift(zero, index), zero, STREAM_WEIGHTS);
    graft_node *steps = graft_apply(GRAFT_OP_SHIFT_RIGHT, graft_cast(bits, GRAFT_INT32),
                                    graft_shift(zero, 8), NULL);
    return graft_scale(graft_cast(steps, GRAFT_FLOAT32), wanted->spread * 0x1p-23);
}

static bool initialise(trainer *run, graft_error *error)
{
    graft_graph *graph = graft_graph_create(error);
    if (!graph)
        return false;
    for (int i = 0; i < run->weight_count; i++)
        graft_assign(run->weights[i], starting_values(graph, graft_input(graph, run->seed),
                                                      &run->state->parameters.items[i], i));
    graft_program *program = graft_program_create(run->device, graph, NULL, error);
    bool done =
        program && graft_program_run(program, 1, error) && graft_device_wait(run->device, error);
    graft_program_free(program);
    graft_graph_free(graph);
    return done;
}

static bool create(trainer *run, graft_array **array, graft_type type, graft_shape shape,
                   const void *values, graft_error *error)
{
    *array = graft_array_create(
        run->device, &(graft_array_params){.shape = shape, .type = type, .values = values}, error);
    return *array;
}

static bool upload_column(trainer *run, graft_array **array, const data_part *values,
                          graft_error *error)
{
    return create(run, array, values->tensor.type,
                  GRAFT_SHAPE(data_count(run->data), sample_width(&values->tensor)),
                  values->tensor.values, error) ||
           FAIL_AT(error, "%s", values->name);
}

static bool create_arrays(trainer *run, const model_state *source, graft_error *error)
{
    const graft_shape scalar = {0};
    const uint32_t seed[] = {(uint32_t)run->params.seed, (uint32_t)(run->params.seed >> 32)};
    const float rate = (float)run->params.lr;
    run->host_order = allocate((size_t)data_count(run->data), sizeof(int32_t), error);
    run->host_losses = allocate((size_t)run->params.batch, sizeof(float), error);
    run->weight_count = run->state->parameters.count;
    run->weights = run->host_order && run->host_losses
                       ? state_upload(run->state, source, run->device, error)
                       : NULL;
    return run->weights && upload_column(run, &run->inputs, &run->data->inputs, error) &&
           upload_column(run, &run->targets, &run->data->targets, error) &&
           create(run, &run->order, GRAFT_INT32, GRAFT_SHAPE(data_count(run->data), 1), NULL,
                  error) &&
           create(run, &run->cursor, GRAFT_INT32, scalar, NULL, error) &&
           create(run, &run->step, GRAFT_INT32, scalar, NULL, error) &&
           create(run, &run->rate, GRAFT_FLOAT32, scalar, &rate, error) &&
           create(run, &run->seed, GRAFT_UINT32, GRAFT_SHAPE(2), seed, error) &&
           (source || initialise(run, error));
}

/* The indices have the batch's full shape, so both look-ups fuse into one expression. */
static graft_node *take_batch(const trainer *run, graft_graph *graph, graft_array *source,
                              int64_t batch)
{
    graft_shape shape = GRAFT_SHAPE(batch, source->view.shape.sizes[1]);
    graft_node *places =
        graft_add(node_positions(graph, shape, 0), graft_input(graph, run->cursor));
    return graft_gather(graft_input(graph, source), 0,
                        graft_gather(graft_input(graph, run->order), 0, places));
}

static void add_updates(const trainer *run, const network *net, graft_node *loss)
{
    graft_graph *graph = net->graph;
    graft_node **sources =
        ARENA_NEW(&graph->memory, graft_node *, (size_t)run->weight_count * 2 + 1);
    if (!sources) {
        graph_fail_memory(graph);
        return;
    }
    size_t count = 0;
    for (int i = 0; i < run->weight_count; i++)
        if (run->state->parameters.items[i].trained)
            sources[count++] = graft_input(graph, run->weights[i]);
    if (!count)
        graph_fail(graph, "the layers have no weights to train");
    graft_node **gradients = sources + count;
    graft_gradients(loss, count, sources, gradients);
    graph->label = "optimizer";
    for (size_t i = 0; i < count && gradients[i]; i++)
        graft_optimizer_update(run->optimizer, sources[i]->attributes.array, gradients[i],
                               graft_input(graph, run->rate), net->step);
}

static bool create_stepper(trainer *run, stepper *out, int64_t batch, graft_error *error)
{
    out->batch = batch;
    graft_graph *graph =
        create(run, &out->losses, GRAFT_FLOAT32, GRAFT_SHAPE(batch, 1), NULL, error)
            ? graft_graph_create(error)
            : NULL;
    if (!graph)
        return false;
    graph->label = "batch";
    network net = {.graph = graph,
                   .arrays = run->weights,
                   .seed = graft_input(graph, run->seed),
                   .step = graft_input(graph, run->step)};
    graft_node *inputs = take_batch(run, graph, run->inputs, batch);
    graft_node *targets = take_batch(run, graph, run->targets, batch);
    graft_assign(run->cursor, graft_shift(graft_input(graph, run->cursor), (double)batch));
    graft_assign(run->step, graft_shift(net.step, 1));
    graft_node *losses = state_losses(run->state, state_forward(run->state, &net, inputs), targets);
    graft_assign(out->losses, graft_add(graft_input(graph, out->losses), losses));
    add_updates(run, &net, graft_scale(losses, 1 / (double)batch));
    out->program = graft_program_create(run->device, graph, NULL, error);
    graft_graph_free(graph);
    return out->program;
}

bool trainer_prepare(trainer *run, graft_device *device, const graft_model *model,
                     const graft_data *data, const graft_train_params *params, graft_error *error)
{
    *run = (trainer){
        .device = device, .data = data, .params = params ? *params : (graft_train_params){0}};
    if (!model || !data)
        return FAIL(error, GRAFT_INVALID, "training needs a model and data");
    params = &run->params;
    if (!device_usable(device, error) || !fill_defaults(&run->params, data, error))
        return false;
    const model_state *old = model->state;
    run->optimizer = graft_optimizer_parse(params->optimizer, error);
    run->state =
        run->optimizer
            ? state_create(model, old ? old->info.input : shape_rest(data->inputs.tensor.shape),
                           error)
            : NULL;
    if (!run->state || !choose_scale_and_loss(run, old, error) ||
        !check_data(data, &run->state->info, error) ||
        !check_data(params->test, &run->state->info, error) ||
        (params->init && !read_init(run->state, params->init, error)))
        return false;
    int64_t left_over = data_count(data) % params->batch;
    if (!create_arrays(run, params->init ? run->state : old, error) ||
        !state_allocate(run->state, error) ||
        !create_stepper(run, &run->whole, params->batch, error) ||
        (left_over && !create_stepper(run, &run->last, left_over, error)))
        return false;
    run->tester = params->test
                      ? evaluator_create(device, run->state, run->weights, params->test, error)
                      : NULL;
    return run->tester || !params->test;
}

void trainer_free(trainer *run)
{
    predictor_free(run->tester);
    graft_program_free(run->whole.program);
    graft_program_free(run->last.program);
    graft_array *arrays[] = {run->inputs, run->targets,      run->order,
                             run->cursor, run->step,         run->rate,
                             run->seed,   run->whole.losses, run->last.losses};
    for (size_t i = 0; i < LENGTH(arrays); i++)
        graft_array_free(arrays[i]);
    arrays_free(run->weights, run->weight_count);
    graft_optimizer_free(run->optimizer);
    state_free(run->state);
    free(run->host_order);
    free(run->host_losses);
}

/* Fisher and Yates's shuffle. It depends on the seed and the epoch alone. */
bool trainer_rewind(trainer *run, int64_t epoch, graft_error *error)
{
    int32_t *order = run->host_order;
    const uint64_t seed = run->params.seed;
    const uint32_t count = (uint32_t)data_count(run->data);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t bits = philox(i, 0, (uint32_t)epoch, STREAM_SHUFFLE, (uint32_t)seed,
                               (uint32_t)(seed >> 32), 0);
        uint32_t other = run->params.no_shuffle ? i : MULTIPLY_HIGH(bits, i + 1);
        order[i] = order[other];
        order[other] = (int32_t)i;
    }
    return graft_array_write(run->order, order, count * sizeof *order, error) &&
           graft_array_write(run->cursor, &(int32_t){0}, sizeof(int32_t), error);
}
