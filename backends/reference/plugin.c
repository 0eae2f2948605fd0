/* The simplest whole plugin: it loops over the commands, and gives each array its own memory. */
#include "common/host_memory.h"
#include "common/options.h"
#include "reference/reference.h"

#include <stdio.h>
#include <stdlib.h>

struct graft_backend_program {
    const graft_command_list *list;
    void **arrays;
    double *terms;
};

static graft_status start(const graft_host *host, const graft_option *options, size_t option_count,
                          graft_backend_plugin **plugin, graft_error *error)
{
    *plugin = NULL;
    return options_apply(NULL, 0, options, option_count, NULL, error) ? GRAFT_OK : error->status;
}

static void stop(graft_backend_plugin *plugin)
{
}

static bool describe(graft_backend_plugin *plugin, uint32_t index, graft_device_info *info)
{
    info->kind = GRAFT_DEVICE_SOFTWARE;
    info->memory = host_memory_size();
    snprintf(info->name, sizeof info->name, "plain loops in double precision");
    return index == 0;
}

static graft_status open_device(graft_backend_plugin *plugin, uint32_t index,
                                graft_backend_device **device, graft_error *error)
{
    *device = NULL;
    return GRAFT_OK;
}

static void close_device(graft_backend_device *device)
{
}

static bool supports(graft_backend_device *device, const graft_command *command)
{
    return command->opcode <= GRAFT_COMMAND_SCATTER;
}

static void destroy_program(graft_backend_device *device, graft_backend_program *program)
{
    for (int i = program->list->binding_count; program->arrays && i < program->list->array_count;
         i++)
        free(program->arrays[i]);
    free(program->arrays);
    free(program->terms);
    free(program);
}

static int64_t most_terms(const graft_command *const *commands, int count)
{
    int64_t terms = 0;
    for (int i = 0; i < count; i++)
        terms = max64(max64(terms, most_terms(commands[i]->body, commands[i]->body_count)),
                      max64(commands[i]->input.term_count, commands[i]->output.term_count));
    return terms;
}

static graft_status create_program(graft_backend_device *device, const graft_command_list *list,
                                   graft_backend_program **created, graft_error *error)
{
    graft_backend_program *program = allocate(1, sizeof *program, error);
    if (!program)
        return error->status;
    int64_t terms = most_terms(list->commands, list->command_count);
    *program =
        (graft_backend_program){list, allocate((size_t)list->array_count, sizeof(void *), error),
                                allocate((size_t)terms, sizeof(double), error)};
    bool done = program->arrays && program->terms;
    for (int i = list->binding_count; done && i < list->array_count; i++) {
        program->arrays[i] = host_memory_new(list->array_bytes[i], error);
        done = program->arrays[i];
    }
    if (!done) {
        destroy_program(device, program);
        return error->status;
    }
    *created = program;
    return GRAFT_OK;
}

static graft_status run(graft_backend_device *device, graft_backend_program *program,
                        graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                        graft_error *error)
{
    const graft_command_list *list = program->list;
    for (int i = 0; i < list->binding_count; i++)
        program->arrays[i] = bindings[i];
    for (; count; count--)
        for (int i = 0; i < list->command_count; i++)
            reference_run(&(frame){program->arrays, 0}, list->commands[i], program->terms);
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
        HOST_MEMORY_ENTRIES,
        .supports = supports,
        .create_program = create_program,
        .destroy_program = destroy_program,
        .run = run,
    };
    return &backend;
}
