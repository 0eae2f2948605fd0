/* The arrays that a graph assigns become the scan's states. What depends only on counters, such as
 * the taking of a sample, is computed for all runs ahead of the scan.
 *
 * Weights W that multiply such a sample x, and lose d x from a plain gradient step, stay out of the
 * scan too. Its state is their product with every sample, from which a step takes d (x . x') for
 * each sample x'; W itself is brought up to date by one product at the end. */
#include "graph/repeat.h"

#include "graph/scan.h"

#include <stdlib.h>

enum {
    MOST_RUNS = 32,
    FEWEST_RUNS = 8,
    MOST_WORDS =
        8 << 10, /* of states: with the rest they fit a workgroup's shared memory, and L1 */
};

typedef enum timing { FIXED, AHEAD, IN_TURN } timing;

typedef struct facts {
    bool live;
    int uses;
    timing timing;
    const graft_node *next; /* of an input: what its array is assigned */
    graft_node *copy; /* in the new graph; if it is AHEAD, for all runs along a new first axis */
} facts;

/* weights - matmul(transpose(slopes), sample) * rate, and matmul(sample, transpose(weights)). */
typedef struct postponed {
    const graft_node *weights, *product, *sample, *slopes, *rate;
} postponed;

typedef struct repeater {
    const graft_graph *old;
    facts *facts;
    postponed late;
    graft_graph *graph;
    int64_t count;
} repeater;

static facts *facts_of(const repeater *work, const graft_node *node)
{
    return &work->facts[node->id];
}

static bool is_counter(const graft_node *input, const graft_node *next)
{
    return input->type == GRAFT_INT32 && next->attributes.op == GRAFT_OP_ADD &&
           next->inputs[0] == input && next->inputs[1]->kind->role == NODE_CONSTANT;
}

static timing timing_of(const repeater *work, const graft_node *node)
{
    const graft_node *next = facts_of(work, node)->next;
    if (next)
        return is_counter(node, next) && node->shape.rank < GRAFT_MAX_RANK ? AHEAD : IN_TURN;
    timing latest = FIXED;
    for (int i = 0; i < operand_count(node); i++)
        latest = (timing)max64(latest, facts_of(work, node->inputs[i])->timing);
    const node_role role = node->kind->role;
    bool lifts = role == NODE_VIEW ? node->kind == &reshape_kind || node->kind == &broadcast_kind
                                   : role != NODE_COMMAND;
    return latest == AHEAD && (!lifts || node->shape.rank == GRAFT_MAX_RANK) ? IN_TURN : latest;
}

/* An identity changes only gradients, which are already in the graph. */
static const graft_node *plain(const graft_node *node)
{
    while (node->kind->role == NODE_IDENTITY)
        node = node->inputs[0];
    return node;
}

static const graft_node *untransposed(const graft_node *node)
{
    return node->kind == &transpose_kind && node->shape.rank == 2 ? node->inputs[0] : NULL;
}

static bool match_step(const repeater *work, const graft_node *weights, postponed *found)
{
    const graft_node *next = plain(facts_of(work, weights)->next);
    if (next->attributes.op != GRAFT_OP_SUBTRACT || next->inputs[0] != weights)
        return false;
    const graft_node *step = plain(next->inputs[1]);
    if (step->attributes.op != GRAFT_OP_MULTIPLY || step->inputs[1]->kind != &broadcast_kind)
        return false;
    const graft_node *gradient = plain(step->inputs[0]);
    if (gradient->attributes.opcode != GRAFT_COMMAND_MATMUL)
        return false;
    *found = (postponed){weights, NULL, gradient->inputs[1], untransposed(gradient->inputs[0]),
                         step->inputs[1]->inputs[0]};
    return found->slopes && !found->rate->shape.rank && found->sample->shape.sizes[0] == 1 &&
           facts_of(work, found->sample)->timing == AHEAD && facts_of(work, weights)->uses == 2 &&
           facts_of(work, next)->uses == 1 && facts_of(work, step)->uses == 1 &&
           facts_of(work, gradient)->uses == 1;
}

