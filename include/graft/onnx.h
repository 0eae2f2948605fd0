/* ONNX graphs as nodes, with any number of inputs and outputs.
 *
 * To predict with, train or write a model of one input, graft_model_load and graft_model_export are
 * enough. Every floating-point type becomes float32, and every integer type, and bool, int32.
 */
#ifndef GRAFT_ONNX_H
#define GRAFT_ONNX_H

#include <graft/graph.h>
#include <graft/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Writes the model, with its preprocessing and a free batch axis, as ONNX. An existing file is
 * replaced whole or not at all. */
GRAFT_API bool graft_model_export(const graft_model *model, const char *path, graft_error *error);

/* An imported model may leave more axes free than the batch, and is loaded with likely sizes for
 * them. This gives it those of the data's samples; any other model is left as it is. */
GRAFT_API bool graft_model_fit_inputs(graft_model *model, const graft_data *data,
                                      graft_error *error);

typedef struct graft_onnx graft_onnx;

/* Reads the model and any weights beside it. If operators are missing, the error lists them all. */
GRAFT_API graft_onnx *graft_onnx_load(const char *path, graft_error *error);
GRAFT_API void graft_onnx_free(graft_onnx *onnx);

typedef struct graft_onnx_port {
    const char *name;
    graft_type type;   /* 0 if the file does not say */
    graft_shape shape; /* a size, or the rank, is -1 where the file leaves it free */
    bool on_host;      /* an input that decides a shape or a setting, and so needs `values` */
} graft_onnx_port;

typedef struct graft_onnx_info {
    int opset;
    size_t input_count, output_count;
    const graft_onnx_port *inputs, *outputs;
} graft_onnx_info;

/* The result belongs to the model. */
GRAFT_API const graft_onnx_info *graft_onnx_describe(const graft_onnx *onnx);

/* One of the two. Values are built into the graph, as constants. */
typedef struct graft_onnx_input {
    graft_node *node;
    const graft_tensor *values;
} graft_onnx_input;

/* Adds the model to the graph, which then owns a copy of the weights on the device. Takes an input
 * and gives an output for each port. On failure the outputs are NULL and the graph has the error.
 */
GRAFT_API void graft_onnx_apply(const graft_onnx *onnx, graft_device *device, graft_graph *graph,
                                const graft_onnx_input *inputs, graft_node **outputs);

/* Reads a serialised TensorProto, such as a test set's input_0.pb. The values are for free(). */
GRAFT_API bool graft_onnx_tensor_load(const char *path, graft_tensor *tensor, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
