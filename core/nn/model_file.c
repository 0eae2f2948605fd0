/* A model's file: a state_dict in safetensors, with one JSON document in the metadata. */
#include "data/preprocessing.h"
#include "io/npz.h"
#include "onnx/model.h"

#include <stdlib.h>

enum { FORMAT_VERSION = 1 };
/* Layers that claim more are checked against the file before they get memory. */
enum { TRUSTED_BYTES = 16 << 20 };

static bool is_parameter(const model_state *state, const char *name)
{
    for (int i = 0; i < state->parameters.count; i++)
        if (!strcmp(name, state->parameters.items[i].host.name))
            return true;
    return false;
}

/* Counting settles it at once for a file that has none. */
static const char *find_stranger(const model_state *state, const safetensors *file)
{
    const bool has_run = json_object_get(file->metadata, RUN_KEY);
    size_t known = 0;
    for (int i = 0; i < state->parameters.count; i++)
        known += json_object_get(file->header, state->parameters.items[i].host.name) != NULL;
    for (int searches = 0; searches < 2 && known != json_object_size(file->header); searches++) {
        for (void *at = json_object_iter(file->header); at;
             at = json_object_iter_next(file->header, at)) {
            const char *name = json_object_iter_key(at);
            if (has_run && !strncmp(name, RUN_PREFIX, strlen(RUN_PREFIX)))
                known += !searches;
            else if (searches && !is_parameter(state, name))
                return name;
        }
    }
    return NULL;
}

/* Before the parameters have memory, this only checks the file. */
static bool take_parameters(model_state *state, const safetensors *file, graft_error *error)
{
    for (int i = 0; i < state->parameters.count; i++) {
        const named_tensor *host = &state->parameters.items[i].host;
        /* Many tools leave batch norm's counter out, and nothing depends on it. */
        if (host->tensor.type == GRAFT_INT32 && !json_object_get(file->header, host->name))
            continue;
        if (!safetensors_take(file, host->name, host->tensor.shape, host->tensor.type,
                              (void *)host->tensor.values, error))
            return false;
        if (host->tensor.values && tensor_find_nonfinite(&host->tensor) >= 0)
            return FAIL(error, GRAFT_INVALID, "%s: the tensor \"%s\" holds NaN or infinity",
                        file->path, host->name);
    }
    return true;
}

bool state_read(model_state *state, const safetensors *file, graft_error *error)
{
    int64_t bytes = 0;
    for (int i = 0; i < state->parameters.count && bytes <= TRUSTED_BYTES; i++)
        bytes += (int64_t)tensor_bytes(&state->parameters.items[i].host.tensor);
    if ((bytes > TRUSTED_BYTES && !take_parameters(state, file, error)) ||
        !state_allocate(state, error) || !take_parameters(state, file, error))
        return false;
    const char *stranger = find_stranger(state, file);
    return !stranger ||
           FAIL(error, GRAFT_INVALID, "%s: no layer takes the tensor \"%s\"", file->path, stranger);
}

static bool fail_damaged(graft_error *error)
{
    return FAIL(error, GRAFT_INVALID, "the description of the model is damaged");
}

typedef struct completion {
    model_state *state;
    json_t *description;
    graft_error *error;
} completion;

static bool read_meaning(void *context)
{
    const completion *run = context;
    model_state *state = run->state;
    const char *name;
    json_int_t labels;
    const loss_kind *loss;
    const int64_t outputs = graft_shape_count(&state->info.output);
    if (json_unpack(run->description, "{s:s, s:I}", "loss", &name, "labels", &labels) ||
        labels < 0 || (labels && outputs % labels) ||
        !loss_parse(&state->memory, name, &loss, NULL) || !loss ||
        !preprocessing_from_json(&state->memory, run->description, &state->info))
        return fail_damaged(run->error);
    state_settle(state, loss, labels);
    state->undecided = json_is_true(json_object_get(run->description, "undecided"));
    return preprocessing_fits(&state->info) || fail_damaged(run->error);
}

bool state_interpret(model_state *state, json_t *description, graft_error *error)
{
    return arena_guard(&state->memory, read_meaning, &(completion){state, description, error},
                       error);
}

