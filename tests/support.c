#include "support.h"

#include <ftw.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

graft_error last_error;
const char build_folder[] = BUILD_FOLDER;
arena test_memory;

static char sandbox[] = "/tmp/graft-test-XXXXXX";
static json_t *last_json;
static unsigned short random_state[3];

/* The user's own config and cache play no part; the build keeps a cache between runs. */
int enter_sandbox(void **state)
{
    return !mkdtemp(sandbox) || chdir(sandbox) ||
           setenv("XDG_CONFIG_HOME", FORMAT("%s/config", sandbox), 1) ||
           setenv("XDG_CACHE_HOME", FORMAT("%s/test-cache", build_folder), 1) ||
           setenv("BUILD", build_folder, 1) ||
           setenv("PATH", FORMAT("%s:%s", build_folder, getenv("PATH")), 1) ||
           unsetenv("GRAFT_DEVICE") || unsetenv("GRAFT_CONFIG") || unsetenv("GRAFT_LOG") ||
           unsetenv("LD_LIBRARY_PATH");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

int leave_sandbox(void **state)
{
    json_decref(last_json);
    arena_free(&test_memory);
    return nftw(sandbox, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void stop_test(const char *file, int line, const char *format, ...)
{
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    _assert_true(false, message, file, line);
    abort();
}

void write_bytes(const char *path, const void *bytes, size_t size)
{
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(FORMAT("%.*s", (int)(slash - path), path), 0777);
    FILE *file = fopen(path, "wb");
    require(file && fwrite(bytes, 1, size, file) == size && !fclose(file), "cannot write %s", path);
}

void write_text(const char *path, const char *content)
{
    write_bytes(path, content, strlen(content));
}

char *read_bytes(const char *path, size_t *size)
{
    struct stat status;
    FILE *file = fopen(path, "rb");
    require(file && !stat(path, &status), "cannot read %s", path);
    char *bytes = arena_allocate(&test_memory, (size_t)status.st_size + 1, 1);
    size_t length = fread(bytes, 1, (size_t)status.st_size, file);
    fclose(file);
    if (size)
        *size = length;
    return bytes;
}

static finished __attribute__((format(printf, 2, 0)))
run_shell(bool must_succeed, const char *format, va_list arguments)
{
    char line[4096];
    vsnprintf(line, sizeof line, format, arguments);
    char *words[] = {"bash", "-ec",
                     FORMAT("exec >%s/.out 2>%s/.err </dev/null; %s", sandbox, sandbox, line),
                     NULL};
    pid_t child;
    int status;
    require(!posix_spawnp(&child, words[0], NULL, NULL, words, environ) &&
                waitpid(child, &status, 0) == child,
            "cannot run %s", line);
    finished result = {WIFEXITED(status) ? WEXITSTATUS(status) : -1,
                       read_bytes(FORMAT("%s/.out", sandbox), NULL),
                       read_bytes(FORMAT("%s/.err", sandbox), NULL)};
    size_t length = strlen(result.out);
    require(!must_succeed || !result.status, "%s gave %d: %.1500s%s", line, result.status,
            result.err, result.out + (length > 1500 ? length - 1500 : 0));
    return result;
}

#define SHELL(name, must_succeed)                                                                  \
    finished name(const char *format, ...)                                                         \
    {                                                                                              \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        finished result = run_shell(must_succeed, format, arguments);                              \
        va_end(arguments);                                                                         \
        return result;                                                                             \
    }
SHELL(shell, false)
SHELL(shell_done, true)

json_t *parse_json(const char *content)
{
    json_decref(last_json);
    last_json = json_loads(content, 0, NULL);
    require(last_json, "not JSON: %s", content);
    return last_json;
}

double json_field(const json_t *object, const char *key)
{
    require(json_is_number(json_object_get(object, key)), "no number \"%s\"", key);
    return json_number_value(json_object_get(object, key));
}

graft_device *try_device(const char *name, const char *config)
{
    if (config)
        write_text("test.conf", config);
    return graft_device_open(
        &(graft_device_params){.device = name, .config = config ? "test.conf" : NULL}, &last_error);
}

graft_device *open_device(const char *name, const char *config)
{
    graft_device *device = try_device(name, config);
    assert_done(device);
    return device;
}

graft_array *float_array(graft_device *device, graft_shape shape, const float *values)
{
    graft_array *array = graft_array_create(
        device, &(graft_array_params){.shape = shape, .values = values}, &last_error);
    assert_done(array);
    return array;
}

void run_times(graft_device *device, graft_graph *graph, uint64_t count)
{
    graft_program *program = graft_program_create(device, graph, NULL, &last_error);
    assert_done(program && graft_program_run(program, count, &last_error));
    graft_program_free(program);
}

float *evaluate(graft_device *device, graft_graph *graph, graft_node *node)
{
    graft_shape shape = graft_node_shape(node);
    graft_array *array = float_array(device, shape, NULL);
    graft_assign(array, node);
    run_times(device, graph, 1);
    float *values = ARENA_NEW(&test_memory, float, graft_shape_count(&shape));
    assert_done(graft_array_read(array, values, (size_t)graft_shape_count(&shape) * sizeof *values,
                                 &last_error));
    graft_array_free(array);
    return values;
}

float *random_floats(int64_t count)
{
    float *values = ARENA_NEW(&test_memory, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(erand48(random_state) * 2 - 1);
    return values;
}

graft_data *toy_data(int64_t samples)
{
    uint8_t *pixels = ARENA_NEW(&test_memory, uint8_t, samples * 36);
    int32_t *labels = ARENA_NEW(&test_memory, int32_t, samples);
    unsigned short state[3] = {0};
    for (int64_t i = 0; i < samples * 36; i++) {
        labels[i / 36] = (int32_t)(i / 36 % 3);
        pixels[i] = (uint8_t)(nrand48(state) % 128 + (i % 36 / 12 == labels[i / 36] ? 127 : 0));
    }
    graft_data *data =
        graft_data_create(&(graft_tensor){GRAFT_SHAPE(samples, 1, 6, 6), GRAFT_UINT8, pixels},
                          &(graft_tensor){GRAFT_SHAPE(samples), GRAFT_INT32, labels}, &last_error);
    assert_done(data);
    return data;
}

void save_toy_data(int64_t samples)
{
    graft_data *data = toy_data(samples);
    assert_done(graft_tensor_save(graft_data_inputs(data), "x.npy", &last_error) &&
                graft_tensor_save(graft_data_targets(data), "y.npy", &last_error));
    graft_data_free(data);
}

graft_model *train_model(graft_device *device, const char *layers, const graft_data *data,
                         graft_train_params params)
{
    graft_model *model = graft_model_parse(layers, &last_error);
    assert_done(model && graft_train(device, model, data, &params, &last_error));
    return model;
}

float *predict_outputs(graft_device *device, graft_model *model, const graft_data *data)
{
    int64_t count = graft_data_inputs(data)->shape.sizes[0] *
                    graft_shape_count(&graft_model_describe(model)->output);
    float *outputs = ARENA_NEW(&test_memory, float, count);
    assert_done(
        graft_predict(device, model, data, &(graft_predictions){.outputs = outputs}, &last_error));
    return outputs;
}
