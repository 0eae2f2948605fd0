/* Restricted Boltzmann machines, trained by contrastive divergence. */
#include "data/columns.h"
#include "learn/rows.h"

#include <graft/learn.h>
#include <graft/random.h>

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_GIBBS_STEPS = 1000, MOST_HIDDEN = 1 << 24 };
/* The model's parameters in its order, then the machine's other arrays. */
enum { WEIGHTS, HIDDEN_BIAS, TRANSPOSED, VISIBLE_BIAS, ERRORS, RATE, ARRAYS };

static const double WEIGHT_SPREAD = 0.01, RAREST = 1e-3;
/* Sigmoids saturate, so runaway weights stay finite. Past this, rounding alone flips a unit. */
static const double RUNAWAY = 0x1p24;

typedef struct machine {
    graft_rbm_params params;
    const graft_data *data;
    row_source rows;
    model_state *state;
    graft_random *random;
    graft_array *arrays[ARRAYS];
    float *errors; /* each visible unit's, summed over the epoch */
} machine;

static graft_node *sample(const machine *run, graft_node *chances)
{
    if (!chances)
        return NULL;
    graft_node *uniform = graft_random_draw(run->random, chances->graph,
                                            (graft_distribution){GRAFT_UNIFORM}, chances->shape);
    return graft_cast(graft_less(uniform, chances), GRAFT_FLOAT32);
}

static graft_node *chances(graft_node *units, graft_node *weights, graft_node *bias)
{
    return graft_sigmoid(graft_add(graft_matmul(units, weights), bias));
}

static graft_node *column_sums(graft_node *x)
{
    return graft_reshape(graft_reduce(x, GRAFT_REDUCE_SUM, 1 << 0),
                         GRAFT_SHAPE(graft_node_shape(x).sizes[1]));
}

/* The statistics use chances and not samples, which would only add noise to them. */
static void contrast(void *user, graft_node *data)
{
    const machine *run = user;
    graft_node *old[ARRAYS] = {0};
    for (int i = 0; i < ARRAYS; i++)
        old[i] = run->arrays[i] ? graft_input(data->graph, run->arrays[i]) : NULL;
    graft_node *up = graft_transpose(old[WEIGHTS], 0, 1);
    graft_node *driven = chances(data, up, old[HIDDEN_BIAS]);
    graft_node *hidden = driven;
    graft_node *visible = NULL;
    graft_node *miss = NULL;
    for (int64_t step = 1; step <= run->params.gibbs_steps; step++) {
        visible = chances(sample(run, hidden), old[WEIGHTS], old[VISIBLE_BIAS]);
        miss = miss ? miss : graft_subtract(data, visible);
        hidden = chances(step < run->params.gibbs_steps ? sample(run, visible) : visible, up,
                         old[HIDDEN_BIAS]);
    }
    graft_node *changes[ARRAYS] = {
        [WEIGHTS] = graft_subtract(graft_matmul(graft_transpose(driven, 0, 1), data),
                                   graft_matmul(graft_transpose(hidden, 0, 1), visible)),
        [HIDDEN_BIAS] = column_sums(graft_subtract(driven, hidden)),
        [VISIBLE_BIAS] = column_sums(graft_subtract(data, visible))};
    /* Each sample weighs the same, in a short last batch too. */
    for (int i = 0; i < ERRORS; i++)
        if (changes[i])
            graft_assign(run->arrays[i], graft_add(old[i], graft_multiply(old[RATE], changes[i])));
    graft_assign(run->arrays[ERRORS],
                 graft_add(old[ERRORS], column_sums(graft_multiply(miss, miss))));
}

