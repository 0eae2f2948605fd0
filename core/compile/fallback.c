#include "compile/fallback.h"

#include "base/shape.h"

enum { OWN, FALLBACK, SIDES };

typedef struct use {
    int array;
    bool written;
} use;

/* A run of commands on one side, as a program to which all its arrays are bindings. */
typedef struct segment {
    int side;
    LIST(const graft_command *) commands;
    LIST(use) uses;
    graft_command_list list;
    graft_backend_storage **bindings;
    graft_backend_program *handle;
    bool created;
} segment;

typedef struct twin_array {
    graft_array *copies[SIDES]; /* a binding's own side is the caller's, and only borrowed */
    bool current[SIDES];
} twin_array;

struct split_program {
    arena *memory;
    graft_device *devices[SIDES];
    const graft_command_list *list;
    LIST(segment) segments;
    twin_array *arrays;
    void *transit; /* as large as the largest array that the fallback uses */
};

static void renumber(arena *memory, segment *part, graft_view *view, bool written)
{
    if (view->array == GRAFT_NO_ARRAY)
        return;
    int slot = 0;
    while (slot < part->uses.count && part->uses.items[slot].array != view->array)
        slot++;
    if (slot == part->uses.count)
        LIST_ADD(memory, part->uses, (use){view->array, false});
    part->uses.items[slot].written |= written;
    view->array = slot;
}

static void renumber_expression(arena *memory, segment *part, graft_expression *expression)
{
    graft_view *views =
        arena_copy(memory, expression->views, (size_t)expression->view_count * sizeof *views);
    for (int i = 0; i < expression->view_count; i++) {
        bool written = false;
        for (int store = 0; store < expression->store_count; store++)
            written |= expression->stores[store].view == i;
        renumber(memory, part, &views[i], written);
    }
    expression->views = views;
}

static graft_command *renumber_command(arena *memory, segment *part, const graft_command *source)
{
    graft_command *command = arena_copy(memory, source, sizeof *source);
    for (int i = 0; i < command->operand_count; i++)
        renumber(memory, part, &command->operands[i], false);
    renumber_expression(memory, part, &command->input);
    renumber_expression(memory, part, &command->output);
    const graft_command **body = ARENA_NEW(memory, const graft_command *, command->body_count);
    for (int i = 0; i < command->body_count; i++)
        body[i] = renumber_command(memory, part, source->body[i]);
    command->body = body;
    return command;
}

static void add_command(split_program *program, const graft_command *source, int side)
{
    arena *memory = program->memory;
    if (!program->segments.count ||
        program->segments.items[program->segments.count - 1].side != side)
        LIST_ADD(memory, program->segments, (segment){.side = side});
    segment *part = &program->segments.items[program->segments.count - 1];
    const graft_command *command = renumber_command(memory, part, source);
    LIST_ADD(memory, part->commands, command);
}

static bool create_segment(split_program *program, segment *part, graft_error *error)
{
    graft_device *device = program->devices[part->side];
    uint64_t *bytes = ARENA_NEW(program->memory, uint64_t, part->uses.count);
    part->bindings = ARENA_NEW(program->memory, graft_backend_storage *, part->uses.count);
    for (int i = 0; i < part->uses.count; i++) {
        int array = part->uses.items[i].array;
        graft_array **copy = &program->arrays[array].copies[part->side];
        bytes[i] = program->list->array_bytes[array];
        if (*copy || (part->side == OWN && array < program->list->binding_count))
            continue;
        *copy = graft_array_create(
            device,
            &(graft_array_params){.shape = GRAFT_SHAPE((int64_t)bytes[i]), .type = GRAFT_UINT8},
            error);
        if (!*copy)
            return false;
    }
    part->list = (graft_command_list){sizeof part->list, part->commands.count, part->uses.count,
                                      part->uses.count,  part->commands.items, bytes,
                                      device->precision};
    part->created = DEVICE_CALL(device, error, create_program, &part->list, &part->handle);
    return part->created;
}

