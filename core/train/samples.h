/* Data as a model takes it: columns matched, gaps filled, and categories and classes numbered. */
#ifndef TRAIN_SAMPLES_H
#define TRAIN_SAMPLES_H

#include "data/data.h"
#include "nn/model.h"

/* Both tensors are [count, width], and are borrowed from the data where it needs no change. */
typedef struct samples {
    int64_t count;
    graft_tensor inputs, targets;
    void *own_inputs, *own_targets;
} samples;

/* Some of the samples: `rows`, or with that NULL the first `count`. */
typedef struct selection {
    const int32_t *rows;
    int64_t count;
} selection;

static inline int64_t selected(selection some, int64_t index)
{
    return some.rows ? some.rows[index] : index;
}

/* These check the data against the model, which warns through the device's log. Free the samples
 * even after a failure. */
bool samples_encode_inputs(samples *out, const model_state *state, const graft_data *data,
                           const graft_device *device, graft_error *error);
bool samples_encode_targets(samples *out, const model_state *state, const graft_data *data,
                            graft_error *error);
bool samples_copy(samples *out, const samples *all, selection some, graft_error *error);
/* Borrows `count` samples, from `first` on. */
samples samples_part(const samples *all, int64_t first, int64_t count);
uint32_t samples_checksum(const samples *set);
void samples_free(samples *set);

/* Copies the selected rows of a [count, width] tensor. */
void rows_copy(void *to, const graft_tensor *from, selection some);
/* Says that the targets and the outputs differ. Always false. */
bool fail_targets(const data_part *targets, graft_shape output, graft_error *error);

#endif
