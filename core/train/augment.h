/* Random changes to each picture of a batch, as part of the step's graph. */
#ifndef TRAIN_AUGMENT_H
#define TRAIN_AUGMENT_H

#include "nn/network.h"

extern const call_table augment_table;

/* `batch` is [samples, values], with samples of the shape [..., height, width]. `list` may be
 * NULL. Errors are left in the graph. */
graft_node *augment_apply(const network *net, const call *list, graft_shape sample,
                          graft_node *batch);

#endif