static bool complete_params(graft_rbm_params *params, graft_error *error)
{
    params->gibbs_steps = params->gibbs_steps ? params->gibbs_steps : 1;
    params->lr = params->lr != 0 ? params->lr : 0.1;
    params->batch = params->batch ? params->batch : 64;
    params->epochs = params->epochs ? params->epochs : 10;
    if (params->hidden < 1 || params->hidden > MOST_HIDDEN)
        return FAIL(error, GRAFT_INVALID, "there can be 1 to 2^24 hidden units, not %" PRId64,
                    params->hidden);
    if (params->gibbs_steps < 1 || params->gibbs_steps > MOST_GIBBS_STEPS)
        return FAIL(error, GRAFT_INVALID, "there can be 1 to %d Gibbs steps, not %" PRId64,
                    MOST_GIBBS_STEPS, params->gibbs_steps);
    return (params->lr > 0 && isnormal((float)params->lr) && params->batch > 0 &&
            params->epochs > 0) ||
           FAIL(error, GRAFT_INVALID,
                "the batch and the epochs must be above 0, and the rate too, within float32");
}

static bool check_values(const data_part *inputs, graft_error *error)
{
    const graft_tensor *values = &inputs->tensor;
    const int64_t count = values->type == GRAFT_UINT8 ? 0 : graft_shape_count(&values->shape);
    for (int64_t i = 0; i < count; i++)
        if (tensor_at(values, i) < 0 || tensor_at(values, i) > 1)
            return FAIL(error, GRAFT_INVALID,
                        "%s: %g is not a chance; scale the values to 0..1, or save them as bytes",
                        part_row(inputs, i / sample_width(values)).chars, tensor_at(values, i));
    return true;
}

static float *host_values(const machine *run, int index)
{
    return (float *)run->state->parameters.items[index].host.tensor.values;
}

/* Gives the model the data's columns and scaling, and starts each visible unit at its mean. */
static bool describe_model(void *context)
{
    const machine *run = context;
    static const double byte_scaling[] = {0, UINT8_MAX};
    graft_model_info *info = &run->state->info;
    info->columns = columns_copy(&run->state->memory, &run->data->inputs.columns);
    for (size_t i = 0; i < info->columns.count; i++)
        ((graft_column *)info->columns.items)[i].fill = (double)run->rows.means[i];
    if (run->rows.range != 1)
        info->input_scale = (graft_scaling){1, 0, byte_scaling, byte_scaling + 1};
    info->resizes = run->data->resized;
    state_settle(run->state, loss_default(false), 0);
    for (int64_t i = 0; i < run->rows.width; i++) {
        const double mean = fmin(fmax((double)run->rows.means[i], RAREST), 1 - RAREST);
        host_values(run, VISIBLE_BIAS)[i] = (float)log(mean / (1 - mean));
    }
    return true;
}

static graft_model *create_model(machine *run, graft_error *error)
{
    char layers[128];
    snprintf(layers, sizeof layers, "flatten dense(%" PRId64 ") sigmoid dense(%" PRId64 ") sigmoid",
             run->params.hidden, run->rows.width);
    graft_model *model = graft_model_parse(layers, error);
    run->state =
        model ? state_create(model, shape_rest(run->data->inputs.tensor.shape), error) : NULL;
    if (run->state)
        model_adopt(model, run->state);
    if (run->state && state_allocate(run->state, error) &&
        arena_guard(&run->state->memory, describe_model, run, error))
        return model;
    graft_model_free(model);
    return NULL;
}

