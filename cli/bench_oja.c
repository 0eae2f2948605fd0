/* graft bench oja */
#include "cli/bench.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLES = 10000, LONGEST = 784 };

static const double TOLERANCE = 1e-3;

typedef struct workload {
    const char *name;
    int64_t neurons, length;
} workload;

static const workload workloads[] = {{"100x25", 100, 25}, {"1024x784", 1024, LONGEST}};

static bool train(void *oja, int64_t count, graft_error *error)
{
    return graft_oja_train(oja, count, error);
}

static void learn_in_double(double *weights, const float *samples, int64_t length, double rate)
{
    for (const float *x = samples; x < samples + SAMPLES * length; x += length) {
        double y = 0;
        for (int64_t i = 0; i < length; i++)
            y += weights[i] * (double)x[i];
        for (int64_t i = 0; i < length; i++)
            weights[i] += rate * y * ((double)x[i] - y * weights[i]);
    }
}

/* The last neuron's first epoch, against a plain loop. */
static bool check(const bench *run, const workload *chosen, graft_oja *oja, const float *samples,
                  graft_error *error)
{
    const int64_t first = (chosen->neurons - 1) * chosen->length;
    const graft_tensor *weights = graft_oja_weights(oja, error);
    if (!weights)
        return false;
    double expected[LONGEST] = {0};
    for (int64_t i = 0; i < chosen->length; i++)
        expected[i] = (double)((const float *)weights->values)[first + i];
    learn_in_double(expected, samples, chosen->length, graft_oja_describe(oja).lr);
    weights = graft_oja_train(oja, 1, error) ? graft_oja_weights(oja, error) : NULL;
    for (int64_t i = 0; weights && i < chosen->length; i++) {
        const double found = (double)((const float *)weights->values)[first + i];
        if (!(fabs(found - expected[i]) <= TOLERANCE))
            return bench_wrong(run, chosen->name, found, expected[i], error);
    }
    return weights;
}

static bool measure(bench *run, size_t index, graft_error *error)
{
    const workload *chosen = &workloads[index];
    float *samples = bench_uniforms(SAMPLES * chosen->length, 1, error);
    for (int64_t i = 0; samples && i < SAMPLES * chosen->length; i++)
        samples[i] -= 0.5f;
    const graft_tensor inputs = {GRAFT_SHAPE(SAMPLES, chosen->length), .values = samples};
    const graft_oja_params params = {chosen->neurons, .no_center = true};
    graft_data *data = samples ? graft_data_create(&inputs, NULL, error) : NULL;
    graft_oja *oja = data ? graft_oja_create(run->current->device, data, &params, error) : NULL;
    json_t *row = oja && check(run, chosen, oja, samples, error)
                      ? bench_time(run, chosen->name, train, oja, error)
                      : NULL;
    json_object_update_new(row,
                           json_pack("{s:i, s:o}", "samples", SAMPLES, "shape",
                                     json_shape(GRAFT_SHAPE(chosen->neurons, chosen->length))));
    graft_oja_free(oja);
    graft_data_free(data);
    free(samples);
    return row;
}

static const char *name_at(size_t index)
{
    return index < LENGTH(workloads) ? workloads[index].name : NULL;
}

const benchmark oja_benchmark = {"oja", "us for 10,000 samples", 0.3, name_at, measure};
