/* Assignments, and a scan's new states, are stored in place when all readers of the old value can
 * run first. Otherwise the new value waits in a virtual array, and is copied at the end. */
#include "compile/compile.h"

typedef struct scheduler {
    compiler *work;
    const bool *in_place; /* for each array: it is read for its old value, and then replaced */
    int array_count;
    int *readers, *writers; /* for each array: among the commands that are still waiting */
    command_list copies;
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
    view_list reads, stores;
    int own;
} waiting;

static void add_uses(arena *memory, waiting *entry, const graft_command *command)
{
    add_loads(memory, &entry->reads, &command->output);
    entry->own = command == entry->command ? entry->reads.count : entry->own;
    add_loads(memory, &entry->reads, &command->input);
    for (int i = 0; i < command->operand_count; i++)
        LIST_ADD(memory, entry->reads, &command->operands[i]);
    for (int i = 0; i < command->output.store_count; i++)
        LIST_ADD(memory, entry->stores, &command->output.views[command->output.stores[i].view]);
    for (int i = 0; i < command->body_count; i++)
        add_uses(memory, entry, command->body[i]);
}

static bool is_in_place(const scheduler *state, int array)
{
    return array < state->array_count && state->in_place[array];
}

static bool same_elements(const graft_view *a, const graft_view *b)
{
    return !a->choices && a->offset == b->offset &&
           !memcmp(a->strides, b->strides, (size_t)a->shape.rank * sizeof a->strides[0]);
}

static bool store_is_safe(const scheduler *state, const waiting *entry, const graft_view *store)
{
    if (!is_in_place(state, store->array))
        return true;
    int harmless = 0;
    for (int i = 0; i < entry->own; i++)
        harmless += entry->reads.items[i]->array == store->array &&
                    same_elements(entry->reads.items[i], store);
    return state->readers[store->array] == harmless;
}

static bool is_ready(const scheduler *state, const waiting *entry)
{
    for (int i = 0; i < entry->reads.count; i++) {
        int array = entry->reads.items[i]->array;
        int writers = is_in_place(state, array) ? 0 : state->writers[array];
        for (int store = 0; writers && store < entry->stores.count; store++)
            writers -= entry->stores.items[store]->array == array;
        if (writers)
            return false;
    }
    for (int i = 0; i < entry->stores.count; i++)
        if (!store_is_safe(state, entry, entry->stores.items[i]))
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

static void count_uses(scheduler *state, const waiting *entry, int change)
{
    for (int i = 0; i < entry->reads.count; i++)
        state->readers[entry->reads.items[i]->array] += change;
    for (int i = 0; i < entry->stores.count; i++)
        if (entry->stores.items[i]->array < state->array_count)
            state->writers[entry->stores.items[i]->array] += change;
}

static command_list order(compiler *work, command_list commands, const bool *in_place)
{
    const int arrays = work->array_bytes.count;
    scheduler state = {work, in_place, arrays, ARENA_NEW(work->memory, int, arrays),
                       ARENA_NEW(work->memory, int, arrays)};
    int count = commands.count;
    waiting *queue = ARENA_NEW(work->memory, waiting, count);
    for (int i = 0; i < count; i++) {
        queue[i].command = commands.items[i];
        add_uses(work->memory, &queue[i], commands.items[i]);
        count_uses(&state, &queue[i], 1);
    }
    command_list ordered = {0};
    while (count) {
        int left = 0;
        for (int i = 0; i < count; i++) {
            if (!is_ready(&state, &queue[i])) {
                queue[left++] = queue[i];
                continue;
            }
            count_uses(&state, &queue[i], -1);
            LIST_ADD(work->memory, ordered, queue[i].command);
        }
        /* The first in line has all its inputs, so only its stores can hold it up. */
        for (int store = 0; left == count && store < queue->stores.count; store++)
            if (!store_is_safe(&state, queue, queue->stores.items[store]))
                divert(&state, (graft_view *)queue->stores.items[store]);
        count = left;
    }
    for (int i = 0; i < state.copies.count; i++)
        LIST_ADD(work->memory, ordered, state.copies.items[i]);
    return ordered;
}

static graft_command *make_scan(compiler *work, const graph_loop *loop, command_list body)
{
    bool *states = ARENA_NEW(work->memory, bool, work->array_bytes.count);
    for (int id = loop->first; id < loop->end; id++)
        if (work->graph->nodes[id]->partner && work->values[id].live)
            states[work->values[id].array] = true;
    body = order(work, body, states);
    const graft_command scan = {.size = sizeof scan,
                                .opcode = GRAFT_COMMAND_SCAN,
                                .label = arena_format(work->memory, "%d steps from %s",
                                                      (int)loop->length, body.items[0]->label),
                                .steps = (int32_t)loop->length,
                                .body_count = body.count,
                                .body = (const graft_command *const *)body.items};
    return arena_copy(work->memory, &scan, sizeof scan);
}

void schedule(compiler *work)
{
    command_list outer = {0};
    for (int index = 0; index < work->groups.count;) {
        const graph_loop *loop = work->groups.items[index].first->loop;
        command_list body = {0};
        while (loop && index < work->groups.count && work->groups.items[index].first->loop == loop)
            LIST_ADD(work->memory, body, work->commands.items[index++]);
        graft_command *next = loop ? make_scan(work, loop, body) : work->commands.items[index++];
        LIST_ADD(work->memory, outer, next);
    }
    bool *bindings = ARENA_NEW(work->memory, bool, work->array_bytes.count);
    memset(bindings, true, (size_t)work->bindings.count);
    work->commands = order(work, outer, bindings);
}
