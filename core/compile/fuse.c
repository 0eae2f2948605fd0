/* Gathers nodes into groups. Each root takes along the expression below it, and joins the latest
 * group that it reads from if it reads that group point by point. All else that it needs is then
 * in earlier groups, so fusion never makes a cycle. */
#include "compile/compile.h"

#include <stdlib.h>

enum { CHEAP = 8, LARGEST_GROUP = 96 };

/* An expression, down to the values that it loads. */
typedef struct reach {
    node_list computed;
    node_list direct, indirect; /* loaded at the same point, and through a view */
} reach;

static int op_cost(graft_op op)
{
    if (op >= GRAFT_OP_EXP)
        return CHEAP + 1;
    return op == GRAFT_OP_DIVIDE || op == GRAFT_OP_SQRT || op == GRAFT_OP_GATHER ? 3 : 1;
}

/* What is left of `budget` after computing a node again; negative if loading it is better. */
static int recompute(const compiler *work, const graft_node *node, int budget)
{
    const value *own = value_of(work, node);
    if (node->kind->role < NODE_SCALAR || own->stored || budget < 0)
        return budget;
    if (own->root)
        return -1;
    budget -= op_cost(node->attributes.op);
    for (int i = 0; i < operand_count(node); i++)
        if (!operand_needs_memory(node, i))
            budget = recompute(work, same_as(work, node->inputs[i]), budget);
    return budget;
}

static void reach_operands(compiler *work, const graft_node *node, reach *found);

static void reach_value(compiler *work, const graft_node *node, reach *found)
{
    value *own = value_of(work, node);
    if (node->kind->role < NODE_SCALAR || own->visit == work->walk)
        return;
    own->visit = work->walk;
    if (node->kind->role == NODE_JOIN) {
        LIST_ADD(work->memory, found->indirect, node);
    } else if (own->root ||
               (own->home != NONE && (own->stored || recompute(work, node, CHEAP) < 0))) {
        LIST_ADD(work->memory, found->direct, node);
    } else {
        LIST_ADD(work->memory, found->computed, node);
        reach_operands(work, node, found);
    }
}

static void reach_operands(compiler *work, const graft_node *node, reach *found)
{
    for (int i = 0; i < operand_count(node); i++) {
        const graft_node *holder = holder_of(work, node->inputs[i]);
        bool in_memory = operand_needs_memory(node, i);
        if (!in_memory && holder == same_as(work, node->inputs[i]))
            reach_value(work, holder, found);
        else if (in_memory ? holder->kind->role != NODE_INPUT : holder->kind->role >= NODE_SCALAR)
            LIST_ADD(work->memory, found->indirect, holder);
    }
}

static int latest_home(const compiler *work, node_list nodes)
{
    int latest = NONE;
    for (int i = 0; i < nodes.count; i++)
        latest = (int)max64(latest, value_of(work, nodes.items[i])->home);
    return latest;
}

static int host_for_expression(const compiler *work, const graft_node *root, const reach *found)
{
    int latest = latest_home(work, found->direct);
    /* A loop's states are best replaced together: none then has to wait for another's readers. */
    const graft_node *newest =
        root->loop && work->groups.count ? work->groups.items[work->groups.count - 1].first : NULL;
    if (newest && newest->loop == root->loop && newest->kind->role != NODE_COMMAND &&
        shape_equal(newest->shape, root->shape) &&
        latest_home(work, found->indirect) < work->groups.count - 1)
        latest = work->groups.count - 1;
    if (latest <= latest_home(work, found->indirect))
        return NONE;
    const group *host = &work->groups.items[latest];
    bool fits = !value_of(work, host->first)->alone &&
                host->output.count + found->computed.count <= LARGEST_GROUP;
    return fits && !value_of(work, root)->alone ? latest : NONE;
}

/* Reductions over one domain share a pass; a pool's or a transform's two results share a command.
 */
static bool are_siblings(const graft_node *a, const graft_node *b)
{
    if (a->kind != b->kind || !shape_equal(a->shape, b->shape))
        return false;
    if (a->attributes.opcode == GRAFT_COMMAND_REDUCE)
        return shape_equal(a->inputs[0]->shape, b->inputs[0]->shape);
    return a->attributes.slot != b->attributes.slot && a->attributes.axis == b->attributes.axis &&
           !memcmp(a->inputs, b->inputs, sizeof a->inputs) &&
           !memcmp(&a->attributes.window, &b->attributes.window, sizeof(graft_window));
}

static int host_for_command(const compiler *work, const graft_node *root, const reach *found)
{
    const value *own = value_of(work, root);
    int latest = (int)max64(latest_home(work, found->direct), latest_home(work, found->indirect));
    for (int index = work->groups.count - 1; index > latest && !own->alone; index--) {
        const group *host = &work->groups.items[index];
        const value *first = value_of(work, host->first);
        if (first->depth != own->depth || host->first->era != root->era)
            break;
        if (!first->alone && host->results.count < GRAFT_MAX_REDUCTIONS &&
            host->input.count + found->computed.count <= LARGEST_GROUP &&
            are_siblings(host->first, root))
            return index;
    }
    return NONE;
}

static void mark_stored(compiler *work, node_list nodes, int reader)
{
    for (int i = 0; i < nodes.count; i++)
        value_of(work, nodes.items[i])->stored |= value_of(work, nodes.items[i])->home != reader;
}

static void place(compiler *work, const graft_node *root)
{
    reach found = {0};
    work->walk++;
    reach_operands(work, root, &found);
    if (root->kind->role == NODE_JOIN) {
        value_of(work, root)->home = latest_home(work, found.indirect);
        return;
    }
    bool command = root->kind->role == NODE_COMMAND;
    int index =
        command ? host_for_command(work, root, &found) : host_for_expression(work, root, &found);
    if (index == NONE)
        index = LIST_ADD(work->memory, work->groups, (group){.first = root});

    group *host = &work->groups.items[index];
    node_list *members = command ? &host->input : &host->output;
    for (int i = 0; i < found.computed.count; i++) {
        value *member = value_of(work, found.computed.items[i]);
        LIST_ADD(work->memory, *members, found.computed.items[i]);
        if (!command && member->home == NONE)
            member->home = index;
    }
    if (command)
        LIST_ADD(work->memory, host->results, root);
    LIST_ADD(work->memory, host->output, root);
    value_of(work, root)->home = index;
    mark_stored(work, found.direct, index);
    mark_stored(work, found.indirect, index);
}

typedef struct turn {
    int era, depth, id;
} turn;

static int by_turn(const void *first, const void *second)
{
    const turn *a = first;
    const turn *b = second;
    return a->era != b->era       ? a->era - b->era
           : a->depth != b->depth ? a->depth - b->depth
                                  : a->id - b->id;
}

/* Shallow roots go first, so that the latest group is the one that a root really waits for. Eras
 * keep a loop's groups together. */
void fuse(compiler *work)
{
    const graft_graph *graph = work->graph;
    turn *order = ARENA_NEW(work->memory, turn, graph->count);
    size_t count = 0;
    for (int id = 0; id < graph->count; id++)
        if (work->values[id].live && work->values[id].root)
            order[count++] = (turn){graph->nodes[id]->era, work->values[id].depth, id};
    qsort(order, count, sizeof *order, by_turn);
    work->groups.count = 0;
    for (size_t i = 0; i < count; i++)
        place(work, graph->nodes[order[i].id]);
}
