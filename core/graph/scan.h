/* How values enter and leave a loop's body. All four ways are views, so the compiler keeps their
 * sources in memory and fuses nothing across the edge. */
#ifndef GRAPH_SCAN_H
#define GRAPH_SCAN_H

#include "graph/node.h"

/* In the body: an outside value; this step's item of a sequence; a state, over its start. */
extern const node_kind enter_kind, item_kind, state_kind;
/* They store a state's next value over its start (input 1 is the state), and a value at each step.
 */
extern const node_kind carry_kind, record_kind;

/* Settles a draft's loop and era, and brings its inputs into that loop. */
bool loop_admit(graft_node *draft);

/* NULL, with the error recorded, if a loop is open already. */
graph_loop *loop_open(graft_graph *graph, int64_t length, bool reversed);
void loop_close(graft_graph *graph);
/* These three build in the open loop. A carry's result is the state after the last step. */
graft_node *loop_item(graft_node *sequence);
graft_node *loop_state(graft_node *initial);
graft_node *loop_carry(graft_node *state, graft_node *next);
/* The values that a node has in each step of a loop, which may be closed. */
graft_node *loop_history(const graph_loop *loop, graft_node *node);

/* Makes a view move on by `stride` elements for each place in the loop's sequences. */
void loop_step_view(const graph_loop *loop, int64_t stride, graft_view *view);

#endif
