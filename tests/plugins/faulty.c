/* The cpu plugin with one deliberate fault. Its options are `inner`, that plugin's path, and then
 * `fault`. Storage handles are host pointers there, which makes the faults easy to commit. */
#include "wrapper.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char fault[32];

struct graft_backend_program {
    graft_backend_program *handle;
    const graft_command_list *list;
};

static bool is_fault(const char *name)
{
    return !strcmp(fault, name);
}

/* The least that docs/backends.md asks of a plugin. */
static bool is_unfused(const graft_command *command)
{
    const graft_expression *output = &command->output;
    int operations = 0;
    for (int i = 0; i < output->term_count; i++)
        operations += output->terms[i].input_count > 0;
    if (command->opcode == GRAFT_COMMAND_MAP)
        return output->store_count == 1 && operations <= 1;
    return output->store_count == 1 && output->term_count == 1 && command->reduction_count <= 1 &&
           command->input.term_count <= (command->opcode == GRAFT_COMMAND_FFT ? 2 : 1);
}

static bool supports(graft_backend_device *device, const graft_command *command)
{
    return !is_fault("nothing") && (!is_fault("none-but-unfused") || is_unfused(command)) &&
           wrapped->supports(device, command);
}

static void corrupt_expression(const graft_expression *expression)
{
    for (int i = 0; i < expression->term_count; i++) {
        graft_term *term = (graft_term *)&expression->terms[i];
        if (term->op == GRAFT_OP_PHILOX && is_fault("generator"))
            term->slot ^= 1;
    }
}

static void ignore_strides(graft_view *view)
{
    int64_t stride = 1;
    for (int axis = view->shape.rank - 1; axis >= 0; stride *= view->shape.sizes[axis--])
        view->strides[axis] = stride;
}

static graft_status create_program(graft_backend_device *device, const graft_command_list *list,
                                   graft_backend_program **created, graft_error *error)
{
    for (int i = 0; i < list->command_count; i++) {
        graft_command *command = (graft_command *)list->commands[i];
        corrupt_expression(&command->output);
        for (int operand = 0; is_fault("strides") && operand < command->operand_count; operand++)
            ignore_strides(&command->operands[operand]);
    }
    *created = allocate(1, sizeof **created, error);
    if (!*created)
        return error->status;
    (*created)->list = list;
    return wrapped->create_program(device, list, &(*created)->handle, error);
}

static void destroy_program(graft_backend_device *device, graft_backend_program *program)
{
    wrapped->destroy_program(device, program->handle);
    free(program);
}

/* Keeps 11 bits of each mantissa, and returns the old values. */
static uint32_t *round_to_half(uint32_t *words, uint64_t bytes)
{
    uint32_t *old = malloc(bytes);
    for (uint64_t i = 0; old && i < bytes / 4; i++) {
        old[i] = words[i];
        words[i] = (words[i] + 0x1000) & 0xffffe000;
    }
    return old;
}

static graft_status run(graft_backend_device *device, graft_backend_program *program,
                        graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                        graft_error *error)
{
    const graft_command *command = program->list->commands[0];
    bool reduces = command->opcode == GRAFT_COMMAND_REDUCE;
    if (reduces && is_fault("crash"))
        raise(SIGSEGV);
    while (reduces && is_fault("hang"))
        pause();
    if (reduces && is_fault("lost"))
        return FAIL_STATUS(error, GRAFT_DEVICE_LOST, "the device was lost");

    const graft_view *out = &command->output.views[command->output.stores[0].view];
    uint32_t spare[2] = {0};
    uint32_t *last =
        out->array >= program->list->binding_count
            ? spare
            : (uint32_t *)bindings[out->array] + out->offset + graft_shape_count(&out->shape) - 1;
    uint32_t before = *last;
    int left = command->operands[0].array;
    bool rounds = is_fault("half") && command->operand_count && left < program->list->binding_count;
    uint32_t *exact =
        rounds ? round_to_half((uint32_t *)bindings[left], program->list->array_bytes[left]) : NULL;

    graft_status status = wrapped->run(device, program->handle, bindings, count, token, error);
    if (exact)
        memcpy(bindings[left], exact, program->list->array_bytes[left]);
    free(exact);
    if (is_fault("overrun"))
        last[1] = last[0];
    if (is_fault("unwritten"))
        *last = before;
    static uint32_t runs;
    if (is_fault("unsteady"))
        *last ^= runs++ % 2;
    return status;
}

static graft_status start(const graft_host *host, const graft_option *options, size_t count,
                          graft_backend_plugin **plugin, graft_error *error)
{
    snprintf(fault, sizeof fault, "%s", count == 2 ? options[1].value : "");
    if (is_fault("crash-at-start"))
        raise(SIGSEGV);
    if (count == 2)
        return wrapper_start(options[0].value, host, plugin, error);
    return FAIL_STATUS(error, GRAFT_INVALID, "give \"inner\" and \"fault\"");
}

const graft_backend *graft_backend_entry(const graft_host *host)
{
    static graft_backend backend;
    backend = wrapper_backend;
    backend.start = start;
    backend.supports = supports;
    backend.create_program = create_program;
    backend.destroy_program = destroy_program;
    backend.run = run;
    return &backend;
}
