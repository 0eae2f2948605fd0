/* A training run's state on the device, and the programs that step it. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "train/predictor.h"

#include <graft/optimizer.h>
#include <graft/program.h>
#include <graft/train.h>

typedef struct stepper {
    int64_t batch;
    graft_program *program;
    graft_array
        *losses; /* the running sum for each place in the batch, so no step has to add them up */
} stepper;

typedef struct trainer {
    graft_device *device;
    const graft_data *data;
    graft_train_params params; /* with the defaults filled in */
    model_state *state;
    graft_optimizer *optimizer;

    graft_array **weights;
    int weight_count;
    graft_array *inputs, *targets;
    graft_array *order, *cursor; /* a batch is the samples order[cursor], order[cursor + 1], ... */
    graft_array *step, *rate, *seed;
    stepper whole, last; /* `last` has no program when the batch divides the samples */
    predictor *tester;

    int32_t *host_order;
    float *host_losses;
} trainer;

/* Checks everything and takes all the memory that the run needs. Free it even after a failure. */
bool trainer_prepare(trainer *run, graft_device *device, const graft_model *model,
                     const graft_data *data, const graft_train_params *params, graft_error *error);
void trainer_free(trainer *run);
/* Sets the order of an epoch, counted from 0, and rewinds the cursor. */
bool trainer_rewind(trainer *run, int64_t epoch, graft_error *error);

/* Reads "auto", "none" or "MIN:MAX". The range is 0 for "auto". */
bool scale_parse(const char *scale, double *offset, double *range, graft_error *error);

#endif
