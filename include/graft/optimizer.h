/* Optimizers, as additions to a graph. */
#ifndef GRAFT_OPTIMIZER_H
#define GRAFT_OPTIMIZER_H

#include <graft/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_optimizer graft_optimizer;

/* "adam", "sgd(momentum=0.9)": names, arguments and defaults as in PyTorch. */
GRAFT_API graft_optimizer *graft_optimizer_parse(const char *description, graft_error *error);
GRAFT_API void graft_optimizer_free(graft_optimizer *optimizer);

/* Adds the assignments of one step to the gradient's graph, which also gets any error. `rate` is a
 * float32 scalar and `step` an int32 scalar that counts from 0. The optimizer keeps its state for
 * each array, so several programs can share it. */
GRAFT_API void graft_optimizer_update(graft_optimizer *optimizer, graft_array *weights,
                                      graft_node *gradient, graft_node *rate, graft_node *step);

#ifdef __cplusplus
}
#endif

#endif
