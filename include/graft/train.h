/* Training. */
#ifndef GRAFT_TRAIN_H
#define GRAFT_TRAIN_H

#include <graft/model.h>
#include <graft/ranks.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_progress {
    int64_t epoch, epochs; /* the epoch in progress, from 1 */
    int64_t steps, total_steps;
    int64_t batch;
    int64_t samples; /* seen since the start */
    bool epoch_ended;
    double loss;                 /* the mean over this epoch so far */
    double seconds;              /* since the first step */
    graft_evaluation validation; /* NaN until the epoch ends, or without `validation` */
    bool last;                   /* no call follows */
    bool streamed;               /* the data does not fit on the device, and is sent in chunks */
} graft_progress;

typedef enum graft_stop {
    GRAFT_STOP_EPOCHS,
    GRAFT_STOP_TARGET_ERROR,
    GRAFT_STOP_PATIENCE
} graft_stop;

typedef struct graft_train_result {
    int64_t epochs, steps; /* that were run */
    double loss;           /* the last epoch's mean */
    double seconds;
    graft_evaluation test; /* NaN without test data */
    graft_stop stop;
    int64_t best_epoch;          /* whose weights the model has: the last, without `validation` */
    graft_evaluation validation; /* of that epoch, or NaN */
    bool streamed;
    /* With several ranks, else 0: the bytes that a step sums; and of this call's time on this rank,
     * what went on waiting for slower ranks, and on copying and summing those bytes. */
    int64_t gradient_bytes;
    double wait_seconds, sum_seconds;
} graft_train_result;

/* The fields are the job keys of the same names. */
typedef struct graft_train_params {
    const char *loss;        /* "auto" (default), "cross_entropy", "mse", "huber(delta=2)", ... */
    const char *optimizer;   /* default "adam"; "sgd(momentum=0.9)" */
    const char *schedule;    /* default "constant"; "step(10)" */
    const char *scale;       /* "auto" (default), "none", "standard" or "MIN:MAX" */
    const char *augment;     /* "flip crop(4)" */
    const char *initializer; /* "he", "xavier", "normal(0, 0.02)"; default PyTorch's */
    const char *init;        /* a state_dict of starting weights, in safetensors or .npz */
    const char *freeze;      /* layers and parameters that stay as they are: "0, 2.weight" */
    double lr;               /* default 0.001 */
    double clip;             /* the gradients' largest norm */
    int64_t batch;           /* default 128; less for a table of under 8,192 rows */
    int64_t epochs;          /* default 10 */
    uint64_t seed;
    bool no_shuffle;

    double validation;      /* the fraction of the samples to hold out; the best epoch is kept */
    int64_t patience;       /* stop after this many epochs with no better validation loss */
    double target_error;    /* stop when an epoch's mean loss is at or under this */
    const graft_data *test; /* checked before the first step and evaluated after the last */

    const char *checkpoint; /* rewritten after each epoch, and on cancelling */
    const char *rescue;     /* without `checkpoint`: where to write one on cancelling */
    /* A checkpoint to go on from, with the same data and layers. Fields left at zero take its
     * values. Only `lr` and those that end the run may differ from them. */
    const char *resume;
    const char *history, *plot; /* a CSV file and an SVG file of the epochs' losses */

    /* If set, every rank makes this call with the same layers, data and parameters, and takes its
     * share of each batch. Rank 0 alone writes files. All end with the same model, or all fail. */
    const graft_ranks *ranks;

    /* Called about ten times a second and after each epoch. Returning false cancels, on every
     * rank. */
    bool (*progress)(void *user, const graft_progress *progress);
    void *progress_user;
    graft_train_result *result; /* filled on success */
} graft_train_params;

/* Trains on from the model's weights and preprocessing, or from fresh ones if it has none. Bad
 * data, parameters, paths or too little memory fail before the first step. On any failure the model
 * is left as it was. */
GRAFT_API bool graft_train(graft_device *device, graft_model *model, const graft_data *data,
                           const graft_train_params *params, graft_error *error);

typedef struct graft_bench_params {
    double seconds; /* about how long to measure; default 1 */
    /* If set, also gets the median time of each stage of a step. */
    graft_timing_callback *profile;
    void *profile_user;
} graft_bench_params;

/* Times the step that graft_train would run without `ranks`: the median of five rounds, after a
 * warm-up. The model is left as it was. */
GRAFT_API bool graft_train_bench(graft_device *device, const graft_model *model,
                                 const graft_data *data, const graft_train_params *params,
                                 const graft_bench_params *bench, double *step_seconds,
                                 graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
