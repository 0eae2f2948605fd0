/* From an ONNX file to a model. The graph is made regular once, here, and kept without its weights,
 * so that an imported model and one loaded from Graft's own file are the same. */
#include "onnx/model.h"
#include "onnx/operation.h"
#include "onnx/writer.h"

enum {
    LARGEST_UNTIED = 1 << 16,
    LONGEST_GRAPH_TEXT = 64 << 20, /* it must fit in the header of a safetensors file */
};

typedef struct importer {
    arena memory;
    const char *path;
    graft_model *model;
    graft_error *error;
} importer;

bool plan_check_ports(const onnx_plan *plan, graft_error *error)
{
    const graft_onnx_info *info = &plan->info;
    if (info->input_count != 1)
        return FAIL(error, GRAFT_UNSUPPORTED,
                    "it has %zu inputs, but a model has one; graft_onnx_apply takes any number",
                    info->input_count);
    if (info->inputs->shape.rank < 2 || info->inputs->shape.rank == GRAFT_MAX_RANK)
        return FAIL(error, GRAFT_UNSUPPORTED,
                    "its input \"%s\" must declare a batch axis and 1 to %d more",
                    info->inputs->name, GRAFT_MAX_RANK - 2);
    return true;
}

static void retype_ports(Onnx__ValueInfoProto **ports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        Onnx__TypeProto *type = ports[i]->type;
        if (type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE &&
            element_storage(type->tensor_type->elem_type) == GRAFT_FLOAT32)
            type->tensor_type->elem_type = ELEMENT_FLOAT;
    }
}

static void retype_tensor(arena *memory, Onnx__TensorProto *stored)
{
    host_tensor host;
    if (element_storage(stored->data_type) == GRAFT_FLOAT32 &&
        tensor_decode(memory, stored, NULL, &host, NULL))
        tensor_encode(memory, stored, ELEMENT_FLOAT, host.tensor.shape,
                      (span){host.tensor.values, tensor_bytes(&host.tensor)});
}

/* Makes every float a float32, and drops the notes, among them exporters' stack traces. */
static void simplify(arena *memory, Onnx__GraphProto *graph)
{
    graph->n_value_info = graph->base.n_unknown_fields = 0;
    retype_ports(graph->input, graph->n_input);
    retype_ports(graph->output, graph->n_output);
    for (size_t i = 0; i < graph->n_initializer; i++)
        retype_tensor(memory, graph->initializer[i]);
    for (size_t i = 0; i < graph->n_node; i++) {
        Onnx__NodeProto *node = graph->node[i];
        node->doc_string = NULL;
        node->base.n_unknown_fields = 0;
        for (size_t j = 0; j < node->n_attribute; j++) {
            Onnx__AttributeProto *own = node->attribute[j];
            if ((own == node_attribute(node, "to") || own == node_attribute(node, "dtype")) &&
                element_storage((int)own->i) == GRAFT_FLOAT32)
                own->i = ELEMENT_FLOAT;
            if (own->t)
                retype_tensor(memory, own->t);
            if (own->g)
                simplify(memory, own->g);
        }
    }
}

/* Gives a small float tensor a copy of this name. */
static bool untie(arena *memory, onnx_plan *plan, int index, const char *name)
{
    onnx_value *value = &plan->values.items[index];
    const graft_tensor *tensor = &value->host.tensor;
    if (!value->stored || tensor->type != GRAFT_FLOAT32 || !*name ||
        graft_shape_count(&tensor->shape) > LARGEST_UNTIED)
        return false;
    value->uses--;
    initializer_add(memory, plan->model->graph, name, ELEMENT_FLOAT, tensor->shape,
                    (span){tensor->values, tensor_bytes(tensor)});
    return true;
}

/* Exporters keep one copy of tensors that happen to be equal, such as fresh batch norms'. They must
 * train apart. */
