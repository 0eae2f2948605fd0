/* A module's way to a file or to another device. */
#include "nn/module.h"

#include "nn/model.h"

#include <stdlib.h>

void *array_download(graft_array *array, graft_error *error)
{
    void *values = allocate(array->bytes, 1, error);
    if (values && graft_array_read(array, values, array->bytes, error))
        return values;
    free(values);
    return NULL;
}

/* The parameters as a model has them, ready for host memory. */
static bool borrow_parameters(const graft_module *module, const char *path, model_state *host,
                              graft_error *error)
{
    if (!module_exists(module, error))
        return false;
    if (!path || !module->parameters.count)
        return FAIL(error, GRAFT_INVALID, "this needs a path, and a module with weights");
    host->parameters.count = module->parameters.count;
    host->parameters.items = arena_copy(&host->memory, module->parameters.items,
                                        (size_t)module->parameters.count * sizeof(parameter));
    return host->parameters.items || FAIL_MEMORY(error);
}

bool graft_module_save(graft_module *module, const char *path, graft_error *error)
{
    PLAIN_FLOATS;
    if (path && path_ends_with(path, ".onnx"))
        return FAIL(error, GRAFT_INVALID,
                    "%s: a module saves its weights alone, as safetensors or .npz", path);
    model_state host = {0};
    bool done = borrow_parameters(module, path, &host, error) && state_allocate(&host, error);
    for (int i = 0; done && i < host.parameters.count; i++) {
        graft_array *array = module->arrays.items[i];
        const named_tensor *saved = &host.parameters.items[i].host;
        done = graft_array_read(array, (void *)saved->tensor.values, array->bytes, error) &&
               (tensor_find_nonfinite(&saved->tensor) < 0 ||
                FAIL(error, GRAFT_DIVERGED, "\"%s\" holds NaN or infinity, so %s is not written",
                     saved->name, path));
    }
    done = done && state_save(&host, NULL, NULL, 0, path, error);
    arena_free(&host.memory);
    return done;
}

bool graft_module_load(graft_module *module, const char *path, graft_error *error)
{
    PLAIN_FLOATS;
    model_state host = {0};
    safetensors file = {0};
    bool done = borrow_parameters(module, path, &host, error) &&
                safetensors_open(&file, path, error) && state_read(&host, &file, error);
    safetensors_close(&file);
    for (int i = 0; done && i < host.parameters.count; i++)
        done =
            graft_array_write(module->arrays.items[i], host.parameters.items[i].host.tensor.values,
                              module->arrays.items[i]->bytes, error);
    arena_free(&host.memory);
    return done;
}

/* `to` is NULL if making it failed. */
static bool copy(graft_array *to, graft_array *from, graft_error *error)
{
    void *values = to ? array_download(from, error) : NULL;
    bool done = values && graft_array_write(to, values, from->bytes, error);
    free(values);
    return done;
}

/* A step in a graph that never runs makes the new optimizer's arrays. */
static bool copy_optimizer_state(graft_module *to, const graft_module *from, int index,
                                 graft_error *error)
{
    graft_array *old = from->arrays.items[index];
    graft_array *weights = to->arrays.items[index];
    if (!graft_optimizer_state(from->optimizer, old, 0, NULL))
        return true;
    graft_graph *graph = graft_graph_create(error);
    graft_optimizer_step(to->optimizer, 1, &weights, &(graft_node *){graft_input(graph, weights)},
                         &(graft_step_params){graft_input(graph, to->scalars[RATE]),
                                              graft_input(graph, to->scalars[STEP])});
    bool done = graph && graft_graph_check(graph, error);
    graft_graph_free(graph);
    for (size_t i = 0; done && graft_optimizer_state(from->optimizer, old, i, NULL); i++)
        done = copy(graft_optimizer_state(to->optimizer, weights, i, NULL),
                    graft_optimizer_state(from->optimizer, old, i, NULL), error);
    return done;
}

static bool copy_module(graft_module *to, const graft_module *from, graft_error *error)
{
    bool done = true;
    for (int i = to->parts.count; done && i < from->parts.count; i++) {
        const part *next = &from->parts.items[i];
        done = module_add(to, next->name, next->layers, next->input, error);
    }
    for (int i = 0; done && i < SCALARS; i++)
        done = copy(to->scalars[i], from->scalars[i], error);
    for (int i = 0; done && i < from->parameters.count; i++) {
        graft_array *gradient = from->gradients.items[i];
        to->parameters.items[i].frozen = from->parameters.items[i].frozen;
        done = copy(to->arrays.items[i], from->arrays.items[i], error) &&
               (!gradient || copy(module_gradient(to, i, error), gradient, error)) &&
               copy_optimizer_state(to, from, i, error);
    }
    for (const carried *old = from->states; done && old; old = old->next) {
        const carried *state = module_state(to, old->name, old->now->view.shape, error);
        done = state && copy(state->now, old->now, error);
    }
    return done;
}

/* The new module is whole before the two trade places, so a failure loses nothing. */
bool graft_module_move(graft_module *module, graft_device *device, graft_error *error)
{
    PLAIN_FLOATS;
    if (!module_exists(module, error))
        return false;
    graft_module *other = graft_module_create(device, &module->params, error);
    bool done = other && copy_module(other, module, error);
    if (done) {
        graft_module old = *module;
        *module = *other;
        *other = old;
    }
    graft_module_free(other);
    return done;
}
