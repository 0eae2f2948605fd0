#include "train/predictor.h"

#include "plugin/device.h"

#include <graft/program.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A batch shrinks toward the modest size if the device runs out of memory. */
enum { LARGEST_BATCH = 256, LARGEST_BATCH_VALUES = 1 << 23, MODEST_BATCH_VALUES = 1 << 18 };

static const double REPORT_SECONDS = 0.1;

/* The arrays that a batch passes through: the first two are written, the rest read. */
enum { INPUTS, TARGETS, OUTPUTS, PROBABILITIES, LABELS, LOSSES, PORTS };

/* Decides the program. Compared as bytes. */
typedef struct request {
    int32_t batch;
    graft_type types[PORTS]; /* 0 for an unused port */
} request;

struct predictor {
    const model_state *state;
    request wanted;
    int64_t batch;
    graft_array *ports[PORTS];
    graft_program *program;
    char *padded;               /* a whole batch of any port, for the short last one */
    const graft_model *watched; /* or NULL */
};

static request make_request(const samples *set)
{
    int64_t most =
        max64(1, min64(LARGEST_BATCH, LARGEST_BATCH_VALUES / sample_width(&set->inputs)));
    /* Even batches waste the least on padding the last. */
    return (request){(int32_t)divide_up(set->count, divide_up(set->count, most)),
                     {[INPUTS] = set->inputs.type}};
}

static request evaluation_request(const model_state *state, const samples *set)
{
    request wanted = make_request(set);
    wanted.types[TARGETS] = set->targets.type;
    wanted.types[LOSSES] = GRAFT_FLOAT32;
    wanted.types[LABELS] = state->info.classifies ? GRAFT_INT32 : 0;
    return wanted;
}

void predictor_free(predictor *runner)
{
    if (!runner)
        return;
    graft_program_free(runner->program);
    for (int i = 0; i < PORTS; i++)
        graft_array_free(runner->ports[i]);
    free(runner->padded);
    free(runner);
}

static bool create_ports(predictor *runner, graft_device *device, graft_error *error)
{
    const graft_model_info *info = &runner->state->info;
    int64_t outputs = graft_shape_count(&info->output);
    const int64_t widths[PORTS] = {graft_shape_count(&info->input),
                                   info->classifies ? info->labels : outputs,
                                   outputs,
                                   outputs,
                                   max64(1, info->labels),
                                   1};
    for (int i = 0; i < PORTS; i++) {
        graft_array_params params = {.shape = GRAFT_SHAPE(runner->batch, widths[i]),
                                     .type = runner->wanted.types[i]};
        runner->ports[i] = params.type ? graft_array_create(device, &params, error) : NULL;
        if (params.type && !runner->ports[i])
            return false;
    }
    runner->padded =
        allocate((size_t)(runner->batch * max64(widths[INPUTS], outputs)), sizeof(float), error);
    return runner->padded;
}

/* [batch * labels, a label's outputs] */
static graft_node *by_label(const graft_model_info *info, graft_node *x)
{
    const int64_t labels = max64(1, info->labels);
    return x ? graft_reshape(x, GRAFT_SHAPE(x->shape.sizes[0] * labels, x->shape.sizes[1] / labels))
             : NULL;
}

static graft_node *probabilities_of(const model_state *state, forward_pass pass)
{
    if (!state->loss->takes_logits)
        return pass.numbers;
    return state->loss->binary ? graft_sigmoid(pass.logits)
                               : graft_softmax(by_label(&state->info, pass.logits), 1);
}

/* Outputs that hold NaN have no likeliest class, and get -1. */
static graft_node *labels_of(const model_state *state, forward_pass pass)
{
    const bool several = graft_shape_count(&state->info.output) > 1;
    const bool logits = several || state->loss->takes_logits;
    graft_node *scores = by_label(&state->info, logits ? pass.logits : pass.numbers);
    graft_node *best = graft_reduce(scores, GRAFT_REDUCE_MAX, 1 << 1);
    graft_node *labels = several ? graft_reduce(scores, GRAFT_REDUCE_ARGMAX, 1 << 1)
                                 : graft_less(node_like(scores, logits ? 0 : 0.5), scores);
    return graft_select(graft_equal(best, best), labels, node_like(labels, -1));
}

#define NAN_HINT "; are the values far outside those that the model was trained on?"

static void fill_port(graft_array *port, graft_node *values)
{
    graft_assign(port, graft_reshape(values, graft_array_shape(port)));
}