static void untie_weights(arena *memory, onnx_plan *plan)
{
    Onnx__GraphProto *graph = plan->model->graph;
    const onnx_step *steps = plan->body.steps.items;
    for (int i = 0; i < plan->body.steps.count; i++) {
        if (!strcmp(steps[i].kind->name, "Identity") &&
            value_is_parameter(&plan->values.items[steps[i].inputs[0]]) &&
            untie(memory, plan, steps[i].inputs[0], steps[i].node->output[0]))
            steps[i].node->n_output = 0;
    }
    for (int i = 0; i < plan->body.steps.count; i++) {
        for (int input = 3; input < 5 && !strcmp(steps[i].kind->name, "BatchNormalization");
             input++) {
            char *name = arena_format(memory, "%s.%d.%d", steps[i].node->input[input], i, input);
            if (plan->values.items[steps[i].inputs[input]].uses > 1 &&
                untie(memory, plan, steps[i].inputs[input], name))
                steps[i].node->input[input] = name;
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_node; i++)
        if (graph->node[i]->n_output)
            graph->node[kept++] = graph->node[i];
    graph->n_node = kept;
}

static onnx_plan *regular_plan(importer *work, Onnx__ModelProto *message)
{
    /* From this version on, weights need not be listed among the inputs. */
    enum { SEPARATE_WEIGHTS = 4 };
    onnx_plan *plan = plan_create(&work->memory, message, work->path, work->error);
    if (!plan || !plan_check_ports(plan, work->error))
        return NULL;
    message->n_training_info = message->n_functions = 0;
    message->ir_version = max64(message->ir_version, SEPARATE_WEIGHTS);
    message->graph->input = plan->declared_inputs.items;
    message->graph->n_input = 1;
    simplify(&work->memory, message->graph);
    FIELD_OWN(&work->memory, message->graph, initializer);
    untie_weights(&work->memory, plan);
    return plan_create(&work->memory, message, NULL, work->error);
}

/* Free axes get the first of these sizes on which the graph builds. */
static bool choose_sample(importer *work, const onnx_plan *plan, graft_shape *sample)
{
    static const int64_t likely[] = {224, 256, 128, 64, 32, 28, 16, 8, 3, 1};
    const graft_shape declared = shape_rest(plan->info.inputs->shape);
    for (size_t i = 0; i < LENGTH(likely); i++) {
        *sample = declared;
        for (int axis = 0; axis < declared.rank; axis++)
            sample->sizes[axis] = declared.sizes[axis] < 1 ? likely[i] : declared.sizes[axis];
        if (shape_equal(*sample, declared) ||
            batch_builds(&work->memory, plan, *sample, i ? NULL : work->error))
            return true;
    }
    return FAIL_AT(work->error, "with its free axes at %" PRId64, likely[0]);
}

/* Takes Graft's own description out of the metadata. NULL if there is none. */
static const char *take_description(Onnx__ModelProto *message)
{
    for (size_t i = 0; i < message->n_metadata_props; i++) {
        const Onnx__StringStringEntryProto *entry = message->metadata_props[i];
        if (entry->key && !strcmp(entry->key, METADATA_KEY)) {
            message->metadata_props[i] = message->metadata_props[--message->n_metadata_props];
            return entry->value;
        }
    }
    return NULL;
}

/* The first values are the graph's initializers. */
static void drop_unused(const onnx_plan *plan)
{
    Onnx__GraphProto *graph = plan->model->graph;
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (plan->values.items[i].uses)
            graph->initializer[kept++] = graph->initializer[i];
    graph->n_initializer = kept;
}

static const char *without_weights(importer *work, const onnx_plan *plan)
{
    drop_unused(plan);
    for (int i = 0; i < plan->values.count; i++) {
        const onnx_value *value = &plan->values.items[i];
        if (!value_is_parameter(value))
            continue;
        value->stored->has_raw_data = false;
        value->stored->has_data_location = true;
        value->stored->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    }
    const char *graph = message_to_text(&work->memory, plan->model, work->error);
    if (!graph || strlen(graph) <= LONGEST_GRAPH_TEXT)
        return graph;
    error_set(work->error, GRAFT_UNSUPPORTED, "its nodes and constants are over the limit of %s",
              bytes_phrase((uint64_t)LONGEST_GRAPH_TEXT / 4 * 3).chars);
    return NULL;
}

static bool take_weights(model_state *state, const onnx_plan *plan, graft_error *error)
{
    if (!state_allocate(state, error))
        return false;
    const parameter *next = state->parameters.items;
    for (int i = 0; i < plan->values.count; i++) {
        const graft_tensor *tensor = &plan->values.items[i].host.tensor;
        if (value_is_parameter(&plan->values.items[i]))
            memcpy((void *)next++->host.tensor.values, tensor->values, tensor_bytes(tensor));
    }
    return true;
}

static bool take_meaning(model_state *state, const char *json, graft_error *error)
{
    state_settle(state, loss_default(false), 0);
    state->undecided = true;
    json_t *description = json ? json_loads(json, 0, NULL) : NULL;
    bool done = !json || state_interpret(state, description, error) ||
                FAIL_AT(error, "the metadata \"" METADATA_KEY "\"");
    json_decref(description);
    return done;
}

static bool convert(importer *work, Onnx__ModelProto *message)
{
    graft_shape sample;
    onnx_plan *plan = regular_plan(work, message);
    if (!plan || !choose_sample(work, plan, &sample) ||
        !batch_settle(&work->memory, plan, sample, work->error))
        return false;
    /* Settling the batch can leave tensors unused. */
    plan = plan_create(&work->memory, message, NULL, work->error);
    const char *description = take_description(message);
    const char *graph = plan ? without_weights(work, plan) : NULL;
    work->model = graph ? onnx_model_parse(graph, work->error) : NULL;
    model_state *state = work->model ? state_create(work->model, sample, work->error) : NULL;
    if (!state)
        return false;
    model_adopt(work->model, state);
    return take_weights(state, plan, work->error) && take_meaning(state, description, work->error);
}

static bool import(void *context)
{
    importer *work = context;
    Onnx__ModelProto *message =
        message_read(&work->memory, &onnx__model_proto__descriptor, work->path, work->error);
    return message && (convert(work, message) || FAIL_AT(work->error, "%s", work->path));
}

graft_model *onnx_model_load(const char *path, graft_error *error)
{
    importer work = {.path = path, .error = error};
    bool done = arena_guard(&work.memory, import, &work, error);
    arena_free(&work.memory);
    if (done)
        return work.model;
    graft_model_free(work.model);
    return NULL;
}