static bool read_description(json_t *description, graft_model **model, graft_error *error)
{
    json_int_t version = json_integer_value(json_object_get(description, "version"));
    if (version > FORMAT_VERSION)
        return FAIL(error, GRAFT_UNSUPPORTED,
                    "its format version is %lld and this Graft reads up to %d; upgrade Graft",
                    version, FORMAT_VERSION);
    const char *layers = json_string_value(json_object_get(description, "layers"));
    const char *graph = json_string_value(json_object_get(description, "onnx"));
    graft_shape input;
    if (version < 1 || !layers == !graph ||
        !shape_from_json(json_object_get(description, "input"), &input) || input.rank < 1 ||
        input.rank == GRAFT_MAX_RANK || !graft_shape_count(&input))
        return fail_damaged(error);
    *model = graph ? onnx_model_parse(graph, error) : graft_model_parse(layers, error);
    model_state *state = *model ? state_create(*model, input, error) : NULL;
    if (!state)
        return false;
    model_adopt(*model, state);
    return state_interpret(state, description, error);
}

graft_model *model_read(const safetensors *file, graft_error *error)
{
    const char *json = json_string_value(json_object_get(file->metadata, METADATA_KEY));
    if (!json) {
        error_set(error, GRAFT_INVALID,
                  "%s: it holds weights but no Graft model; give it as \"init\", with \"layers\"",
                  file->path);
        return NULL;
    }
    graft_model *model = NULL;
    json_t *description = json_loads(json, 0, NULL);
    bool done = read_description(description, &model, error) || FAIL_AT(error, "%s", file->path);
    json_decref(description);
    if (done && state_read(model->state, file, error))
        return model;
    graft_model_free(model);
    return NULL;
}

graft_model *graft_model_load(const char *path, graft_error *error)
{
    PLAIN_FLOATS;
    if (path && path_ends_with(path, ".onnx"))
        return onnx_model_load(path, error);
    safetensors file;
    graft_model *model =
        safetensors_open(&file, path ? path : "", error) ? model_read(&file, error) : NULL;
    safetensors_close(&file);
    return model;
}

/* The metadata's values must be strings. */
static bool add_document(json_t *metadata, const char *key, const json_t *document)
{
    char *json = json_dumps(document, JSON_COMPACT);
    bool added = !json_object_set_new(metadata, key, json_string(json));
    free(json);
    return added;
}

json_t *state_describe(const model_state *state)
{
    const graft_model_info *info = &state->info;
    json_t *description =
        json_pack("{s:i, s:s, s:o, s:s, s:I, s:o*}", "version", FORMAT_VERSION,
                  state->graph ? "onnx" : "layers", state->graph ? state->graph : info->layers,
                  "input", shape_to_json(info->input), "loss", info->loss, "labels",
                  (json_int_t)info->labels, "undecided", state->undecided ? json_true() : NULL);
    if (preprocessing_to_json(info, description))
        return description;
    json_decref(description);
    return NULL;
}

static json_t *make_metadata(const model_state *state, const json_t *run)
{
    json_t *metadata = json_pack("{s:s}", "format", "pt");
    if (!state->calls)
        return metadata;
    json_t *description = state_describe(state);
    bool whole = description && add_document(metadata, METADATA_KEY, description) &&
                 (!run || add_document(metadata, RUN_KEY, run));
    json_decref(description);
    if (whole)
        return metadata;
    json_decref(metadata);
    return NULL;
}

bool state_save(const model_state *state, const json_t *run, const named_tensor *extra,
                size_t extra_count, const char *path, graft_error *error)
{
    const size_t own = (size_t)state->parameters.count;
    const size_t count = own + extra_count;
    named_tensor *tensors = allocate(count, sizeof *tensors, NULL);
    for (size_t i = 0; tensors && i < count; i++)
        tensors[i] = i < own ? state->parameters.items[i].host : extra[i - own];
    json_t *metadata = make_metadata(state, run);
    bool done = !tensors || !metadata ? FAIL_MEMORY(error)
                : !run && path_ends_with(path, ".npz")
                    ? npz_save(path, tensors, count, error)
                    : safetensors_save(path, tensors, count, metadata, error);
    json_decref(metadata);
    free(tensors);
    return done;
}

bool graft_model_save(const graft_model *model, const char *path, graft_error *error)
{
    PLAIN_FLOATS;
    if (!model || !model->state || !path)
        return FAIL(error, GRAFT_INVALID,
                    "saving needs a path, and a model that was trained or loaded");
    if (path_ends_with(path, ".onnx"))
        return graft_model_export(model, path, error);
    return state_save(model->state, NULL, NULL, 0, path, error);
}
