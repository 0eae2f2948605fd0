/* The batch axis. Graft runs a model on any number of samples, which is right only if they do not
 * affect each other; so the graph is built on stand-ins, and the batch followed through its nodes.
 *
 * Most files fix the batch, and hold its size in the constants of their Reshapes. Those are
 * rewritten, and the result is kept only if it passes the same test. */
#include "onnx/model.h"
#include "onnx/operation.h"
#include "onnx/writer.h"

/* A prime that no other axis is likely to match by chance. */
enum { MANY = 1009 };

/* Element i of a node belongs to sample (i / stride) % batch. */
typedef struct trace {
    int64_t stride;    /* 0 if the node does not depend on the samples */
    const char *mixer; /* the label of the first node that mixed them, or NULL */
} trace;

typedef struct probe {
    application use;
    graft_shape input;
    const struct probe *original; /* the run at the file's own batch, whose Reshapes to widen */
    graft_node *x;
    LIST(trace) traces;
    graft_shape *widened; /* one a value: for a Reshape's output, its shape with -1 for the batch */
} probe;

static int64_t inner_count(graft_shape shape, int axis)
{
    return shape_span(shape, axis + 1, shape.rank);
}

static bool holds_batch(graft_shape shape, int axis, int64_t stride, int64_t batch)
{
    const int64_t inner = inner_count(shape, axis);
    return inner && stride % inner == 0 && shape.sizes[axis] % (stride / inner * batch) == 0;
}

/* The axis of the node that this axis of an input becomes; ABSENT if its places are mixed. */
static int axis_after(const graft_node *node, int input, int axis)
{
    const graft_shape *from = &node->inputs[input]->shape;
    const node_attributes *own = &node->attributes;
    const int added = node->shape.rank - from->rank;
    if (node->kind->role == NODE_GATHER)
        return !input && axis == own->axis ? ABSENT : axis;
    if (own->other_axis)
        return axis == own->axis ? own->other_axis : axis == own->other_axis ? own->axis : axis;
    if (own->opcode == GRAFT_COMMAND_MATMUL)
        return axis == from->rank - 1 - input ? ABSENT : axis;
    if (own->opcode >= GRAFT_COMMAND_CONV)
        return input || axis ? ABSENT : axis;
    return axis + added >= 0 && node->shape.sizes[axis + added] == from->sizes[axis] ? axis + added
                                                                                     : ABSENT;
}

/* 0 if the samples are mixed. */
static int64_t stride_after(const graft_node *node, int input, int64_t stride, int64_t batch)
{
    const graft_shape from = node->inputs[input]->shape;
    const bool reshapes = node->kind->role == NODE_VIEW && node->kind != &broadcast_kind &&
                          !node->attributes.other_axis && !node->attributes.step &&
                          !node->attributes.loop;
    if (reshapes)
        return stride;
    for (int axis = 0; axis < from.rank; axis++) {
        int after = holds_batch(from, axis, stride, batch) ? axis_after(node, input, axis) : ABSENT;
        if (after != ABSENT)
            return stride / inner_count(from, axis) * inner_count(node->shape, after);
    }
    return 0;
}

static trace trace_of(probe *run, const graft_node *wanted)
{
    const int64_t batch = run->input.sizes[0];
    while (run->traces.count <= wanted->id) {
        const graft_node *node = wanted->graph->nodes[run->traces.count];
        trace own = {node == run->x ? inner_count(node->shape, 0) : 0};
        for (int i = 0; i < (node->kind->role == NODE_IDENTITY ? 1 : node->input_count); i++) {
            const trace given = run->traces.items[node->inputs[i]->id];
            own.mixer = own.mixer ? own.mixer : given.mixer;
            if (!given.stride || own.mixer)
                continue;
            int64_t stride = stride_after(node, i, given.stride, batch);
            if (!stride || (own.stride && own.stride != stride))
                own.mixer = node->label ? node->label : "?";
            own.stride = stride;
        }
        LIST_ADD(run->use.memory, run->traces, own);
    }
    return run->traces.items[wanted->id];
}

/* A batch of 1 could lie on either side of a boundary between axes. A wrong guess fails the test.
 */
static int choose_axis(graft_shape shape, int64_t stride, int64_t batch)
{
    int chosen = ABSENT;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!holds_batch(shape, axis, stride, batch))
            continue;
        if (shape.sizes[axis] == batch)
            return axis;
        chosen = chosen == ABSENT || axis < shape.rank - 1 ? axis : chosen;
    }
    return chosen;
}

