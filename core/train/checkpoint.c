#include "train/checkpoint.h"

#include "train/settings.h"

#include <inttypes.h>
#include <math.h>

enum { RUN_VERSION = 1 };

/* The run's tensors. Saving and restoring walk the same list. */
typedef struct belongings {
    arena memory;
    const trainer *run;
    LIST(named_tensor) tensors;
    LIST(graft_array *) arrays; /* where each lives; NULL for the host */
} belongings;

static void add_array(belongings *all, const char *name, graft_array *array)
{
    graft_tensor tensor = {graft_array_shape(array), graft_array_type(array)};
    tensor.values = arena_allocate(&all->memory, tensor_bytes(&tensor), 1);
    LIST_ADD(&all->memory, all->tensors, (named_tensor){name, tensor});
    LIST_ADD(&all->memory, all->arrays, array);
}

static bool list_belongings(void *context)
{
    belongings *all = context;
    const trainer *run = all->run;
    add_array(all, RUN_PREFIX "losses", run->whole.losses);
    for (int i = 0; i < run->state->parameters.count; i++) {
        named_tensor host = run->state->parameters.items[i].host;
        const char *role;
        graft_array *array;
        for (size_t j = 0;
             (array = graft_optimizer_state(run->optimizer, run->weights[i], j, &role)); j++)
            add_array(all,
                      arena_format(&all->memory, RUN_PREFIX "optimizer.%s.%s", host.name, role),
                      array);
        if (!run->best)
            continue;
        host.name = arena_format(&all->memory, RUN_PREFIX "best.%s", host.name);
        host.tensor.values = run->best[i];
        LIST_ADD(&all->memory, all->tensors, host);
        LIST_ADD(&all->memory, all->arrays, NULL);
    }
    return true;
}

static json_t *number_or_null(double number)
{
    return isnan(number) ? json_null() : json_real(number);
}

static double number_or_nan(const json_t *number)
{
    return json_is_number(number) ? json_number_value(number) : (double)NAN;
}

static json_t *history_to_json(const history *past)
{
    json_t *rows = json_array();
    for (int64_t epoch = 1; epoch <= past->epochs; epoch++) {
        const epoch_record *record = history_at(past, epoch);
        if (json_array_append_new(rows, json_pack("[ffoo]", record->seconds, record->loss,
                                                  number_or_null(record->validation.loss),
                                                  number_or_null(record->validation.accuracy)))) {
            json_decref(rows);
            return NULL;
        }
    }
    return rows;
}

static json_t *run_to_json(trainer *run)
{
    return json_pack("{s:i, s:o, s:I, s:I, s:o, s:I, s:f, s:f}", "version", RUN_VERSION, "keys",
                     settings_to_json(&run->params), "samples", (json_int_t)run->all.count, "crc32",
                     (json_int_t)trainer_fingerprint(run), "history",
                     history_to_json(&run->now.past), "steps", (json_int_t)run->now.steps,
                     "loss_sum", run->now.epoch_loss, "seconds", run->now.seconds);
}

bool checkpoint_save(trainer *run, const char *path, graft_error *error)
{
    belongings all = {.run = run};
    json_t *document = run_to_json(run);
    bool done = (document || FAIL_MEMORY(error)) && trainer_download(run, NULL, error) &&
                arena_guard(&all.memory, list_belongings, &all, error);
    for (int i = 0; done && i < all.tensors.count; i++) {
        const graft_tensor *tensor = &all.tensors.items[i].tensor;
        done = !all.arrays.items[i] || graft_array_read(all.arrays.items[i], (void *)tensor->values,
                                                        tensor_bytes(tensor), error);
    }
    done = done && state_save(run->state, document, all.tensors.items, (size_t)all.tensors.count,
                              path, error);
    json_decref(document);
    arena_free(&all.memory);
    return done;
}

static bool check_run(trainer *run, const graft_model *model, graft_error *error)
{
    const resumption *resumed = &run->resumed;
    if (!resumed->run)
        return FAIL(error, GRAFT_INVALID,
                    "it is a model and not a checkpoint; give it as \"model\" to train it further");
    const json_int_t version = json_integer_value(json_object_get(resumed->run, "version"));
    if (version != RUN_VERSION)
        return FAIL(error, GRAFT_UNSUPPORTED,
                    "its run's format version is %lld and this Graft reads %d", version,
                    RUN_VERSION);
    const graft_model *saved = resumed->model;
    if (!same_text(model->graph ? model->graph : model->layers,
                   saved->graph ? saved->graph : saved->layers))
        return FAIL(error, GRAFT_INVALID, "its run had other layers: %s", saved->layers);
    return settings_inherit(&run->params, json_object_get(resumed->run, "keys"), error);
}

