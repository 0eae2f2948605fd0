/* Builds a plan's steps as nodes. */
#include "onnx/operation.h"

/* The compiler follows a chain of views by recursion. */
enum { LONGEST_VIEW_CHAIN = 64 };

void application_refuse(application *use, graft_status status, const char *format, ...)
{
    graft_error *error = &use->graph->error;
    if (use->folding && use->folding->error.status)
        *error = use->folding->error;
    va_list arguments;
    va_start(arguments, format);
    if (!error->status)
        error_set_list(error, status, format, arguments);
    va_end(arguments);
    longjmp(*use->memory->escape, 1);
}

static graft_node *sound(application *use, graft_node *node)
{
    if (!node)
        application_refuse(use, GRAFT_INVALID, "a value is missing");
    return node;
}

static const node_kind stand_in_kind = {"stand_in", NODE_IDENTITY, NULL, NULL};

graft_node *stand_in(graft_graph *graph, graft_type type, graft_shape shape, int number)
{
    return node_add((graft_node){.kind = &stand_in_kind,
                                 .type = type,
                                 .shape = shape,
                                 .input_count = 1,
                                 .inputs = {node_filled(graph, type, shape, 0)},
                                 .attributes.slot = number});
}

bool is_stand_in(const graft_node *node)
{
    return node->kind == &stand_in_kind;
}

static graft_node *upload(application *use, const graft_tensor *tensor, graft_layout layout)
{
    graft_error error;
    graft_array *array = graft_array_create(
        use->device, &(graft_array_params){tensor->shape, tensor->type, layout, tensor->values},
        &error);
    if (!array)
        application_refuse(use, error.status, "%s", error.message);
    graft_node *node = graft_input(use->graph, array);
    graft_array_free(array);
    return sound(use, node);
}

graft_node *application_constant(application *use, graft_graph *graph, const graft_tensor *tensor,
                                 graft_layout layout)
{
    const size_t bytes = tensor_bytes(tensor);
    const size_t size = graft_type_size(tensor->type);
    if (!bytes || !memcmp(tensor->values, (const char *)tensor->values + size, bytes - size))
        return sound(
            use, node_filled(graph, tensor->type, tensor->shape, bytes ? tensor_at(tensor, 0) : 0));
    if (graph == use->graph && use->device)
        return upload(use, tensor, layout);
    return sound(use, stand_in(graph, tensor->type, tensor->shape,
                               LIST_ADD(use->memory, use->known, tensor->values)));
}

static graft_node *node_of(application *use, int value)
{
    operand *given = &use->operands[value];
    if (given->host.clamped)
        application_refuse(use, GRAFT_INVALID, "\"%s\" holds a value that does not fit in int32",
                           use->plan->values.items[value].name);
    return given->node
               ? given->node
               : application_constant(use, use->graph, &given->host.tensor, GRAFT_ROW_MAJOR);
}

static void set_node(operand *out, graft_node *node, int element)
{
    *out = (operand){.host = {{node->shape, node->type}, element}, .node = node};
}

/* Integers narrower than int32 wrap at their own width. */
static graft_node *narrowed(graft_node *x, int element)
{
    number_format format;
    if (x->type != GRAFT_INT32 || !element_format(element, &format, NULL) || format.bytes > 2 ||
        element == ELEMENT_BOOL)
        return x;
    const double range = 1 << (8 * format.bytes);
    const double half = format.kind == 'i' ? range / 2 : 0;
    return graft_shift(node_and(graft_shift(x, half), node_like(x, range - 1)), -half);
}

static graft_node *shortened(graft_node *x)
{
    int length = 0;
    for (const graft_node *at = x; at && at->kind->role == NODE_VIEW; at = at->inputs[0])
        length++;
    return length > LONGEST_VIEW_CHAIN ? node_copy(x) : x;
}

