/* An ONNX graph with its names resolved and its operators found. */
#ifndef ONNX_PLAN_H
#define ONNX_PLAN_H

#include "nn/network.h"
#include "onnx/wire.h"

#include <graft/onnx.h>

enum { ABSENT = -1 };

typedef enum value_role {
    VALUE_COMPUTED,
    VALUE_CONSTANT,
    VALUE_WEIGHTS,
    VALUE_BUFFER, /* kept with the weights but not trained: a statistic, or a large constant */
} value_role;

typedef struct onnx_value {
    const char *name;
    value_role role;
    Onnx__TensorProto *stored;
    host_tensor host; /* of an input, the element type alone */
    graft_layout layout;
    int uses;
    bool on_host;   /* it decides a shape or a setting */
    bool untrained; /* some operator takes it as a fixed number */
    bool statistic;
} onnx_value;

typedef struct onnx_step {
    Onnx__NodeProto *node;
    const struct operator_kind *kind;
    int *inputs, *outputs;      /* values, or ABSENT */
    struct onnx_body *branches; /* of an If: then, and else */
} onnx_step;

typedef struct onnx_body {
    LIST(onnx_step) steps;
    LIST(int) outputs;
} onnx_body;

typedef struct onnx_plan {
    Onnx__ModelProto *model;
    graft_onnx_info info;
    LIST(onnx_value) values;
    LIST(int) inputs;
    LIST(Onnx__ValueInfoProto *) declared_inputs;
    onnx_body body;
} onnx_plan;

/* Under arena_guard. `path` is where the model came from; if it is NULL, the model is one whose
 * weights were taken out, and they have no values. */
onnx_plan *plan_create(arena *memory, Onnx__ModelProto *model, const char *path,
                       graft_error *error);

static inline bool value_is_parameter(const onnx_value *value)
{
    return value->role >= VALUE_WEIGHTS;
}

const char *step_name(const onnx_step *step);

/* A value while the graph is being built. It has a node, or host values, or both. */
typedef struct operand {
    host_tensor host;
    graft_node *node;
    graft_array *array; /* of a statistic that training updates */
    bool listed;        /* a row of the model's layers counts these weights */
} operand;

/* One building of a plan's nodes. */
typedef struct application {
    const onnx_plan *plan;
    arena *memory;
    graft_graph *graph;
    graft_device *device; /* NULL when the nodes will never run */
    network *net;         /* set for a graft_model, whose mode replaces the file's */
    operand *operands;    /* one a value */
    /* Called after each step, if set. */
    void (*watch)(struct application *use, const onnx_step *step);
    /* If set, may change the shape that a Reshape asks for. */
    void (*reshape)(struct application *use, const onnx_step *step, graft_shape *shape);

    const onnx_step *step;
    graft_graph *folding; /* where a step on host values is built */
    LIST(const void *) known;
} application;

/* Calls `work` with the operands of constants set. False if it or anything below it refused, and
 * the graph then has the error. */
bool application_guard(application *use, bool (*work)(void *use));
/* These are for `work`, and do not return after a failure. */
void application_feed(application *use, size_t port, graft_onnx_input input);
void application_run(application *use);
graft_node *application_result(application *use, size_t port);
void application_refuse(application *use, graft_status status, const char *format, ...) PRINTF(3)
    __attribute__((noreturn));

/* Host values as a node of either graph. */
graft_node *application_constant(application *use, graft_graph *graph, const graft_tensor *tensor,
                                 graft_layout layout);
/* A node that equals no other and has no values. */
graft_node *stand_in(graft_graph *graph, graft_type type, graft_shape shape, int number);
bool is_stand_in(const graft_node *node);

enum { MOST_FOLDED = 4096 };
/* The values of a node of `use->folding`; NULL if it is too large, or not plain arithmetic. */
const void *fold_node(application *use, const graft_node *node);

#endif
