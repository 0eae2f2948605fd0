/* Resolves a graph's names, finds its operators, and tells weights from constants. */
#include "onnx/operation.h"

enum { OLDEST_OPSET = 6, NEWEST_OPSET = 27, MOST_NODES = 1 << 17, MOST_ATTRIBUTES = 64 };
#define MOST_TENSOR_BYTES ((uint64_t)32 << 30)

typedef struct loader {
    arena *memory;
    onnx_plan *plan;
    const char *path;
    json_t *names;   /* the value that each name has now */
    json_t *missing; /* operators, as keys */
    int node_count;
    graft_error *error;
} loader;

static bool is_standard(const char *domain)
{
    return !domain || !*domain || !strcmp(domain, "ai.onnx");
}

static const operator_kind *find_operator(const Onnx__NodeProto *node)
{
    /* Constants become values here, and apply.c chooses between branches. */
    static const operator_kind structural[] = {{"Constant"}, {"If", NULL, 1}, {0}};
    static const operator_kind *const tables[] = {
        structural,        elementwise_operators, index_operators,  norm_operators,
        product_operators, recurrent_operators,   reduce_operators, resize_operators,
        shape_operators,   window_operators};
    for (size_t i = 0; node->op_type && is_standard(node->domain) && i < LENGTH(tables); i++)
        for (const operator_kind *kind = tables[i]; kind->name; kind++)
            if (!strcmp(kind->name, node->op_type))
                return kind;
    return NULL;
}

static bool survey(loader *work, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        if (++work->node_count > MOST_NODES || node->n_attribute > MOST_ATTRIBUTES)
            return FAIL(work->error, GRAFT_INVALID,
                        "it is over the limit of %d nodes, or of %d attributes a node", MOST_NODES,
                        MOST_ATTRIBUTES);
        bool standard = is_standard(node->domain);
        if (!find_operator(node) &&
            json_object_set_new_nocheck(
                work->missing,
                arena_format(work->memory, "%s%s%s", standard ? "" : node->domain,
                             standard ? "" : ".", node->op_type ? node->op_type : "?"),
                json_null()))
            return FAIL_MEMORY(work->error);
        for (size_t j = 0; j < node->n_attribute; j++)
            if (node->attribute[j]->g && !survey(work, node->attribute[j]->g))
                return false;
    }
    return true;
}

static bool check_support(loader *work)
{
    const Onnx__ModelProto *model = work->plan->model;
    if (!model->graph || !model->graph->n_output)
        return FAIL(work->error, GRAFT_INVALID, "not an ONNX model: it has no graph with outputs");
    if (!survey(work, model->graph))
        return false;
    text list = {.memory = work->memory};
    for (void *at = json_object_iter(work->missing); at;
         at = json_object_iter_next(work->missing, at))
        text_add(&list, "%s%s", list.length ? ", " : "", json_object_iter_key(at));
    if (json_object_size(work->missing))
        return FAIL(work->error, GRAFT_UNSUPPORTED, "it needs %zu operator%s that Graft lacks: %s",
                    json_object_size(work->missing), json_object_size(work->missing) > 1 ? "s" : "",
                    list.chars);
    int64_t opset = 0;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (is_standard(model->opset_import[i]->domain))
            opset = model->opset_import[i]->version;
    if (opset < OLDEST_OPSET || opset > NEWEST_OPSET)
        return FAIL(work->error, GRAFT_UNSUPPORTED,
                    "its opset is %" PRId64 "; Graft reads %d to %d", opset, OLDEST_OPSET,
                    NEWEST_OPSET);
    work->plan->info.opset = (int)opset;
    return true;
}

static int look_up(const loader *work, const char *name)
{
    const json_t *found = name ? json_object_get(work->names, name) : NULL;
    return found ? (int)json_integer_value(found) : ABSENT;
}

static bool define(loader *work, onnx_value value, int *index)
{
    value.name = value.name ? value.name : "";
    if (look_up(work, value.name) != ABSENT)
        return FAIL(work->error, GRAFT_INVALID, "two values are named \"%s\"", value.name);
    *index = LIST_ADD(work->memory, work->plan->values, value);
    return !json_object_set_new_nocheck(work->names, value.name, json_integer(*index)) ||
           FAIL_MEMORY(work->error);
}

