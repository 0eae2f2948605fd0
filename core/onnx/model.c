#include "onnx/model.h"

#include "onnx/operation.h"
#include "plugin/device.h"

/* Inputs pass through float32, which holds no larger whole numbers. */
enum { LARGEST_EXACT = 1 << 24 };

typedef struct imported {
    call layer;
    const onnx_plan *plan;
} imported;

enum { OUTPUTS, LOGITS, RESULTS };

typedef struct pass {
    application use;
    graft_node *x;
    graft_node *results[RESULTS];
    int first_row; /* of a dry run's list of layers: the whole model's */
} pass;

static bool declare_parameters(pass *run)
{
    network *net = run->use.net;
    const onnx_plan *plan = run->use.plan;
    for (int i = 0; i < plan->values.count; i++) {
        const onnx_value *value = &plan->values.items[i];
        if (!value_is_parameter(value))
            continue;
        operand *out = &run->use.operands[i];
        const parameter wanted = {{value->name, {.shape = value->host.tensor.shape}},
                                  value->layout,
                                  .trained = value->role == VALUE_WEIGHTS};
        out->host.tensor.values = NULL;
        if (!(out->node = network_parameter(net, wanted, &out->array)))
            return false;
        if (!net->arrays)
            net->parameters.items[net->parameters.count - 1].host.name = value->name;
    }
    return true;
}

/* A row for each step that is left after folding, with the weights that it is the first to use.
 * It is named after them, as `freeze` takes names. */
static void list_step(application *use, const onnx_step *step)
{
    network *net = use->net;
    const operand *y = step->outputs[0] == ABSENT ? NULL : &use->operands[step->outputs[0]];
    if (!y || !y->node || use->graph->open)
        return;
    const graft_shape shape = y->node->shape;
    graft_layer_info row = {step_name(step), step->kind->name,
                            shape.rank > 1 && shape.sizes[0] == 1 ? shape_rest(shape) : shape};
    for (size_t i = 0; i < step->node->n_input; i++) {
        const int input = step->inputs[i];
        if (input == ABSENT || use->plan->values.items[input].role != VALUE_WEIGHTS ||
            use->operands[input].listed)
            continue;
        use->operands[input].listed = true;
        const char *name = use->plan->values.items[input].name;
        const char *ending = strrchr(name, '.');
        if (!row.parameters)
            row.name =
                arena_format(net->memory, "%.*s", ending ? (int)(ending - name) : INT32_MAX, name);
        row.parameters += graft_shape_count(&use->operands[input].host.tensor.shape);
    }
    net->layers.items[((pass *)use)->first_row].parameters -= row.parameters;
    LIST_ADD(net->memory, net->layers, row);
}

/* Looks through what only moves axes of size 1. */
static graft_node *logits_of(graft_node *y)
{
    graft_node *source = y;
    while (source->kind->role == NODE_VIEW && !source->attributes.loop &&
           (view_is_trivial(source) ||
            (source->attributes.other_axis && shape_squeeze(shape_rest(source->shape)).rank < 2)))
        source = source->inputs[0];
    graft_node *logits = node_logits(source);
    return logits == source ? y : logits;
}

static void run_graph(pass *run, graft_node *x, graft_node **results)
{
    application *use = &run->use;
    const int64_t batch = graft_node_shape(x).sizes[0];
    application_feed(use, 0, (graft_onnx_input){graft_cast(x, use->plan->info.inputs->type)});
    application_run(use);
    graft_node *y = application_result(use, 0);
    graft_shape shape = y->shape;
    if (!graft_shape_count(&shape))
        application_refuse(use, GRAFT_INVALID, "its output is empty");
    if (shape.rank < 2 || shape.sizes[0] != batch)
        shape = GRAFT_SHAPE(batch, graft_shape_count(&shape) / batch);
    results[OUTPUTS] = graft_reshape(as_float(y), shape);
    results[LOGITS] = graft_reshape(as_float(y->type == GRAFT_FLOAT32 ? logits_of(y) : y), shape);
}

static void run_chunk(void *user, graft_node *const *states, graft_node *const *items,
                      graft_node **next)
{
    run_graph(user, items[0], next);
}

