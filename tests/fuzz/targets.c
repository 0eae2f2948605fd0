#include "targets.h"

#include "base/words.h"
#include "nn/model.h"

#include <stdlib.h>
#include <unistd.h>

/* Larger networks are valid, but running them would only use up the time. */
enum { MOST_VALUES = 20000, MOST_NODES = 3000, SAMPLES = 3 };

graft_device *fuzz_device;
graft_data *fuzz_pictures, *fuzz_table;
static const char *library;

static bool explain(bool done, const char *what)
{
    require(done || (last_error.status && *last_error.message), "%s failed without a cause", what);
    return done;
}
#define TRY(action) (last_error = (graft_error){0}, explain((action) != 0, #action))

static const char *as_file(const char *path, span input)
{
    /* Some file systems flush a file that is truncated and written again. */
    unlink(path);
    write_bytes(path, input.data, input.bytes);
    return path;
}

static char *as_text(span input)
{
    char *copy = strndup(input.data, input.bytes);
    assert_non_null(copy);
    return copy;
}

static bool begins_with(span input, const char *start, size_t bytes)
{
    return input.bytes >= bytes && !memcmp(input.data, start, bytes);
}

static bool is_small(const graft_model *model, graft_shape sample)
{
    arena memory = {0};
    network net = {.graph = graft_graph_create(NULL), .memory = &memory};
    bool small =
        network_apply(&net, model->calls,
                      node_filled(net.graph, GRAFT_FLOAT32, shape_prepend(1, sample), 0)) &&
        net.graph->count < MOST_NODES;
    int64_t values = 0;
    for (int i = 0; small && i < net.graph->count; i++) {
        values += graft_shape_count(&net.graph->nodes[i]->shape);
        small = values < MOST_VALUES;
    }
    graft_graph_free(net.graph);
    arena_free(&memory);
    return small;
}

/* Zeros and ones, which any input takes; the targets are classes. */
static graft_data *data_like(graft_shape sample)
{
    static float values[SAMPLES * MOST_VALUES];
    static const int32_t classes[SAMPLES] = {0, 1, 0};
    for (int64_t i = 0; i < SAMPLES * graft_shape_count(&sample); i++)
        values[i] = (float)(i % 5 % 2);
    graft_data *data =
        graft_data_create(&(graft_tensor){shape_prepend(SAMPLES, sample), .values = values},
                          &(graft_tensor){GRAFT_SHAPE(SAMPLES), GRAFT_INT32, classes}, &last_error);
    assert_done(data);
    return data;
}

static void predict(graft_model *model, const graft_data *data)
{
    const graft_model_info *info = graft_model_describe(model);
    const size_t samples = (size_t)graft_data_inputs(data)->shape.sizes[0];
    const size_t count = samples * (size_t)graft_shape_count(&info->output);
    const graft_predictions out = {
        allocate(count, sizeof(float), NULL), allocate(count, sizeof(float), NULL),
        info->classifies ? allocate(samples * (size_t)info->labels, sizeof(int32_t), NULL) : NULL};
    (void)TRY(graft_predict(fuzz_device, model, data, &out, &last_error));
    free(out.outputs);
    free(out.probabilities);
    free(out.labels);
}

/* Whatever Graft agrees to write, it must read. */
static void save_and_load(const graft_model *model, const char *path)
{
    unlink(path);
    if (!TRY(graft_model_save(model, path, &last_error)))
        return;
    graft_model *again = graft_model_load(path, &last_error);
    require(again, "its own file is refused: %s", last_error.message);
    graft_model_free(again);
}

static bool train_on(graft_model *model, graft_shape sample, const graft_train_params *params)
{
    model_state *state = NULL;
    const bool sized = TRY(state = state_create(model, sample, &last_error));
    state_free(state);
    if (!sized || !is_small(model, sample))
        return sized;
    graft_data *data = data_like(sample);
    if (TRY(graft_train(fuzz_device, model, data, params, &last_error))) {
        save_and_load(model, "saved");
        save_and_load(model, "saved.onnx");
    }
    graft_data_free(data);
    return true;
}

/* "LAYERS;OPTIMIZER;SCHEDULE;LOSS;INITIALIZER;FREEZE;SCALE;AUGMENT", of which the last may be left
 * out. */