static bool use_value(loader *work, const char *name, int *index)
{
    *index = look_up(work, name);
    if (*index == ABSENT)
        return FAIL(work->error, GRAFT_INVALID, "\"%s\" is used before anything defines it",
                    name ? name : "");
    work->plan->values.items[*index].uses++;
    return true;
}

/* Every form of a Constant is rewritten as the one that holds a tensor. */
static bool add_constant(loader *work, Onnx__NodeProto *node)
{
    Onnx__AttributeProto *given = node->n_attribute == 1 ? node->attribute[0] : NULL;
    if (!given || node->n_output != 1)
        return FAIL(work->error, GRAFT_INVALID, "a Constant needs one attribute and one output");
    bool floats = given->type == ATTRIBUTE(FLOAT) || given->type == ATTRIBUTE(FLOATS);
    bool single = given->type == ATTRIBUTE(FLOAT) || given->type == ATTRIBUTE(INT);
    if (floats || single || given->type == ATTRIBUTE(INTS)) {
        size_t count = single ? 1 : floats ? given->n_floats : given->n_ints;
        span values = floats ? (span){single ? &given->f : given->floats, count * sizeof(float)}
                             : (span){single ? &given->i : given->ints, count * sizeof(int64_t)};
        given = node->attribute[0] = MESSAGE_NEW(work->memory, attribute_proto);
        given->name = "value";
        given->has_type = true;
        given->type = ATTRIBUTE(TENSOR);
        given->t = MESSAGE_NEW(work->memory, tensor_proto);
        tensor_encode(work->memory, given->t, floats ? ELEMENT_FLOAT : ELEMENT_INT64,
                      (graft_shape){!single, {(int64_t)count}}, values);
    }
    if (!given->t)
        return FAIL(work->error, GRAFT_UNSUPPORTED,
                    "the constant \"%s\" holds strings or is sparse", node->output[0]);
    return define(work, (onnx_value){node->output[0], VALUE_CONSTANT, given->t}, &(int){0});
}

static bool add_body(loader *work, const Onnx__GraphProto *graph, onnx_body *body);

static bool add_branches(loader *work, onnx_step *step)
{
    step->branches = ARENA_NEW(work->memory, onnx_body, 2);
    for (int i = 0; i < 2; i++) {
        const Onnx__AttributeProto *branch =
            node_attribute(step->node, i ? "else_branch" : "then_branch");
        if (!branch || !branch->g || branch->g->n_input ||
            branch->g->n_output != step->node->n_output)
            return FAIL(work->error, GRAFT_INVALID,
                        "an If needs two branches, with no inputs and as many outputs as it has");
        int first = work->plan->values.count;
        if (!add_body(work, branch->g, &step->branches[i]))
            return false;
        for (int inner = first; inner < work->plan->values.count; inner++)
            json_object_del(work->names, work->plan->values.items[inner].name);
    }
    return true;
}

static bool add_step(loader *work, Onnx__NodeProto *node, onnx_body *body)
{
    if (!strcmp(node->op_type, "Constant"))
        return add_constant(work, node);
    onnx_step step = {node, find_operator(node), ARENA_NEW(work->memory, int, node->n_input),
                      ARENA_NEW(work->memory, int, node->n_output)};
    bool whole = node->n_output && node->n_input >= step.kind->required;
    for (size_t i = 0; i < node->n_input; i++) {
        step.inputs[i] = ABSENT;
        if (*node->input[i] && !use_value(work, node->input[i], &step.inputs[i]))
            return false;
        whole &= *node->input[i] || i >= step.kind->required;
    }
    if (!whole)
        return FAIL(work->error, GRAFT_INVALID, "%s needs an output and at least %zu inputs",
                    node->op_type, step.kind->required);
    if (!step.kind->build && !add_branches(work, &step))
        return false;
    for (size_t i = 0; i < node->n_output; i++) {
        step.outputs[i] = ABSENT;
        if (*node->output[i] && !define(work, (onnx_value){node->output[i]}, &step.outputs[i]))
            return false;
    }
    LIST_ADD(work->memory, body->steps, step);
    return true;
}

