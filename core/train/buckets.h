/* The values that ranks sum at every step. A bucket is one array on the device and one message. */
#ifndef TRAIN_BUCKETS_H
#define TRAIN_BUCKETS_H

#include "graph/node.h"
#include "train/team.h"

typedef struct buckets buckets;

/* Room for a loss, and for values with the shape and the layout of each of these float32 arrays,
 * which it borrows. */
buckets *buckets_create(graft_device *device, int count, graft_array *const *models,
                        graft_error *error);
void buckets_free(buckets *all);
uint64_t buckets_bytes(const buckets *all);

/* In the graph that makes the values, and in the one that uses their sums. */
void buckets_fill(const buckets *all, graft_node *loss, graft_node *const *values);
graft_node *buckets_take(const buckets *all, graft_graph *graph, int index);

/* After the first of those has run: waits for it, and gives this rank's loss. */
bool buckets_open(buckets *all, float *loss, graft_error *error);
/* After that and a meeting. A copy that fails does not keep this rank from the sums. */
bool buckets_sum(buckets *all, team *group, graft_error *error);

#endif
