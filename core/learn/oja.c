/* A run of Hebbian learning: its samples, its rate and its weights. */
#include "base/scalar.h"
#include "learn/hebbian.h"
#include "learn/rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { DEFAULT_PATCHES = 50000, MOST_NEURONS = 1 << 24 };

static const double RATE_TIMES_NORM = 0.1;
/* Weights tend to a norm of 1. Ones this far past that, and past their start, never come back. */
static const double RUNAWAY = 1e3;

struct graft_oja {
    graft_oja_info info;
    row_source rows;
    hebbian_form form;
    graft_array *weights, *centre, *rate;
    graft_tensor host;
    double safe_rate, bound;
};

static uint32_t seeded_bits(uint64_t seed, int64_t index, int stream, int word)
{
    return philox((uint32_t)index, (uint32_t)(index >> 32), 0, (uint32_t)stream, (uint32_t)seed,
                  (uint32_t)(seed >> 32), (uint32_t)word);
}

/* The patches' values are for free(). */
static bool draw_patches(const data_part *inputs, const graft_oja_params *params,
                         graft_tensor *patches, graft_error *error)
{
    const graft_shape shape = inputs->tensor.shape;
    const int64_t side = params->patch;
    if (shape.rank < 3 || shape.rank > 4)
        return FAIL(error, GRAFT_INVALID, "%s: patches need pictures, but a sample is %s",
                    inputs->name, shape_phrase(shape_rest(shape)).chars);
    const int64_t channels = shape.rank == 4 ? shape.sizes[1] : 1;
    const int64_t height = shape.sizes[shape.rank - 2];
    const int64_t width = shape.sizes[shape.rank - 1];
    if (side > min64(height, width))
        return FAIL(error, GRAFT_INVALID,
                    "%s: a patch of %" PRId64 " does not fit in pictures of %" PRId64 "x%" PRId64,
                    inputs->name, side, height, width);
    const int64_t count = params->patches ? params->patches : DEFAULT_PATCHES;
    const size_t size = graft_type_size(inputs->tensor.type);
    char *to = allocate((size_t)count, (size_t)(channels * side * side) * size, error);
    *patches = (graft_tensor){GRAFT_SHAPE(count, channels, side, side), inputs->tensor.type, to};
    for (int64_t i = 0; to && i < count; i++) {
        int64_t at[] = {shape.sizes[0], height - side + 1, width - side + 1};
        for (int axis = 0; axis < 3; axis++)
            at[axis] = at[axis] * seeded_bits(params->seed, i, STREAM_SHUFFLE, axis) >> 32;
        for (int64_t line = 0; line < channels * side; line++, to += (size_t)side * size) {
            const int64_t row = (at[0] * channels + line / side) * height + at[1] + line % side;
            memcpy(to, (const char *)inputs->tensor.values + (size_t)(row * width + at[2]) * size,
                   (size_t)side * size);
        }
    }
    return to;
}

static double largest_squared_norm(const row_source *rows)
{
    const double scale = 1 / rows->range;
    double largest = 0;
    for (int64_t row = 0; row < rows->all.count; row++) {
        double sum = 0;
        for (int64_t i = 0; i < rows->width; i++) {
            const double stored = tensor_at(&rows->all.inputs, row * rows->width + i);
            const double value = (double)((float)(stored * scale) - rows->means[i]);
            sum += value * value;
        }
        largest = fmax(largest, sum);
    }
    return largest;
}

static bool choose_rate(graft_oja *oja, const graft_oja_params *params, const char *name,
                        graft_error *error)
{
    if (params->no_center)
        memset(oja->rows.means, 0, (size_t)oja->rows.width * sizeof *oja->rows.means);
    const double norm = largest_squared_norm(&oja->rows);
    if (norm == 0)
        return FAIL(error, GRAFT_INVALID, "%s: there is nothing to learn: the samples are all %s",
                    name, params->no_center ? "zero" : "the same");
    oja->safe_rate = RATE_TIMES_NORM / norm;
    oja->info.lr = params->lr > 0 ? params->lr : oja->safe_rate;
    return (isnormal((float)oja->info.lr) && isnormal((float)norm)) ||
           FAIL(error, GRAFT_INVALID,
                "%s: the rate %g, or the largest squared norm %g, is past the range of float32",
                name, oja->info.lr, norm);
}