static bool add_body(loader *work, const Onnx__GraphProto *graph, onnx_body *body)
{
    onnx_plan *plan = work->plan;
    int index;
    if (graph->n_sparse_initializer)
        return FAIL(work->error, GRAFT_UNSUPPORTED, "sparse tensors are not supported");
    for (size_t i = 0; i < graph->n_initializer; i++) {
        Onnx__TensorProto *stored = graph->initializer[i];
        if (!define(work, (onnx_value){stored->name, VALUE_WEIGHTS, stored}, &index))
            return false;
    }
    /* Old files list the weights among the inputs too. */
    for (size_t i = 0; i < graph->n_input; i++) {
        if (look_up(work, graph->input[i]->name) != ABSENT)
            continue;
        if (!define(work, (onnx_value){graph->input[i]->name}, &index))
            return false;
        LIST_ADD(work->memory, plan->inputs, index);
        LIST_ADD(work->memory, plan->declared_inputs, graph->input[i]);
    }
    for (size_t i = 0; i < graph->n_node; i++)
        if (!add_step(work, graph->node[i], body))
            return false;
    for (size_t i = 0; i < graph->n_output; i++) {
        if (!use_value(work, graph->output[i]->name, &index))
            return false;
        LIST_ADD(work->memory, body->outputs, index);
    }
    return true;
}

static void mark_input(const onnx_step *step, size_t index, onnx_value *value)
{
    const char *name = step->kind->name;
    const uint32_t bit = INPUT(index < 31 ? index : 31);
    const Onnx__AttributeProto *transposes = node_attribute(step->node, "transB");
    value->on_host |= (step->kind->settings & bit) != 0;
    value->untrained |= (step->kind->untrained & bit) != 0;
    value->statistic |= !strcmp(name, "BatchNormalization") && index >= 3;
    /* Exporters leave plain factors, such as attention's, in tensors of one element. */
    value->untrained |= !strcmp(name, "Mul") && graft_shape_count(&value->host.tensor.shape) == 1;
    if (index == 1 && (!strncmp(name, "Conv", 4) || (transposes && transposes->i)))
        value->layout = GRAFT_OUTPUTS_LAST;
}

/* What a value is needed for passes back to what it is made of. */
static void mark_needs(onnx_value *values, const onnx_body *body)
{
    for (int place = body->steps.count - 1; place >= 0; place--) {
        const onnx_step *step = &body->steps.items[place];
        bool on_host = false;
        bool untrained = false;
        for (size_t i = 0; i < step->node->n_output; i++) {
            on_host |= step->outputs[i] != ABSENT && values[step->outputs[i]].on_host;
            untrained |= step->outputs[i] != ABSENT && values[step->outputs[i]].untrained;
        }
        for (int side = 0; step->branches && side < 2; side++) {
            for (int i = 0; i < step->branches[side].outputs.count; i++)
                values[step->branches[side].outputs.items[i]].on_host |= on_host;
            mark_needs(values, &step->branches[side]);
        }
        for (size_t i = 0; i < step->node->n_input; i++) {
            if (step->inputs[i] == ABSENT || step->kind->traits & READS_SHAPE)
                continue;
            values[step->inputs[i]].on_host |= on_host;
            values[step->inputs[i]].untrained |= untrained && step->kind->traits & MOVES;
            mark_input(step, i, &values[step->inputs[i]]);
        }
    }
}

static value_role role_of(const onnx_value *value)
{
    const graft_tensor *tensor = &value->host.tensor;
    int64_t count = graft_shape_count(&tensor->shape);
    if (tensor->type != GRAFT_FLOAT32 || value->on_host || !value->uses || !count ||
        (tensor->values && tensor_find_nonfinite(tensor) >= 0))
        return VALUE_CONSTANT;
    if (value->statistic)
        return VALUE_BUFFER;
    if (value->role == VALUE_WEIGHTS && !value->untrained && tensor->shape.rank)
        return VALUE_WEIGHTS;
    return count > MOST_FOLDED ? VALUE_BUFFER : VALUE_CONSTANT;
}