static void widen(application *use, const onnx_step *step, graft_shape *shape)
{
    probe *run = (probe *)use;
    const graft_node *x = use->operands[step->inputs[0]].node;
    const trace given = x ? trace_of(run, x) : (trace){0};
    if (!given.stride || step->outputs[0] == ABSENT)
        return;
    const int64_t batch = run->original->input.sizes[0];
    graft_shape wider = run->original->use.operands[step->outputs[0]].host.tensor.shape;
    const int axis = choose_axis(wider, given.stride, batch);
    if (axis == ABSENT)
        return;
    *shape = wider;
    shape->sizes[axis] = wider.sizes[axis] / batch * MANY;
    wider.sizes[axis] = -1;
    run->widened[step->outputs[0]] = wider;
}

static bool is_among(const onnx_step *step, const operator_kind *table)
{
    while (table->name && table != step->kind)
        table++;
    return table->name;
}

/* Exporters write strided views and assignments as computed indices over the whole batch, which
 * cannot be followed. Where the file says that the batch is free, it is believed about these. */
static void trust_indices(application *use, const onnx_step *step)
{
    probe *run = (probe *)use;
    const graft_node *y = step->outputs[0] == ABSENT ? NULL : use->operands[step->outputs[0]].node;
    if (!y || !is_among(step, index_operators) || !trace_of(run, y).mixer)
        return;
    for (size_t i = 0; i < step->node->n_input; i++) {
        const graft_node *x =
            step->inputs[i] == ABSENT ? NULL : use->operands[step->inputs[i]].node;
        if (x && trace_of(run, x).mixer)
            return;
    }
    for (int axis = y->shape.rank - 1; axis >= 0; axis--)
        if (y->shape.sizes[axis] % MANY == 0)
            run->traces.items[y->id] = (trace){shape_span(y->shape, axis, y->shape.rank) / MANY};
}

static int64_t declared_batch(const onnx_plan *plan)
{
    return plan->info.inputs->shape.sizes[0];
}

static bool build(void *context)
{
    probe *run = context;
    application *use = &run->use;
    const onnx_plan *plan = use->plan;
    run->widened = ARENA_NEW(use->memory, graft_shape, plan->values.count);
    for (int i = 0; i < plan->values.count; i++) {
        graft_tensor *tensor = &use->operands[i].host.tensor;
        if (!value_is_parameter(&plan->values.items[i]))
            continue;
        use->operands[i].node = stand_in(use->graph, tensor->type, tensor->shape, -2 - i);
        tensor->values = NULL;
    }
    run->x = stand_in(use->graph, plan->info.inputs->type, run->input, -1);
    application_feed(use, 0, (graft_onnx_input){run->x});
    application_run(use);
    const graft_node *y = application_result(use, 0);
    const int64_t batch = run->input.sizes[0];
    const trace end = trace_of(run, y);
    if (batch > 1 && (end.mixer || end.stride * batch != graft_shape_count(&y->shape)))
        application_refuse(use, GRAFT_CANCELLED,
                           "Graft takes the first axis as the batch, but %s%s%s",
                           end.mixer ? "the node \"" : "the output does not begin with it",
                           end.mixer ? end.mixer : "", end.mixer ? "\" mixes its samples" : "");
    return true;
}

/* Only shapes and host values outlive the graph. GRAFT_CANCELLED means that samples are mixed. */
static bool try_batch(probe *run, arena *memory, const onnx_plan *plan, graft_shape sample,
                      int64_t batch, graft_error *error)
{
    graft_graph *graph = graft_graph_create(error);
    network net = {.graph = graph};
    run->use =
        (application){plan, memory, graph, .net = &net, .reshape = run->original ? widen : NULL};
    run->use.watch = batch == MANY && declared_batch(plan) < 1 ? trust_indices : NULL;
    run->input = shape_prepend(batch, sample);
    bool done = graph && (application_guard(&run->use, build) || graft_graph_check(graph, error));
    graft_graph_free(graph);
    run->use.net = NULL;
    return done;
}

bool batch_builds(arena *memory, const onnx_plan *plan, graft_shape sample, graft_error *error)
{
    graft_error attempt = {0};
    return try_batch(&(probe){0}, memory, plan, sample, max64(declared_batch(plan), 1), &attempt) ||
           FAIL(error, attempt.status == GRAFT_CANCELLED ? GRAFT_UNSUPPORTED : attempt.status, "%s",
                attempt.message);
}

