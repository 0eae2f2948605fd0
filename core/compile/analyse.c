/* What must be computed, what must be computed once, and how it lies in memory. */
#include "compile/compile.h"

#include "plugin/device.h"

enum { LARGEST_EXPRESSION = 48, FEWEST_CHANNELS_LAST = 4 };

bool operand_needs_memory(const graft_node *node, int input)
{
    if (node->kind->role == NODE_COMMAND)
        return node->attributes.opcode != GRAFT_COMMAND_REDUCE &&
               node->attributes.opcode != GRAFT_COMMAND_FFT;
    return node->kind->role == NODE_JOIN || (node->kind->role == NODE_GATHER && input == 0);
}

bool locate(const compiler *work, const graft_node *node, graft_view *view)
{
    const graft_node *holder = holder_of(work, node);
    const value *held = value_of(work, holder);
    *view = holder->kind->role == NODE_INPUT
                ? holder->attributes.array->view
                : view_dense(holder->shape, holder->type, held->layout);
    view->array = held->array;
    return view_reshape(view, view_source(node)->shape) && view_follow(node, view);
}

static bool is_computed(const graft_node *node)
{
    return node->kind->role >= NODE_SCALAR;
}

static const graft_node *find_same(const compiler *work, const graft_node *node)
{
    if (node->kind == &either_kind && !value_of(work, node->inputs[1])->refused)
        return node->inputs[1];
    if (view_is_trivial(node) || (node->kind == &reshape_kind && !value_of(work, node)->opaque &&
                                  is_computed(same_as(work, node->inputs[0]))))
        return same_as(work, node->inputs[0]);
    if (node->kind->role == NODE_IDENTITY && !node->kind->stores &&
        is_computed(same_as(work, node->inputs[0])))
        return same_as(work, node->inputs[0]);
    return node;
}

static void mark_use(compiler *work, const graft_node *user, int input)
{
    const graft_node *operand = user->inputs[input];
    const graft_node *holder = holder_of(work, operand);
    value *held = value_of(work, holder);
    bool direct = same_as(work, operand) == holder;
    held->live = true;
    held->uses++;
    if (operand_needs_memory(user, input))
        held->root |= holder->kind->role != NODE_INPUT;
    else if (!direct || value_of(work, user)->alone)
        held->root |= is_computed(holder);
}

/* A state that is read needs its carry, which comes later in the graph; so the walk goes back. */
static void mark_live(compiler *work)
{
    for (int id = work->graph->count - 1; id >= 0; id--) {
        const graft_node *node = work->graph->nodes[id];
        value *own = &work->values[id];
        if (node->kind == &assign_kind && graft_shape_count(&node->shape))
            own->live = true;
        if (!own->live || own->counted)
            continue;
        own->counted = true;
        own->root |= node->kind->stores || node->kind->role == NODE_JOIN;
        if (node->kind->role == NODE_JOIN && !own->whole)
            own->whole = node;
        for (int i = 0; i < operand_count(node); i++) {
            mark_use(work, node, i);
            if (node->kind->role == NODE_JOIN)
                value_of(work, node->inputs[i])->whole = own->whole;
        }
        if (node->partner && !value_of(work, node->partner)->live) {
            value_of(work, node->partner)->live = true;
            id = node->partner->id + 1;
        }
    }
}

static graft_layout command_layout(const graft_node *node)
{
    switch (node->attributes.opcode) {
    case GRAFT_COMMAND_REDUCE:
    case GRAFT_COMMAND_FFT:
    case GRAFT_COMMAND_SCATTER:
    case GRAFT_COMMAND_MATMUL: return GRAFT_ROW_MAJOR;
    case GRAFT_COMMAND_CONV_FILTER_GRADIENT: return GRAFT_OUTPUTS_LAST;
    default:
        return node->shape.sizes[1] < FEWEST_CHANNELS_LAST ? GRAFT_ROW_MAJOR : GRAFT_CHANNELS_LAST;
    }
}

static bool has_channels(const graft_node *node, int64_t channels)
{
    return node->shape.rank > 2 && node->shape.sizes[1] == channels &&
           channels >= FEWEST_CHANNELS_LAST;
}

/* `follows` marks a command's result, and each value that is the only use of such a one. Keeping
 * the end of that chain costs no more than keeping its start, and saves redoing the rest. */
