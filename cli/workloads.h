/* The networks of `graft bench train`, and made-up data for them. */
#ifndef CLI_WORKLOADS_H
#define CLI_WORKLOADS_H

#include <graft/graft.h>

typedef struct workload {
    const char *name;
    graft_shape batch; /* the batch size, then a sample's shape */
    const char *layers, *loss, *optimizer;
    double lr;
} workload;

/* NULL after the last. */
const workload *workload_at(size_t index);
/* Random float32 samples in [0, 1), with random labels from 0 to 9. */
graft_data *workload_data(const workload *chosen, graft_error *error);

#endif
