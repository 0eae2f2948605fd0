/* Assignments happen in place when all readers of the old value can run first. Otherwise the new
 * value waits in a virtual array, and is copied at the end. */
#include "compile/compile.h"

typedef struct scheduler {
    compiler *work;
    int *readers;  /* for each binding: its reads in commands that are still waiting */
    bool *written; /* for each virtual array */
    LIST(graft_command *) copies;
} scheduler;

typedef LIST(const graft_view *) view_list;

static void add_loads(arena *memory, view_list *reads, const graft_expression *expression)
{
    for (int i = 0; i < expression->term_count; i++) {
        const graft_term *term = &expression->terms[i];
        if (term->op == GRAFT_OP_LOAD || term->op == GRAFT_OP_GATHER)
            LIST_ADD(memory, *reads, &expression->views[term->slot]);
    }
}

/* The output expression's loads come first; `own` counts them. */
typedef struct waiting {
    graft_command *command;
    view_list reads;
    int own;
} waiting;

static waiting list_reads(arena *memory, graft_command *command)
{
    waiting entry = {.command = command};
    add_loads(memory, &entry.reads, &command->output);
    entry.own = entry.reads.count;
    add_loads(memory, &entry.reads, &command->input);
    for (int i = 0; i < command->operand_count; i++)
        LIST_ADD(memory, entry.reads, &command->operands[i]);
    return entry;
}

static bool same_elements(const graft_view *a, const graft_view *b)
{
    return !a->choices && a->offset == b->offset &&
           !memcmp(a->strides, b->strides, (size_t)a->shape.rank * sizeof a->strides[0]);
}

static bool store_is_safe(const scheduler *state, const waiting *entry, const graft_view *store)
{
    if (store->array >= state->work->bindings.count)
        return true;
    int harmless = 0;
    for (int i = 0; i < entry->own; i++)
        harmless += entry->reads.items[i]->array == store->array &&
                    same_elements(entry->reads.items[i], store);
    return state->readers[store->array] == harmless;
}

static graft_view *store_view(const waiting *entry, int index)
{
    const graft_expression *output = &entry->command->output;
    return (graft_view *)&output->views[output->stores[index].view];
}

static bool is_ready(const scheduler *state, const waiting *entry)
{
    for (int i = 0; i < entry->reads.count; i++) {
        int array = entry->reads.items[i]->array;
        if (array >= state->work->bindings.count && !state->written[array])
            return false;
    }
    for (int i = 0; i < entry->command->output.store_count; i++)
        if (!store_is_safe(state, entry, store_view(entry, i)))
            return false;
    return true;
}

static void divert(scheduler *state, graft_view *store)
{
    arena *memory = state->work->memory;
    graft_view views[] = {*store, *store};
    store->offset = views[0].offset = 0;
    store->array = views[0].array = add_virtual_array(state->work, store);
    const graft_term load = {.op = GRAFT_OP_LOAD, .type = store->type};
    const graft_command copy = {
        .size = sizeof copy,
        .opcode = GRAFT_COMMAND_MAP,
        .label = arena_format(memory, "copy %s", shape_phrase(shape_squeeze(store->shape)).chars),
        .output = {store->shape, 1, 2, 1, arena_copy(memory, &load, sizeof load),
                   arena_copy(memory, views, sizeof views),
                   arena_copy(memory, &(graft_store){0, 1}, sizeof(graft_store))},
    };
    LIST_ADD(memory, state->copies, (graft_command *)arena_copy(memory, &copy, sizeof copy));
}

static void count_reads(scheduler *state, const waiting *entry, int change)
{
    for (int i = 0; i < entry->reads.count; i++)
        if (entry->reads.items[i]->array < state->work->bindings.count)
            state->readers[entry->reads.items[i]->array] += change;
}

void schedule(compiler *work)
{
    int count = work->commands.count;
    scheduler state = {
        .work = work,
        .readers = ARENA_NEW(work->memory, int, work->bindings.count),
        .written = ARENA_NEW(work->memory, bool, work->array_bytes.count + work->bindings.count),
    };
    waiting *queue = ARENA_NEW(work->memory, waiting, count);
    for (int i = 0; i < count; i++) {
        queue[i] = list_reads(work->memory, work->commands.items[i]);
        count_reads(&state, &queue[i], 1);
    }
    work->commands.count = 0;
    while (count) {
        int left = 0;
        for (int i = 0; i < count; i++) {
            if (!is_ready(&state, &queue[i])) {
                queue[left++] = queue[i];
                continue;
            }
            count_reads(&state, &queue[i], -1);
            for (int store = 0; store < queue[i].command->output.store_count; store++)
                state.written[store_view(&queue[i], store)->array] = true;
            work->commands.items[work->commands.count++] = queue[i].command;
        }
        /* The first in line has all its inputs, so only its stores can hold it up. */
        for (int store = 0; left == count && store < queue->command->output.store_count; store++)
            if (!store_is_safe(&state, queue, store_view(queue, store)))
                divert(&state, store_view(queue, store));
        count = left;
    }
    for (int i = 0; i < state.copies.count; i++)
        LIST_ADD(work->memory, work->commands, state.copies.items[i]);
}