/* A graph that takes only one size of batch runs in a loop, over that many samples at a time. */
static void run_in_chunks(pass *run, int64_t size)
{
    const int64_t batch = run->x->shape.sizes[0];
    const int64_t steps = divide_up(batch, size);
    graft_node *padded = graft_pad(run->x, 0, 0, steps * size - batch, 0);
    graft_node *chunks =
        graft_reshape(padded, shape_prepend(steps, shape_prepend(size, shape_rest(run->x->shape))));
    graft_node *first[RESULTS], *histories[RESULTS];
    run_graph(run, graft_slice(padded, 0, 0, size, 1), first);
    graft_shape whole = graft_node_shape(first[OUTPUTS]);
    first[OUTPUTS] = first[LOGITS] = node_like(first[OUTPUTS], 0);
    graft_scan(&(graft_scan_params){RESULTS, 1, first, &chunks, .step = run_chunk, .user = run},
               NULL, histories);
    whole.sizes[0] = steps * size;
    for (int i = 0; i < RESULTS; i++)
        run->results[i] = graft_slice(graft_reshape(histories[i], whole), 0, 0, batch, 1);
}

static bool run_pass(void *context)
{
    pass *run = context;
    const int64_t fixed = run->use.plan->info.inputs->shape.sizes[0];
    if (!declare_parameters(run))
        return true;
    if (fixed > 0 && fixed != run->x->shape.sizes[0])
        run_in_chunks(run, fixed);
    else
        run_graph(run, run->x, run->results);
    return true;
}

static graft_node *build(network *net, const call *layer, graft_node *x)
{
    arena scratch = {0};
    const bool dry = !net->arrays;
    pass run = {{((const imported *)layer)->plan, dry ? net->memory : &scratch, net->graph, NULL,
                 net, .watch = dry ? list_step : NULL},
                x,
                .first_row = net->layers.count - 1};
    /* Constants go to the device that the graph's arrays are on. */
    for (int id = 0; !dry && !run.use.device && id < net->graph->count; id++) {
        const graft_array *array = net->graph->nodes[id]->attributes.array;
        run.use.device = array ? array->device : NULL;
    }
    bool done = application_guard(&run.use, run_pass);
    arena_free(&scratch);
    net->logits = run.results[LOGITS];
    return done ? run.results[OUTPUTS] : NULL;
}

/* The range of the input's type, or of the table that it indexes at once. */
static void integer_range(const onnx_plan *plan, double *lowest, double *highest)
{
    const int input = plan->inputs.items[0];
    const int element = plan->values.items[input].host.element;
    number_format format = {0};
    element_format(element, &format, NULL);
    const double count = element == ELEMENT_BOOL ? 2 : ldexp(1, 8 * format.bytes);
    *lowest = format.kind == 'i' ? fmax(-count / 2, 1 - LARGEST_EXACT) : 0;
    *highest = fmin(format.kind == 'i' ? count / 2 : count, LARGEST_EXACT) - 1;
    for (int i = 0; i < plan->body.steps.count; i++) {
        const onnx_step *step = &plan->body.steps.items[i];
        const Onnx__AttributeProto *axis = node_attribute(step->node, "axis");
        if (strcmp(step->kind->name, "Gather") != 0 || step->inputs[1] != input ||
            (axis && axis->i))
            continue;
        const onnx_value *table = &plan->values.items[step->inputs[0]];
        const double rows = table->stored ? (double)table->host.tensor.shape.sizes[0] : HUGE_VAL;
        *lowest = fmax(*lowest, -rows);
        *highest = fmin(*highest, rows - 1);
    }
}

static bool check_integers(const call *layer, const graft_tensor *inputs, graft_error *error)
{
    const onnx_plan *plan = ((const imported *)layer)->plan;
    const int64_t count = graft_shape_count(&inputs->shape);
    double lowest, highest;
    integer_range(plan, &lowest, &highest);
    for (int64_t i = 0; i < count; i++) {
        const double number = tensor_at(inputs, i);
        if (!(number >= lowest && number <= highest && number == floor(number)))
            return FAIL(error, GRAFT_INVALID,
                        "sample %" PRId64 " holds %.10g, but the input \"%s\" takes whole numbers "
                        "from %.0f to %.0f",
                        i / (count / inputs->shape.sizes[0]), number, plan->info.inputs->name,
                        lowest, highest);
    }
    return true;
}

