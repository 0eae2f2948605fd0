/* Writes each group as a command of the plugin ABI. */
#include "compile/compile.h"

#include "plugin/device.h"

typedef struct builder {
    compiler *work;
    const group *source;
    graft_shape shape;
    LIST(graft_term) terms;
    LIST(graft_view) views;
    LIST(graft_store) stores;
} builder;

int add_virtual_array(compiler *work, const graft_view *view)
{
    int64_t bytes = graft_shape_count(&view->shape) * (int64_t)graft_type_size(view->type);
    return LIST_ADD(work->memory, work->array_bytes, (uint64_t)round_up(bytes, 4));
}

/* `known` is a hash table of the bindings' numbers from 1, with room to spare. */
static int bind(compiler *work, int *known, size_t room, graft_array *array)
{
    size_t slot = ((uintptr_t)array * 0x9e3779b97f4a7c15u >> 32) % room;
    while (known[slot] && work->bindings.items[known[slot] - 1] != array)
        slot = (slot + 1) % room;
    if (!known[slot]) {
        known[slot] = 1 + LIST_ADD(work->memory, work->bindings, array);
        LIST_ADD(work->memory, work->array_bytes, array->storage_bytes);
    }
    return known[slot] - 1;
}

static void number_arrays(compiler *work)
{
    const graft_graph *graph = work->graph;
    const size_t room = 2 * (size_t)graph->count;
    int *known = ARENA_NEW(work->memory, int, room);
    work->bindings.count = work->array_bytes.count = 0;
    for (int id = 0; id < graph->count; id++)
        if (work->values[id].live && graph->nodes[id]->attributes.array)
            work->values[id].array = bind(work, known, room, graph->nodes[id]->attributes.array);
    for (int id = 0; id < graph->count; id++) {
        const graft_node *node = graph->nodes[id];
        value *own = &work->values[id];
        if (own->target)
            own->array = value_of(work, own->target)->array;
        if ((!own->stored && own->whole != node) || own->array != NONE)
            continue;
        own->array =
            add_virtual_array(work, &(graft_view){.type = node->type, .shape = node->shape});
        if (node->kind == &record_kind)
            work->array_bytes.items[own->array] *= (uint64_t)node->loop->length;
        if (node->partner)
            value_of(work, node->partner)->array = own->array;
    }
}

static graft_view view_of(const compiler *work, const graft_node *node)
{
    graft_view view;
    locate(work, node, &view);
    return view;
}

static graft_view piece_view(const compiler *work, const graft_node *piece)
{
    const graft_node *whole = value_of(work, piece)->whole;
    const graft_node *assign = value_of(work, whole)->target;
    graft_view view = assign ? assign->attributes.array->view : view_of(work, whole);
    view.array = value_of(work, whole)->array;
    view.offset += piece->attributes.start * view.strides[piece->attributes.axis];
    view.shape = piece->shape;
    return view;
}

/* Where a value with an array of its own goes. */
static graft_view stored_view(const compiler *work, const graft_node *node)
{
    const value *own = value_of(work, node);
    graft_view view =
        node->kind == &assign_kind ? node->attributes.array->view : view_of(work, node);
    view.array = own->array;
    view.offset += own->target ? own->target->attributes.array->view.offset : 0;
    if (node->kind == &record_kind)
        loop_step_view(node->loop, graft_shape_count(&node->shape), &view);
    return view;
}

/* A member's shape may differ from the group's by a reshape. */
static int add_view(builder *out, graft_view view)
{
    out->work->misfit |= !view_reshape(&view, out->shape);
    return LIST_ADD(out->work->memory, out->views, view);
}

static int result_slot(const group *source, const graft_node *node)
{
    int slot = 0;
    while (source->results.items[slot] != node)
        slot++;
    return node->attributes.opcode == GRAFT_COMMAND_REDUCE ? slot : node->attributes.slot;
}

static int term_for(builder *out, const graft_node *node);

static graft_term gather_term(builder *out, const graft_node *node)
{
    int axis = node->attributes.axis;
    graft_view view = view_of(out->work, node->inputs[0]);
    view.choices = view.shape.sizes[axis];
    view.choice_stride = view.strides[axis];
    view.strides[axis] = 0;
    view.shape = node->shape;
    graft_term term = {GRAFT_OP_GATHER, node->type, 1, {term_for(out, node->inputs[1])}, 0, 0};
    term.slot = add_view(out, view);
    return term;
}

static graft_term make_term(builder *out, const graft_node *node)
{
    const compiler *work = out->work;
    graft_term term = {.op = node->attributes.op, .type = node->type};
    const graft_node *holder = holder_of(work, node);
    if (holder->kind->role == NODE_CONSTANT) {
        term.op = GRAFT_OP_CONSTANT;
        term.bits = holder->attributes.bits;
    } else if (holder->kind->role == NODE_RANGE || value_of(work, node)->member != work->walk) {
        graft_view view = view_of(work, node);
        term.op = holder->kind->role == NODE_RANGE ? GRAFT_OP_INDEX : GRAFT_OP_LOAD;
        view.array = term.op == GRAFT_OP_INDEX ? GRAFT_NO_ARRAY : view.array;
        term.slot = add_view(out, view);
    } else if (node->kind->role == NODE_COMMAND) {
        term.op = GRAFT_OP_RESULT;
        term.slot = result_slot(out->source, node);
    } else if (node->kind->role == NODE_GATHER) {
        term = gather_term(out, node);
    } else {
        term.slot = node->attributes.slot;
        for (; term.input_count < node->input_count; term.input_count++)
            term.inputs[term.input_count] = term_for(out, node->inputs[term.input_count]);
    }
    return term;
}

