#include "train/trainer.h"

#include "graph/repeat.h"
#include "plugin/device.h"
#include "train/augment.h"
#include "train/checkpoint.h"
#include "train/parallel.h"
#include "train/recipe.h"
#include "train/settings.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { LARGEST_CHUNK_BYTES = 16 << 20, CHUNK_SHRINKING = 2, FEWEST_CHUNKS = 4 };

/* Both parts keep the file's order. */
static bool split_rows(trainer *run, int64_t count, selection *held, graft_error *error)
{
    *held = (selection){0};
    run->training = (selection){NULL, count};
    if (run->params.validation == 0)
        return true;
    const int64_t wanted = llround(run->params.validation * (double)count);
    if (wanted < 1 || wanted == count)
        return FAIL(error, GRAFT_INVALID,
                    "\"validation\" would hold out %" PRId64 " of the %" PRId64 " samples", wanted,
                    count);
    int32_t *ranks = ARENA_NEW(&run->memory, int32_t, count);
    int32_t *rows = ARENA_NEW(&run->memory, int32_t, count);
    if (!ranks || !rows)
        return FAIL_MEMORY(error);
    shuffle(ranks, count, run->params.seed, UINT32_MAX);
    *held = (selection){rows, 0};
    run->training = (selection){rows + wanted, 0};
    for (int32_t row = 0; row < count; row++)
        rows[ranks[row] < wanted ? held->count++ : wanted + run->training.count++] = row;
    return true;
}

static bool read_init(model_state *state, const char *path, graft_error *error)
{
    safetensors file;
    bool done = safetensors_open(&file, path, error) && state_read(state, &file, error);
    safetensors_close(&file);
    return done;
}

static bool check_outputs(const graft_train_params *params, graft_error *error)
{
    const char *paths[] = {params->checkpoint, params->history, params->plot};
    for (size_t i = 0; i < LENGTH(paths); i++)
        if (paths[i] && !graft_file_check_output(paths[i], NULL, 0, error))
            return false;
    return true;
}

static bool prepare_samples(trainer *run, const graft_model *model, const model_state *old,
                            const graft_data *data, graft_error *error)
{
    const graft_data *test = run->params.test;
    selection held;
    return split_rows(run, data_count(data), &held, error) &&
           recipe_follow(&(recipe){model, old, data, run->training, &run->params, run->device},
                         &run->state, &run->all, error) &&
           (!held.count || samples_copy(&run->validation.set, &run->all, held, error)) &&
           (!test || (samples_encode_inputs(&run->test.set, run->state, test, run->device, error) &&
                      samples_encode_targets(&run->test.set, run->state, test, error)));
}

static bool allocate_best(trainer *run, graft_error *error)
{
    const parameter_list *parameters = &run->state->parameters;
    run->best = ARENA_NEW(&run->memory, void *, parameters->count);
    bool done = run->best;
    for (int i = 0; done && i < parameters->count; i++) {
        run->best[i] =
            arena_allocate(&run->memory, tensor_bytes(&parameters->items[i].host.tensor), 1);
        done = run->best[i];
    }
    return done || FAIL_MEMORY(error);
}

static bool create(trainer *run, graft_array **array, graft_type type, graft_shape shape,
                   const void *values, graft_error *error)
{
    *array = graft_array_create(
        run->device, &(graft_array_params){.shape = shape, .type = type, .values = values}, error);
    return *array;
}

static bool list_trained(trainer *run, graft_error *error)
{
    const parameter_list *parameters = &run->state->parameters;
    run->summed = ARENA_NEW(&run->memory, graft_array *, parameters->count);
    if (!run->summed)
        return FAIL_MEMORY(error);
    for (int i = 0; i < parameters->count; i++)
        if (parameters->items[i].trained && !parameters->items[i].frozen)
            run->summed[run->trained_count++] = run->weights[i];
    return run->trained_count || FAIL(error, GRAFT_INVALID, "the layers have no weights to train%s",
                                      run->params.freeze ? " that are not frozen" : "");
}

network trainer_network(const trainer *run, graft_graph *graph, share part)
{
    return (network){.graph = graph,
                     .arrays = run->weights,
                     .seed = graft_input(graph, run->seed),
                     .step = graft_input(graph, run->step),
                     .first_sample = part.first,
                     .sample_count = part.count};
}

graft_step_params trainer_step_params(const trainer *run, graft_graph *graph)
{
    return (graft_step_params){.rate = graft_input(graph, run->rate),
                               .step = graft_input(graph, run->step),
                               .schedule = run->params.schedule,
                               .epoch_steps = trainer_epoch_steps(run),
                               .total_steps = trainer_epoch_steps(run) * run->params.epochs,
                               .clip = run->params.clip};
}

