/* Several runs of a graph as one scan, for steps so small that starting them is their whole cost.
 */
#ifndef GRAPH_REPEAT_H
#define GRAPH_REPEAT_H

#include "graph/node.h"

/* How many runs are worth joining: a power of two up to 32, which depends on the graph alone. */
int64_t graph_best_repeat(const graft_graph *graph);
/* A graph whose one run does what `count` runs of this one do, to float32 rounding. It borrows the
 * labels. Only for a graph whose best repeat is over 1. Errors are left in it, unless it is NULL.
 */
graft_graph *graph_repeat(const graft_graph *graph, int64_t count, graft_error *error);

#endif
