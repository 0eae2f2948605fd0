/* Brings batches to the step. The samples lie on the device: all of them, or a chunk at a time. */
#ifndef TRAIN_FEED_H
#define TRAIN_FEED_H

#include "train/samples.h"
#include "train/team.h"

#include <graft/program.h>
#include <graft/train.h>

typedef struct feed {
    const samples *all;
    selection training;
    uint64_t seed;
    bool shuffles;
    /* When the samples are streamed, how many a chunk covers, else 0. Only this rank's share of
     * each of its batches goes to the device. */
    int64_t chunk;
    int64_t batch;
    dealer rule;

    graft_array *inputs, *targets;
    graft_array *order, *cursor; /* a batch is the samples order[cursor], order[cursor + 1], ... */
    int32_t *host_order;
    bool ordered;
    int64_t position;           /* where feed_run starts, in the epoch's order */
    graft_program *programs[2]; /* that take from it, set by the owner; the second may be NULL */
} feed;

/* `chunk` is 0, or a multiple of the batch. Free it even after a failure. */
bool feed_create(feed *source, graft_device *device, const samples *all, selection training,
                 const graft_train_params *params, int64_t chunk, graft_error *error);
/* The same, for one rank's share of each batch. */
bool feed_create_shared(feed *source, graft_device *device, const samples *all, selection training,
                        const graft_train_params *params, dealer rule, int64_t chunk,
                        graft_error *error);
void feed_free(feed *source);

/* Adds the taking of the next batch, or a share of it, to a step's graph. */
void feed_take(const feed *source, graft_graph *graph, int64_t batch, graft_node **inputs,
               graft_node **targets);
/* Goes to a sample of an epoch, both counted from 0. */
bool feed_seek(feed *source, int64_t epoch, int64_t position, graft_error *error);
/* Runs the steps that take the samples up to `end`, which are now on the device. */
typedef bool feed_consumer(void *user, int64_t end, graft_error *error);
/* Offers the samples from the place sought up to `end`: at once, or chunk by chunk. */
bool feed_run(feed *source, int64_t end, feed_consumer *consume, void *user, graft_error *error);

/* Fills `order` with a permutation that depends on the seed and the round alone. */
void shuffle(int32_t *order, int64_t count, uint64_t seed, uint32_t round);

#endif