static void build_step(const trainer *run, const stepper *out, graft_graph *graph)
{
    const model_state *state = run->state;
    const share part = deal(run->rule, out->batch);
    graph->label = "batch";
    network net = trainer_network(run, graph, part);
    graft_node *inputs;
    graft_node *targets;
    feed_take(&run->source, graph, out->batch, &inputs, &targets);
    if (!run->group.ranks)
        graft_assign(run->step, graft_shift(net.step, 1));
    forward_pass pass = state_forward(
        state, &net, augment_apply(&net, run->augmentation, state->info.input, inputs));
    if (run->group.ranks) {
        parallel_contribute(run, part, state_losses(state, pass, targets),
                            state_objective(state, pass, targets));
        return;
    }
    graft_assign(out->losses,
                 graft_add(graft_input(graph, out->losses), state_losses(state, pass, targets)));
    graft_node *loss = graft_scale(state_objective(state, pass, targets), 1 / (double)out->batch);
    const graft_step_params step = trainer_step_params(run, graph);
    graft_optimizer_minimize(run->optimizer, loss, (size_t)run->trained_count, run->summed, &step);
}

/* For up to `count` samples a run. Starting a step on one sample can cost more than the step, so
 * those are joined. */
static bool create_stepper(trainer *run, stepper *out, int64_t count, graft_error *error)
{
    *out = (stepper){min64(run->params.batch, count), 1};
    graft_graph *graph =
        create(run, &out->losses, GRAFT_FLOAT32, GRAFT_SHAPE(out->batch, 1), NULL, error)
            ? graft_graph_create(error)
            : NULL;
    if (!graph)
        return false;
    build_step(run, out, graph);
    if (run->params.batch == 1 && !run->group.ranks)
        out->joined = min64(graph_best_repeat(graph), count);
    graft_graph *joined = out->joined > 1 ? graph_repeat(graph, out->joined, error) : NULL;
    if (joined || out->joined == 1)
        out->program = graft_program_create(run->device, joined ? joined : graph, NULL, error);
    graft_graph_free(joined);
    graft_graph_free(graph);
    return out->program;
}

static bool create_evaluator(trainer *run, held_out *part, graft_error *error)
{
    const share own = deal((dealer){run->group.rank, run->group.count, 1}, part->set.count);
    if (!own.count || own.idle)
        return true;
    part->own = samples_part(&part->set, own.first, own.count);
    part->runner = evaluator_create(run->device, run->state, run->weights, &part->own, error);
    return part->runner;
}

static bool create_weights(trainer *run, const model_state *source, graft_error *error)
{
    const graft_shape scalar = {0};
    const graft_train_params *params = &run->params;
    const uint32_t seed[] = {(uint32_t)params->seed, (uint32_t)(params->seed >> 32)};
    const float rate = (float)params->lr;
    const parameter_list *parameters = &run->state->parameters;
    run->array_count = state_array_count(run->state);
    run->weights = state_upload(run->state, source, run->device, error);
    return run->weights && create(run, &run->step, GRAFT_INT32, scalar, NULL, error) &&
           create(run, &run->rate, GRAFT_FLOAT32, scalar, &rate, error) &&
           create(run, &run->seed, GRAFT_UINT32, GRAFT_SHAPE(2), seed, error) &&
           (source || parameters_initialise(parameters->items, run->weights, parameters->count,
                                            params->initializer, params->seed, error));
}

static void free_programs(trainer *run)
{
    predictor_free(run->validation.runner);
    predictor_free(run->test.runner);
    graft_program_free(run->whole.program);
    graft_program_free(run->last.program);
    graft_array_free(run->whole.losses);
    graft_array_free(run->last.losses);
    feed_free(&run->source);
    run->validation.runner = run->test.runner = NULL;
    run->whole = run->last = (stepper){0};
}

static bool create_programs(trainer *run, int64_t chunk, graft_error *error)
{
    feed *source = &run->source;
    if (!feed_create_shared(source, run->device, &run->all, run->training, &run->params, run->rule,
                            chunk, error) ||
        !create_stepper(run, &run->whole, run->training.count, error))
        return false;
    if (chunk % stepper_samples(&run->whole))
        return FAIL(error, GRAFT_OUT_OF_MEMORY,
                    "the device has no room for chunks of %" PRId64 " samples",
                    stepper_samples(&run->whole));
    const int64_t left_over = run->training.count % stepper_samples(&run->whole);
    if ((left_over && !create_stepper(run, &run->last, left_over, error)) ||
        !create_evaluator(run, &run->validation, error) ||
        !create_evaluator(run, &run->test, error))
        return false;
    source->programs[0] = run->whole.program;
    source->programs[1] = run->last.program;
    /* An empty stream shows whether its chunks fit too. */
    return !chunk || feed_run(source, 0, NULL, NULL, error);
}

/* With all the data on the device if everything then fits, else with ever smaller chunks of it.
 * Some drivers promise more memory than they have, so data that would fill most is never tried. */
