/* Brings batches to the step. The samples lie on the device: all of them, or a chunk at a time. */
#ifndef TRAIN_FEED_H
#define TRAIN_FEED_H

#include "train/samples.h"

#include <graft/program.h>
#include <graft/train.h>

typedef struct feed {
    const samples *all;
    selection training;
    uint64_t seed;
    bool shuffles;
    int64_t chunk; /* samples on the device when they are streamed, else 0 */

    graft_array *inputs, *targets;
    graft_array *order, *cursor; /* a batch is the samples order[cursor], order[cursor + 1], ... */
    int32_t *host_order;
    bool ordered;
    int64_t position; /* of the next sample, in the epoch's order */
    void *staging;
} feed;

/* `chunk` is 0, or a multiple of the batch. Free it even after a failure. */
bool feed_create(feed *source, graft_device *device, const samples *all, selection training,
                 const graft_train_params *params, int64_t chunk, graft_error *error);
void feed_free(feed *source);

/* Adds the taking of the next batch to a step's graph. */
void feed_take(const feed *source, graft_graph *graph, int64_t batch, graft_node **inputs,
               graft_node **targets);
/* Goes to a sample of an epoch, both counted from 0. */
bool feed_seek(feed *source, int64_t epoch, int64_t position, graft_error *error);
/* Starts `steps` runs of a program that takes `batch` samples a run. */
bool feed_run(feed *source, graft_program *program, int64_t batch, int64_t steps,
              graft_error *error);

/* Fills `order` with a permutation that depends on the seed and the round alone. */
void shuffle(int32_t *order, int64_t count, uint64_t seed, uint32_t round);

#endif