static void check_attributes(operation *op)
{
    /* They choose how precisely to compute, or how to round to types that Graft lacks. */
    static const char *const harmless[] = {"stash_type", "saturate", "round_mode",
                                           "softmax_precision"};
    for (size_t i = 0; i < op->step->node->n_attribute; i++) {
        const char *name = op->step->node->attribute[i]->name;
        if (!op->read[i] && (!name || FIND_NAME("", name, harmless, NULL) < 0))
            DECLINE(op, "the attribute \"%s\" is not supported", name ? name : "");
    }
}

/* False if it was to be folded but cannot be. */
static bool build(application *use, const onnx_step *step, graft_graph *graph)
{
    const Onnx__NodeProto *node = step->node;
    operation op = {use,
                    step,
                    graph,
                    use->memory,
                    use->plan->info.opset,
                    node->n_input,
                    node->n_output,
                    ARENA_NEW(use->memory, bool, node->n_attribute),
                    ARENA_NEW(use->memory, graft_node *, node->n_output),
                    use->operands[step->inputs[0]].host.element};
    const int first_element = op.element;
    op.outputs[0] = op_sound(&op, step->kind->build(&op));
    if (graph->error.status)
        op_sound(&op, NULL);
    check_attributes(&op);
    const bool moved = step->kind->traits & MOVES && op.element == first_element;
    for (size_t i = 0; i < node->n_output; i++) {
        if (!op.outputs[i] && op_wants(&op, i))
            DECLINE(&op, "output %zu, \"%s\", is not supported", i, node->output[i]);
        if (!op.outputs[i] || step->outputs[i] == ABSENT)
            continue;
        graft_node *y = op.outputs[i];
        int element = i && op.later_element ? op.later_element : op.element;
        y = sound(use, shortened(moved ? y : narrowed(y, element)));
        operand *out = &use->operands[step->outputs[i]];
        set_node(out, y, element);
        if (graph == use->graph)
            continue;
        out->node = NULL;
        if (!(out->host.tensor.values = fold_node(use, y)))
            return false;
    }
    return true;
}

static void run_operator(application *use, const onnx_step *step)
{
    const operator_kind *kind = step->kind;
    bool known = true;
    int clamped = ABSENT;
    for (size_t i = 0; i < step->node->n_input && !(kind->traits & READS_SHAPE); i++) {
        if (step->inputs[i] == ABSENT)
            continue;
        const host_tensor *given = &use->operands[step->inputs[i]].host;
        known &= given->tensor.values != NULL;
        if (given->clamped && !(kind->traits & CLAMPS && i))
            clamped = step->inputs[i];
    }
    if (known) {
        use->folding = graft_graph_create(&use->graph->error);
        if (!use->folding)
            sound(use, NULL);
        known = build(use, step, use->folding);
        graft_graph_free(use->folding);
        use->folding = NULL;
    }
    /* A slice's open end may be moved about on the host, but nothing may compute with it. */
    if (clamped != ABSENT && !(known && kind->traits & MOVES && step->outputs[0] != ABSENT &&
                               use->operands[step->outputs[0]].host.element == ELEMENT_INT64))
        node_of(use, clamped);
    if (!known)
        build(use, step, use->graph);
    for (size_t i = 0; clamped != ABSENT && i < step->node->n_output; i++)
        if (step->outputs[i] != ABSENT)
            use->operands[step->outputs[i]].host.clamped = true;
}

static void run_body(application *use, const onnx_body *body);