static bool upload(machine *run, graft_device *device, graft_error *error)
{
    const graft_rbm_params *params = &run->params;
    const int64_t width = run->rows.width;
    const float rate = (float)(params->lr / (double)min64(params->batch, run->rows.all.count));
    const graft_array_params arrays[] = {
        [WEIGHTS] = {GRAFT_SHAPE(params->hidden, width)},
        [HIDDEN_BIAS] = {GRAFT_SHAPE(params->hidden)},
        [VISIBLE_BIAS] = {GRAFT_SHAPE(width), .values = host_values(run, VISIBLE_BIAS)},
        [ERRORS] = {GRAFT_SHAPE(width)},
        [RATE] = {.values = &rate}};
    for (int i = 0; i < ARRAYS; i++)
        if (i != TRANSPOSED && !(run->arrays[i] = graft_array_create(device, &arrays[i], error)))
            return false;

    const parameter start = {.host = run->state->parameters.items[WEIGHTS].host,
                             .spread = WEIGHT_SPREAD};
    const graft_train_params order = {.batch = params->batch, .seed = params->seed};
    run->errors = allocate((size_t)width, sizeof *run->errors, error);
    /* Under the seed itself, the samples would repeat the numbers that made the weights. */
    run->random =
        run->errors
            ? graft_random_create(device, &(graft_random_params){.seed = ~params->seed}, error)
            : NULL;
    return run->random &&
           parameters_initialise(&start, run->arrays, 1, NULL, params->seed, error) &&
           rows_upload(&run->rows, device, &order, contrast, run, error);
}

static bool diverged(const machine *run, graft_error *error)
{
    return FAIL(error, GRAFT_DIVERGED, "the weights diverged at the rate %g; try a smaller one",
                run->params.lr);
}

static bool run_epoch(machine *run, int64_t epoch, graft_error *error)
{
    const size_t bytes = (size_t)run->rows.width * sizeof *run->errors;
    memset(run->errors, 0, bytes);
    if (!graft_array_write(run->arrays[ERRORS], run->errors, bytes, error) ||
        !rows_run(&run->rows, epoch, error) ||
        !graft_array_read(run->arrays[ERRORS], run->errors, bytes, error))
        return false;
    double mean = 0;
    for (int64_t i = 0; i < run->rows.width; i++)
        mean += (double)run->errors[i] / (double)(run->rows.all.count * run->rows.width);
    if (tensor_find_nonfinite(
            &(graft_tensor){GRAFT_SHAPE(run->rows.width), GRAFT_FLOAT32, run->errors}) >= 0)
        return diverged(run, error);
    return !run->params.progress ||
           run->params.progress(run->params.progress_user, epoch + 1, mean) ||
           FAIL(error, GRAFT_CANCELLED, "training was cancelled");
}

static bool download(const machine *run, graft_error *error)
{
    for (int i = 0; i < ERRORS; i++) {
        const graft_tensor *host = &run->state->parameters.items[i].host.tensor;
        if (run->arrays[i] &&
            !graft_array_read(run->arrays[i], host_values(run, i), tensor_bytes(host), error))
            return false;
        for (int64_t at = graft_shape_count(&host->shape); at--;)
            if (!(fabs(tensor_at(host, at)) < RUNAWAY))
                return diverged(run, error);
    }
    const graft_shape shape = GRAFT_SHAPE(run->rows.width, run->params.hidden);
    const graft_view to = view_dense(shape, GRAFT_FLOAT32, GRAFT_ROW_MAJOR);
    const graft_view from = view_dense(shape, GRAFT_FLOAT32, GRAFT_OUTPUTS_LAST);
    view_copy(&to, host_values(run, TRANSPOSED), &from, host_values(run, WEIGHTS));
    return true;
}

graft_model *graft_rbm_train(graft_device *device, const graft_data *data,
                             const graft_rbm_params *params, graft_error *error)
{
    PLAIN_FLOATS;
    machine run = {params ? *params : (graft_rbm_params){0}, data};
    bool done = complete_params(&run.params, error) && rows_check(data, error) &&
                check_values(&data->inputs, error) &&
                rows_open(&run.rows, &data->inputs.tensor, error);
    graft_model *model = done ? create_model(&run, error) : NULL;
    done = model && upload(&run, device, error);
    for (int64_t epoch = 0; done && epoch < run.params.epochs; epoch++)
        done = run_epoch(&run, epoch, error);
    done = done && download(&run, error);
    rows_free(&run.rows);
    graft_random_free(run.random);
    for (int i = 0; i < ARRAYS; i++)
        graft_array_free(run.arrays[i]);
    free(run.errors);
    if (done)
        return model;
    graft_model_free(model);
    return NULL;
}