static void draw_unit_vector(float *weights, int64_t length, int64_t first, uint64_t seed)
{
    double norm = 0;
    for (int64_t i = 0; i < length; i++) {
        const double value = seeded_bits(seed, first + i, STREAM_WEIGHTS, 0) - (0x1p31 - 0.5);
        weights[i] = (float)value;
        norm += value * value;
    }
    for (int64_t i = 0; i < length; i++)
        weights[i] /= (float)sqrt(norm);
}

static bool check_init(const graft_tensor *given, graft_tensor *init, graft_shape wanted,
                       graft_error *error)
{
    if (!tensor_accept(given, init, error))
        return false;
    if (!init->shape.rank || init->shape.sizes[0] != wanted.sizes[0] ||
        graft_shape_count(&init->shape) != graft_shape_count(&wanted))
        return FAIL(error, GRAFT_INVALID,
                    "the starting weights are %s, but the neurons and the samples need %s",
                    shape_phrase(init->shape).chars, shape_phrase(wanted).chars);
    return tensor_find_nonfinite(init) < 0 ||
           FAIL(error, GRAFT_INVALID, "a starting weight is not finite");
}

static bool start_weights(graft_oja *oja, const graft_oja_params *params, graft_error *error)
{
    const int64_t length = oja->rows.width;
    const int64_t neurons = params->neurons ? params->neurons
                            : params->init  ? max64(params->init->shape.sizes[0], 1)
                                            : 1;
    oja->host = (graft_tensor){GRAFT_SHAPE(neurons, length), GRAFT_FLOAT32};
    graft_tensor init;
    if (params->init && !check_init(params->init, &init, oja->host.shape, error))
        return false;
    if (params->rule == GRAFT_SANGER && neurons > length)
        return FAIL(error, GRAFT_INVALID,
                    "samples of %" PRId64 " values do not have %" PRId64 " components", length,
                    neurons);
    float *weights = allocate((size_t)neurons, (size_t)length * sizeof *weights, error);
    oja->host.values = weights;
    oja->bound = RUNAWAY;
    for (int64_t i = 0; weights && params->init && i < neurons * length; i++) {
        weights[i] = (float)tensor_at(&init, i);
        oja->bound = fmax(oja->bound, RUNAWAY * fabs((double)weights[i]));
    }
    for (int64_t i = 0; weights && !params->init && i < neurons; i++)
        draw_unit_vector(weights + i * length, length, i * length, params->seed);
    return weights;
}

static void learn_batch(void *user, graft_node *batch)
{
    const graft_oja *oja = user;
    graft_graph *graph = batch->graph;
    graft_assign(oja->weights,
                 oja->form.learn(graft_input(graph, oja->weights),
                                 graft_subtract(batch, graft_input(graph, oja->centre)),
                                 graft_input(graph, oja->rate)));
}

static bool upload(graft_oja *oja, graft_device *device, graft_hebbian_rule rule,
                   graft_error *error)
{
    oja->rate = graft_array_create(
        device, &(graft_array_params){.values = &(float){(float)oja->info.lr}}, error);
    if (!oja->rate)
        return false;
    oja->form = hebbian_choose(rule, graft_device_describe(device)->kind, oja->rows.width);
    const graft_array_params centre = {GRAFT_SHAPE(oja->rows.width), .values = oja->rows.means};
    const graft_array_params weights = {oja->host.shape, .layout = oja->form.layout,
                                        .values = oja->host.values};
    const graft_train_params order = {.batch = oja->form.batch, .no_shuffle = true};
    oja->centre = graft_array_create(device, &centre, error);
    oja->weights = oja->centre ? graft_array_create(device, &weights, error) : NULL;
    return oja->weights && rows_upload(&oja->rows, device, &order, learn_batch, oja, error);
}