static bool run_layers(span input)
{
    const graft_shape samples[] = {GRAFT_SHAPE(4), GRAFT_SHAPE(3, 4), GRAFT_SHAPE(2, 4, 4)};
    graft_train_params params = {.epochs = 1};
    const char **fields[] = {&params.optimizer,   &params.schedule, &params.loss,
                             &params.initializer, &params.freeze,   &params.scale,
                             &params.augment};
    char *source = as_text(input), *rest = source;
    const char *layers = strsep(&rest, ";");
    for (size_t i = 0; i < LENGTH(fields) && rest; i++) {
        const char *field = strsep(&rest, ";");
        *fields[i] = *field ? field : NULL;
    }
    graft_model *model = NULL;
    bool sized = false;
    if (TRY(model = graft_model_parse(layers, &last_error)))
        for (size_t i = params.augment ? 2 : 0; !sized && i < LENGTH(samples); i++)
            sized = train_on(model, samples[i], &params);
    graft_model_free(model);
    free(source);
    return sized;
}

static bool parse_value(const char *value)
{
    bool accepted = TRY(parse_number(value, &(double){0}, &last_error));
    accepted |= TRY(parse_integer(value, -5, INT64_MAX, &(int64_t){0}, &last_error));
    accepted |= TRY(parse_boolean(value, &(bool){false}, &last_error));
    return TRY(parse_bytes(value, &(uint64_t){0}, &last_error)) || accepted;
}

/* As one value, as a job, and as a config. Nothing that the input names is opened: the job is never
 * loaded, and `library` replaces the config's plugins. */
static bool run_config(span input)
{
    char *value = as_text(input);
    const char *path = as_file("input.ini", input);
    graft_job *job = NULL;
    graft_device *device = NULL;
    bool accepted = parse_value(value);
    accepted |= TRY(job = graft_job_create(path, &last_error));
    accepted |= TRY(device = graft_device_open(
                        &(graft_device_params){.config = path, .library = library}, &last_error));
    graft_device_free(device);
    graft_job_free(job);
    free(value);
    return accepted;
}

/* NULL if it is refused. Every value is read, for the sanitizer's sake. */
static graft_data *load(graft_data_params params)
{
    graft_data *data = NULL;
    if (!TRY(data = graft_data_load(&params, &last_error)))
        return NULL;
    const graft_tensor *inputs = graft_data_inputs(data);
    graft_tensor copy = *inputs;
    copy.values =
        memcpy(allocate(tensor_bytes(inputs), 1, NULL), inputs->values, tensor_bytes(inputs));
    require(copy.shape.sizes[0] > 0 && *graft_data_summary(data), "an empty data set was accepted");
    free((void *)copy.values);
    return data;
}

static bool loads(graft_data_params params)
{
    graft_data *data = load(params);
    const bool loaded = data;
    graft_data_free(data);
    return loaded;
}

/* The model then reads the table by its own columns. */
static void train_on_table(const char *path, const graft_data *data)
{
    graft_model *model = graft_model_parse("dense(2)", &last_error);
    if (TRY(graft_train(fuzz_device, model, data, &(graft_train_params){.epochs = 1, .batch = 64},
                        &last_error))) {
        save_and_load(model, "saved");
        graft_data *again = load((graft_data_params){path, .model = model, .labelled = true});
        if (again)
            predict(model, again);
        graft_data_free(again);
    }
    graft_model_free(model);
}

static bool run_table(span input)
{
    const char *path = as_file("input.csv", input);
    const graft_data_params ways[] = {
        {path, .target = "1", .header = GRAFT_HEADER_NO},
        {path, .target = "2, 3", .ignore = "1", .header = GRAFT_HEADER_YES},
        {path, .target = "y", .categorical = "x"},
        {path, path, .numbers_only = true},
        {path, .encoding = "UTF-16"},
        {path, .encoding = "WINDOWS-1252"}};
    const uint64_t choice = hash_bytes(HASH_START, input.data, input.bytes) >> 32;
    graft_integer_table *integers = NULL;
    (void)TRY(integers = graft_integer_table_load(path, "x, y", &last_error));
    graft_integer_table_free(integers);
    graft_data *data = load(ways[choice % LENGTH(ways)]);
    if (data && graft_data_targets(data) && graft_shape_count(&graft_data_inputs(data)->shape) < 64)
        train_on_table(path, data);
    graft_data_free(data);
    return loads((graft_data_params){path});
}

