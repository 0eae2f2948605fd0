/* Layers as graph builders. The same code sizes a model, trains it and runs it. */
#ifndef NN_NETWORK_H
#define NN_NETWORK_H

#include "graph/node.h"
#include "io/safetensors.h"
#include "nn/call.h"

#include <graft/model.h>

typedef struct parameter {
    named_tensor host;
    graft_layout layout;
    bool trained;   /* and not a statistic */
    double spread;  /* it starts uniform within this of 0, */
    double initial; /* or at this value if the spread is 0 */
} parameter;

typedef LIST(parameter) parameter_list;

/* The last word of a Philox counter tells the uses of one seed apart. */
enum { STREAM_WEIGHTS = 0, STREAM_SHUFFLE = 1, STREAM_FIRST_LAYER = 2 };

typedef struct network {
    graft_graph *graph;
    /* Without arrays this is a dry run, under arena_guard, that fills in the two lists. */
    graft_array *const *arrays;
    arena *memory;
    parameter_list parameters;
    LIST(graft_layer_info) layers;

    /* Set only for training: a uint32 [2] and an int32 scalar. */
    graft_node *seed, *step;
    graft_node *logits; /* the output, without a final softmax or sigmoid */

    const char *layer_name;
    bool blamed; /* the error already names the innermost layer */
    int parameter_count, stream_count;
} network;

extern const call_table layer_table;

typedef struct layer_kind {
    signature signature;
    graft_node *(*build)(network *net, const call *layer, graft_node *x);
    bool squashes; /* cross_entropy takes its input in its place */
} layer_kind;

/* Applies a layer list. Errors are left in the graph, and name the layer. */
graft_node *network_apply(network *net, const call *layers, graft_node *x);
/* The layer's next parameter. `array`, if not NULL, receives its array, or NULL in a dry run. */
graft_node *network_parameter(network *net, parameter wanted, graft_array **array);
/* Philox's first word, keyed by the seed, for the counter (a, b, c, stream). */
graft_node *random_bits(graft_node *seed, graft_node *a, graft_node *b, graft_node *c, int stream);

typedef struct loss_kind {
    const char *name;
    bool takes_logits;
    /* From [batch, outputs] and the targets, which are int32 [batch, 1] for classes, to [batch, 1].
     */
    graft_node *(*build)(graft_node *outputs, graft_node *targets);
} loss_kind;

/* Sets `loss` to NULL for "auto". */
bool loss_find(const char *name, const loss_kind **loss, graft_error *error);
const loss_kind *loss_default(bool classifies);

#endif
