/* A job: its keys, and the model and data that they name. */
#include "data/data.h"
#include "io/ini.h"
#include "train/job_keys.h"

#include <graft/onnx.h>

#include <stdlib.h>
#include <unistd.h>

struct graft_job {
    arena memory;
    const char *path;
    const char *values[KEYS];
    job_settings settings;
    graft_model *model;
    graft_data *data, *test;
};

static void unload(graft_job *job)
{
    graft_model_free(job->model);
    graft_data_free(job->data);
    graft_data_free(job->test);
    job->model = NULL;
    job->settings.train.test = job->data = job->test = NULL;
}

static bool set_key(graft_job *job, job_key key, const char *value, const char *file,
                    graft_error *error)
{
    if (!value || !*value)
        return FAIL(error, GRAFT_INVALID, "\"%s\" has no value", job_keys[key].key.name);
    value = key_is_path(key) ? path_beside(&job->memory, file, value)
                             : arena_format(&job->memory, "%s", value);
    if (!value)
        return FAIL_MEMORY(error);
    job_settings settings = job->settings;
    if (!key_apply(key, value, &settings, error))
        return false;
    job->settings = settings;
    job->values[key] = value;
    unload(job);
    return true;
}

bool graft_job_set(graft_job *job, const char *key, const char *value, graft_error *error)
{
    PLAIN_FLOATS;
    if (!job || !key)
        return FAIL(error, GRAFT_INVALID, "there is no job or no key");
    int found = FIND_NAME("key", key, job_keys, error);
    if (found < 0 || !set_key(job, (job_key)found, value, NULL, error))
        return false;
    /* Either way of naming the network replaces the other. */
    if (found <= KEY_MODEL)
        job->values[found == KEY_MODEL ? KEY_LAYERS : KEY_MODEL] = NULL;
    return true;
}

const char *graft_job_get(const graft_job *job, const char *key)
{
    int found = job && key ? FIND_NAME("key", key, job_keys, NULL) : -1;
    return found < 0 ? NULL : job->values[found];
}

/* Sections are only headings here. */
static bool read_file(graft_job *job, const char *path, graft_error *error)
{
    ini_entry *entry;
    job->path = arena_format(&job->memory, "%s", path);
    if (!job->path)
        return FAIL_MEMORY(error);
    if (!ini_read(&job->memory, path, &entry, error))
        return false;
    for (; entry; entry = entry->next) {
        int key = FIND_NAME("key", entry->key, job_keys, error);
        if (key < 0 && !strcmp(entry->key, "device"))
            error_set(error, GRAFT_INVALID,
                      "\"device\" is not a job key; use --device, or [graft] in a config file");
        else if (key >= 0 && job->values[key])
            error_set(error, GRAFT_INVALID, "\"%s\" is set twice", job_keys[key].key.name);
        else if (key >= 0 && set_key(job, (job_key)key, entry->value, path, error))
            continue;
        return FAIL_AT(error, "%s", entry->origin);
    }
    return true;
}

graft_job *graft_job_create(const char *path, graft_error *error)
{
    PLAIN_FLOATS;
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
    if (values[KEY_LAYERS] ? values[KEY_MODEL] != NULL : !values[KEY_MODEL] && !values[KEY_RESUME])
        return FAIL(error, GRAFT_INVALID, "a job needs \"layers\" or \"model\"%s",
                    values[KEY_MODEL] ? ", not both" : "");
    if (!values[KEY_INPUTS])
        return FAIL(error, GRAFT_INVALID, "a job needs \"inputs\"");
    if (values[KEY_TEST_TARGETS] ? !values[KEY_TEST_INPUTS]
                                 : values[KEY_TEST_INPUTS] && values[KEY_TARGETS])
        return FAIL(error, GRAFT_INVALID, "\"test-inputs\" and \"test-targets\" go together");
    return true;
}

/* A model may replace the weights that it starts from, and a checkpoint the one that it resumes. */
static bool may_replace(int output, int other)
{
    return output == KEY_OUTPUT ? other <= KEY_RESUME
                                : output == KEY_CHECKPOINT && other == KEY_RESUME;
}

