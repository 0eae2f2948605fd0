/* A model's file: a state_dict in safetensors, with one JSON document in the metadata. */
#include "nn/model.h"

#include <math.h>
#include <stdlib.h>

enum { FORMAT_VERSION = 1 };
#define METADATA_KEY "graft"

static const char *find_stranger(const model_state *state, const safetensors *file)
{
    for (void *at = json_object_iter(file->header); at;
         at = json_object_iter_next(file->header, at))
        if (find_name("", json_object_iter_key(at), state->parameters.items,
                      (size_t)state->parameters.count, sizeof(parameter), NULL) < 0)
            return json_object_iter_key(at);
    return NULL;
}

bool state_read(model_state *state, const safetensors *file, graft_error *error)
{
    if (!state_allocate(state, error))
        return false;
    size_t taken = 0;
    for (int i = 0; i < state->parameters.count; i++) {
        const named_tensor *host = &state->parameters.items[i].host;
        /* Many tools leave batch norm's counter out, and nothing depends on it. */
        if (host->tensor.type == GRAFT_INT32 && !json_object_get(file->header, host->name))
            continue;
        if (!safetensors_take(file, host->name, host->tensor.shape, host->tensor.type,
                              (void *)host->tensor.values, error))
            return false;
        if (tensor_find_nonfinite(&host->tensor) >= 0)
            return FAIL(error, GRAFT_INVALID, "%s: the tensor \"%s\" holds NaN or infinity",
                        file->path, host->name);
        taken++;
    }
    if (taken == json_object_size(file->header))
        return true;
    const char *stranger = find_stranger(state, file);
    return FAIL(error, GRAFT_INVALID, "%s: no layer takes the tensor \"%s\"", file->path,
                stranger ? stranger : "?");
}

static bool read_description(json_t *description, graft_model **model, graft_error *error)
{
    int version = (int)json_integer_value(json_object_get(description, "version"));
    if (version > FORMAT_VERSION)
        return FAIL(error, GRAFT_UNSUPPORTED,
                    "its format version is %d and this Graft reads up to %d; upgrade Graft",
                    version, FORMAT_VERSION);
    graft_model_info info = {0};
    json_t *input;
    int classifies;
    const loss_kind *loss;
    if (json_unpack(description, "{s:i, s:s, s:o, s:{s:F, s:F}, s:s, s:b}", "version", &version,
                    "layers", &info.layers, "input", &input, "scale", "offset", &info.input_offset,
                    "range", &info.input_range, "loss", &info.loss, "classifies", &classifies) ||
        version < 1 || !shape_from_json(input, &info.input) || info.input.rank < 1 ||
        info.input.rank == GRAFT_MAX_RANK || !graft_shape_count(&info.input) ||
        !isnormal((float)info.input_range) || !loss_find(info.loss, &loss, NULL) || !loss ||
        (loss->takes_logits && !classifies))
        return FAIL(error, GRAFT_INVALID, "the description of the model is damaged");
    *model = graft_model_parse(info.layers, error);
    model_state *state = *model ? state_create(*model, info.input, error) : NULL;
    if (!state)
        return false;
    state->loss = loss;
    state->info.loss = loss->name;
    state->info.classifies = classifies;
    state->info.input_offset = info.input_offset;
    state->info.input_range = info.input_range;
    model_adopt(*model, state);
    return true;
}

static bool read_model(const safetensors *file, graft_model **model, graft_error *error)
{
    const char *json = json_string_value(json_object_get(file->metadata, METADATA_KEY));
    if (!json)
        return FAIL(error, GRAFT_INVALID,
                    "%s: it holds weights but no Graft model; give it as \"init\", with \"layers\"",
                    file->path);
    json_t *description = json_loads(json, 0, NULL);
    bool done = read_description(description, model, error) || FAIL_AT(error, "%s", file->path);
    json_decref(description);
    return done && state_read((*model)->state, file, error);
}

graft_model *graft_model_load(const char *path, graft_error *error)
{
    graft_model *model = NULL;
    safetensors file;
    bool done =
        safetensors_open(&file, path ? path : "", error) && read_model(&file, &model, error);
    safetensors_close(&file);
    if (done)
        return model;
    graft_model_free(model);
    return NULL;
}

static json_t *make_metadata(const graft_model_info *info)
{
    json_t *description = json_pack(
        "{s:i, s:s, s:o, s:{s:f, s:f}, s:s, s:b}", "version", FORMAT_VERSION, "layers",
        info->layers, "input", shape_to_json(info->input), "scale", "offset", info->input_offset,
        "range", info->input_range, "loss", info->loss, "classifies", info->classifies);
    char *json = json_dumps(description, JSON_COMPACT);
    json_t *metadata = json_pack("{s:s, s:s}", "format", "pt", METADATA_KEY, json);
    free(json);
    json_decref(description);
    return metadata;
}

bool graft_model_save(const graft_model *model, const char *path, graft_error *error)
{
    if (!model || !model->state || !path)
        return FAIL(error, GRAFT_INVALID,
                    "saving needs a path, and a model that was trained or loaded");
    const parameter_list *parameters = &model->state->parameters;
    named_tensor *tensors = allocate((size_t)parameters->count, sizeof *tensors, NULL);
    for (int i = 0; tensors && i < parameters->count; i++)
        tensors[i] = parameters->items[i].host;
    json_t *metadata = make_metadata(&model->state->info);
    bool done = tensors && metadata
                    ? safetensors_save(path, tensors, (size_t)parameters->count, metadata, error)
                    : FAIL_MEMORY(error);
    json_decref(metadata);
    free(tensors);
    return done;
}
