/* Data sets, and how they meet a model. */
#ifndef TRAIN_DATA_H
#define TRAIN_DATA_H

#include "nn/model.h"

typedef struct column {
    graft_tensor tensor; /* with at least two axes; no values when absent */
    char *name;          /* for messages: the path, or what it is */
} column;

struct graft_data {
    column inputs, targets;
};

static inline int64_t data_count(const graft_data *data)
{
    return data->inputs.tensor.shape.sizes[0];
}

/* Values a sample. */
static inline int64_t column_width(const column *values)
{
    return graft_shape_count(&values->tensor.shape) / values->tensor.shape.sizes[0];
}

int64_t column_integer(const column *values, int64_t row);

bool data_check_inputs(const graft_data *data, const graft_model_info *model, graft_error *error);
/* Whether the targets are one integer a sample, for more than one output. */
bool data_holds_classes(const graft_data *data, graft_shape output);
bool data_check_targets(const graft_data *data, const graft_model_info *model, graft_error *error);

#endif
