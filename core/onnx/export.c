/* A model as an ONNX file: its preprocessing, then its layers or the graph that it was imported as.
 */
#include "onnx/export.h"

#include "onnx/model.h"
#include "onnx/operation.h"
#include "plugin/device.h"

#include <stdlib.h>

/* The first with LayerNormalization, and old enough for most runtimes. */
enum { OPSET = 17, IR_VERSION = 8 };

typedef struct export_job {
    network net;
    arena memory;
    exporter out;
    const char *path;
    int opset;
    LIST(applied) layers;
    json_t *description;
    char *json;
} export_job;

/* x, of a batch of this rank, combined with one number or with one for each place along an axis. */
static const char *combine(export_job *job, const char *type, const char *x, int rank,
                           const graft_scaling *scaling, const double *numbers, double neutral)
{
    exporter *out = &job->out;
    float *values = ARENA_NEW(out->memory, float, scaling->count);
    bool matters = false;
    for (size_t i = 0; i < scaling->count; i++) {
        values[i] = (float)numbers[i];
        matters |= numbers[i] != neutral;
    }
    if (!matters)
        return x;
    graft_shape shape = {scaling->count == 1 ? 0
                         : job->opset < 7    ? 1
                                             : rank - 1 - scaling->axis,
                         {(int64_t)scaling->count, 1, 1, 1, 1, 1, 1, 1}};
    Onnx__NodeProto *node = WRITE(
        out, type, x,
        write_constant(out, ELEMENT_FLOAT, shape, (span){values, scaling->count * sizeof *values}));
    if (job->opset < 7) {
        attribute_whole(out->memory, node, "broadcast", 1);
        attribute_whole(out->memory, node, "axis", 1 + scaling->axis);
    }
    return node->name;
}

static const char *scale_inputs(export_job *job, const char *x)
{
    const graft_model_info *info = &job->out.model->state->info;
    const graft_scaling *scaling = &info->input_scale;
    x = combine(job, "Sub", x, info->input.rank + 1, scaling, scaling->offsets, 0);
    return combine(job, "Div", x, info->input.rank + 1, scaling, scaling->ranges, 1);
}

/* A table's missing values are NaN. */
static const char *fill_gaps(exporter *out, const char *x)
{
    const graft_model_info *info = &out->model->state->info;
    if (!info->columns.count)
        return x;
    const size_t width = (size_t)graft_shape_count(&info->input);
    float *fills = ARENA_NEW(out->memory, float, width);
    float *at = fills;
    for (size_t i = 0; i < info->columns.count; i++) {
        const graft_column *column = &info->columns.items[i];
        if (column->category_count)
            at[(size_t)column->fill] = 1;
        else
            *at = (float)column->fill;
        at += max64((int64_t)column->category_count, 1);
    }
    const char *missing = WRITE(out, "IsNaN", x)->name;
    const char *values =
        write_constant(out, ELEMENT_FLOAT, info->input, (span){fills, width * sizeof *fills});
    return WRITE(out, "Where", missing, values, x)->name;
}

static void note_layer(network *net, const call *layer, const char *name, graft_node *x,
                       graft_node *y)
{
    export_job *job = (export_job *)net;
    LIST_ADD(&job->memory, job->layers, (applied){layer, name, x, y});
}

/* Returns the input. */
static graft_node *build_layers(export_job *job, graft_array *const *arrays, int64_t batch)
{
    const model_state *state = job->out.model->state;
    graft_graph_free(job->net.graph);
    job->net = (network){graft_graph_create(&job->out.error), arrays, .observe = note_layer};
    job->layers.count = 0;
    graft_node *x =
        stand_in(job->net.graph, GRAFT_FLOAT32, shape_prepend(batch, state->info.input), 0);
    if (job->net.graph)
        network_apply(&job->net, state->calls, x);
    return job->net.graph && graft_graph_check(job->net.graph, &job->out.error) ? x : NULL;
}

static int64_t unused_prime(const graft_graph *graph)
{
    for (int64_t candidate = 101;; candidate += 2) {
        bool usable = true;
        for (int64_t factor = 3; factor * factor <= candidate; factor += 2)
            usable &= candidate % factor != 0;
        for (int id = 0; usable && id < graph->count; id++)
            usable = graft_shape_count(&graph->nodes[id]->shape) % candidate != 0;
        if (usable)
            return candidate;
    }
}

