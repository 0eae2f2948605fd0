/* Training. */
#ifndef GRAFT_TRAIN_H
#define GRAFT_TRAIN_H

#include <graft/model.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_progress {
    int64_t epoch, epochs; /* the epoch in progress, from 1 */
    int64_t steps, total_steps;
    int64_t samples; /* seen since the start */
    bool epoch_ended;
    double loss;    /* the mean over this epoch so far */
    double seconds; /* since the first step */
} graft_progress;

typedef struct graft_train_result {
    int64_t epochs, steps;
    double loss; /* the last epoch's mean */
    double seconds;
    graft_evaluation test; /* NaN without test data */
} graft_train_result;

typedef struct graft_train_params {
    const char *loss;      /* "auto" (default), "cross_entropy", "mse" or "sse" */
    const char *optimizer; /* default "adam"; "sgd(momentum=0.9)" */
    const char *scale;     /* "auto" (default), "none" or "MIN:MAX" */
    const char *init;      /* a safetensors file of starting weights */
    double lr;             /* default 0.001 */
    int64_t batch;         /* default 128 */
    int64_t epochs;        /* default 10 */
    uint64_t seed;
    bool no_shuffle;
    const graft_data *test; /* checked before the first step and evaluated after the last */
    /* Called about ten times a second and after each epoch. Returning false cancels. */
    bool (*progress)(void *user, const graft_progress *progress);
    void *progress_user;
    graft_train_result *result; /* filled on success */
} graft_train_params;

/* Trains on from the model's weights, or from fresh ones if it has none. Bad data, parameters or
 * too little memory fail before the first step. On any failure the model is left as it was. */
GRAFT_API bool graft_train(graft_device *device, graft_model *model, const graft_data *data,
                           const graft_train_params *params, graft_error *error);

typedef struct graft_bench_params {
    double seconds; /* about how long to measure; default 1 */
    /* If set, also gets the median time of each stage of a step. */
    graft_timing_callback *profile;
    void *profile_user;
} graft_bench_params;

/* Times the step that graft_train would run: the median of five rounds, after a warm-up. The
 * model is left as it was. */
GRAFT_API bool graft_train_bench(graft_device *device, const graft_model *model,
                                 const graft_data *data, const graft_train_params *params,
                                 const graft_bench_params *bench, double *step_seconds,
                                 graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
