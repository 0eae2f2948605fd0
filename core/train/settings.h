/* A run's parameters: their defaults, and their place in a checkpoint. */
#ifndef TRAIN_SETTINGS_H
#define TRAIN_SETTINGS_H

#include "train/job_keys.h"

#include <jansson.h>

/* Checks the numbers and fills in the defaults, but for the batch's. */
bool settings_complete(graft_train_params *params, graft_error *error);
int64_t default_batch(int64_t rows, bool is_table);

/* One key's value, and those that a checkpoint keeps. NULL if memory runs out. */
json_t *setting_to_json(const key_row *row, const graft_train_params *params);
json_t *settings_to_json(const graft_train_params *params);
/* Gives fields that are zero their saved values, whose text stays in `saved`. Fails if another
 * differs and may not. */
bool settings_inherit(graft_train_params *params, const json_t *saved, graft_error *error);

/* But for blanks. */
bool same_text(const char *a, const char *b);

#endif
