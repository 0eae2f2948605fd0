/* The smallest useful plugin: storage, and one kernel. The "device" is host memory; the places that
 * would call a real driver are marked DRIVER. docs/backends.md walks through it. */
#include <graft/backend.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct graft_backend_program {
    const graft_command_list *list;
    float **arrays;
};

static graft_status out_of_memory(graft_error *error)
{
    snprintf(error->message, sizeof error->message, "out of memory");
    return GRAFT_OUT_OF_MEMORY;
}

/* Devices */

static graft_status start(const graft_host *host, const graft_option *options, size_t option_count,
                          graft_backend_plugin **plugin, graft_error *error)
{
    *plugin = NULL; /* DRIVER: start it, and keep its state in a struct graft_backend_plugin */
    if (!option_count)
        return GRAFT_OK;
    snprintf(error->message, sizeof error->message, "%s: unknown option \"%s\"", options[0].origin,
             options[0].key);
    return GRAFT_INVALID;
}

static void stop(graft_backend_plugin *plugin)
{
}

static bool describe(graft_backend_plugin *plugin, uint32_t index, graft_device_info *info)
{
    info->kind = GRAFT_DEVICE_DISCRETE_GPU;
    snprintf(info->name, sizeof info->name, "Acme example");
    return index == 0;
}

static graft_status open_device(graft_backend_plugin *plugin, uint32_t index,
                                graft_backend_device **device, graft_error *error)
{
    *device = NULL; /* DRIVER: open a context and a queue */
    return GRAFT_OK;
}

static void close_device(graft_backend_device *device)
{
}

/* Storage. All work here ends before its call returns, so every token is 0. */

static graft_status allocate(graft_backend_device *device, uint64_t bytes,
                             graft_backend_storage **storage, graft_error *error)
{
    *storage = malloc(bytes); /* DRIVER */
    return *storage ? GRAFT_OK : out_of_memory(error);
}

static void release(graft_backend_device *device, graft_backend_storage *storage)
{
    free(storage); /* DRIVER */
}

static graft_status upload(graft_backend_device *device, graft_backend_storage *storage,
                           uint64_t offset, const void *data, uint64_t bytes, graft_token *token,
                           graft_error *error)
{
    memcpy((char *)storage + offset, data, bytes); /* DRIVER */
    *token = 0;
    return GRAFT_OK;
}

static graft_status download(graft_backend_device *device, graft_backend_storage *storage,
                             uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                             graft_error *error)
{
    memcpy(data, (const char *)storage + offset, bytes); /* DRIVER */
    *token = 0;
    return GRAFT_OK;
}

static graft_status finish(graft_backend_device *device, graft_token token, graft_error *error)
{
    return GRAFT_OK; /* DRIVER: wait for the queue */
}

/* Commands */

/* One matrix times another, stored as it is. The core takes apart whatever is refused, and offers
 * the pieces again. */
static bool supports(graft_backend_device *device, const graft_command *command)
{
    const graft_expression *output = &command->output;
    return command->opcode == GRAFT_COMMAND_MATMUL && output->shape.rank == 2 &&
           output->term_count == 1 && output->terms[0].op == GRAFT_OP_RESULT &&
           output->store_count == 1;
}

/* Operands may be transposed, sliced or broadcast: always go through the strides. */
static float *element(float *const *arrays, const graft_view *view, int64_t row, int64_t column)
{
    return arrays[view->array] + view->offset + row * view->strides[0] + column * view->strides[1];
}

static void multiply(float *const *arrays, const graft_command *command)
{
    const graft_view *left = &command->operands[0];
    const graft_view *right = &command->operands[1];
    const graft_view *out = &command->output.views[command->output.stores[0].view];
    for (int64_t row = 0; row < out->shape.sizes[0]; row++) { /* DRIVER: launch a kernel */
        for (int64_t column = 0; column < out->shape.sizes[1]; column++) {
            float sum = 0;
            for (int64_t k = 0; k < left->shape.sizes[1]; k++)
                sum += *element(arrays, left, row, k) * *element(arrays, right, k, column);
            *element(arrays, out, row, column) = sum;
        }
    }
}

static void destroy_program(graft_backend_device *device, graft_backend_program *program)
{
    for (int32_t i = program->list->binding_count; i < program->list->array_count; i++)
        free(program->arrays[i]);
    free(program->arrays);
    free(program);
}

/* The arrays after the bindings are the plugin's to place. host->plan_memory can overlap them. */
static graft_status create_program(graft_backend_device *device, const graft_command_list *list,
                                   graft_backend_program **created, graft_error *error)
{
    graft_backend_program *program = malloc(sizeof *program);
    float **arrays = calloc((size_t)list->array_count, sizeof(float *));
    if (!program || !arrays) {
        free(program);
        free(arrays);
        return out_of_memory(error);
    }
    *program = (graft_backend_program){list, arrays};
    for (int32_t i = list->binding_count; i < list->array_count; i++) {
        arrays[i] = malloc(list->array_bytes[i]); /* DRIVER */
        if (!arrays[i]) {
            destroy_program(device, program);
            return out_of_memory(error);
        }
    }
    *created = program;
    return GRAFT_OK;
}

static graft_status run(graft_backend_device *device, graft_backend_program *program,
                        graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                        graft_error *error)
{
    const graft_command_list *list = program->list;
    for (int32_t i = 0; i < list->binding_count; i++)
        program->arrays[i] = (float *)bindings[i];
    for (uint64_t repeat = 0; repeat < count; repeat++)
        for (int32_t i = 0; i < list->command_count; i++)
            multiply(program->arrays, list->commands[i]);
    *token = 0;
    return GRAFT_OK;
}

const graft_backend *graft_backend_entry(const graft_host *host)
{
    static const graft_backend backend = {
        .size = sizeof backend,
        .abi_major = GRAFT_ABI_MAJOR,
        .abi_minor = GRAFT_ABI_MINOR,
        .start = start,
        .stop = stop,
        .describe = describe,
        .open = open_device,
        .close = close_device,
        .allocate = allocate,
        .free = release,
        .write = upload,
        .read = download,
        .wait = finish,
        .supports = supports,
        .create_program = create_program,
        .destroy_program = destroy_program,
        .run = run,
    };
    return &backend;
}
