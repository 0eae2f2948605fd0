/* Layers as graph builders. The same code sizes a model, trains it and runs it. */
#ifndef NN_NETWORK_H
#define NN_NETWORK_H

#include "graph/node.h"
#include "io/safetensors.h"
#include "nn/call.h"

#include <graft/model.h>

typedef enum distribution {
    DRAW_UNIFORM,   /* within `spread` of `initial` */
    DRAW_NORMAL,    /* around `initial`, with `spread` as the deviation */
    DRAW_BERNOULLI, /* 1 with the chance `spread`, else 0 */
} distribution;

typedef struct parameter {
    named_tensor host;
    graft_layout layout;
    bool trained; /* and not a statistic or a mask */
    double spread, initial;
    distribution draw;
    /* An initialiser draws the weights, which have fans, and the biases of their layers. */
    double fan_in, fan_out;
    bool is_bias;
    bool frozen;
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
    int64_t first_sample;      /* the place in the whole batch at which this rank's share begins */
    int64_t sample_count;      /* of that share; 0 for a whole batch */
    const graft_node *checked; /* inputs that have passed layers_check_indices, or NULL */
    graft_node *logits;        /* the output, without a final softmax or sigmoid */
    bool activated;            /* the output is an activation's */
    bool replays;              /* a pass that was run before: it changes no statistic or state */
    /* If set, gives a recurrent layer's starting state, and in `keep` the array for its last. */
    graft_node *(*recall)(struct network *net, const char *name, graft_shape shape,
                          graft_array **keep);
    /* If set, hears of each layer once it is built. */
    void (*observe)(struct network *net, const call *layer, const char *name, graft_node *x,
                    graft_node *y);

    const graft_node *input; /* no layer looks behind it: the caller may want its gradient */
    const char *layer_name;
    bool blamed;  /* the error already names the innermost layer */
    bool signals; /* a conv1d came before, so [channels, length] is no picture */
    int parameter_count, stream_count;
} network;

extern const call_table layer_table;

/* Applies a layer list. Errors are left in the graph, and name the layer. */
graft_node *network_apply(network *net, const call *layers, graft_node *x);
/* The layer's next parameter. `array`, if not NULL, receives its array, or NULL in a dry run. */
graft_node *network_parameter(network *net, parameter wanted, graft_array **array);
/* Philox's first word, keyed by the seed, for the counter (a, b, c, stream). */
graft_node *random_bits(graft_node *seed, graft_node *a, graft_node *b, graft_node *c, int stream);
/* Positions along an axis of samples, as places in the whole batch. */
graft_node *network_places(const network *net, graft_node *positions);
/* Whether such bits fall within this chance, as int32. */
graft_node *random_event(graft_node *bits, double chance);

/* Whether the list starts with an embedding, whose inputs must not be scaled. */
bool layers_take_indices(const call *layers);
/* If it does, checks that the inputs, on the host, are rows of its table. */
bool layers_check_indices(const call *layers, const graft_tensor *inputs, graft_error *error);

/* Parameters */

bool initializer_check(const char *initializer, graft_error *error);
/* Writes the starting values, the same on every backend. `initializer` may be NULL. */
bool parameters_initialise(const parameter *parameters, graft_array *const *arrays, int count,
                           const char *initializer, uint64_t seed, graft_error *error);
/* Freezes the layers and parameters that `names` lists, as in "0, 2.weight", and thaws the rest. */
bool parameters_freeze(parameter *parameters, int count, const char *names, graft_error *error);

/* Losses */

typedef struct loss_kind {
    const char *name; /* with any arguments */
    bool takes_logits;
    bool binary; /* each output is a logit of its own */
    /* From [rows, width] and the targets, which are int32 [rows, 1] for classes, to [rows, 1]. */
    graft_node *(*formula)(graft_node *outputs, graft_node *targets, double argument);
    double argument;
} loss_kind;

extern const call_table loss_table;

/* Sets `loss`, which lives in `memory`, to NULL for "auto". */
bool loss_parse(arena *memory, const char *description, const loss_kind **loss, graft_error *error);
const loss_kind *loss_default(bool classifies);
/* One loss a sample, [batch, 1], from outputs of [batch, steps * width]. The targets are float32 in
 * that shape, or int32 [batch, steps]: classes, or at a width of 1 plain numbers. */
graft_node *loss_apply(const loss_kind *loss, graft_node *outputs, graft_node *targets);

#endif