static void find_postponed(repeater *work)
{
    for (int id = 0; id < work->old->count && !work->late.weights; id++) {
        const graft_node *node = work->old->nodes[id];
        if (!work->facts[id].live || node->attributes.opcode != GRAFT_COMMAND_MATMUL)
            continue;
        const graft_node *weights = untransposed(node->inputs[1]);
        postponed found;
        if (weights && facts_of(work, weights)->next &&
            facts_of(work, node->inputs[1])->uses == 1 && match_step(work, weights, &found) &&
            found.sample == node->inputs[0] && weights->shape.sizes[1] > MOST_RUNS) {
            work->late = found;
            work->late.product = node;
        }
    }
}

/* False if some array is assigned without being read, or the host is out of memory. */
static bool study(repeater *work)
{
    const graft_graph *graph = work->old;
    work->facts = allocate((size_t)graph->count, sizeof(facts), NULL);
    int unread = 0;
    for (int id = graph->count - 1; work->facts && id >= 0; id--) {
        const graft_node *node = graph->nodes[id];
        work->facts[id].live |= node->kind == &assign_kind;
        for (int i = 0; work->facts[id].live && i < operand_count(node); i++) {
            facts_of(work, node->inputs[i])->live = true;
            facts_of(work, node->inputs[i])->uses++;
        }
        unread += node->kind == &assign_kind;
        for (int input = 0; node->kind == &assign_kind && input < id; input++) {
            if (graph->nodes[input]->attributes.array == node->attributes.array) {
                work->facts[input].next = node->inputs[0];
                work->facts[input].live = true;
                unread--;
            }
        }
    }
    for (int id = 0; work->facts && id < graph->count; id++)
        work->facts[id].timing = timing_of(work, graph->nodes[id]);
    if (work->facts)
        find_postponed(work);
    return work->facts && !unread;
}

int64_t graph_best_repeat(const graft_graph *graph)
{
    repeater work = {graph};
    bool fits = !graph->error.status && !graph->loop_count && study(&work);
    int64_t words = 0;
    for (int id = 0; fits && id < graph->count; id++) {
        const graft_node *node = graph->nodes[id];
        if (work.facts[id].next && node != work.late.weights)
            words += graft_shape_count(&node->shape);
        fits = !work.facts[id].live || !node->attributes.window.groups;
    }
    const int64_t units = work.late.weights ? work.late.weights->shape.sizes[0] : 0;
    int64_t count = MOST_RUNS;
    while (count && words + count * units > MOST_WORDS)
        count /= 2;
    free(work.facts);
    return fits && count >= FEWEST_RUNS ? count : 1;
}

/* The node on other inputs, which may have one more axis in front. */
static graft_node *rebuilt(const repeater *work, const graft_node *node, graft_node *const *inputs,
                           bool lifted)
{
    graft_node draft = *node;
    const graft_shape shape = lifted ? shape_prepend(work->count, node->shape) : node->shape;
    if (node->kind->role == NODE_IDENTITY || (node->input_count && !inputs[0]))
        return inputs[0];
    if (node->kind == &reshape_kind)
        return graft_reshape(inputs[0], shape);
    if (node->kind == &broadcast_kind && lifted) {
        graft_shape aligned = node->inputs[0]->shape;
        while (aligned.rank < node->shape.rank)
            aligned = shape_prepend(1, aligned);
        return graft_broadcast(graft_reshape(inputs[0], shape_prepend(work->count, aligned)),
                               shape);
    }
    draft.graph = work->graph;
    draft.shape = shape;
    draft.attributes.axis += lifted && node->kind->role == NODE_GATHER;
    memcpy(draft.inputs, inputs, sizeof draft.inputs);
    work->graph->label = node->label;
    return node_add(draft);
}

static graft_node *counted(const repeater *work, const graft_node *input, graft_node *runs)
{
    graft_node *each = rebuilt(work, facts_of(work, input)->next->inputs[1], input->inputs, false);
    return graft_add(rebuilt(work, input, input->inputs, false), graft_multiply(runs, each));
}

static graft_node *copy_of(repeater *work, const graft_node *node, timing wanted);