static void build_graph(const predictor *runner, network *net)
{
    const model_state *state = runner->state;
    graft_array *const *ports = runner->ports;
    forward_pass pass = state_forward(state, net, graft_input(net->graph, ports[INPUTS]));
    if (ports[OUTPUTS])
        fill_port(ports[OUTPUTS], pass.outputs);
    if (ports[PROBABILITIES])
        fill_port(ports[PROBABILITIES], probabilities_of(state, pass));
    if (ports[LABELS])
        fill_port(ports[LABELS], labels_of(state, pass));
    if (ports[LOSSES])
        fill_port(ports[LOSSES],
                  state_losses(state, pass, graft_input(net->graph, ports[TARGETS])));
}

static predictor *create_with_batch(graft_device *device, const model_state *state,
                                    graft_array *const *weights, request wanted, int64_t batch,
                                    graft_error *error)
{
    predictor *runner = allocate(1, sizeof *runner, error);
    network net = {.graph = graft_graph_create(error), .arrays = weights};
    if (runner)
        *runner = (predictor){.state = state, .wanted = wanted, .batch = batch};
    if (runner && net.graph && create_ports(runner, device, error)) {
        build_graph(runner, &net);
        runner->program = graft_program_create(device, net.graph, NULL, error);
    }
    graft_graph_free(net.graph);
    if (runner && runner->program)
        return runner;
    predictor_free(runner);
    return NULL;
}

static predictor *predictor_create(graft_device *device, const model_state *state,
                                   graft_array *const *weights, request wanted, graft_error *error)
{
    graft_error attempt;
    for (int64_t batch = wanted.batch;; batch = divide_up(batch, 2)) {
        predictor *runner = create_with_batch(device, state, weights, wanted, batch, &attempt);
        if (runner)
            return runner;
        if (attempt.status != GRAFT_OUT_OF_MEMORY || batch == 1 ||
            batch * graft_shape_count(&state->info.input) <= MODEST_BATCH_VALUES)
            break;
    }
    error_set(error, attempt.status, "%s", attempt.message);
    return NULL;
}

predictor *evaluator_create(graft_device *device, const model_state *state,
                            graft_array *const *weights, const samples *set, graft_error *error)
{
    return predictor_create(device, state, weights, evaluation_request(state, set), error);
}

/* Samples do not affect each other here, so the last batch is padded rather than compiled anew. */
static bool copy_port(predictor *runner, int port, char *host, int64_t first, int64_t count,
                      graft_error *error)
{
    graft_array *array = runner->ports[port];
    if (!array || !host)
        return true;
    size_t row = array->bytes / (size_t)runner->batch;
    bool whole = count == runner->batch;
    host += (size_t)first * row;
    if (port <= TARGETS) {
        if (!whole)
            memcpy(memset(runner->padded, 0, array->bytes), host, (size_t)count * row);
        return graft_array_write(array, whole ? host : runner->padded, array->bytes, error);
    }
    if (!graft_array_read(array, whole ? host : runner->padded, array->bytes, error))
        return false;
    if (!whole)
        memcpy(host, runner->padded, (size_t)count * row);
    return true;
}

static bool report(const graft_model *model, int64_t done, int64_t count, double *due,
                   graft_error *error)
{
    if (!model || !model->progress || (done < count && clock_seconds() < *due))
        return true;
    *due = clock_seconds() + REPORT_SECONDS;
    return model->progress(model->progress_user, done, count) || done == count ||
           FAIL(error, GRAFT_CANCELLED, "cancelled after %" PRId64 " of %" PRId64 " samples", done,
                count);
}

static bool predictor_run(predictor *runner, const samples *set, void **host, graft_error *error)
{
    host[INPUTS] = (void *)set->inputs.values;
    host[TARGETS] = (void *)set->targets.values;
    double due = 0;
    for (int64_t first = 0; first < set->count; first += runner->batch) {
        int64_t count = min64(runner->batch, set->count - first);
        for (int port = 0; port < PORTS; port++)
            if ((port == OUTPUTS && !graft_program_run(runner->program, 1, error)) ||
                !copy_port(runner, port, host[port], first, count, error))
                return false;
        if (!report(runner->watched, first + count, set->count, &due, error))
            return false;
    }
    return true;
}

static void score(const graft_model_info *info, const samples *set, const float *losses,
                  const int32_t *labels, graft_evaluation *evaluation, int64_t *confusion)
{
    const int64_t classes = info->classes;
    const int64_t label_count = set->count * info->labels;
    if (confusion)
        memset(confusion, 0, (size_t)(classes * classes) * sizeof *confusion);
    double loss = 0;
    double right = 0;
    for (int64_t row = 0; row < set->count; row++)
        loss += (double)losses[row];
    for (int64_t i = 0; i < label_count; i++) {
        const int64_t truth = (int64_t)tensor_at(&set->targets, i);
        right += labels[i] == truth;
        if (confusion)
            confusion[truth * classes + max64(0, min64(labels[i], classes - 1))]++;
    }
    *evaluation = (graft_evaluation){loss / (double)set->count,
                                     classes ? right / (double)label_count : (double)NAN};
}