static void measure(compiler *work, const graft_node *node, bool *follows)
{
    value *own = value_of(work, node);
    bool command = node->kind->role == NODE_COMMAND;
    follows[node->id] = command;
    bool reshaped = false; /* such a value is fused only if it lies in row-major order */
    own->size = 1;
    own->layout = command ? command_layout(node) : GRAFT_ROW_MAJOR;
    for (int i = 0; i < operand_count(node); i++) {
        const graft_node *holder = holder_of(work, node->inputs[i]);
        value *held = value_of(work, holder);
        bool direct = same_as(work, node->inputs[i]) == holder && !operand_needs_memory(node, i);
        int depth = held->depth + (command || (!direct && held->root) || held->whole);
        own->depth = depth > own->depth ? depth : own->depth;
        own->size += held->root || !is_computed(holder) ? 1 : held->size;
        if (direct && !command) {
            follows[node->id] |= follows[holder->id] && held->uses == 1;
            reshaped |= !shape_equal(shape_squeeze(holder->shape), shape_squeeze(node->shape));
            if (held->layout == GRAFT_CHANNELS_LAST && has_channels(node, holder->shape.sizes[1]))
                own->layout = GRAFT_CHANNELS_LAST;
        }
        /* A pooling's gradient reads little beside what it writes. */
        bool slides = node->attributes.window.groups &&
                      node->attributes.opcode != GRAFT_COMMAND_MAX_POOL_GRADIENT;
        if (slides && is_computed(holder) && !holder->kind->stores &&
            held->layout == GRAFT_ROW_MAJOR &&
            has_channels(holder, node->inputs[i]->shape.sizes[1]))
            held->layout = GRAFT_CHANNELS_LAST;
    }
    if ((node->kind->stores && !own->whole) || reshaped)
        own->layout = GRAFT_ROW_MAJOR;
    if (node->kind->role == NODE_JOIN)
        own->layout = value_of(work, node->inputs[node->input_count - 1])->layout;
    own->root |= follows[node->id] || own->alone || own->pinned || own->size > LARGEST_EXPRESSION;
}

static bool lies_as_assigned(const compiler *work, const graft_node *holder,
                             const graft_node *assign)
{
    const int64_t count = graft_shape_count(&assign->shape);
    if (holder->kind->role == NODE_JOIN)
        return holder == same_as(work, assign->inputs[0]) &&
               shape_equal(holder->shape, assign->shape);
    graft_view view;
    return holder->kind == &record_kind &&
           count == graft_shape_count(&holder->shape) * holder->loop->length &&
           assign->attributes.array->layout == GRAFT_ROW_MAJOR &&
           locate(work, assign->inputs[0], &view) && view_reshape(&view, GRAFT_SHAPE(count)) &&
           view.strides[0] == 1;
}

/* A history or a join that is only assigned, to an array that nothing reads, is stored straight
 * into it. */
static void record_in_place(compiler *work, const graft_node *assign)
{
    const graft_node *record = holder_of(work, assign->inputs[0]);
    const graft_array *array = assign->attributes.array;
    if (value_of(work, record)->uses > 1 || !lies_as_assigned(work, record, assign))
        return;
    for (int id = 0; id < work->graph->count; id++)
        if (work->graph->nodes[id]->attributes.array == array && id != assign->id)
            return;
    value_of(work, record)->target = assign;
    value_of(work, assign)->root = false;
}

void analyse(compiler *work)
{
    const graft_graph *graph = work->graph;
    for (int id = 0; id < graph->count; id++) {
        work->values[id] = (value){.alone = work->values[id].alone,
                                   .opaque = work->values[id].opaque,
                                   .pinned = work->values[id].pinned,
                                   .refused = work->values[id].refused,
                                   .home = NONE,
                                   .array = NONE};
        work->values[id].same = find_same(work, graph->nodes[id]);
    }
    mark_live(work);
    bool *follows = ARENA_NEW(work->memory, bool, graph->count);
    for (int id = 0; id < graph->count; id++)
        if (work->values[id].live && is_computed(graph->nodes[id]))
            measure(work, graph->nodes[id], follows);

    for (int id = 0; id < graph->count; id++)
        if (work->values[id].live && graph->nodes[id]->kind == &assign_kind)
            record_in_place(work, graph->nodes[id]);

    /* A reshape such as flatten can rule a layout out. Row-major order always works. */
    for (int id = 0; id < graph->count; id++) {
        const graft_node *node = graph->nodes[id];
        graft_view view;
        for (int i = 0; work->values[id].live && i < operand_count(node); i++)
            if (!locate(work, node->inputs[i], &view))
                value_of(work, holder_of(work, node->inputs[i]))->layout = GRAFT_ROW_MAJOR;
    }
}
