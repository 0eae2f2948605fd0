/* Runs a model over samples, a batch at a time, in bounded device memory. */
#ifndef TRAIN_PREDICTOR_H
#define TRAIN_PREDICTOR_H

#include "train/samples.h"

typedef struct predictor predictor;

/* Ready to evaluate these samples with these weights, which it borrows. */
predictor *evaluator_create(graft_device *device, const model_state *state,
                            graft_array *const *weights, const samples *set, graft_error *error);
bool evaluator_run(predictor *runner, const samples *set, graft_evaluation *evaluation,
                   int64_t *confusion, graft_error *error);
void predictor_free(predictor *runner);

#endif