bool evaluator_run(predictor *runner, const samples *set, graft_evaluation *evaluation,
                   int64_t *confusion, graft_error *error)
{
    void *host[PORTS] = {[LABELS] = allocate((size_t)(set->count * runner->state->info.labels),
                                             sizeof(int32_t), error),
                         [LOSSES] = allocate((size_t)set->count, sizeof(float), error)};
    bool done = host[LABELS] && host[LOSSES] && predictor_run(runner, set, host, error);
    if (done)
        score(&runner->state->info, set, host[LOSSES], host[LABELS], evaluation, confusion);
    free(host[LABELS]);
    free(host[LOSSES]);
    return done;
}

/* What a model keeps on the device that it last ran on. */
typedef struct residence {
    graft_device *device;
    graft_array **weights;
    int weight_count;
    predictor *runner;
} residence;

static void evict(void *resident)
{
    residence *home = resident;
    predictor_free(home->runner);
    arrays_free(home->weights, home->weight_count);
    graft_device_free(home->device);
    free(home);
}

static predictor *resident_predictor(graft_device *device, graft_model *model, request wanted,
                                     graft_error *error)
{
    residence *home = model->resident;
    if (home && home->device != device) {
        evict(home);
        home = model->resident = NULL;
    }
    if (!home) {
        home = model->resident = allocate(1, sizeof *home, error);
        if (!home)
            return NULL;
        *home = (residence){.device = device_retain(device),
                            .weight_count = state_array_count(model->state)};
        model->evict = evict;
    }
    if (!home->weights)
        home->weights = state_upload(model->state, model->state, device, error);
    if (home->weights &&
        (!home->runner || memcmp(&home->runner->wanted, &wanted, sizeof wanted) != 0)) {
        predictor_free(home->runner);
        home->runner = predictor_create(device, model->state, home->weights, wanted, error);
    }
    if (home->runner)
        home->runner->watched = model;
    return home->runner;
}

void graft_model_watch(graft_model *model, graft_samples_progress *progress, void *user)
{
    if (!model)
        return;
    model->progress = progress;
    model->progress_user = user;
}

static bool prepare_call(graft_device *device, const graft_model *model, const graft_data *data,
                         const void *out, samples *set, graft_error *error)
{
    if (!model || !model->state || !data || !out)
        return FAIL(error, GRAFT_INVALID,
                    "this needs a trained or loaded model, data, and a place for the results");
    return device_usable(device, error) &&
           samples_encode_inputs(set, model->state, data, device, error);
}

static bool predict(graft_device *device, graft_model *model, const samples *set,
                    const graft_predictions *predictions, graft_error *error)
{
    void *host[PORTS] = {[OUTPUTS] = predictions->outputs,
                         [PROBABILITIES] = predictions->probabilities,
                         [LABELS] = predictions->labels};
    request wanted = make_request(set);
    for (int port = OUTPUTS; port <= LABELS; port++)
        wanted.types[port] = !host[port] ? 0 : port == LABELS ? GRAFT_INT32 : GRAFT_FLOAT32;
    predictor *runner = resident_predictor(device, model, wanted, error);
    if (!runner || !predictor_run(runner, set, host, error))
        return false;
    const int64_t each = max64(1, model->state->info.labels);
    for (int64_t i = 0; predictions->labels && i < set->count * each; i++)
        if (predictions->labels[i] < 0)
            return FAIL(error, GRAFT_DIVERGED,
                        "the outputs for sample %" PRId64 " (counting from 0) are NaN" NAN_HINT,
                        i / each);
    return true;
}

bool graft_predict(graft_device *device, graft_model *model, const graft_data *data,
                   const graft_predictions *predictions, graft_error *error)
{
    PLAIN_FLOATS;
    samples set = {0};
    bool done = prepare_call(device, model, data, predictions, &set, error) &&
                predict(device, model, &set, predictions, error);
    samples_free(&set);
    return done;
}

bool graft_evaluate(graft_device *device, graft_model *model, const graft_data *data,
                    graft_evaluation *evaluation, int64_t *confusion, graft_error *error)
{
    PLAIN_FLOATS;
    samples set = {0};
    bool ready = prepare_call(device, model, data, evaluation, &set, error);
    confusion = ready && model->state->undecided ? NULL : confusion;
    ready = ready && graft_model_infer_targets(model, data, error) &&
            samples_encode_targets(&set, model->state, data, error);
    predictor *runner =
        ready ? resident_predictor(device, model, evaluation_request(model->state, &set), error)
              : NULL;
    bool done =
        runner && evaluator_run(runner, &set, evaluation, confusion, error) &&
        (!isnan(evaluation->loss) || FAIL(error, GRAFT_DIVERGED, "the loss is NaN" NAN_HINT));
    samples_free(&set);
    return done;
}