static int term_for(builder *out, const graft_node *node)
{
    compiler *work = out->work;
    node = same_as(work, node);
    value *own = value_of(work, node);
    if (own->visit == work->walk)
        return own->term;
    if (node->kind->role == NODE_IDENTITY && own->member == work->walk) {
        own->term = term_for(out, node->inputs[0]);
    } else {
        graft_term term = make_term(out, node);
        own->term = LIST_ADD(work->memory, out->terms, term);
    }
    own->visit = work->walk;
    return own->term;
}

static builder begin(compiler *work, const group *source, node_list members, graft_shape shape)
{
    work->walk++;
    for (int i = 0; i < members.count; i++)
        value_of(work, members.items[i])->member = work->walk;
    return (builder){.work = work, .source = source, .shape = shape};
}

static graft_expression finish(const builder *out)
{
    return (graft_expression){out->shape,        out->terms.count, out->views.count,
                              out->stores.count, out->terms.items, out->views.items,
                              out->stores.items};
}

static void emit_reductions(compiler *work, const group *source, graft_command *command)
{
    builder out = begin(work, source, source->input, source->first->inputs[0]->shape);
    for (int i = 0; i < source->results.count; i++) {
        const graft_node *node = source->results.items[i];
        command->reductions[command->reduction_count++] =
            (graft_reduction){node->attributes.reducer, term_for(&out, node->inputs[0])};
    }
    command->input = finish(&out);
}

static void emit_transform(compiler *work, const group *source, graft_command *command)
{
    builder out = begin(work, source, source->input, source->first->shape);
    for (int i = 0; i < 2; i++)
        command->parts[i] = term_for(&out, source->first->inputs[i]);
    command->input = finish(&out);
}

static void emit_output(compiler *work, int index, graft_command *command)
{
    const group *source = &work->groups.items[index];
    builder out = begin(work, source, source->output, source->first->shape);
    for (int i = 0; i < source->output.count; i++) {
        const graft_node *node = source->output.items[i];
        value *own = value_of(work, node);
        bool repeated = false;
        for (int j = 0; j < i; j++)
            repeated |= source->output.items[j] == node;
        if (repeated || own->home != index || (own->array == NONE && !own->whole))
            continue;
        graft_store store = {.term = term_for(&out, node)};
        store.view = add_view(&out, (own->whole ? piece_view : stored_view)(work, node));
        LIST_ADD(work->memory, out.stores, store);
    }
    command->output = finish(&out);
}

/* A value from beyond a reshape that several places use is better stored than left in the way. */
static bool pin_shared(compiler *work, const group *source)
{
    bool any = false;
    for (int i = 0; i < source->output.count; i++) {
        const graft_node *node = source->output.items[i];
        value *own = value_of(work, node);
        if (!own->root && own->uses > 2 && !shape_equal(node->shape, source->first->shape))
            any = own->pinned = true;
    }
    return any;
}

static void block_reshapes(compiler *work, node_list members)
{
    for (int index = 0; index < members.count; index++)
        for (int i = 0; i < operand_count(members.items[index]); i++)
            for (const graft_node *node = members.items[index]->inputs[i];
                 same_as(work, node) != node; node = node->inputs[0])
                value_of(work, node)->opaque = true;
}

bool emit(compiler *work)
{
    bool sound = true;
    number_arrays(work);
    work->commands.count = 0;
    for (int index = 0; index < work->groups.count; index++) {
        const group *source = &work->groups.items[index];
        const graft_node *first = source->first;
        bool map = !source->results.count;
        graft_command *command = ARENA_NEW(work->memory, graft_command, 1);
        *command = (graft_command){
            .size = sizeof *command,
            .opcode = map ? GRAFT_COMMAND_MAP : first->attributes.opcode,
            .label = arena_format(work->memory, "%s%s%s %s", first->label ? first->label : "",
                                  first->label ? ": " : "", map ? "map" : first->kind->name,
                                  shape_phrase(shape_squeeze(first->shape)).chars),
            .window = first->attributes.window,
            .axis = map ? 0 : first->attributes.axis,
        };
        if (command->opcode == GRAFT_COMMAND_REDUCE)
            emit_reductions(work, source, command);
        else if (command->opcode == GRAFT_COMMAND_FFT)
            emit_transform(work, source, command);
        else if (!map)
            for (; command->operand_count < first->input_count; command->operand_count++)
                command->operands[command->operand_count] =
                    view_of(work, first->inputs[command->operand_count]);
        emit_output(work, index, command);
        LIST_ADD(work->memory, work->commands, command);
        if (work->misfit && !pin_shared(work, source)) {
            block_reshapes(work, source->input);
            block_reshapes(work, source->output);
        }
        sound &= !work->misfit;
        work->misfit = false;
    }
    return sound;
}
