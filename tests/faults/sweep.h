/* Runs a piece of work again and again, with a fault at each of its device calls in turn. */
#ifndef TESTS_FAULTS_SWEEP_H
#define TESTS_FAULTS_SWEEP_H

#include "plugins/failing.h"
#include "support.h"

typedef struct scenario {
    /* Passes each result to record(). On failure `last_error` has the cause. */
    bool (*work)(graft_device *device);
    /* If set, looks at what a failure left. The device is a sound one. */
    void (*aftermath)(graft_device *device);
    uint64_t memory;
    bool lanes;
} scenario;

/* Whatever the fault, the work either gives the bits that it gives without one, or fails with that
 * cause. It ends, and leaves nothing on the device.
 * $GRAFT_FAULTS_PLUGIN names the plugin to wrap, in place of reference. */
void sweep(const scenario *plan);

void record(const void *values, size_t bytes);
/* Of the weights that "dense" layers and "batch_norm" have at the list's first four places. */
void record_model(const graft_model *model);
/* Of all that was recorded since the last call. */
uint64_t take_digest(void);
/* The digest of the work without a fault. */
extern uint64_t sound_digest;

#endif
