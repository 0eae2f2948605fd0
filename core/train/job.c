/* The job keys: one table serves the file, the flags and the help. */
#include "io/ini.h"
#include "train/trainer.h"

#include <graft/job.h>

#include <float.h>
#include <stdlib.h>

enum {
    LAYERS,
    MODEL,
    INPUTS,
    TARGETS,
    TEST_INPUTS,
    TEST_TARGETS,
    SCALE,
    LOSS,
    OPTIMIZER,
    LR,
    BATCH,
    EPOCHS,
    SHUFFLE,
    SEED,
    INIT,
    OUTPUT,
    KEYS
};

struct graft_job {
    arena memory;
    const char *values[KEYS];
    graft_train_params params;
    graft_model *model;
    graft_data *data, *test;
};

static bool set_layers(graft_train_params *params, const char *value, graft_error *error)
{
    graft_model *model = graft_model_parse(value, error);
    bool parsed = model;
    graft_model_free(model);
    return parsed;
}

static bool set_scale(graft_train_params *params, const char *value, graft_error *error)
{
    double offset;
    double range;
    params->scale = value;
    return scale_parse(value, &offset, &range, error);
}

static bool set_loss(graft_train_params *params, const char *value, graft_error *error)
{
    const loss_kind *loss;
    params->loss = value;
    return loss_find(value, &loss, error);
}

static bool set_optimizer(graft_train_params *params, const char *value, graft_error *error)
{
    graft_optimizer *optimizer = graft_optimizer_parse(value, error);
    bool parsed = optimizer;
    graft_optimizer_free(optimizer);
    params->optimizer = value;
    return parsed;
}

static bool set_lr(graft_train_params *params, const char *value, graft_error *error)
{
    return parse_number(value, &params->lr, error) &&
           ((params->lr >= (double)FLT_MIN && params->lr <= (double)FLT_MAX) ||
            FAIL(error, GRAFT_INVALID, "the learning rate must be a positive float32, not %s",
                 value));
}

static bool set_batch(graft_train_params *params, const char *value, graft_error *error)
{
    return parse_integer(value, 1, INT32_MAX, &params->batch, error);
}

static bool set_epochs(graft_train_params *params, const char *value, graft_error *error)
{
    return parse_integer(value, 1, INT32_MAX, &params->epochs, error);
}

static bool set_shuffle(graft_train_params *params, const char *value, graft_error *error)
{
    bool shuffle;
    bool parsed = parse_boolean(value, &shuffle, error);
    params->no_shuffle = !shuffle;
    return parsed;
}

static bool set_seed(graft_train_params *params, const char *value, graft_error *error)
{
    int64_t seed;
    bool parsed = parse_integer(value, 0, INT64_MAX, &seed, error);
    params->seed = (uint64_t)seed;
    return parsed;
}

static bool set_init(graft_train_params *params, const char *value, graft_error *error)
{
    params->init = value;
    return true;
}

static bool set_output(graft_train_params *params, const char *value, graft_error *error)
{
    const char *dot = strrchr(value, '.');
    return !dot || strcmp(dot, ".onnx") != 0 ||
           FAIL(error, GRAFT_UNSUPPORTED,
                "models are saved as safetensors, not ONNX; end the name in .safetensors");
}

#define PATH "FILE"
static const struct {
    graft_job_key key;
    bool (*set)(graft_train_params *params, const char *value, graft_error *error);
} keys[KEYS] = {
    [LAYERS] = {{"layers", "LIST", "the layers, such as \"flatten dense(128) relu dense(10)\""},
                set_layers},
    [MODEL] = {{"model", PATH, "a saved model to train further, in place of layers"}, NULL},
    [INPUTS] = {{"inputs", PATH, "the samples: IDX or .npy, plain or gzipped"}, NULL},
    [TARGETS] = {{"targets", PATH, "their classes (one integer each) or target numbers"}, NULL},
    [TEST_INPUTS] = {{"test-inputs", PATH, "held-out samples, evaluated after training"}, NULL},
    [TEST_TARGETS] = {{"test-targets", PATH, "their targets"}, NULL},
    [SCALE] = {{"scale", "HOW", "auto (bytes / 255; the default), none or MIN:MAX"}, set_scale},
    [LOSS] = {{"loss", "NAME", "auto (the default), cross_entropy, mse or sse"}, set_loss},
    [OPTIMIZER] = {{"optimizer", "NAME", "adam (the default) or sgd, as in \"sgd(momentum=0.9)\""},
                   set_optimizer},
    [LR] = {{"lr", "RATE", "the learning rate (0.001)"}, set_lr},
    [BATCH] = {{"batch", "N", "samples a step (128)"}, set_batch},
    [EPOCHS] = {{"epochs", "N", "passes over the data (10)"}, set_epochs},
    [SHUFFLE] = {{"shuffle", "yes|no", "a new order each epoch (yes)"}, set_shuffle},
    [SEED] = {{"seed", "N", "for the weights, the order and dropout (0)"}, set_seed},
    [INIT] = {{"init", PATH, "starting weights: a state_dict in safetensors"}, set_init},
    [OUTPUT] = {{"output", PATH, "where to save the model (.safetensors)"}, set_output},
};

