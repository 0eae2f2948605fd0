/* A model's preprocessing: the columns, scalings and `resizes` of its info. */
#ifndef DATA_PREPROCESSING_H
#define DATA_PREPROCESSING_H

#include "base/arena.h"

#include <graft/model.h>

#include <jansson.h>

/* The values that the columns become, with each category as one. */
int64_t columns_width(const graft_columns *columns);
/* Whether it suits the info's shapes and classes. */
bool preprocessing_fits(const graft_model_info *info);

/* Adds its keys to the object. False if memory runs out. */
bool preprocessing_to_json(const graft_model_info *info, json_t *description);

/* These two are for use under arena_guard. */
bool preprocessing_from_json(arena *memory, json_t *description, graft_model_info *info);
graft_scaling scaling_copy(arena *memory, const graft_scaling *scaling);

#endif
