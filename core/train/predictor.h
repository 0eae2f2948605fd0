/* Runs a model over a data set, a batch at a time, in bounded device memory. */
#ifndef TRAIN_PREDICTOR_H
#define TRAIN_PREDICTOR_H

#include "train/fit.h"

typedef struct predictor predictor;

/* Ready to evaluate this data with these weights, which it borrows. */
predictor *evaluator_create(graft_device *device, const model_state *state,
                            graft_array *const *weights, const graft_data *data,
                            graft_error *error);
bool evaluator_run(predictor *runner, const graft_data *data, graft_evaluation *evaluation,
                   int64_t *confusion, graft_error *error);
void predictor_free(predictor *runner);

#endif