const graft_job_key *graft_job_key_at(size_t index)
{
    return index < KEYS ? &keys[index].key : NULL;
}

static void unload(graft_job *job)
{
    graft_model_free(job->model);
    graft_data_free(job->data);
    graft_data_free(job->test);
    job->model = NULL;
    job->params.test = job->data = job->test = NULL;
}

static bool set_key(graft_job *job, int key, const char *value, const char *file,
                    graft_error *error)
{
    const char *name = keys[key].key.name;
    if (!value || !*value)
        return FAIL(error, GRAFT_INVALID, "\"%s\" has no value", name);
    value = path_beside(&job->memory, strcmp(keys[key].key.argument, PATH) ? NULL : file, value);
    if (!value)
        return FAIL_MEMORY(error);
    graft_train_params params = job->params;
    if (keys[key].set && !keys[key].set(&params, value, error))
        return false;
    job->params = params;
    job->values[key] = value;
    unload(job);
    return true;
}

bool graft_job_set(graft_job *job, const char *key, const char *value, graft_error *error)
{
    if (!job || !key)
        return FAIL(error, GRAFT_INVALID, "there is no job or no key");
    int found = FIND_NAME("key", key, keys, error);
    if (found < 0 || !set_key(job, found, value, NULL, error))
        return false;
    /* Either way of naming the network replaces the other. */
    if (found <= MODEL)
        job->values[found == MODEL ? LAYERS : MODEL] = NULL;
    return true;
}

const char *graft_job_get(const graft_job *job, const char *key)
{
    int found = job && key ? FIND_NAME("key", key, keys, NULL) : -1;
    return found < 0 ? NULL : job->values[found];
}

/* Sections are only headings here. */
static bool read_file(graft_job *job, const char *path, graft_error *error)
{
    ini_entry *entry;
    if (!ini_read(&job->memory, path, &entry, error))
        return false;
    for (; entry; entry = entry->next) {
        int key = FIND_NAME("key", entry->key, keys, error);
        if (key < 0 && !strcmp(entry->key, "device"))
            error_set(error, GRAFT_INVALID,
                      "\"device\" is not a job key; use --device, or [graft] in a config file");
        else if (key >= 0 && job->values[key])
            error_set(error, GRAFT_INVALID, "\"%s\" is set twice", keys[key].key.name);
        else if (key >= 0 && set_key(job, key, entry->value, path, error))
            continue;
        return FAIL_AT(error, "%s", entry->origin);
    }
    return true;
}

graft_job *graft_job_create(const char *path, graft_error *error)
{
    graft_job *job = allocate(1, sizeof *job, error);
    if (!job || !path || read_file(job, path, error))
        return job;
    graft_job_free(job);
    return NULL;
}

void graft_job_free(graft_job *job)
{
    if (!job)
        return;
    unload(job);
    arena_free(&job->memory);
    free(job);
}

static bool check_keys(const char *const *values, graft_error *error)
{
    if (!values[LAYERS] == !values[MODEL])
        return FAIL(error, GRAFT_INVALID, "a job needs \"layers\" or \"model\"%s",
                    values[MODEL] ? ", not both" : "");
    if (!values[INPUTS] || !values[TARGETS])
        return FAIL(error, GRAFT_INVALID, "a job needs \"%s\"",
                    values[INPUTS] ? "targets" : "inputs");
    if (!values[TEST_INPUTS] != !values[TEST_TARGETS])
        return FAIL(error, GRAFT_INVALID, "\"test-inputs\" and \"test-targets\" go together");
    return !values[OUTPUT] || graft_file_check_output(values[OUTPUT], values + INPUTS,
                                                      TEST_TARGETS - INPUTS + 1, error);
}

bool graft_job_load(graft_job *job, graft_error *error)
{
    if (!job)
        return FAIL(error, GRAFT_INVALID, "there is no job");
    const char *const *values = job->values;
    if (job->model || !check_keys(values, error))
        return job->model;
    job->model = values[MODEL] ? graft_model_load(values[MODEL], error)
                               : graft_model_parse(values[LAYERS], error);
    job->data = job->model
                    ? graft_data_load(&(graft_data_params){values[INPUTS], values[TARGETS]}, error)
                    : NULL;
    if (job->data && values[TEST_INPUTS])
        job->params.test = job->test =
            graft_data_load(&(graft_data_params){values[TEST_INPUTS], values[TEST_TARGETS]}, error);
    if (job->data && (job->test || !values[TEST_INPUTS]))
        return true;
    unload(job);
    return false;
}

graft_model *graft_job_model(graft_job *job)
{
    return job ? job->model : NULL;
}

const graft_data *graft_job_data(const graft_job *job)
{
    return job ? job->data : NULL;
}

graft_train_params *graft_job_params(graft_job *job)
{
    return job ? &job->params : NULL;
}

bool graft_job_run(graft_job *job, graft_device *device, graft_error *error)
{
    return graft_job_load(job, error) &&
           graft_train(device, job->model, job->data, &job->params, error) &&
           (!job->values[OUTPUT] || graft_model_save(job->model, job->values[OUTPUT], error));
}
