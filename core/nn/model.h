/* The inside of a model. */
#ifndef NN_MODEL_H
#define NN_MODEL_H

#include "nn/network.h"

/* All that training or loading gives a model. Training works on a new one, and swaps it in only on
 * success. */
typedef struct model_state {
    arena memory;
    const call *calls;
    const char *graph;
    graft_model_info info;
    const loss_kind *loss;
    parameter_list parameters;
    bool undecided; /* it was imported, and has met no targets: its loss is a stand-in */
    bool activated; /* the last layer is an activation */
} model_state;

struct graft_model {
    arena memory;
    const char *layers;
    const char *graph; /* of an imported model: ONNX without the weights, in base64 */
    const call *calls;
    model_state *state; /* NULL until it is trained or loaded */
    void *resident;     /* what prediction keeps on a device, and how to free it */
    void (*evict)(void *resident);
    graft_samples_progress *progress;
    void *progress_user;
};

/* Sizes the layers for samples of this shape. The parameters have no values yet. */
model_state *state_create(const graft_model *model, graft_shape input, graft_error *error);
void state_free(model_state *state);
/* Gives every parameter zeroed host memory. */
bool state_allocate(model_state *state, graft_error *error);
/* Fills in what follows from the loss, the target columns, and a sample's count of labels, which is
 * 0 for regression. */
void state_settle(model_state *state, const loss_kind *loss, int64_t labels);
/* Allocates, and takes every parameter from a state_dict, which may hold nothing else but a
 * checkpoint's run. */
bool state_read(model_state *state, const safetensors *file, graft_error *error);
/* Frees what it keeps on a device. */
void model_evict(graft_model *model);
void model_adopt(graft_model *model, model_state *state);

/* A checkpoint is a model with this key in its metadata, and tensors whose names begin so. */
#define RUN_KEY "graft-run"
#define RUN_PREFIX "run."
/* `run` and the `extra` tensors are a checkpoint's; otherwise NULL. A state with no layers gives a
 * plain state_dict. */
bool state_save(const model_state *state, const json_t *run, const named_tensor *extra,
                size_t extra_count, const char *path, graft_error *error);
/* The JSON document in a model's metadata, under this key. NULL if memory runs out. */
#define METADATA_KEY "graft"
json_t *state_describe(const model_state *state);
/* Takes the loss, the classes and the preprocessing from such a document. */
bool state_interpret(model_state *state, json_t *description, graft_error *error);
graft_model *model_read(const safetensors *file, graft_error *error);

/* The arrays that follow the parameters': the scalings' vectors, each NULL unless it has several.
 */
enum { INPUT_OFFSETS, INPUT_RANGES, TARGET_OFFSETS, TARGET_RANGES, SCALING_ARRAYS };

static inline int state_array_count(const model_state *state)
{
    return state->parameters.count + SCALING_ARRAYS;
}

/* Each parameter's array holds the values of `source`, or zeros if that is NULL. */
graft_array **state_upload(const model_state *state, const model_state *source,
                           graft_device *device, graft_error *error);
void arrays_free(graft_array **arrays, int count);

typedef struct forward_pass {
    graft_node *outputs, *logits; /* [batch, outputs] */
    graft_node *numbers;          /* the outputs in the targets' units */
    graft_array *const *scalings;
} forward_pass;

/* From a batch of inputs that are not yet scaled. */
forward_pass state_forward(const model_state *state, network *net, graft_node *inputs);
/* One loss a sample, in the targets' units. */
graft_node *state_losses(const model_state *state, forward_pass pass, graft_node *targets);
/* The loss to minimise, on scaled targets. It is the same node if they have no scaling. */
graft_node *state_objective(const model_state *state, forward_pass pass, graft_node *targets);

#endif
