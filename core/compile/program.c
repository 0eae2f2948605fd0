/* Drives the compiler, and hands its commands to the device. */
#include "compile/program.h"
#include "compile/compile.h"
#include "compile/fallback.h"
#include "compile/stream.h"

#include <graft/program.h>

#include <stdlib.h>

struct graft_program {
    arena memory;
    graft_device *device;
    graft_command_list list;
    graft_array **arrays;
    graft_backend_storage **storage;
    LIST(int) assigned; /* bindings */
    graft_backend_program *handle;
    bool created;
    split_program *split; /* in place of the handle, when the fallback runs some commands */
    slot_ring *slots;
};

slot_ring **program_slots(graft_program *program)
{
    return &program->slots;
}

typedef struct compilation {
    graft_program *program;
    const graft_graph *graph;
    bool unfused;
    graft_error *error;
} compilation;

static bool check_arrays(const compiler *work, const graft_device *device, graft_error *error)
{
    bool *assigned = ARENA_NEW(work->memory, bool, work->bindings.count);
    for (int id = 0; id < work->graph->count; id++) {
        const graft_node *node = work->graph->nodes[id];
        if (!work->values[id].live || !node->attributes.array)
            continue;
        if (node->attributes.array->device != device)
            return FAIL(error, GRAFT_INVALID,
                        "an array of shape %s is on another device than the program",
                        shape_phrase(node->shape).chars);
        if (node->kind == &assign_kind && assigned[work->values[id].array])
            return FAIL(error, GRAFT_INVALID, "an array of shape %s is assigned twice",
                        shape_phrase(node->shape).chars);
        assigned[work->values[id].array] |= node->kind == &assign_kind;
    }
    return true;
}

static bool isolate(compiler *work, node_list nodes)
{
    bool changed = false;
    for (int i = 0; i < nodes.count; i++) {
        changed |= !value_of(work, nodes.items[i])->alone;
        value_of(work, nodes.items[i])->alone = true;
    }
    return changed;
}

static bool takes(graft_device *device, const graft_command *command)
{
    return device && device->backend->supports(device->handle, command);
}

/* Breaks up the commands that the device refuses. Returns one of them, or NULL; a map only as a
 * last resort, since it may merely copy the result of another. */
static const graft_command *find_refused(compiler *work, graft_device *device, bool *changed)
{
    const graft_command *refused = NULL;
    *changed = false;
    for (int i = 0; i < work->commands.count; i++) {
        const graft_command *command = work->commands.items[i];
        if (takes(device, command))
            continue;
        refused = refused && command->opcode == GRAFT_COMMAND_MAP ? refused : command;
        if (command->opcode == GRAFT_COMMAND_SCATTER) {
            *changed = value_of(work, work->groups.items[i].first)->refused = true;
            continue;
        }
        *changed |= isolate(work, work->groups.items[i].input);
        *changed |= isolate(work, work->groups.items[i].output);
    }
    return refused;
}

static bool check_fallback(const compiler *work, graft_device *device, const graft_command *refused,
                           graft_error *error)
{
    if (!device->fallback)
        return FAIL(error, GRAFT_UNSUPPORTED,
                    "%s does not support the command \"%s\", and its config has no \"fallback\"",
                    device->id, refused->label);
    for (int i = 0; i < work->commands.count; i++)
        if (!takes(device, work->commands.items[i]) &&
            !takes(device->fallback, work->commands.items[i]))
            return FAIL(error, GRAFT_UNSUPPORTED,
                        "neither %s nor its fallback supports the command \"%s\"", device->id,
                        work->commands.items[i]->label);
    return true;
}

/* Sets `lacking` if some commands are left to the fallback. */
static bool make_commands(compiler *work, graft_device *device, bool *lacking, graft_error *error)
{
    for (;;) {
        analyse(work);
        fuse(work);
        if (!emit(work))
            continue;

        if (!check_arrays(work, device, error))
            return false;
        bool changed;
        const graft_command *refused = find_refused(work, device, &changed);
        if (!refused)
            return true;
        if (!changed) {
            *lacking = true;
            return check_fallback(work, device, refused, error);
        }
    }
}

static void unroll_refused_scans(compiler *work, graft_device *device)
{
    command_list commands = {0};
    for (int index = 0; index < work->commands.count; index++) {
        graft_command *command = work->commands.items[index];
        bool whole = true;
        for (int i = 0; i < command->body_count; i++)
            whole &= takes(device, command->body[i]);
        if (!command->body_count || (whole && takes(device, command)))
            LIST_ADD(work->memory, commands, command);
        else
            unroll(work->memory, command, &commands);
    }
    work->commands = commands;
}