static graft_node *make_copy(repeater *work, const graft_node *node)
{
    const facts *own = facts_of(work, node);
    if (own->next)
        return counted(work, node,
                       node_positions(work->graph, shape_prepend(work->count, node->shape), 0));
    graft_node *inputs[GRAFT_MAX_TERM_INPUTS] = {0};
    for (int i = 0; i < operand_count(node); i++)
        inputs[i] = copy_of(work, node->inputs[i], own->timing);
    return rebuilt(work, node, inputs, own->timing == AHEAD);
}

/* As a node of that timing takes it. The states must have their copies already. */
static graft_node *copy_of(repeater *work, const graft_node *node, timing wanted)
{
    facts *own = facts_of(work, node);
    if (wanted == IN_TURN && own->timing == AHEAD && node->kind == &broadcast_kind)
        return graft_broadcast(copy_of(work, node->inputs[0], IN_TURN), node->shape);
    own->copy = own->copy ? own->copy : make_copy(work, node);
    if (own->timing == FIXED && wanted == AHEAD)
        return graft_broadcast(own->copy, shape_prepend(work->count, node->shape));
    return own->timing == AHEAD && wanted == IN_TURN ? loop_item(own->copy) : own->copy;
}

static graft_node *all_samples(repeater *work)
{
    const graft_node *sample = work->late.sample;
    return graft_reshape(copy_of(work, sample, AHEAD),
                         GRAFT_SHAPE(work->count, sample->shape.sizes[1]));
}

/* Returns the state, and gives the product its copy. */
static graft_node *start_postponed(repeater *work)
{
    const postponed *late = &work->late;
    graft_node *weights = rebuilt(work, late->weights, late->weights->inputs, false);
    work->graph->label = late->product->label;
    graft_node *products =
        loop_state(graft_matmul(all_samples(work), graft_transpose(weights, 0, 1)));
    graft_node *run = loop_item(graft_range(work->graph, GRAFT_SHAPE(work->count, 1, 1)));
    facts_of(work, late->product)->copy = graft_gather(products, 0, run);
    return products;
}

/* Returns the weights after the last run. */
static graft_node *end_postponed(repeater *work, graft_node *products)
{
    const postponed *late = &work->late;
    graft_node *samples = all_samples(work);
    graft_node *slopes =
        graft_multiply(copy_of(work, late->slopes, IN_TURN), copy_of(work, late->rate, IN_TURN));
    work->graph->label = late->product->label;
    graft_node *overlaps = loop_item(graft_matmul(samples, graft_transpose(samples, 0, 1)));
    loop_carry(products,
               graft_subtract(
                   products,
                   graft_multiply(graft_reshape(overlaps, GRAFT_SHAPE(work->count, 1)), slopes)));
    graft_node *all =
        graft_reshape(loop_history(work->graph->open, slopes), graft_node_shape(products));
    return graft_subtract(rebuilt(work, late->weights, late->weights->inputs, false),
                          graft_matmul(graft_transpose(all, 0, 1), samples));
}

static void build(repeater *work)
{
    const graft_graph *old = work->old;
    if (!loop_open(work->graph, work->count, false))
        return;
    for (int id = 0; id < old->count; id++)
        if (work->facts[id].next && work->facts[id].timing == IN_TURN &&
            old->nodes[id] != work->late.weights)
            work->facts[id].copy =
                loop_state(rebuilt(work, old->nodes[id], old->nodes[id]->inputs, false));
    graft_node *products = work->late.weights ? start_postponed(work) : NULL;
    for (int id = 0; id < old->count; id++) {
        const graft_node *input = old->nodes[id];
        const facts *own = &work->facts[id];
        if (!own->next)
            continue;
        graft_assign(input->attributes.array,
                     input == work->late.weights ? end_postponed(work, products)
                     : own->timing == AHEAD
                         ? counted(work, input,
                                   graft_constant(work->graph, GRAFT_INT32, (double)work->count))
                         : loop_carry(own->copy, copy_of(work, own->next, IN_TURN)));
    }
    loop_close(work->graph);
}

graft_graph *graph_repeat(const graft_graph *graph, int64_t count, graft_error *error)
{
    repeater work = {graph, .graph = graft_graph_create(error), .count = count};
    if (work.graph && study(&work))
        build(&work);
    else if (work.graph)
        graph_fail_memory(work.graph);
    free(work.facts);
    return work.graph;
}