static bool fit_on_device(trainer *run, graft_error *error)
{
    const uint64_t bytes = tensor_bytes(&run->all.inputs) + tensor_bytes(&run->all.targets);
    const uint64_t room = graft_device_describe(run->device)->memory;
    const int64_t batch = run->params.batch;
    int64_t steps = min64(max64(1, LARGEST_CHUNK_BYTES / ((int64_t)bytes / run->all.count * batch)),
                          run->training.count / batch / FEWEST_CHUNKS);
    /* A power of two, so that it holds whole runs of joined steps. */
    while (steps & (steps - 1))
        steps &= steps - 1;
    bool streams = steps && room && bytes > room / 4 * 3;
    for (graft_error attempt;; streams = true) {
        if (create_programs(run, streams ? steps * batch : 0, &attempt))
            return true;
        if (attempt.status != GRAFT_OUT_OF_MEMORY || steps <= streams)
            return FAIL(error, attempt.status, "%s", attempt.message);
        free_programs(run);
        steps = streams ? divide_up(steps, CHUNK_SHRINKING) : steps;
    }
}

static bool prepare_host(trainer *run, const graft_model *model, const model_state *old,
                         const graft_data *data, graft_error *error)
{
    const graft_train_params *params = &run->params;
    run->optimizer = graft_optimizer_parse(params->optimizer, error);
    if (!run->optimizer)
        return false;
    if (params->augment)
        run->augmentation = calls_parse(&run->memory, &augment_table, params->augment, error);
    if ((params->augment && !run->augmentation) || !prepare_samples(run, model, old, data, error))
        return false;
    if (!params->batch)
        run->params.batch = default_batch(run->training.count, data->inputs.lines);
    if (params->epochs > INT32_MAX / trainer_epoch_steps(run))
        return FAIL(error, GRAFT_INVALID, "a run can take at most 2^31 steps");
    run->host_losses =
        allocate((size_t)min64(params->batch, run->training.count), sizeof(float), error);
    return run->host_losses &&
           parameters_freeze(run->state->parameters.items, run->state->parameters.count,
                             params->freeze, error);
}

static bool prepare_device(trainer *run, const model_state *start, graft_error *error)
{
    return create_weights(run, start, error) && list_trained(run, error) &&
           state_allocate(run->state, error) &&
           (!run->validation.set.count || allocate_best(run, error)) &&
           (!run->group.ranks || parallel_prepare(run, error)) && fit_on_device(run, error);
}

bool trainer_prepare(trainer *run, team group, graft_device *device, const graft_model *model,
                     const graft_data *data, const graft_train_params *params, graft_error *error)
{
    *run = (trainer){.device = device,
                     .params = params ? *params : (graft_train_params){0},
                     .group = group,
                     .rule = {group.rank, group.count, 1}};
    if (!model || !data)
        return FAIL(error, GRAFT_INVALID, "training needs a model and data");
    if (group.rank)
        run->params.checkpoint = run->params.rescue = run->params.history = run->params.plot = NULL;
    params = &run->params;
    if (!device_usable(device, error) || (params->resume && !checkpoint_open(run, model, error)) ||
        !settings_complete(&run->params, error) || !check_outputs(params, error))
        return false;
    const model_state *old = params->resume ? run->resumed.model->state : model->state;
    const bool inits = params->init && !params->resume;
    if (!prepare_host(run, model, old, data, error) ||
        (inits && !read_init(run->state, params->init, error)))
        return false;
    const model_state *start = inits ? run->state : old;
    return (!group.ranks || parallel_compare(run, start, error)) &&
           prepare_device(run, start, error) && (!params->resume || checkpoint_restore(run, error));
}

uint32_t trainer_fingerprint(trainer *run)
{
    if (!run->fingerprint)
        run->fingerprint = samples_checksum(&run->all);
    return run->fingerprint;
}

void trainer_free(trainer *run)
{
    free_programs(run);
    graft_program_free(run->update);
    buckets_free(run->sums);
    graft_array_free(run->step);
    graft_array_free(run->rate);
    graft_array_free(run->seed);
    arrays_free(run->weights, run->array_count);
    graft_optimizer_free(run->optimizer);
    checkpoint_close(&run->resumed);
    state_free(run->state);
    samples_free(&run->all);
    samples_free(&run->validation.set);
    samples_free(&run->test.set);
    free(run->host_losses);
    free(run->now.past.records.data);
    arena_free(&run->memory);
}

/* The last step's damage shows in no loss, so the weights are checked too. */
bool trainer_download(trainer *run, void **values, graft_error *error)
{
    for (int i = 0; i < run->state->parameters.count; i++) {
        named_tensor host = run->state->parameters.items[i].host;
        host.tensor.values = values ? values[i] : host.tensor.values;
        if (!graft_array_read(run->weights[i], (void *)host.tensor.values,
                              tensor_bytes(&host.tensor), error))
            return false;
        if (tensor_find_nonfinite(&host.tensor) >= 0)
            return FAIL(error, GRAFT_DIVERGED, "\"%s\" became NaN or infinite; try a smaller lr",
                        host.name);
    }
    return true;
}