static Onnx__ValueInfoProto *port(arena *memory, const char *name, int element, graft_shape sample)
{
    Onnx__ValueInfoProto *declared = MESSAGE_NEW(memory, value_info_proto);
    declared->name = (char *)name;
    port_declare(memory, declared, element, shape_prepend(-1, sample));
    return declared;
}

static void write_input(export_job *job, const graft_node *x)
{
    exporter *out = &job->out;
    const model_state *state = out->model->state;
    const bool indexes = layers_take_indices(state->calls);
    FIELD_ADD(
        out->memory, out->graph, input,
        port(out->memory, "input", indexes ? ELEMENT_INT64 : ELEMENT_FLOAT, state->info.input));
    Onnx__NodeProto *cast = indexes ? WRITE(out, "Cast", "input") : NULL;
    if (cast)
        attribute_whole(out->memory, cast, "to", ELEMENT_FLOAT);
    out->nodes[x->id] =
        (written){cast ? cast->name : scale_inputs(job, fill_gaps(out, "input")), x->shape};
}

static void write_output(export_job *job, const graft_node *y)
{
    exporter *out = &job->out;
    const graft_model_info *info = &out->model->state->info;
    const graft_scaling *scaling = &info->target_scale;
    out->prefix = "output";
    const graft_shape rows = GRAFT_SHAPE(out->batch, graft_shape_count(&info->output));
    const char *name = write_as(out, y, scaling->count ? rows : y->shape);
    name = combine(job, "Mul", name, rows.rank, scaling, scaling->ranges, 1);
    name = combine(job, "Add", name, rows.rank, scaling, scaling->offsets, 0);
    if (scaling->count)
        name = write_reshape(out, (written){name, rows}, y->shape);
    Onnx__NodeProto *last = out->graph->n_node ? out->graph->node[out->graph->n_node - 1] : NULL;
    (last && last->output[0] == name ? last : WRITE(out, "Identity", name))->output[0] = "output";
    FIELD_ADD(out->memory, out->graph, output,
              port(out->memory, "output", ELEMENT_FLOAT, info->output));
}

static Onnx__ModelProto *from_layers(export_job *job)
{
    exporter *out = &job->out;
    const parameter_list *parameters = &out->model->state->parameters;
    graft_array **arrays = ARENA_NEW(out->memory, graft_array *, parameters->count + 1);
    out->arrays = ARENA_NEW(out->memory, graft_array, parameters->count);
    out->parameters = ARENA_NEW(out->memory, written, parameters->count);
    for (int i = 0; i < parameters->count; i++) {
        const graft_tensor *tensor = &parameters->items[i].host.tensor;
        arrays[i] = &out->arrays[i];
        *arrays[i] =
            (graft_array){1, .view = view_dense(tensor->shape, tensor->type, GRAFT_ROW_MAJOR)};
    }
    if (!build_layers(job, arrays, 1))
        return NULL;
    out->batch = unused_prime(job->net.graph);
    const graft_node *x = build_layers(job, arrays, out->batch);
    if (!x)
        return NULL;
    Onnx__ModelProto *message = MESSAGE_NEW(out->memory, model_proto);
    Onnx__OperatorSetIdProto *opset = MESSAGE_NEW(out->memory, operator_set_id_proto);
    opset->domain = "";
    message->has_ir_version = opset->has_version = true;
    message->ir_version = IR_VERSION;
    opset->version = job->opset = OPSET;
    FIELD_ADD(out->memory, message, opset_import, opset);
    out->graph = message->graph = MESSAGE_NEW(out->memory, graph_proto);
    out->graph->name = "graft";
    out->graph->doc_string = (char *)out->model->layers;
    out->nodes = ARENA_NEW(out->memory, written, job->net.graph->count);
    write_input(job, x);
    for (int i = 0; i < job->layers.count; i++)
        write_layer(out, &job->layers.items[i]);
    write_output(job, job->layers.items[job->layers.count - 1].y);
    return message;
}

