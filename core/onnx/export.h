/* A model's layers as ONNX. They are built as graph nodes, and those are translated, so a new layer
 * needs no code here; common layers are recognised, and written as their own operators. All of it
 * runs under arena_guard. */
#ifndef ONNX_EXPORT_H
#define ONNX_EXPORT_H

#include "nn/model.h"
#include "onnx/writer.h"

/* A value in the ONNX graph. It stands for a node if it has the node's elements in their order, or
 * broadcasts to it. */
typedef struct written {
    const char *name;
    graft_shape shape;
    bool boolean; /* where the node has an int32 0 or 1 */
} written;

/* A layer, as it was applied. */
typedef struct applied {
    const call *layer;
    const char *name;
    const graft_node *x, *y;
} applied;

typedef struct exporter {
    arena *memory;
    const graft_model *model;
    Onnx__GraphProto *graph;
    const char *prefix; /* of the names that are made up */
    int names;
    int64_t batch;       /* a prime that divides no other size, and so marks the batch axis */
    graft_array *arrays; /* one a parameter: shapes with no storage */
    written *parameters;
    written *nodes;       /* by id */
    const applied *layer; /* the one being written */
    graft_error error;
} exporter;

/* Appends a node, whose inputs end with NULL, and names its one output. */
Onnx__NodeProto *write_node(exporter *out, const char *type, const char *const *inputs);
#define WRITE(out, type, ...) write_node(out, type, (const char *const[]){__VA_ARGS__, NULL})
/* These give the value's name. Constants are nodes rather than initializers, so nothing trains
 * them. */
const char *write_constant(exporter *out, int element, graft_shape shape, span values);
const char *write_number(exporter *out, double number);
const char *write_list(exporter *out, const int64_t *values, int count);
const char *write_transpose(exporter *out, const char *x, int rank, int axis_a, int axis_b);
const char *write_reshape(exporter *out, written value, graft_shape shape);
const char *write_parameter(exporter *out, int index, graft_shape shape);
/* The node's elements, in any shape of the same count. */
const char *write_as(exporter *out, const graft_node *node, graft_shape shape);
/* `command` has the window; x and y have the axes that the operator is to have. */
Onnx__NodeProto *write_pool(exporter *out, const char *type, const graft_node *x,
                            const graft_node *command, graft_shape y);

/* Sets the layer's output among `nodes`, given that its input is set. */
void write_layer(exporter *out, const applied *layer);
/* The same, by translating its nodes. */
void write_nodes(exporter *out, const graft_node *y);

#endif
