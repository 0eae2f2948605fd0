/* Programs over time: replays, new bindings, and training. */
#include "conformance/suite.h"

#include "nn/model.h"
#include <graft/stream.h>

#include <graft/train.h>

#include <math.h>

/* Arrays that feed each other: two swap places, and one is an operand of its own next value. */
static void recurrence(trial *test, const int *settings)
{
    graft_shape shape = GRAFT_SHAPE(settings[1], settings[1]);
    graft_node *a = uniform(test, shape, GRAFT_ROW_MAJOR);
    graft_node *b = uniform(test, shape, GRAFT_ROW_MAJOR);
    graft_node *state = uniform(test, shape, GRAFT_OUTPUTS_LAST);
    graft_node *step = given(test, GRAFT_INT32, GRAFT_SHAPE(1), GRAFT_ROW_MAJOR, &(int32_t){0});
    graft_node *bits =
        graft_philox((graft_node *[]){graft_range(test->graph, shape), step, step, step},
                     (graft_node *[]){step, step}, 0);
    graft_node *noise = graft_scale(graft_cast(bits, GRAFT_FLOAT32), 0x1p-32);
    graft_node *next[] = {
        b, a,
        graft_tanh(graft_add(graft_matmul(state, a), graft_multiply(noise, graft_mean(state, 1)))),
        graft_shift(step, 1)};
    for (size_t i = 0; i < LENGTH(next); i++)
        graft_assign(test->arrays.items[i].array, next[i]);
}

/* As in training: each run makes its own input first, and still needs it at its very end. */
static void fresh_inputs(trial *test, const int *settings)
{
    graft_shape shape = GRAFT_SHAPE(settings[1], settings[1]);
    graft_node *source = uniform(test, shape, GRAFT_ROW_MAJOR);
    graft_node *first = uniform(test, shape, GRAFT_ROW_MAJOR);
    graft_node *second = uniform(test, shape, GRAFT_ROW_MAJOR);
    graft_node *step = given(test, GRAFT_INT32, GRAFT_SHAPE(1), GRAFT_ROW_MAJOR, &(int32_t){0});
    graft_node *x = graft_transpose(
        graft_gather(source, 0, graft_add(node_positions(test->graph, shape, 0), step)), 0, 1);
    graft_node *y = graft_matmul(graft_transpose(graft_tanh(graft_matmul(x, first)), 0, 1), second);
    graft_assign(test->arrays.items[1].array, graft_tanh(graft_add(first, graft_matmul(x, y))));
    graft_assign(test->arrays.items[3].array, graft_shift(step, 1));
}

/* settings: the number of runs. The second trial makes a new program a few times on the way. */
static bool replay(session *work)
{
    trial *replayed = &work->trials[0];
    trial *fresh = &work->trials[1];
    const int runs = work->chosen->settings[0];
    if (!trial_start(work, replayed, work->device, false) ||
        !trial_run(replayed, (uint64_t)runs, work->error) ||
        !trial_start(work, fresh, work->device, false))
        return false;
    for (int run = 0; run < runs; run++) {
        if (run % 32 == 1) {
            graft_program_free(fresh->program);
            fresh->program = graft_program_create(work->device, fresh->graph, NULL, work->error);
        }
        if (!fresh->program || !trial_run(fresh, 1, work->error))
            return false;
    }
    const int32_t *steps = trial_read(replayed, replayed->arrays.items[3].array, work->error);
    return steps &&
           (*steps == runs ||
            FAIL(work->error, GRAFT_FAILED, "%d runs counted to %d", runs, *steps)) &&
           compare_bits(replayed, fresh, "when run one step at a time", work->error);
}

/* One program runs on its own arrays, then on another trial's. Both must end alike. */
static bool rebind(session *work)
{
    trial *first = &work->trials[0];
    trial *second = &work->trials[1];
    const uint64_t runs = (uint64_t)work->chosen->settings[0];
    bool done = trial_start(work, first, work->device, false) &&
                trial_start(work, second, work->device, false) &&
                graft_program_run(first->program, runs, work->error);
    for (int i = 0; done && i < first->arrays.count; i++)
        done = graft_program_rebind(first->program, first->arrays.items[i].array,
                                    second->arrays.items[i].array, work->error);
    return done && graft_program_run(first->program, runs, work->error) &&
           compare_bits(first, second, "with other bindings", work->error);
}

enum { SAMPLES = 50, SIDE = 6, CLASSES = 3 };

/* The brighter band of rows tells the class. */
static graft_data *make_data(session *work)
{
    uint8_t pixels[SAMPLES][SIDE][SIDE];
    uint8_t labels[SAMPLES];
    for (int i = 0; i < SAMPLES * SIDE * SIDE; i++) {
        int sample = i / (SIDE * SIDE);
        int row = i / SIDE % SIDE;
        labels[sample] = (uint8_t)(sample % CLASSES);
        pixels[sample][row][i % SIDE] =
            (uint8_t)(trial_random(work->trials, 128) + (row / 2 == labels[sample] ? 127 : 0));
    }
    return graft_data_create(
        &(graft_tensor){GRAFT_SHAPE(SAMPLES, 1, SIDE, SIDE), GRAFT_UINT8, pixels},
        &(graft_tensor){GRAFT_SHAPE(SAMPLES), GRAFT_UINT8, labels}, work->error);
}

