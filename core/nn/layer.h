/* What the files of layers share. Names, defaults and starting weights follow PyTorch. */
#ifndef NN_LAYER_H
#define NN_LAYER_H

#include "nn/network.h"

#include <inttypes.h>

typedef enum layer_role {
    LAYER_COMPUTES,
    LAYER_ACTIVATES,
    LAYER_PASSES,   /* in a trained model, its outputs are its inputs */
    LAYER_IMPORTED, /* a whole model, which sets the network's logits and names its own faults */
} layer_role;

typedef struct layer_kind {
    signature signature;
    graft_node *(*build)(network *net, const call *layer, graft_node *x);
    layer_role role;
    /* Set for an imported model that takes integers: checks them on the host. */
    bool (*check_inputs)(const call *layer, const graft_tensor *inputs, graft_error *error);
} layer_kind;

extern const call_table activation_layers, dense_layers, noise_layers, normalising_layers,
    sequence_layers, shape_layers, window_layers;

/* Weights of [outputs, inputs, ...], and a bias. Both start within 1 / sqrt(fan_in) of 0. */
parameter weights_of(const char *name, graft_shape shape, double fan_in);
parameter bias_of(const char *name, int64_t count, double fan_in);
/* x, of [..., features], times the transposed weights, plus the bias if there is one. */
graft_node *affine(graft_node *x, graft_node *weights, graft_node *bias);
/* Shapes a vector so that it broadcasts along one axis of x. */
graft_node *along_axis(graft_node *vector, const graft_node *x, int axis);
/* Cuts [batch, count * units] into its gates. */
void split_gates(graft_node *x, int count, graft_node **gates);
/* Applies the layer's body, which must keep the shape. */
graft_node *branch(network *net, const call *layer, graft_node *x);
/* While training, zeroes each element with this chance and scales the rest up. */
graft_node *drop_elements(network *net, graft_node *x, double chance);

/* x less its mean over these axes, over its deviation. */
graft_node *node_standardised(graft_node *x, uint32_t axes, double epsilon);
/* Each channel by the running mean and variance; in training by the batch's, which their two arrays
 * then follow. */
graft_node *node_batch_standardised(network *net, graft_node *x, graft_node *mean,
                                    graft_node *variance, graft_array *const arrays[2],
                                    double epsilon, double momentum);

/* `value`, an elementwise function of x whose derivative is `slope`. */
graft_node *node_with_slope(graft_node *value, graft_node *x, graft_node *slope);
/* The softmax layer, along the last axis. */
graft_node *node_softmax(graft_node *x);
graft_node *node_softplus(graft_node *x);
/* The input of a softmax or a sigmoid, given its output; any other node as it is. */
graft_node *node_logits(graft_node *y);

#endif