static bool check_params(const graft_oja_params *params, graft_error *error)
{
    if (params->neurons < 0 || params->neurons > MOST_NEURONS)
        return FAIL(error, GRAFT_INVALID, "there can be 1 to 2^24 neurons, not %" PRId64,
                    params->neurons);
    if (params->patch < 0 || params->patches < 0 || params->patches > INT32_MAX ||
        (params->patches && !params->patch))
        return FAIL(error, GRAFT_INVALID,
                    "patches need a side of 1 or more, and a count under 2^31");
    if ((unsigned)params->rule > GRAFT_SANGER)
        return FAIL(error, GRAFT_INVALID, "unknown rule %d", (int)params->rule);
    return params->lr >= 0 ||
           FAIL(error, GRAFT_INVALID, "the rate must be above 0, not %g", params->lr);
}

graft_oja *graft_oja_create(graft_device *device, const graft_data *data,
                            const graft_oja_params *given, graft_error *error)
{
    PLAIN_FLOATS;
    const graft_oja_params params = given ? *given : (graft_oja_params){0};
    graft_oja *oja = check_params(&params, error) && rows_check(data, error)
                         ? allocate(1, sizeof *oja, error)
                         : NULL;
    if (!oja)
        return NULL;
    graft_tensor patches = {0};
    const graft_tensor *values = params.patch ? &patches : &data->inputs.tensor;
    const bool done = (!params.patch || draw_patches(&data->inputs, &params, &patches, error)) &&
                      rows_open(&oja->rows, values, error) &&
                      choose_rate(oja, &params, data->inputs.name, error) &&
                      start_weights(oja, &params, error) && upload(oja, device, params.rule, error);
    free((void *)patches.values);
    if (!done) {
        graft_oja_free(oja);
        return NULL;
    }
    oja->info.samples = values->shape.sizes[0];
    oja->info.sample = shape_rest(values->shape);
    return oja;
}

void graft_oja_free(graft_oja *oja)
{
    if (!oja)
        return;
    rows_free(&oja->rows);
    graft_array_free(oja->weights);
    graft_array_free(oja->centre);
    graft_array_free(oja->rate);
    free((void *)oja->host.values);
    free(oja);
}

graft_oja_info graft_oja_describe(const graft_oja *oja)
{
    return oja ? oja->info : (graft_oja_info){0};
}

bool graft_oja_train(graft_oja *oja, int64_t epochs, graft_error *error)
{
    PLAIN_FLOATS;
    if (!oja || epochs < 0)
        return FAIL(error, GRAFT_INVALID, "training needs neurons, and 0 epochs or more");
    for (int64_t epoch = 0; epoch < epochs; epoch++)
        if (!rows_run(&oja->rows, epoch, error))
            return false;
    return true;
}

static bool check_weights(const graft_oja *oja, graft_error *error)
{
    const int64_t count = graft_shape_count(&oja->host.shape);
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(tensor_at(&oja->host, i)) <= oja->bound))
            return FAIL(error, GRAFT_DIVERGED,
                        "the weights of neuron %" PRId64
                        " diverged at the rate %.3g; try a smaller one, such as --lr %.2g",
                        i / oja->rows.width, oja->info.lr, fmin(oja->safe_rate, oja->info.lr / 10));
    return true;
}

const graft_tensor *graft_oja_weights(graft_oja *oja, graft_error *error)
{
    PLAIN_FLOATS;
    if (!oja) {
        error_set(error, GRAFT_INVALID, "there are no neurons");
        return NULL;
    }
    const bool done =
        graft_array_read(oja->weights, (void *)oja->host.values, tensor_bytes(&oja->host), error) &&
        check_weights(oja, error);
    return done ? &oja->host : NULL;
}
