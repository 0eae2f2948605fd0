/* The inside of a model. */
#ifndef NN_MODEL_H
#define NN_MODEL_H

#include "nn/network.h"

/* All that training or loading gives a model. Training works on a new one, and swaps it in only on
 * success. */
typedef struct model_state {
    arena memory;
    const call *calls;
    graft_model_info info;
    const loss_kind *loss;
    parameter_list parameters;
} model_state;

struct graft_model {
    arena memory;
    const char *layers;
    const call *calls;
    model_state *state; /* NULL until it is trained or loaded */
    void *resident;     /* what prediction keeps on a device, and how to free it */
    void (*evict)(void *resident);
};

/* Sizes the layers for samples of this shape. The parameters have no values yet. */
model_state *state_create(const graft_model *model, graft_shape input, graft_error *error);
void state_free(model_state *state);
/* Gives every parameter zeroed host memory. */
bool state_allocate(model_state *state, graft_error *error);
/* Allocates, and takes every parameter from a state_dict, which may hold nothing else. */
bool state_read(model_state *state, const safetensors *file, graft_error *error);
void model_adopt(graft_model *model, model_state *state);

/* An array for each parameter, holding the values of `source`, or zeros if that is NULL. */
graft_array **state_upload(const model_state *state, const model_state *source,
                           graft_device *device, graft_error *error);
void arrays_free(graft_array **arrays, int count);

typedef struct forward_pass {
    graft_node *outputs, *logits; /* [batch, outputs] */
} forward_pass;

/* From a batch of raw inputs. */
forward_pass state_forward(const model_state *state, network *net, graft_node *inputs);
/* One loss a sample, from a batch of raw targets. */
graft_node *state_losses(const model_state *state, forward_pass pass, graft_node *targets);

#endif
