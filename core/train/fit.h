/* How data meets a model. */
#ifndef TRAIN_FIT_H
#define TRAIN_FIT_H

#include "data/data.h"
#include "nn/model.h"

bool data_check_inputs(const graft_data *data, const graft_model_info *model, graft_error *error);
bool data_holds_classes(const graft_data *data, graft_shape output);
bool data_check_targets(const graft_data *data, const graft_model_info *model, graft_error *error);

#endif
