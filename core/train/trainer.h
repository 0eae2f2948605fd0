/* A training run's state on the host and the device, and the programs that step it. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "train/buckets.h"
#include "train/feed.h"
#include "train/history.h"
#include "train/predictor.h"

#include <graft/optimizer.h>

typedef struct stepper {
    int64_t batch;
    int64_t joined; /* steps in one run of the program: a power of two, or all that are left */
    graft_program *program; /* with several ranks, the first half of the step */
    /* The running sum for each place in the batch, so no step has to add them up. Several ranks
     * only keep it for checkpoints. */
    graft_array *losses;
} stepper;

static inline int64_t stepper_samples(const stepper *steps)
{
    return steps->batch * steps->joined;
}

/* Samples that are evaluated and never trained on. */
typedef struct held_out {
    samples set;
    samples own;       /* this rank's part of the set, borrowed */
    predictor *runner; /* NULL if that is empty */
} held_out;

/* How far the run is: with the weights and the optimizer's state, all that a checkpoint needs. */
typedef struct standing {
    history past;
    int64_t steps;     /* into the epoch after those of the history */
    double epoch_loss; /* the sum over those steps, but for what the stepper still holds */
    double seconds;
} standing;

/* A checkpoint, while its run is restored. */
typedef struct resumption {
    safetensors file;
    graft_model *model;
    json_t *run;
} resumption;

typedef struct trainer {
    graft_device *device;
    graft_train_params params; /* with the defaults filled in */
    arena memory;
    resumption resumed;
    model_state *state;
    const call *augmentation;
    samples all;
    selection training;
    uint32_t fingerprint; /* of the samples, once it is asked for */
    held_out validation, test;

    graft_optimizer *optimizer;
    graft_array **weights;
    int array_count;
    graft_array **summed; /* the weights that are trained; then, with ranks, the statistics */
    int trained_count, summed_count;
    feed source;
    graft_array *step, *rate, *seed;
    stepper whole, last; /* `last` takes the samples left over, and has no program if none are */
    float *host_losses;

    team group;
    dealer rule;
    buckets *sums;
    graft_program *update; /* the second half of a step on several ranks */
    double wait_seconds, sum_seconds;

    standing now;
    void **best; /* each parameter's values in the best epoch, with `validation` */
} trainer;

/* Checks everything and takes all the memory that the run needs. Free it even after a failure. */
bool trainer_prepare(trainer *run, team group, graft_device *device, const graft_model *model,
                     const graft_data *data, const graft_train_params *params, graft_error *error);
void trainer_free(trainer *run);

static inline int64_t trainer_epoch_steps(const trainer *run)
{
    return divide_up(run->training.count, run->params.batch);
}

uint32_t trainer_fingerprint(trainer *run);

/* For a step's graph: the layers as they train, and what the optimizer needs to know. */
network trainer_network(const trainer *run, graft_graph *graph, share part);
graft_step_params trainer_step_params(const trainer *run, graft_graph *graph);

/* Reads the weights into the state, or into `values` if that is not NULL. They must be finite. */
bool trainer_download(trainer *run, void **values, graft_error *error);

#endif
