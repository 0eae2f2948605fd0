/* Samples without targets, and the programs that take them batch by batch. */
#ifndef LEARN_ROWS_H
#define LEARN_ROWS_H

#include "train/feed.h"

typedef struct row_source {
    samples all;   /* flat; borrowed only until rows_upload returns */
    int64_t width; /* of a row */
    double range;  /* a stored value is divided by this */
    float *means;  /* of the columns, once divided */

    feed batches;
    int64_t batch;
} row_source;

/* That there are samples, and that they are all numbers. */
bool rows_check(const graft_data *data, graft_error *error);
/* Free it even after a failure. */
bool rows_open(row_source *rows, const graft_tensor *values, graft_error *error);
void rows_free(row_source *rows);

/* Adds to the graph of the float32 [batch, width] samples. */
typedef void rows_step(void *user, graft_node *batch);
/* Puts the rows on the device, and compiles the step for whole batches and for a short last one.
 * It takes the batch, the seed and the shuffling from `order`. */
bool rows_upload(row_source *rows, graft_device *device, const graft_train_params *order,
                 rows_step *step, void *user, graft_error *error);
/* Starts an epoch, counted from 0. */
bool rows_run(row_source *rows, int64_t epoch, graft_error *error);

#endif
