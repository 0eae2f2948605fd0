/* A module's life, and its contents. */
#include "nn/module.h"

#include "nn/optimizer.h"

#include <float.h>
#include <stdlib.h>

typedef struct addition {
    graft_module *module;
    part added;
    graft_graph *graph;
    graft_error *error;
} addition;

/* Appends the part and its parameters, without arrays. */
static bool size_part(void *context)
{
    addition *job = context;
    graft_module *module = job->module;
    arena *memory = &module->memory;
    part *added = &job->added;
    added->name = added->name ? arena_format(memory, "%s", added->name) : NULL;
    added->layers = arena_format(memory, "%s", added->layers);
    network net = {.graph = job->graph, .memory = memory, .layer_name = added->name};
    network_apply(&net, added->calls,
                  node_filled(job->graph, GRAFT_FLOAT32, shape_prepend(1, added->input), 0));
    if (!graft_graph_check(job->graph, job->error))
        return false;
    for (int i = 0; i < net.parameters.count; i++) {
        LIST_ADD(memory, module->parameters, net.parameters.items[i]);
        LIST_ADD(memory, module->gradients, NULL);
        LIST_ADD(memory, module->arrays, NULL);
    }
    LIST_ADD(memory, module->parts, *added);
    return true;
}

/* Each part has a seed of its own, and the first starts as graft_train would start it. */
static bool fill_part(graft_module *module, int first, graft_error *error)
{
    int count = module->parameters.count - first;
    if (!count)
        return true;
    const parameter *wanted = module->parameters.items + first;
    graft_array **arrays = module->arrays.items + first;
    for (int i = 0; i < count; i++) {
        const graft_tensor *tensor = &wanted[i].host.tensor;
        arrays[i] = graft_array_create(
            module->device, &(graft_array_params){tensor->shape, tensor->type, wanted[i].layout},
            error);
        if (!arrays[i])
            return FAIL_AT(error, "the weights \"%s\"", wanted[i].host.name);
    }
    return parameters_initialise(wanted, arrays, count, module->params.initializer,
                                 module->params.seed + (uint64_t)first * 0x9e3779b97f4a7c15u,
                                 error);
}

static bool check_sample(graft_shape input, graft_error *error)
{
    return shape_check(input, error) &&
           ((input.rank > 0 && input.rank < GRAFT_MAX_RANK && graft_shape_count(&input)) ||
            FAIL(error, GRAFT_INVALID, "a sample needs 1 to %d axes and some values, not %s",
                 GRAFT_MAX_RANK - 1, shape_phrase(input).chars));
}

const part *module_add(graft_module *module, const char *name, const char *layers,
                       graft_shape input, graft_error *error)
{
    const int first = module->parameters.count;
    const int parts = module->parts.count;
    addition job = {module, {name, layers, .input = input, .first = first}, .error = error};
    bool done = (job.added.calls = calls_parse(&module->memory, &layer_table, layers, error)) &&
                check_sample(input, error) && (job.graph = graft_graph_create(error)) &&
                arena_guard(&module->memory, size_part, &job, error) &&
                fill_part(module, first, error);
    graft_graph_free(job.graph);
    if (done) {
        module_forget(module, false);
        return &module->parts.items[parts];
    }
    for (int i = first; i < module->arrays.count; i++)
        graft_array_free(module->arrays.items[i]);
    module->parameters.count = module->arrays.count = module->gradients.count = first;
    module->parts.count = parts;
    return NULL;
}

const part *module_main(const graft_module *module, graft_error *error)
{
    if (!module_exists(module, error))
        return NULL;
    if (module->params.layers)
        return &module->parts.items[0];
    error_set(error, GRAFT_INVALID, "the module has no layers of its own, only branches");
    return NULL;
}

static bool keep_strings(void *context)
{
    graft_module *module = context;
    graft_module_params *params = &module->params;
    const char **strings[] = {&params->layers, &params->initializer, &params->optimizer,
                              &params->schedule};
    for (size_t i = 0; i < LENGTH(strings); i++)
        if (*strings[i])
            *strings[i] = arena_format(&module->memory, "%s", *strings[i]);
    return true;
}

static bool create_scalars(graft_module *module, graft_error *error)
{
    const uint32_t seed[] = {(uint32_t)module->params.seed, (uint32_t)(module->params.seed >> 32)};
    const graft_array_params wanted[SCALARS] = {
        [SEED] = {GRAFT_SHAPE(2), GRAFT_UINT32, .values = seed},
        [DRAWS] = {.type = GRAFT_INT32},
        [STEP] = {.type = GRAFT_INT32},
    };
    for (int i = 0; i < SCALARS; i++) {
        module->scalars[i] = graft_array_create(module->device, &wanted[i], error);
        if (!module->scalars[i])
            return false;
    }
    return graft_module_set_rate(module, module->params.lr != 0 ? module->params.lr : 0.001, error);
}

static bool set_up(graft_module *module, graft_error *error)
{
    const graft_module_params *params = &module->params;
    if (params->rule && params->optimizer)
        return FAIL(error, GRAFT_INVALID, "give a module an optimizer or a rule, not both");
    module->optimizer =
        params->rule ? graft_optimizer_create(params->rule, params->rule_user, error)
                     : graft_optimizer_parse(params->optimizer ? params->optimizer : "adam", error);
    return module->optimizer && schedule_check(params->schedule, error) &&
           initializer_check(params->initializer, error) &&
           arena_guard(&module->memory, keep_strings, module, error) &&
           create_scalars(module, error) &&
           (!params->layers || module_add(module, NULL, params->layers, params->input, error));
}