static bool check_output(graft_job *job, int output, graft_error *error)
{
    const char *path = job->values[output];
    const char *others[KEYS] = {job->path};
    for (int key = KEY_MODEL; key < output; key++) {
        if (!job->values[key] || !key_is_path((job_key)key) || may_replace(output, key))
            continue;
        others[key] = job->values[key];
        if (key >= KEY_OUTPUT && paths_equal(path, others[key]))
            return FAIL(error, GRAFT_INVALID, "%s: \"%s\" and \"%s\" must be different files", path,
                        job_keys[key].key.name, job_keys[output].key.name);
    }
    return graft_file_check_output(path, others, KEYS, error);
}

/* A model that exists is never replaced by one that was cut short. */
static bool choose_rescue(graft_job *job, graft_error *error)
{
    const char *output = job->values[KEY_OUTPUT];
    job->settings.train.rescue = output;
    if (!output || (access(output, F_OK) && !path_ends_with(output, ".onnx") &&
                    !path_ends_with(output, ".npz")))
        return true;
    const char *dot = strrchr(output, '.');
    const int stem = (int)(dot && !strchr(dot, '/') ? (size_t)(dot - output) : strlen(output));
    job->settings.train.rescue =
        arena_format(&job->memory, "%.*s.interrupted.safetensors", stem, output);
    return job->settings.train.rescue || FAIL_MEMORY(error);
}

static bool load_model(graft_job *job, graft_error *error)
{
    const char *const *values = job->values;
    job->model = values[KEY_LAYERS]
                     ? graft_model_parse(values[KEY_LAYERS], error)
                     : graft_model_load(values[values[KEY_MODEL] ? KEY_MODEL : KEY_RESUME], error);
    return job->model;
}

/* A trained model says how to read the training data; otherwise that says how to read the rest. */
static bool load_data(graft_job *job, graft_error *error)
{
    const graft_model_info *info = graft_model_describe(job->model);
    graft_data_params files = job->settings.data;
    files.labelled = true;
    data_pattern pattern = info ? model_pattern(info) : (data_pattern){0};
    job->data = data_load(&files, info ? &pattern : NULL, error);
    if (job->data && !graft_model_fit_inputs(job->model, job->data, error))
        return false;
    if (!job->data || !job->values[KEY_TEST_INPUTS])
        return job->data;
    if (!info)
        pattern = (data_pattern){job->data->inputs.columns, job->data->targets.columns,
                                 shape_rest(job->data->inputs.tensor.shape), job->data->resized};
    pattern.held_out = true;
    files.inputs = job->values[KEY_TEST_INPUTS];
    files.targets = job->values[KEY_TEST_TARGETS];
    files.target = files.targets && !job->values[KEY_TARGETS] ? NULL : files.target;
    job->settings.train.test = job->test = data_load(&files, &pattern, error);
    return job->test;
}

static bool writes_files(const graft_job *job)
{
    return !job->settings.train.ranks || !job->settings.train.ranks->rank;
}

bool graft_job_load(graft_job *job, graft_error *error)
{
    PLAIN_FLOATS;
    if (!job)
        return FAIL(error, GRAFT_INVALID, "there is no job");
    if (job->model || !check_keys(job->values, error))
        return job->model;
    for (int key = KEY_OUTPUT; key < KEYS && writes_files(job); key++)
        if (job->values[key] && !check_output(job, key, error))
            return false;
    if (choose_rescue(job, error) && load_model(job, error) && load_data(job, error))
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
    return job ? &job->settings.train : NULL;
}

static bool save_output(const graft_job *job, graft_error *error)
{
    const char *output = job->values[KEY_OUTPUT];
    return !output || !writes_files(job) || graft_model_save(job->model, output, error);
}

bool graft_job_run(graft_job *job, graft_device *device, graft_error *error)
{
    PLAIN_FLOATS;
    graft_error unseen;
    error = error ? error : &unseen;
    const graft_ranks *ranks = job ? job->settings.train.ranks : NULL;
    return graft_ranks_agree(ranks, graft_job_load(job, error), error) && job &&
           graft_train(device, job->model, job->data, &job->settings.train, error) &&
           graft_ranks_agree(ranks, save_output(job, error), error);
}
