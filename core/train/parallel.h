/* Training on several ranks. The step is cut in two, and the ranks sum between the halves. */
#ifndef TRAIN_PARALLEL_H
#define TRAIN_PARALLEL_H

#include "train/trainer.h"

/* Refuses a rank whose job, data or weights to `start` from are not those of rank 0. */
bool parallel_compare(trainer *run, const model_state *start, graft_error *error);

/* Once the weights exist: decides how batches are dealt, and makes the second half. */
bool parallel_prepare(trainer *run, graft_error *error);
/* Ends a first half, given the loss and the objective of each sample of the share. */
void parallel_contribute(const trainer *run, share part, graft_node *losses, graft_node *objective);

/* Runs a first half, and gives the sum of this rank's losses. */
bool parallel_begin(trainer *run, const stepper *steps, float *loss, graft_error *error);
/* Meets the others, sums, and runs the second half. */
bool parallel_finish(trainer *run, tidings *news, graft_error *error);

/* Gives every rank the weights and the optimizer's state of rank 0. */
bool parallel_align(trainer *run, graft_error *error);

#endif
