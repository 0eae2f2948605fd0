/* Data sets as they were read. */
#ifndef DATA_DATA_H
#define DATA_DATA_H

#include "base/shape.h"
#include "base/words.h"
#include "io/tensor.h"

#include <graft/model.h>

/* The inputs or the targets. */
typedef struct data_part {
    const char *name;    /* for messages: the path, or what it is; NULL when absent */
    graft_tensor tensor; /* with at least two axes; the values are for free() */
    /* Of a table. Class folders and CIFAR's labels are a column of categories too. */
    graft_columns columns;
    int64_t *lines; /* of a table's rows, for free() */
} data_part;

struct graft_data {
    arena memory;
    data_part inputs, targets;
    const char **files; /* of pictures */
    bool resized;
    text summary;
};

static inline int64_t data_count(const graft_data *data)
{
    return data->inputs.tensor.shape.sizes[0];
}

/* Values a sample. */
static inline int64_t sample_width(const graft_tensor *samples)
{
    return graft_shape_count(&samples->shape) / samples->shape.sizes[0];
}

/* "a.csv:7", or "a.npy: row 5 (counting from 0)". */
typedef struct row_name {
    char chars[512];
} row_name;
row_name part_row(const data_part *values, int64_t row);
/* Fails on a table's first missing value. */
bool part_check_complete(const data_part *values, graft_error *error);

/* Fails on what seem to be pictures of [height, width, channels], as Keras and Pillow keep them. */
bool part_check_channels(const data_part *pictures, graft_error *error);

/* Checks the shapes and the values, and drops a table's rows that have no target. For use under
 * arena_guard. */
bool data_finish(graft_data *data, graft_error *error);

/* What the data is for: a model's info, or the like from the training data of the same job. */
typedef struct data_pattern {
    graft_columns inputs, targets;
    graft_shape sample;
    bool resizes;
    bool held_out; /* in a .npz, x_test is preferred to x_train */
} data_pattern;

static inline data_pattern model_pattern(const graft_model_info *info)
{
    return (data_pattern){info->columns, info->targets, info->input, info->resizes};
}

/* `pattern` may be NULL. */
graft_data *data_load(const graft_data_params *params, const data_pattern *pattern,
                      graft_error *error);

#endif