/* Redirects the graph's input, and leaves training mode. */
static void amend_steps(export_job *job, const onnx_body *body, int input, const char *scaled)
{
    for (int i = 0; i < body->steps.count; i++) {
        const onnx_step *step = &body->steps.items[i];
        Onnx__NodeProto *node = step->node;
        for (size_t j = 0; j < node->n_input; j++)
            node->input[j] = step->inputs[j] == input ? (char *)scaled : node->input[j];
        for (int side = 0; step->branches && side < 2; side++)
            amend_steps(job, &step->branches[side], input, scaled);
        if (strcmp(node->op_type, "BatchNormalization") != 0 &&
            strcmp(node->op_type, "Dropout") != 0)
            continue;
        node->n_output = 1;
        node->n_input = *node->op_type == 'D' && node->n_input > 2 ? 2 : node->n_input;
        if (job->opset < 7)
            attribute_whole(&job->memory, node, "is_test", 1);
        if (node_attribute(node, "training_mode"))
            attribute_whole(&job->memory, node, "training_mode", 0);
    }
}

static Onnx__ModelProto *from_graph(export_job *job)
{
    exporter *out = &job->out;
    const onnx_plan *plan = plan_restore(out->memory, out->model->graph, &out->error);
    if (!plan)
        return NULL;
    const parameter *next = out->model->state->parameters.items;
    for (int i = 0; i < plan->values.count; i++) {
        if (!value_is_parameter(&plan->values.items[i]))
            continue;
        const graft_tensor *tensor = &next++->host.tensor;
        tensor_encode(out->memory, plan->values.items[i].stored, ELEMENT_FLOAT, tensor->shape,
                      (span){tensor->values, tensor_bytes(tensor)});
    }
    const Onnx__GraphProto before = *plan->model->graph;
    out->graph = plan->model->graph;
    out->graph->n_node = 0;
    out->names = plan->values.count;
    job->opset = plan->info.opset;
    amend_steps(job, &plan->body, plan->inputs.items[0],
                scale_inputs(job, plan->info.inputs->name));
    for (size_t i = 0; i < before.n_node; i++)
        FIELD_ADD(out->memory, out->graph, node, before.node[i]);
    return plan->model;
}

/* The columns, classes and loss, for people and for importing it again. */
static bool describe(export_job *job, Onnx__ModelProto *message)
{
    static const char *const in_the_graph[] = {"layers", "onnx", "input_scale", "target_scale"};
    job->description = state_describe(job->out.model->state);
    for (size_t i = 0; i < LENGTH(in_the_graph); i++)
        json_object_del(job->description, in_the_graph[i]);
    Onnx__StringStringEntryProto *entry = MESSAGE_NEW(&job->memory, string_string_entry_proto);
    entry->key = METADATA_KEY;
    entry->value = job->json = json_dumps(job->description, JSON_COMPACT);
    FIELD_OWN(&job->memory, message, metadata_props);
    FIELD_ADD(&job->memory, message, metadata_props, entry);
    message->producer_name = "graft";
    message->producer_version = GRAFT_VERSION;
    return job->json || FAIL_MEMORY(&job->out.error);
}

static bool export(void *context)
{
    export_job *job = context;
    graft_error *error = &job->out.error;
    Onnx__ModelProto *message = (job->out.model->graph ? from_graph : from_layers)(job);
    span bytes;
    if (!message || error->status || !describe(job, message) ||
        !message_pack(&job->memory, message, &bytes, error))
        return FAIL_AT(error, "%s", job->path);
    return file_replace(job->path, &bytes, 1, true, error);
}

bool graft_model_export(const graft_model *model, const char *path, graft_error *error)
{
    PLAIN_FLOATS;
    if (!model || !model->state || !path)
        return FAIL(error, GRAFT_INVALID,
                    "exporting needs a path, and a model that was trained or loaded");
    export_job job = {.out = {&job.memory, model, .prefix = "input"}, .path = path};
    bool done = arena_guard(&job.memory, export, &job, &job.out.error);
    graft_graph_free(job.net.graph);
    json_decref(job.description);
    free(job.json);
    arena_free(&job.memory);
    return done || FAIL(error, job.out.error.status, "%s", job.out.error.message);
}