graft_module *graft_module_create(graft_device *device, const graft_module_params *params,
                                  graft_error *error)
{
    PLAIN_FLOATS;
    graft_module *module = device_usable(device, error) ? allocate(1, sizeof *module, error) : NULL;
    if (!module)
        return NULL;
    module->device = device_retain(device);
    module->params = params ? *params : (graft_module_params){0};
    if (set_up(module, error))
        return module;
    graft_module_free(module);
    return NULL;
}

void graft_module_free(graft_module *module)
{
    if (!module)
        return;
    module_forget(module, true);
    graft_optimizer_free(module->optimizer);
    for (int i = 0; i < module->arrays.count; i++) {
        graft_array_free(module->arrays.items[i]);
        graft_array_free(module->gradients.items[i]);
    }
    for (int i = 0; i < SCALARS; i++)
        graft_array_free(module->scalars[i]);
    for (carried *state = module->states; state; state = state->next) {
        graft_array_free(state->now);
        graft_array_free(state->before);
    }
    graft_device_free(module->device);
    arena_free(&module->memory);
    free(module);
}

const char *graft_module_name(const graft_module *module, size_t index)
{
    return module && index < (size_t)module->parameters.count
               ? module->parameters.items[index].host.name
               : NULL;
}

static int find_parameter(const graft_module *module, const char *name, graft_error *error)
{
    return module_exists(module, error)
               ? find_name("parameter", name ? name : "", module->parameters.items,
                           (size_t)module->parameters.count, sizeof(parameter), error)
               : -1;
}

graft_array *graft_module_parameter(graft_module *module, const char *name, graft_error *error)
{
    int index = find_parameter(module, name, error);
    return index < 0 ? NULL : module->arrays.items[index];
}

graft_array *module_gradient(graft_module *module, int index, graft_error *error)
{
    const parameter *of = &module->parameters.items[index];
    graft_array **gradient = &module->gradients.items[index];
    if (!of->trained)
        error_set(error, GRAFT_INVALID, "\"%s\" is not trained, and has no gradient",
                  of->host.name);
    else if (!*gradient)
        *gradient = graft_array_create(
            module->device, &(graft_array_params){of->host.tensor.shape, .layout = of->layout},
            error);
    return *gradient;
}

graft_array *graft_module_gradient(graft_module *module, const char *name, graft_error *error)
{
    int index = find_parameter(module, name, error);
    return index < 0 ? NULL : module_gradient(module, index, error);
}

static carried *find_state(const graft_module *module, const char *name, int64_t batch)
{
    carried *state = module->states;
    while (state && (strcmp(state->name, name) != 0 || state->now->view.shape.sizes[0] != batch))
        state = state->next;
    return state;
}

carried *module_state(graft_module *module, const char *name, graft_shape shape, graft_error *error)
{
    carried *state = find_state(module, name, shape.sizes[0]);
    if (state)
        return state;
    state = ARENA_NEW(&module->memory, carried, 1);
    if (!state || !(state->name = arena_format(&module->memory, "%s", name))) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    state->now = graft_array_create(module->device, &(graft_array_params){shape}, error);
    state->before =
        state->now ? graft_array_create(module->device, &(graft_array_params){shape}, error) : NULL;
    if (!state->before) {
        graft_array_free(state->now);
        return NULL;
    }
    state->next = module->states;
    return module->states = state;
}

/* Applying the layers, to no end, makes their states for this batch. */
static bool create_states(graft_module *module, int64_t batch, graft_error *error)
{
    graft_graph *graph = graft_graph_create(error);
    for (int i = 0; graph && i < module->parts.count; i++) {
        const part *next = &module->parts.items[i];
        module_apply(module, next,
                     node_filled(graph, GRAFT_FLOAT32, shape_prepend(batch, next->input), 0),
                     GRAFT_INFERENCE, NULL);
    }
    bool done = graph && graft_graph_check(graph, error);
    graft_graph_free(graph);
    return done;
}

graft_array *graft_module_state(graft_module *module, const char *name, int64_t batch,
                                graft_error *error)
{
    PLAIN_FLOATS;
    name = name ? name : "";
    if (!module_exists(module, error) ||
        (!find_state(module, name, batch) && !create_states(module, batch, error)))
        return NULL;
    const carried *state = find_state(module, name, batch);
    if (!state)
        error_set(error, GRAFT_INVALID, "there is no state \"%s\"; %s", name,
                  module->params.stateful ? "an lstm has N.h and N.c, and a gru N.h"
                                          : "the module is not stateful");
    return state ? state->now : NULL;
}

bool graft_module_reset(graft_module *module, graft_error *error)
{
    bool done = module_exists(module, error);
    for (carried *state = done ? module->states : NULL; done && state; state = state->next) {
        void *zeros = allocate(state->now->bytes, 1, error);
        done = zeros && graft_array_write(state->now, zeros, state->now->bytes, error);
        free(zeros);
    }
    return done;
}

bool graft_module_freeze(graft_module *module, const char *names, graft_error *error)
{
    if (!module_exists(module, error) ||
        !parameters_freeze(module->parameters.items, module->parameters.count, names, error))
        return false;
    module_forget(module, false);
    return true;
}

bool graft_module_set_rate(graft_module *module, double lr, graft_error *error)
{
    PLAIN_FLOATS;
    if (!(lr >= 0 && lr <= (double)FLT_MAX))
        return FAIL(error, GRAFT_INVALID, "the learning rate cannot be %g", lr);
    return module_exists(module, error) &&
           graft_array_write(module->scalars[RATE], &(float){(float)lr}, sizeof(float), error);
}
