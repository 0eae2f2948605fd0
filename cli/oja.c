/* graft oja */
#include "cli/learning.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_REPORTS = 20 };

static double mean_norm(const graft_tensor *weights)
{
    const float *next = weights->values;
    double sum = 0;
    for (int64_t neuron = 0; neuron < weights->shape.sizes[0]; neuron++) {
        double square = 0;
        for (int64_t i = 0; i < weights->shape.sizes[1]; i++, next++)
            square += (double)*next * (double)*next;
        sum += sqrt(square);
    }
    return sum / (double)weights->shape.sizes[0];
}

static const graft_tensor *train(const invocation *given, graft_oja *oja, int64_t epochs,
                                 graft_error *error)
{
    const int64_t stride = (epochs + MOST_REPORTS - 1) / MOST_REPORTS;
    const graft_tensor *weights = NULL;
    for (int64_t done = 0; done < epochs;) {
        const int64_t next = epochs - done < stride ? epochs - done : stride;
        weights = graft_oja_train(oja, next, error) ? graft_oja_weights(oja, error) : NULL;
        if (!weights)
            return NULL;
        done += next;
        if (!given->quiet)
            fprintf(stderr, "epoch %" PRId64 "/%" PRId64 "  mean norm %.4f\n", done, epochs,
                    mean_norm(weights));
    }
    return weights;
}

static int learn(const invocation *given, const learning *run, graft_oja *oja)
{
    const graft_oja_info info = graft_oja_describe(oja);
    if (!given->quiet)
        fprintf(stderr, "%" PRId64 " samples of %" PRId64 " values, at the rate %.4g\n",
                info.samples, graft_shape_count(&info.sample), info.lr);
    graft_error error;
    const graft_tensor *weights = train(given, oja, run->epochs, &error);
    if (!weights || !graft_tensor_save(weights, run->output, &error) ||
        (run->plot && !graft_filters_save(weights, info.sample, run->plot, &error)))
        return failure(&error);
    return learning_report(run, given,
                           json_pack("{s:I, s:o, s:f, s:f}", "samples", (json_int_t)info.samples,
                                     "shape", json_shape(weights->shape), "lr", info.lr,
                                     "mean_norm", mean_norm(weights)));
}

static int start(const invocation *given, const learning *run, graft_oja_params params)
{
    graft_error error;
    const graft_data_params file = {.inputs = flag_value(given, "init"), .numbers_only = true};
    graft_data *init = file.inputs ? graft_data_load(&file, &error) : NULL;
    if (file.inputs && !init)
        return failure(&error);
    params.init = init ? graft_data_inputs(init) : NULL;
    params.lr = run->lr;
    params.seed = run->seed;
    graft_oja *oja = graft_oja_create(run->device, run->data, &params, &error);
    const int status = oja ? learn(given, run, oja) : failure(&error);
    graft_oja_free(oja);
    graft_data_free(init);
    return status;
}

static int run_oja(const invocation *given)
{
    graft_oja_params params = {0};
    int rule = GRAFT_OJA;
    int uncentred = 0;
    if ((!flag_value(given, "init") && !flag_required(given, "neurons")) ||
        (flag_value(given, "patches") && !flag_required(given, "patch")) ||
        !flag_count(given, "neurons", 1 << 24, &params.neurons) ||
        !flag_count(given, "patch", INT32_MAX, &params.patch) ||
        !flag_count(given, "patches", INT32_MAX, &params.patches) ||
        !flag_choice(given, "rule", &rule) || !flag_choice(given, "center", &uncentred))
        return EXIT_USAGE;
    params.rule = (graft_hebbian_rule)rule;
    params.no_center = uncentred;
    learning run;
    int status = learning_open(&run, given);
    if (!status)
        status = start(given, &run, params);
    learning_close(&run);
    return status;
}

const command oja_command = {
    .name = "oja",
    .operands = "",
    .summary = "Find principal components by Hebbian learning, sample by sample",
    .flags = {LEARNING_FLAGS,
              {"output", "FILE", "a .npy of the weights, [neurons, length]"},
              {"neurons", "N", "how many"},
              {"rule", "oja|sanger", "each finds the first component, or neuron i the i-th (oja)"},
              {"lr", "RATE", "(0.1 over the largest squared norm of a sample)"},
              {"center", "yes|no", "whether to subtract the samples' mean (yes)"},
              {"init", "FILE", "a .npy of starting weights (random unit vectors)"},
              {"patch", "N", "learn from N x N squares, drawn from the pictures"},
              {"patches", "N", "how many to draw (50000)"}},
    .run = run_oja};