/* A condition that is known builds one branch. Otherwise both run, and must agree in shape. */
static void run_branches(application *use, const onnx_step *step)
{
    const graft_tensor *condition = &use->operands[step->inputs[0]].host.tensor;
    if (graft_shape_count(&condition->shape) != 1)
        application_refuse(use, GRAFT_INVALID, "the condition is not one value");
    const int first = condition->values && tensor_at(condition, 0) == 0;
    const int last = condition->values ? first : 1;
    for (int side = first; side <= last; side++)
        run_body(use, &step->branches[side]);
    use->step = step;
    for (size_t i = 0; i < step->node->n_output; i++) {
        if (step->outputs[i] == ABSENT)
            continue;
        operand *out = &use->operands[step->outputs[i]];
        *out = use->operands[step->branches[first].outputs.items[i]];
        if (first == last)
            continue;
        graft_node *a = node_of(use, step->branches[0].outputs.items[i]);
        graft_node *b = node_of(use, step->branches[1].outputs.items[i]);
        if (!shape_equal(a->shape, b->shape))
            application_refuse(use, GRAFT_UNSUPPORTED, "its branches give different shapes");
        graft_node *chosen = graft_reshape(node_of(use, step->inputs[0]), (graft_shape){0});
        set_node(out, sound(use, graft_select(chosen, a, b)), out->host.element);
    }
}

const char *step_name(const onnx_step *step)
{
    return step->node->name && *step->node->name ? step->node->name : step->node->output[0];
}

static void run_body(application *use, const onnx_body *body)
{
    for (int i = 0; i < body->steps.count; i++) {
        const onnx_step *step = use->step = &body->steps.items[i];
        use->graph->label =
            arena_format(&use->graph->memory, "%.40s %s", step_name(step), step->kind->name);
        if (!use->graph->label)
            sound(use, graph_fail_memory(use->graph));
        (step->kind->build ? run_operator : run_branches)(use, step);
        if (use->watch)
            use->watch(use, step);
    }
    use->step = NULL;
}

void application_run(application *use)
{
    run_body(use, &use->plan->body);
}

graft_node *application_result(application *use, size_t port)
{
    return node_of(use, use->plan->body.outputs.items[port]);
}

void application_feed(application *use, size_t port, graft_onnx_input input)
{
    const int value = use->plan->inputs.items[port];
    const graft_onnx_port *wanted = &use->plan->info.inputs[port];
    operand *out = &use->operands[value];
    int element = use->plan->values.items[value].host.element;
    graft_tensor given = {graft_node_shape(input.node), graft_node_type(input.node)};
    if (input.node ? input.node->graph != use->graph : !tensor_accept(input.values, &given, NULL))
        application_refuse(use, GRAFT_INVALID,
                           "the input \"%s\" needs values or a node of the graph", wanted->name);
    if (!element)
        element = given.type == GRAFT_FLOAT32 ? ELEMENT_FLOAT : ELEMENT_INT64;
    const graft_type type = element_storage(element);
    if (given.type != type && !(input.node && given.type == GRAFT_UINT8))
        application_refuse(use, GRAFT_INVALID, "the input \"%s\" needs %s, not %s", wanted->name,
                           type_name(type), type_name(given.type));
    if (!input.node) {
        given.values = given.values ? given.values : "";
        *out = (operand){.host = {given, element}};
        return;
    }
    graft_node *x = graft_cast(input.node, type);
    set_node(out, sound(use, element == ELEMENT_BOOL ? node_is(node_is(x, 0), 0) : x), element);
}

typedef struct guarded {
    application *use;
    bool (*work)(void *use);
} guarded;

static bool start(void *context)
{
    const guarded *task = context;
    application *use = task->use;
    use->operands = ARENA_NEW(use->memory, operand, use->plan->values.count);
    for (int i = 0; i < use->plan->values.count; i++)
        if (use->plan->values.items[i].stored)
            use->operands[i].host = use->plan->values.items[i].host;
    return task->work(use);
}

bool application_guard(application *use, bool (*work)(void *use))
{
    graft_graph *graph = use->graph;
    const char *label = graph->label;
    if (graph->error.status)
        return false;
    if (!arena_guard(use->memory, start, &(guarded){use, work}, NULL))
        graph_fail_memory(graph);
    if (graph->error.status && use->step)
        error_prefix(&graph->error, "node \"%s\" (%s)", step_name(use->step),
                     use->step->kind->name);
    graft_graph_free(use->folding);
    use->folding = NULL;
    graph->label = label;
    return !graph->error.status;
}