bool checkpoint_open(trainer *run, const graft_model *model, graft_error *error)
{
    resumption *resumed = &run->resumed;
    if (!safetensors_open(&resumed->file, run->params.resume, error))
        return false;
    resumed->model = model_read(&resumed->file, error);
    resumed->run =
        json_loads(json_string_value(json_object_get(resumed->file.metadata, RUN_KEY)), 0, NULL);
    return resumed->model &&
           (check_run(run, model, error) || FAIL_AT(error, "%s", run->params.resume));
}

static bool fail_damaged(graft_error *error)
{
    return FAIL(error, GRAFT_INVALID, "the description of the run is damaged");
}

static bool read_history(trainer *run, const json_t *rows, graft_error *error)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        double numbers[4];
        for (size_t j = 0; j < LENGTH(numbers); j++)
            numbers[j] = number_or_nan(json_array_get(json_array_get(rows, i), j));
        if (!(numbers[0] >= 0 && numbers[1] >= 0) || isnan(numbers[2]) != !run->best)
            return fail_damaged(error);
        if (!history_add(&run->now.past,
                         (epoch_record){numbers[0], numbers[1], {numbers[2], numbers[3]}}, error))
            return false;
    }
    return true;
}

static bool read_standing(trainer *run, graft_error *error)
{
    standing *now = &run->now;
    json_int_t count;
    json_int_t sum;
    json_int_t steps;
    json_t *rows;
    if (json_unpack(run->resumed.run, "{s:I, s:I, s:o, s:I, s:F, s:F}", "samples", &count, "crc32",
                    &sum, "history", &rows, "steps", &steps, "loss_sum", &now->epoch_loss,
                    "seconds", &now->seconds))
        return fail_damaged(error);
    if (count != run->all.count || sum != trainer_fingerprint(run))
        return FAIL(
            error, GRAFT_INVALID,
            "its run had other data (%lld samples, against %" PRId64
            " now); give the same to resume, or give the file as \"model\" to train on afresh",
            count, run->all.count);
    if (steps < 0 || steps >= trainer_epoch_steps(run) || steps % run->whole.joined)
        return fail_damaged(error);
    now->steps = steps;
    const int64_t begun = (int64_t)json_array_size(rows) + (steps > 0);
    if (begun > run->params.epochs)
        return FAIL(error, GRAFT_INVALID,
                    "its run has reached epoch %" PRId64 ", past \"epochs\" at %" PRId64
                    ", which counts from the start",
                    begun, run->params.epochs);
    return read_history(run, rows, error);
}

bool checkpoint_restore(trainer *run, graft_error *error)
{
    if (!read_standing(run, error))
        return FAIL_AT(error, "%s", run->params.resume);
    const int32_t step =
        (int32_t)(run->now.past.epochs * trainer_epoch_steps(run) + run->now.steps);
    belongings all = {.run = run};
    bool done = graft_array_write(run->step, &step, sizeof step, error) &&
                arena_guard(&all.memory, list_belongings, &all, error);
    for (int i = 0; done && i < all.tensors.count; i++) {
        const graft_tensor *tensor = &all.tensors.items[i].tensor;
        done = safetensors_take(&run->resumed.file, all.tensors.items[i].name, tensor->shape,
                                tensor->type, (void *)tensor->values, error) &&
               (!all.arrays.items[i] || graft_array_write(all.arrays.items[i], tensor->values,
                                                          tensor_bytes(tensor), error));
    }
    arena_free(&all.memory);
    /* The parameters' text lives in the run's document, so that stays. */
    checkpoint_close(&(resumption){run->resumed.file, run->resumed.model});
    run->resumed = (resumption){.run = run->resumed.run};
    return done;
}

void checkpoint_close(resumption *resumed)
{
    safetensors_close(&resumed->file);
    graft_model_free(resumed->model);
    json_decref(resumed->run);
}