static bool run_array(span input)
{
    const char *path = as_file("input", input);
    if (!loads((graft_data_params){path}))
        return false;
    loads((graft_data_params){path, path});
    loads((graft_data_params){path, .height = 3, .width = 2});
    return true;
}

static bool run_idx(span input)
{
    return (begins_with(input, "\0\0", 2) || begins_with(input, "\x1f\x8b", 2)) && run_array(input);
}

static bool run_npy(span input)
{
    return (begins_with(input, "\x93NUM", 4) || begins_with(input, "PK", 2)) && run_array(input);
}

/* PGM and PPM; anything else is taken for CIFAR's records. */
static bool run_pictures(span input)
{
    return begins_with(input, "P", 1)
               ? run_array(input)
               : loads((graft_data_params){as_file("data_batch_1.bin", input)});
}

static void use_model(graft_model *model, const graft_train_params *params)
{
    const graft_model_info *info = graft_model_describe(model);
    if (!is_small(model, info->input))
        return;
    graft_data *own = info->columns.count
                          ? load((graft_data_params){"table.csv", .model = model, .labelled = true})
                          : data_like(info->input);
    save_and_load(model, "saved");
    if (own)
        predict(model, own);
    if (own && params)
        (void)TRY(graft_train(fuzz_device, model, own, params, &last_error));
    graft_data_free(own);
}

static bool stop_at_once(void *user, const graft_progress *progress)
{
    return false;
}

/* A changed header would seldom keep its length, so an input may also be the header, a zero byte
 * and the values. */
static const char *as_safetensors(span input)
{
    if (!begins_with(input, "{\"", 2))
        return as_file("input", input);
    const uint64_t length = strnlen(input.data, input.bytes);
    const size_t skipped = length + (length < input.bytes);
    const span parts[] = {{&length, sizeof length},
                          {input.data, length},
                          {(const char *)input.data + skipped, input.bytes - skipped}};
    unlink("input");
    assert_done(file_replace("input", parts, LENGTH(parts), false, &last_error));
    return "input";
}

static bool run_safetensors(span input)
{
    const char *path = as_safetensors(input);
    graft_model *model = NULL;
    if (!TRY(model = graft_model_load(path, &last_error)))
        return false;
    const graft_model_info *info = graft_model_describe(model);
    const graft_data *data = info->columns.count ? fuzz_table : fuzz_pictures;
    use_model(model, NULL);
    if (is_small(model, info->input)) {
        save_and_load(model, "saved.onnx");
        (void)TRY(graft_train(
            fuzz_device, model, data,
            &(graft_train_params){.resume = path, .epochs = 3, .progress = stop_at_once},
            &last_error));
    }
    graft_model_free(model);
    return true;
}

static bool run_onnx(span input)
{
    const char *path = as_file("input.onnx", input);
    graft_model *model = NULL;
    if (!TRY(model = graft_model_load(path, &last_error)))
        return false;
    use_model(model, &(graft_train_params){.epochs = 1, .optimizer = "sgd"});
    graft_model_free(model);
    return true;
}

const fuzz_target fuzz_targets[] = {
    {"layers", run_layers, seed_layers},
    {"config", run_config, seed_config},
    {"table", run_table, seed_table},
    {"idx", run_idx, seed_idx},
    {"npy", run_npy, seed_npy},
    {"safetensors", run_safetensors, seed_safetensors},
    {"onnx", run_onnx, seed_onnx},
    {"pictures", run_pictures, seed_pictures},
    {0},
};

void fuzz_start(const char *plugin)
{
    library = FORMAT("%s/backends/libgraft-%s.so", build_folder, plugin);
    fuzz_device = graft_device_open(&(graft_device_params){.library = library}, &last_error);
    write_text("table.csv", FUZZ_TABLE);
    fuzz_table = graft_data_load(&(graft_data_params){"table.csv", .target = "y"}, &last_error);
    fuzz_pictures = toy_data(4);
    assert_done(fuzz_device && fuzz_table);
}

void fuzz_stop(void)
{
    graft_data_free(fuzz_pictures);
    graft_data_free(fuzz_table);
    graft_device_free(fuzz_device);
}
