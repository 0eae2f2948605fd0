/* Modules: layers with their weights on a device, for a training loop of your own. */
#ifndef GRAFT_MODULE_H
#define GRAFT_MODULE_H

#include <graft/optimizer.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_module graft_module;

typedef struct graft_module_params {
    const char *layers; /* may be NULL for a module made of branches alone */
    graft_shape input;  /* of one sample; later ones may differ where no weight depends on it */
    const char *initializer; /* "he", "uniform(-0.5, 0.5)"; default: as PyTorch's layers start */
    uint64_t seed;           /* of the weights and of dropout; give each module its own */
    bool stateful;           /* lstm and gru start where their last call ended */

    const char *optimizer;      /* default "adam" */
    graft_optimizer_rule *rule; /* in place of `optimizer` */
    void *rule_user;
    double lr; /* default 0.001 */
    const char *schedule;
    int64_t epoch_steps, total_steps; /* these three and `clip` as in graft_step_params */
    double clip;
} graft_module_params;

GRAFT_API graft_module *graft_module_create(graft_device *device, const graft_module_params *params,
                                            graft_error *error);
GRAFT_API void graft_module_free(graft_module *module);

typedef enum graft_mode {
    GRAFT_INFERENCE,
    GRAFT_TRAINING, /* dropout drops, and batch_norm uses the batch and updates its statistics */
} graft_mode;

/* One call at a time
 *
 * Each call replays a program that was compiled the first time its shapes came. The array that it
 * returns belongs to the module, and lasts until the module's next forward pass. */

/* x is [batch, ...], of any type. It is used in place: free it at will, but a backward pass fails
 * if it was written to meanwhile. Results have its layout. */
GRAFT_API graft_array *graft_module_forward(graft_module *module, graft_array *x, graft_mode mode,
                                            graft_error *error);
/* Given the gradient of the last forward pass's output, adds to the weights' gradients and returns
 * that of its input. It keeps no activations, and computes them again. */
GRAFT_API graft_array *graft_module_backward(graft_module *module, graft_array *upstream,
                                             graft_error *error);
/* The same from graft_loss. `value`, if not NULL, receives the loss. */
GRAFT_API graft_array *graft_module_backward_loss(graft_module *module, const char *loss,
                                                  graft_array *targets, double *value,
                                                  graft_error *error);
/* Takes one step of the optimizer, and zeroes the gradients. */
GRAFT_API bool graft_module_step(graft_module *module, graft_error *error);

/* In a graph of your own, which gets any error
 *
 * This is the fast way: the whole step is one program. Layers that are applied twice share their
 * weights. */

GRAFT_API graft_node *graft_module_apply(graft_module *module, graft_node *x, graft_mode mode);
/* Applies a further list of layers. A name's first use makes its weights: "name.0.weight", ... */
GRAFT_API graft_node *graft_module_branch(graft_module *module, const char *name,
                                          const char *layers, graft_node *x, graft_mode mode);
/* Adds one step of the optimizer, down the gradients of the sum of `loss`, for the layers that were
 * applied in its graph. */
GRAFT_API void graft_module_minimize(graft_module *module, graft_node *loss);
/* Assigns those gradients to the module's arrays instead, for reading or for graft_module_step. */
GRAFT_API void graft_module_store_gradients(graft_module *module, graft_node *loss);

/* Contents
 *
 * The arrays belong to the module until it is moved or freed. Read them, write them, or use them
 * in a graph. */

/* The names of the weights, statistics and masks, as in a state_dict; NULL after the last. */
GRAFT_API const char *graft_module_name(const graft_module *module, size_t index);
GRAFT_API graft_array *graft_module_parameter(graft_module *module, const char *name,
                                              graft_error *error);
GRAFT_API graft_array *graft_module_gradient(graft_module *module, const char *name,
                                             graft_error *error);
/* A stateful layer's "0.h" or "0.c", of [batch, units]. Each batch size has its own. */
GRAFT_API graft_array *graft_module_state(graft_module *module, const char *name, int64_t batch,
                                          graft_error *error);
/* Zeroes all such states, for the start of new sequences. */
GRAFT_API bool graft_module_reset(graft_module *module, graft_error *error);

/* Leaves these layers and weights, as in "0, 2.bias", out of later steps and of graphs built from
 * now on, and thaws the rest. */
GRAFT_API bool graft_module_freeze(graft_module *module, const char *names, graft_error *error);
/* Replaces `lr`, also in programs that exist. */
GRAFT_API bool graft_module_set_rate(graft_module *module, double lr, graft_error *error);

/* A state_dict, in safetensors unless the name ends in .npz. Loading also takes a saved model's
 * weights, and changes nothing if the file does not fit. */
GRAFT_API bool graft_module_save(graft_module *module, const char *path, graft_error *error);
GRAFT_API bool graft_module_load(graft_module *module, const char *path, graft_error *error);
/* Takes the weights, the gradients and every state along. Your own programs must be built anew. */
GRAFT_API bool graft_module_move(graft_module *module, graft_device *device, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
