/* What a model learns from its data before the first step: the columns, the meaning of the targets,
 * the loss and the scalings. Statistics come from the training rows alone. */
#ifndef TRAIN_RECIPE_H
#define TRAIN_RECIPE_H

#include "train/samples.h"

#include <graft/train.h>

typedef struct recipe {
    const graft_model *model;
    const model_state *old; /* whose choices are kept, or NULL */
    const graft_data *data;
    selection training;
    const graft_train_params *params;
    const graft_device *device;
} recipe;

/* Sizes the layers, and gives the whole data as they take it. Free both even after a failure. */
bool recipe_follow(const recipe *given, model_state **state, samples *all, graft_error *error);

/* Chooses the state's two scalings. For use under arena_guard on its memory. */
bool scale_choose(const recipe *given, model_state *state, const samples *all, graft_error *error);
bool scale_check(const char *scale, graft_error *error);

#endif