static bool same_weights(const graft_model *actual, const graft_model *expected, double tolerance,
                         graft_error *error)
{
    for (int i = 0; i < actual->state->parameters.count; i++) {
        const named_tensor *got = &actual->state->parameters.items[i].host;
        const float *values = got->tensor.values;
        const float *wanted = expected->state->parameters.items[i].host.tensor.values;
        for (int64_t at = 0;
             got->tensor.type == GRAFT_FLOAT32 && at < graft_shape_count(&got->tensor.shape); at++)
            if (!(fabs((double)values[at] - (double)wanted[at]) <= tolerance))
                return FAIL(error, GRAFT_FAILED,
                            "%s: element %d is %.10g; expected %.10g, within %.2g", got->name,
                            (int)at, (double)values[at], (double)wanted[at], tolerance);
    }
    return true;
}

/* settings: an index into the table. Weights near 1 may drift by a few roundings a step, for 16
 * steps; a rate too small to move them shows that they start with the same bits. */
static bool train(session *work)
{
    static const struct {
        const char *layers, *loss, *optimizer;
        double lr, tolerance;
        int64_t batch;
        double clip;
    } jobs[] = {
        {"conv2d(4, 3) flatten dense(3)", "mse", "sgd", 1e-30, 0},
        {"flatten dense(20) tanh dropout(0.25) dense(3)", "cross_entropy", "adam(eps=1e-3)", 0.02,
         1e-5},
        {"conv2d(8, 3, pad=1, bias=no) batch_norm relu max_pool(2) residual(conv2d(8, 3, pad=1) "
         "sigmoid) flatten dense(3)",
         "cross_entropy", "sgd(momentum=0.9)", 0.01, 1e-5},
        {"flatten dense(8) tanh dense(3)", "cross_entropy", "sgd", 0.05, 1e-5, 1},
        {"flatten dense(3)", "cross_entropy", "sgd", 0.05, 1e-5, 1, 0.5},
    };
    const int index = work->chosen->settings[0];
    /* The tolerances are float32's. */
    const graft_precision precision = work->device->precision;
    work->device->precision = GRAFT_PRECISION_FLOAT32;
    graft_train_result result;
    graft_train_params params = {.loss = jobs[index].loss,
                                 .optimizer = jobs[index].optimizer,
                                 .lr = jobs[index].lr,
                                 .batch = jobs[index].batch ? jobs[index].batch : 16,
                                 .clip = jobs[index].clip,
                                 .epochs = 4,
                                 .seed = 0x123456789,
                                 .result = &result};
    graft_data *data = make_data(work);
    graft_model *actual = graft_model_parse(jobs[index].layers, work->error);
    graft_model *expected = graft_model_parse(jobs[index].layers, work->error);
    bool done = data && actual && expected &&
                graft_train(work->reference, expected, data, &params, work->error);
    params.test = data;
    done = done && graft_train(work->device, actual, data, &params, work->error) &&
           same_weights(actual, expected, jobs[index].tolerance, work->error) &&
           (!index || result.test.accuracy > 0.9 ||
            FAIL(work->error, GRAFT_FAILED, "the accuracy is only %.2f", result.test.accuracy));
    work->device->precision = precision;
    graft_model_free(actual);
    graft_model_free(expected);
    graft_data_free(data);
    return done;
}

enum { CHUNK = 1000, CHUNKS = 7 };

static void running_total(trial *test, const int *settings)
{
    graft_array *arrays[3];
    for (int i = 0; i < 3; i++) {
        arrays[i] =
            graft_array_create(test->device, &(graft_array_params){GRAFT_SHAPE(CHUNK), GRAFT_INT32},
                               &test->graph->error);
        LIST_ADD(test->memory, test->arrays, (watched){arrays[i]});
    }
    graft_node *total =
        graft_add(graft_input(test->graph, arrays[0]), graft_input(test->graph, arrays[1]));
    graft_assign(arrays[1], total);
    graft_assign(arrays[2], total);
}

static bool fill_chunk(void *user, graft_chunk *chunk, graft_error *error)
{
    for (int i = 0; i < CHUNK; i++)
        ((int32_t *)chunk->inputs[0])[i] = (int32_t)chunk->index * i;
    chunk->size = chunk->index < CHUNKS;
    return true;
}

static bool check_chunk(void *drained, graft_chunk *chunk, graft_error *error)
{
    const int64_t index = (*(int64_t *)drained)++;
    for (int i = 0; i < CHUNK; i++)
        if (((int32_t *)chunk->outputs[0])[i] != index * (index + 1) / 2 * i)
            return FAIL(error, GRAFT_FAILED, "element %d of chunk %d is wrong", i, (int)index);
    return true;
}

static bool run_stream(session *work)
{
    trial *test = work->trials;
    int64_t drained = 0;
    return trial_start(work, test, work->device, false) &&
           graft_stream_run(&(graft_stream_params){{test->program},
                                                   {test->arrays.items[0].array},
                                                   {test->arrays.items[2].array},
                                                   work->chosen->settings[0],
                                                   fill_chunk,
                                                   .drain = check_chunk,
                                                   .user = &drained},
                            work->error) &&
           (drained == CHUNKS || FAIL(work->error, GRAFT_FAILED, "some chunks never came back"));
}

const conform_case program_cases[] = {
    {"streams/unpipelined", running_total, {1}, run_stream},
    {"streams/pipelined", running_total, {4}, run_stream},
    {"replay/fresh-inputs", fresh_inputs, {75, 200}, replay},
    {"replay/few", recurrence, {3, 150}, replay},
    {"replay/many", recurrence, {75, 12}, replay},
    {"replay/rebind", recurrence, {9, 12}, rebind},
    {"training/starting-weights", NULL, {0}, train},
    {"training/dropout-adam", NULL, {1}, train},
    {"training/convolutional", NULL, {2}, train},
    {"training/sample-by-sample", NULL, {3}, train},
    {"training/clipped-samples", NULL, {4}, train},
    {0},
};