onnx_plan *plan_restore(arena *memory, const char *graph, graft_error *error)
{
    Onnx__ModelProto *message =
        message_from_text(memory, &onnx__model_proto__descriptor, graph, error);
    onnx_plan *plan = message ? plan_create(memory, message, NULL, error) : NULL;
    return plan && plan_check_ports(plan, error) ? plan : NULL;
}

typedef struct parsing {
    graft_model *model;
    const char *graph;
    graft_error *error;
} parsing;

static bool parse(void *context)
{
    static const layer_kind of_floats = {{"onnx"}, build, LAYER_IMPORTED};
    static const layer_kind of_integers = {{"onnx"}, build, LAYER_IMPORTED, check_integers};
    const parsing *work = context;
    graft_model *model = work->model;
    imported *own = ARENA_NEW(&model->memory, imported, 1);
    own->plan = plan_restore(&model->memory, work->graph, work->error);
    if (!own->plan)
        return false;
    model->graph = arena_format(&model->memory, "%s", work->graph);
    /* A checkpoint's layers are compared by this text. */
    model->layers = arena_format(&model->memory, "onnx(%08" PRIx64 ")",
                                 hash_bytes(HASH_START, work->graph, strlen(work->graph)) >> 32);
    own->layer.kind = own->plan->info.inputs->type == GRAFT_FLOAT32 ? &of_floats.signature
                                                                    : &of_integers.signature;
    own->layer.text = model->layers;
    model->calls = &own->layer;
    return true;
}

graft_model *onnx_model_parse(const char *graph, graft_error *error)
{
    graft_model *model = allocate(1, sizeof *model, error);
    if (model && arena_guard(&model->memory, parse, &(parsing){model, graph, error}, error))
        return model;
    graft_model_free(model);
    return NULL;
}

static bool is_allowed(graft_shape declared, graft_shape sample)
{
    bool allowed = declared.rank == sample.rank;
    for (int axis = 0; allowed && axis < sample.rank; axis++)
        allowed = declared.sizes[axis] < 1 || declared.sizes[axis] == sample.sizes[axis];
    return allowed;
}

/* The old state's meaning, on the new one's shapes. */
static bool take_over(model_state *fresh, const model_state *old, graft_error *error)
{
    json_t *description = state_describe(old);
    const int64_t labels = old->info.labels * graft_shape_count(&fresh->info.output) /
                           graft_shape_count(&old->info.output);
    bool done = !json_object_set_new(description, "labels", json_integer(labels))
                    ? state_allocate(fresh, error)
                    : FAIL_MEMORY(error);
    if (done && (!state_interpret(fresh, description, NULL) || !labels != !old->info.labels))
        done = FAIL(error, GRAFT_INVALID, "its preprocessing or its classes fit only %s",
                    shape_phrase(old->info.input).chars);
    json_decref(description);
    for (int i = 0; done && i < old->parameters.count; i++) {
        const graft_tensor *weights = &old->parameters.items[i].host.tensor;
        memcpy((void *)fresh->parameters.items[i].host.tensor.values, weights->values,
               tensor_bytes(weights));
    }
    return done;
}

bool graft_model_fit_inputs(graft_model *model, const graft_data *data, graft_error *error)
{
    PLAIN_FLOATS;
    if (!model || !data)
        return FAIL(error, GRAFT_INVALID, "this needs a model and data");
    if (!model->graph || !model->state || model->state->info.columns.count)
        return true;
    const graft_shape sample = shape_rest(graft_data_inputs(data)->shape);
    const graft_shape declared = ((const imported *)model->calls)->plan->info.inputs->shape;
    if (shape_equal(sample, model->state->info.input) || !is_allowed(shape_rest(declared), sample))
        return true;
    model_state *fresh = state_create(model, sample, error);
    if (fresh && take_over(fresh, model->state, error)) {
        model_adopt(model, fresh);
        return true;
    }
    state_free(fresh);
    return FAIL_AT(error, "the model, on samples of shape %s", shape_phrase(sample).chars);
}