bool split_create(arena *memory, graft_device *device, const graft_command_list *list,
                  split_program **created, graft_error *error)
{
    twin_array *arrays = ARENA_NEW(memory, twin_array, list->array_count);
    split_program *program = *created = ARENA_NEW(memory, split_program, 1);
    *program = (split_program){
        .memory = memory, .devices = {device, device->fallback}, .list = list, .arrays = arrays};
    int lent = 0;
    const char *example = NULL;
    for (int i = 0; i < list->command_count; i++) {
        const graft_command *command = list->commands[i];
        bool own = device->backend->supports(device->handle, command);
        add_command(program, command, own ? OWN : FALLBACK);
        lent += !own;
        example = own || example ? example : command->label;
        if (!own)
            host_log(&device->plugin->host, GRAFT_LOG_DEBUG, "%s runs \"%s\"", device->fallback->id,
                     command->label);
    }
    device->fallback_count += (uint64_t)lent;
    host_log(&device->plugin->host, GRAFT_LOG_WARNING,
             "%s lacks %d of a program's %d commands, such as \"%s\"; the fallback, %s, runs them",
             device->id, lent, list->command_count, example, device->fallback->id);
    int64_t largest = 0;
    for (int i = 0; i < program->segments.count; i++)
        if (!create_segment(program, &program->segments.items[i], error))
            return false;
    for (int i = 0; i < list->array_count; i++)
        largest = max64(largest, arrays[i].copies[FALLBACK] ? (int64_t)list->array_bytes[i] : 0);
    program->transit = arena_allocate(memory, (size_t)largest, 1);
    return true;
}

void split_free(split_program *program)
{
    if (!program)
        return;
    FOR_EACH (part, program->segments) {
        graft_device *device = program->devices[part->side];
        graft_device_wait(device, NULL);
        if (part->created)
            device->backend->destroy_program(device->handle, part->handle);
    }
    for (int i = 0; i < program->list->array_count; i++) {
        graft_array_free(program->arrays[i].copies[FALLBACK]);
        graft_array_free(i < program->list->binding_count ? NULL : program->arrays[i].copies[OWN]);
    }
}

static bool bring(split_program *program, int index, int side, graft_error *error)
{
    twin_array *array = &program->arrays[index];
    if (array->current[side] || !array->current[!side])
        return true;
    graft_device *from = program->devices[!side];
    graft_device *to = program->devices[side];
    uint64_t bytes = program->list->array_bytes[index];
    array->current[side] = true;
    return DEVICE_CALL(from, error, read, array->copies[!side]->storage, 0, program->transit, bytes,
                       &from->latest) &&
           graft_device_wait(from, error) &&
           DEVICE_CALL(to, error, write, array->copies[side]->storage, 0, program->transit, bytes,
                       &to->latest) &&
           graft_device_wait(to, error);
}

static bool run_segment(split_program *program, const segment *part, graft_error *error)
{
    for (int i = 0; i < part->uses.count; i++) {
        use next = part->uses.items[i];
        twin_array *array = &program->arrays[next.array];
        if (!bring(program, next.array, part->side, error))
            return false;
        array->current[part->side] = true;
        array->current[!part->side] &= !next.written;
        part->bindings[i] = array->copies[part->side]->storage;
    }
    graft_device *device = program->devices[part->side];
    return DEVICE_CALL(device, error, run, part->handle, part->bindings, 1, &device->latest);
}

bool split_run(split_program *program, graft_array *const *bindings, uint64_t count,
               graft_error *error)
{
    for (int i = 0; i < program->list->binding_count; i++)
        program->arrays[i] =
            (twin_array){{bindings[i], program->arrays[i].copies[FALLBACK]}, {true, false}};
    bool done = true;
    for (; done && count; count--) {
        for (int i = program->list->binding_count; i < program->list->array_count; i++)
            program->arrays[i].current[OWN] = program->arrays[i].current[FALLBACK] = false;
        for (int i = 0; done && i < program->segments.count; i++)
            done = run_segment(program, &program->segments.items[i], error);
    }
    for (int i = 0; done && i < program->list->binding_count; i++)
        done = bring(program, i, OWN, error);
    return done;
}
