/* graft/onnx.h: a file's graph, added to a program's own through its inputs and outputs. */
#include "onnx/operation.h"

#include <stdlib.h>

struct graft_onnx {
    arena memory;
    const char *path;
    onnx_plan *plan;
    graft_error *error;
};

static bool load(void *context)
{
    graft_onnx *onnx = context;
    onnx->path = arena_format(&onnx->memory, "%s", onnx->path);
    Onnx__ModelProto *model =
        message_read(&onnx->memory, &onnx__model_proto__descriptor, onnx->path, onnx->error);
    onnx->plan = model ? plan_create(&onnx->memory, model, onnx->path, onnx->error) : NULL;
    return onnx->plan || (model && FAIL_AT(onnx->error, "%s", onnx->path));
}

graft_onnx *graft_onnx_load(const char *path, graft_error *error)
{
    PLAIN_FLOATS;
    graft_onnx *onnx = allocate(1, sizeof *onnx, error);
    if (!onnx)
        return NULL;
    *onnx = (graft_onnx){.path = path ? path : "", .error = error};
    if (arena_guard(&onnx->memory, load, onnx, error))
        return onnx;
    graft_onnx_free(onnx);
    return NULL;
}

void graft_onnx_free(graft_onnx *onnx)
{
    if (onnx)
        arena_free(&onnx->memory);
    free(onnx);
}

const graft_onnx_info *graft_onnx_describe(const graft_onnx *onnx)
{
    return onnx ? &onnx->plan->info : NULL;
}

typedef struct ported {
    application use;
    const graft_onnx_input *inputs;
    graft_node **outputs;
} ported;

static void check_shape(application *use, size_t port)
{
    const graft_onnx_port *wanted = &use->plan->info.inputs[port];
    graft_shape given = use->operands[use->plan->inputs.items[port]].host.tensor.shape;
    bool fits = wanted->shape.rank < 0 || wanted->shape.rank == given.rank;
    for (int axis = 0; fits && axis < wanted->shape.rank; axis++)
        fits = wanted->shape.sizes[axis] < 0 || wanted->shape.sizes[axis] == given.sizes[axis];
    if (!fits)
        application_refuse(use, GRAFT_INVALID, "the input \"%s\" needs the shape %s, not %s",
                           wanted->name, shape_phrase(wanted->shape).chars,
                           shape_phrase(given).chars);
}

static bool apply_to_ports(void *context)
{
    ported *task = context;
    application *use = &task->use;
    const onnx_plan *plan = use->plan;
    for (size_t i = 0; i < plan->info.input_count; i++) {
        application_feed(use, i, task->inputs[i]);
        check_shape(use, i);
    }
    application_run(use);
    for (size_t i = 0; i < plan->info.output_count; i++)
        task->outputs[i] = application_result(use, i);
    return true;
}

void graft_onnx_apply(const graft_onnx *onnx, graft_device *device, graft_graph *graph,
                      const graft_onnx_input *inputs, graft_node **outputs)
{
    PLAIN_FLOATS;
    arena memory = {0};
    ported task = {{onnx ? onnx->plan : NULL, &memory, graph, device}, inputs, outputs};
    if (graph && (!onnx || !device || !outputs || (!inputs && onnx->plan->info.input_count)))
        graph_fail(graph, "applying an ONNX model needs the model, a device, inputs and outputs");
    bool sound_before = graph && !graph->error.status;
    bool done = sound_before && application_guard(&task.use, apply_to_ports);
    if (!done && sound_before && onnx)
        error_prefix(&graph->error, "%s", onnx->path);
    for (size_t i = 0; !done && onnx && outputs && i < onnx->plan->info.output_count; i++)
        outputs[i] = NULL;
    arena_free(&memory);
}