/* The batch's size may reach shapes, but no number that is computed with. */
static bool computes_alike(const probe *few, const probe *many)
{
    const onnx_plan *plan = few->use.plan;
    for (int i = 0; i < plan->values.count; i++) {
        const graft_tensor *a = &few->use.operands[i].host.tensor;
        const graft_tensor *b = &many->use.operands[i].host.tensor;
        if (a->shape.rank != b->shape.rank)
            return false;
        if (!plan->values.items[i].on_host && a->values && b->values &&
            shape_equal(a->shape, b->shape) && memcmp(a->values, b->values, tensor_bytes(a)) != 0)
            return false;
    }
    return true;
}

/* Zeros are the default, and hold the batch's size. Returns whether the graph has a loop. */
static bool drop_zero_states(const probe *few, const onnx_body *body)
{
    enum { FIRST_STATE = 5, STATES = 2 };
    bool loops = false;
    FOR_EACH (step, body->steps) {
        loops |= is_among(step, recurrent_operators);
        for (size_t i = FIRST_STATE; is_among(step, recurrent_operators) &&
                                     i < FIRST_STATE + STATES && i < step->node->n_input;
             i++) {
            const graft_tensor *state =
                step->inputs[i] == ABSENT ? NULL : &few->use.operands[step->inputs[i]].host.tensor;
            bool zeros = state && state->values;
            for (int64_t at = 0; zeros && at < graft_shape_count(&state->shape); at++)
                zeros = tensor_at(state, at) == 0;
            step->inputs[i] = zeros ? ABSENT : step->inputs[i];
            step->node->input[i] = zeros ? "" : step->node->input[i];
        }
    }
    return loops;
}

static void rewrite_reshapes(const probe *many, const onnx_body *body)
{
    arena *memory = many->use.memory;
    for (int i = 0; i < body->steps.count; i++) {
        const onnx_step *step = &body->steps.items[i];
        for (int side = 0; step->branches && side < 2; side++)
            rewrite_reshapes(many, &step->branches[side]);
        const graft_shape *wider =
            step->outputs[0] == ABSENT ? NULL : &many->widened[step->outputs[0]];
        if (!wider || !wider->rank)
            continue;
        step->node->n_attribute = 0;
        step->node->input[1] = arena_format(memory, "%s/free_shape", step->node->output[0]);
        initializer_add(memory, many->use.plan->model->graph, step->node->input[1], ELEMENT_INT64,
                        GRAFT_SHAPE(wider->rank),
                        (span){wider->sizes, (size_t)wider->rank * sizeof(int64_t)});
    }
}

static void redeclare_outputs(const probe *few, const probe *many)
{
    const onnx_plan *plan = few->use.plan;
    for (int i = 0; i < plan->body.outputs.count; i++) {
        const host_tensor *own = &few->use.operands[plan->body.outputs.items[i]].host;
        graft_shape shape = many->use.operands[plan->body.outputs.items[i]].host.tensor.shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.sizes[axis] =
                shape.sizes[axis] == own->tensor.shape.sizes[axis] ? shape.sizes[axis] : -1;
        port_declare(few->use.memory, plan->model->graph->output[i], own->element, shape);
    }
}

bool batch_settle(arena *memory, onnx_plan *plan, graft_shape sample, graft_error *error)
{
    Onnx__TensorShapeProto *declared = plan->declared_inputs.items[0]->type->tensor_type->shape;
    const int64_t batch = max64(declared_batch(plan), 1);
    graft_error attempt = {0};
    if (declared_batch(plan) < 1 && try_batch(&(probe){0}, memory, plan, sample, MANY, &attempt))
        return true;
    probe few = {0};
    if (attempt.status == GRAFT_CANCELLED || attempt.status == GRAFT_OUT_OF_MEMORY ||
        !try_batch(&few, memory, plan, sample, batch, &attempt))
        return FAIL(error, attempt.status == GRAFT_CANCELLED ? GRAFT_UNSUPPORTED : attempt.status,
                    "%s", attempt.message);
    const bool loops = drop_zero_states(&few, &plan->body);
    /* Rewritten shapes would fix the other free axes. */
    const bool rewrites = shape_equal(shape_rest(plan->info.inputs->shape), sample);
    probe many = {.original = rewrites ? &few : NULL};
    const bool frees =
        try_batch(&many, memory, plan, sample, MANY, &attempt) && computes_alike(&few, &many);
    if (attempt.status == GRAFT_OUT_OF_MEMORY)
        return FAIL_MEMORY(error);
    dimension_set(declared, 0, frees ? -1 : batch);
    if (!frees)
        return !loops || FAIL(error, GRAFT_UNSUPPORTED,
                              "its recurrent layers take only a batch of %" PRId64
                              " on the first axis; export it with a free batch axis there",
                              batch);
    rewrite_reshapes(&many, &plan->body);
    redeclare_outputs(&few, &many);
    return true;
}