static bool compile(void *context)
{
    const compilation *job = context;
    graft_program *program = job->program;
    compiler work = {.memory = &program->memory,
                     .graph = job->graph,
                     .values = ARENA_NEW(&program->memory, value, job->graph->count)};
    for (int id = 0; id < job->graph->count; id++)
        work.values[id].alone = work.values[id].opaque = job->unfused;
    bool lacking = false;
    if (!make_commands(&work, program->device, &lacking, job->error))
        return false;
    schedule(&work);
    unroll_refused_scans(&work, program->device);
    /* The schedule may have added copies. */
    for (int i = 0; i < work.commands.count && !lacking; i++) {
        lacking = !takes(program->device, work.commands.items[i]);
        if (lacking && !check_fallback(&work, program->device, work.commands.items[i], job->error))
            return false;
    }

    const graft_host *host = &program->device->plugin->host.abi;
    for (int i = 0; host->log && i < work.commands.count; i++) {
        text description = {.memory = work.memory};
        describe_command(&description, work.commands.items[i]);
        host->log(host, text_string(&description));
    }
    for (int id = 0; id < job->graph->count; id++)
        if (work.values[id].live && job->graph->nodes[id]->kind == &assign_kind)
            LIST_ADD(work.memory, program->assigned, work.values[id].array);
    program->storage = ARENA_NEW(work.memory, graft_backend_storage *, work.bindings.count);
    program->arrays = work.bindings.items;
    for (int i = 0; i < work.bindings.count; i++)
        program->storage[i] = array_retain(program->arrays[i])->storage;
    program->list =
        (graft_command_list){.size = sizeof program->list,
                             .command_count = work.commands.count,
                             .array_count = work.array_bytes.count,
                             .binding_count = work.bindings.count,
                             .commands = (const graft_command *const *)work.commands.items,
                             .array_bytes = work.array_bytes.items,
                             .precision = program->device->precision};
    return !lacking ||
           split_create(work.memory, program->device, &program->list, &program->split, job->error);
}

graft_program *graft_program_create(graft_device *device, const graft_graph *graph,
                                    const graft_program_params *params, graft_error *error)
{
    PLAIN_FLOATS;
    if (!device_usable(device, error) || !graft_graph_check(graph, error))
        return NULL;
    graft_program *program = allocate(1, sizeof *program, error);
    if (!program)
        return NULL;
    program->device = device_retain(device);
    compilation job = {program, graph, params && params->unfused, error};
    if (arena_guard(&program->memory, compile, &job, error)) {
        if (!program->list.command_count || program->split)
            return program;
        program->created =
            DEVICE_CALL(device, error, create_program, &program->list, &program->handle);
        if (program->created)
            return program;
    }
    graft_program_free(program);
    return NULL;
}

graft_program *program_consume(graft_device *device, graft_graph *graph, graft_error *error)
{
    graft_program *program = graph ? graft_program_create(device, graph, NULL, error) : NULL;
    graft_graph_free(graph);
    return program;
}

void graft_program_free(graft_program *program)
{
    PLAIN_FLOATS;
    if (!program)
        return;
    slots_free(program->slots);
    split_free(program->split);
    if (program->created) {
        graft_device_wait(program->device, NULL);
        program->device->backend->destroy_program(program->device->handle, program->handle);
    }
    for (int i = 0; i < program->list.binding_count; i++)
        graft_array_free(program->arrays[i]);
    graft_device_free(program->device);
    arena_free(&program->memory);
    free(program);
}

static void note_changes(const graft_program *program)
{
    FOR_EACH (binding, program->assigned)
        program->arrays[*binding]->changes++;
}

bool graft_program_run(graft_program *program, uint64_t count, graft_error *error)
{
    PLAIN_FLOATS;
    if (!program)
        return FAIL(error, GRAFT_INVALID, "there is no program");
    graft_device *device = program->device;
    note_changes(program);
    if (program->split)
        return split_run(program->split, program->arrays, count, error);
    return !program->created || !count ||
           DEVICE_CALL(device, error, run, program->handle, program->storage, count,
                       &device->latest);
}

static int find_binding(const graft_program *program, const graft_array *array)
{
    for (int i = 0; i < program->list.binding_count; i++)
        if (program->arrays[i] == array)
            return i;
    return NONE;
}

bool program_follow(graft_program *program, graft_array *array, graft_array *replacement)
{
    return array == replacement || find_binding(program, array) == NONE ||
           graft_program_rebind(program, array, replacement, NULL);
}

bool graft_program_rebind(graft_program *program, graft_array *array, graft_array *replacement,
                          graft_error *error)
{
    int index = program && replacement ? find_binding(program, array) : NONE;
    if (index == NONE)
        return FAIL(error, GRAFT_INVALID,
                    "rebinding needs a program, an array that it uses, and a replacement");
    if (replacement != array && find_binding(program, replacement) != NONE)
        return FAIL(error, GRAFT_INVALID, "the program already uses the replacement array");
    if (replacement->device != array->device || replacement->view.type != array->view.type ||
        !shape_equal(replacement->view.shape, array->view.shape) ||
        memcmp(replacement->view.strides, array->view.strides, sizeof array->view.strides) != 0)
        return FAIL(error, GRAFT_INVALID,
                    "the replacement differs in device, type, shape or layout");
    program->arrays[index] = array_retain(replacement);
    program->storage[index] = replacement->storage;
    graft_array_free(array);
    return true;
}

bool graft_program_profile(graft_program *program, graft_timing_callback *report, void *user,
                           graft_error *error)
{
    PLAIN_FLOATS;
    if (!program || !report)
        return FAIL(error, GRAFT_INVALID, "profiling needs a program and a callback");
    graft_device *device = program->device;
    if (!device->backend->timings || program->split)
        return FAIL(error, GRAFT_UNSUPPORTED, "%s cannot time its stages", device->id);
    note_changes(program);
    return !program->created ||
           DEVICE_CALL(device, error, timings, program->handle, program->storage, report, user);
}
