/* Checkpoints: a model's file with the rest of the run added. */
#ifndef TRAIN_CHECKPOINT_H
#define TRAIN_CHECKPOINT_H

#include "train/trainer.h"

bool checkpoint_save(trainer *run, const char *path, graft_error *error);

/* Reads the file that the run resumes, checks it against the model, and inherits its parameters. */
bool checkpoint_open(trainer *run, const graft_model *model, graft_error *error);
/* Once the run's programs exist: puts everything back as it was, but for the feed's place. */
bool checkpoint_restore(trainer *run, graft_error *error);
void checkpoint_close(resumption *resumed);

#endif