static bool describe_tensors(loader *work)
{
    uint64_t bytes = 0;
    for (int i = 0; i < work->plan->values.count; i++) {
        onnx_value *value = &work->plan->values.items[i];
        if (value->stored && !tensor_describe(value->stored, &value->host, work->error))
            return FAIL_AT(work->error, "tensor \"%s\"", value->name);
        bytes += value->stored ? tensor_bytes(&value->host.tensor) : 0;
        if (bytes > MOST_TENSOR_BYTES)
            return FAIL(work->error, GRAFT_INVALID, "its tensors are over the limit of %s",
                        bytes_phrase(MOST_TENSOR_BYTES).chars);
    }
    return true;
}

static bool read_tensors(loader *work)
{
    for (int i = 0; i < work->plan->values.count; i++) {
        onnx_value *value = &work->plan->values.items[i];
        if (!value->stored)
            continue;
        bool taken_out =
            !work->path && value->stored->has_data_location && role_of(value) != VALUE_CONSTANT;
        if (!taken_out &&
            !tensor_decode(work->memory, value->stored, work->path, &value->host, work->error))
            return FAIL_AT(work->error, "tensor \"%s\"", value->name);
        value->role = role_of(value);
    }
    return true;
}

static bool describe_port(const Onnx__ValueInfoProto *declared, onnx_value *value,
                          graft_onnx_port *port, graft_error *error)
{
    *port = (graft_onnx_port){value->name, .shape.rank = -1, .on_host = value->on_host};
    if (!declared->type || !declared->type->value_case)
        return true;
    if (declared->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return FAIL(error, GRAFT_UNSUPPORTED, "it is not a tensor");
    const Onnx__TypeProto__Tensor *tensor = declared->type->tensor_type;
    if (!element_format(tensor->elem_type, &(number_format){0}, error))
        return false;
    port->type = element_storage(tensor->elem_type);
    value->host.element = value->stored ? value->host.element : tensor->elem_type;
    if (!tensor->shape)
        return true;
    graft_shape fixed = {(int32_t)tensor->shape->n_dim};
    for (int axis = 0; axis < fixed.rank && axis < GRAFT_MAX_RANK; axis++) {
        const Onnx__TensorShapeProto__Dimension *size = tensor->shape->dim[axis];
        bool known = size->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        port->shape.sizes[axis] = known ? max64(size->dim_value, -1) : -1;
        fixed.sizes[axis] = max64(port->shape.sizes[axis], 0);
    }
    port->shape.rank = fixed.rank;
    return shape_check(fixed, error);
}

static const graft_onnx_port *describe_ports(loader *work, const char *what, const int *values,
                                             Onnx__ValueInfoProto *const *declared, size_t count)
{
    graft_onnx_port *ports = ARENA_NEW(work->memory, graft_onnx_port, count);
    for (size_t i = 0; i < count; i++) {
        if (!describe_port(declared[i], &work->plan->values.items[values[i]], &ports[i],
                           work->error)) {
            error_prefix(work->error, "%s \"%s\"", what, ports[i].name);
            return NULL;
        }
    }
    return ports;
}

static bool resolve(void *context)
{
    loader *work = context;
    onnx_plan *plan = work->plan;
    graft_onnx_info *info = &plan->info;
    if (!check_support(work) || !add_body(work, plan->model->graph, &plan->body) ||
        !describe_tensors(work))
        return false;
    mark_needs(plan->values.items, &plan->body);
    info->input_count = (size_t)plan->inputs.count;
    info->output_count = (size_t)plan->body.outputs.count;
    info->inputs = describe_ports(work, "input", plan->inputs.items, plan->declared_inputs.items,
                                  info->input_count);
    info->outputs = info->inputs ? describe_ports(work, "output", plan->body.outputs.items,
                                                  plan->model->graph->output, info->output_count)
                                 : NULL;
    return info->outputs && read_tensors(work);
}

onnx_plan *plan_create(arena *memory, Onnx__ModelProto *model, const char *path, graft_error *error)
{
    loader work = {memory, ARENA_NEW(memory, onnx_plan, 1), path, .error = error};
    work.plan->model = model;
    work.names = json_object();
    work.missing = json_object();
    bool done = work.names && work.missing ? arena_guard(memory, resolve, &work, error)
                                           : FAIL_MEMORY(error);
    json_decref(work.names);
    json_decref(work.missing);
    return done ? work.plan : NULL;
}
