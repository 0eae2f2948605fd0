/* The inside of a graph. */
#ifndef GRAPH_NODE_H
#define GRAPH_NODE_H

#include "base/arena.h"
#include "base/shape.h"
#include "base/words.h"

#include <graft/graph.h>

typedef enum node_role {
    NODE_INPUT,    /* an array */
    NODE_CONSTANT, /* one value, in any shape */
    NODE_RANGE,
    NODE_VIEW,     /* other strides over inputs[0] */
    NODE_SCALAR,   /* attributes.op on inputs of its own shape */
    NODE_IDENTITY, /* inputs[0] again: a copy, an assignment, or a change of gradient rule */
    NODE_GATHER,   /* inputs: the source, the indices */
    NODE_JOIN,     /* the array that its piece, inputs[0], and the join before it are stored in */
    NODE_COMMAND,  /* result attributes.slot of attributes.opcode */
} node_role;

/* What an operation is. Its definition stands beside the function that builds its nodes. */
typedef struct node_kind {
    const char *name;
    node_role role;
    /* The gradient for one input, given the node's own. NULL when none flows. */
    graft_node *(*gradient)(graft_node *node, int input, graft_node *upstream);
    /* Views only: turns a view of the input into one of the node; false if strides cannot. */
    bool (*view)(const graft_node *node, graft_view *view);
    bool stores; /* an identity that exists to put its value somewhere */
} node_kind;

/* A scan. Its body is the nodes that depend on its items and states; they lie in the same graph. */
typedef struct graph_loop {
    int64_t length;
    bool reversed;
    int number;                       /* from 1, in the order of creation */
    int first, end;                   /* the ids of the nodes made while it was open */
    const struct graph_loop *replays; /* the loop whose gradient it computes, or NULL */
} graph_loop;

/* Hashed and compared as bytes, so it has no padding. */
typedef struct node_attributes {
    graft_array *array; /* read or assigned */
    graph_loop *loop;   /* that this node leads into or out of */
    int64_t start, step;
    int32_t axis, other_axis;
    graft_op op;
    graft_opcode opcode;
    graft_reducer reducer;
    int32_t slot;
    uint32_t bits;
    graft_window window;
} node_attributes;

struct graft_node {
    graft_graph *graph;
    const node_kind *kind;
    graft_type type;
    graft_shape shape;
    int input_count;
    graft_node *inputs[GRAFT_MAX_TERM_INPUTS];
    node_attributes attributes;

    int id;           /* greater than its inputs' */
    graph_loop *loop; /* whose body it is in, or NULL */
    int era; /* twice its loop's number; outside one, 1 more than that of the last loop it needs */
    graft_node *partner; /* of a state's start: its carry */
    const char *label;
    graft_node *next_in_bucket;
};

struct graft_graph {
    arena memory;
    graft_error error;
    const char *label; /* given to new nodes, to name their commands */
    graft_node **nodes;
    graft_node **buckets;
    int count, capacity;
    graph_loop *open; /* the loop being built */
    int loop_count;
};

extern const node_kind assign_kind, broadcast_kind, reshape_kind, transpose_kind, relu_kind,
    not_negative_kind, either_kind;

/* An identity's later inputs exist only for its gradient. */
static inline int operand_count(const graft_node *node)
{
    return node->kind->role == NODE_IDENTITY ? 1 : node->input_count;
}

/* Returns the equal node if the graph has one, else a copy of the draft. The graph is that of the
 * inputs unless the draft names it. */
graft_node *node_add(graft_node draft);
/* For state that changes twice in one graph, as a shared layer's statistics do: an array's value
 * after the assignments so far, and an assignment that replaces those. */
graft_node *node_latest(graft_graph *graph, graft_array *array);
void node_reassign(graft_array *array, graft_node *value);
/* Records the graph's first error, and returns NULL. */
graft_node *graph_fail(graft_graph *graph, const char *format, ...) PRINTF(2);
graft_node *graph_fail_memory(graft_graph *graph);
/* Resolves a negative axis. False, with the error recorded, if there is no such axis. */
bool node_axis(const graft_node *node, const char *operation, int *axis);
bool node_is_float(const graft_node *node, const char *operation);

graft_node *node_filled(graft_graph *graph, graft_type type, graft_shape shape, double value);
/* A constant of the same type and shape. */
graft_node *node_like(const graft_node *node, double value);
graft_node *node_copy(graft_node *x);
/* x, with the promise that none of it is negative. */
graft_node *node_not_negative(graft_node *x);
/* x, with the gradient rule of `kind`, which sees `source` as input 1. */
graft_node *node_with_rule(const node_kind *kind, graft_node *x, graft_node *source);
graft_node *node_with_rule_of_two(const node_kind *kind, graft_node *x, graft_node *a,
                                  graft_node *b);
/* The rule that hands input 0 the gradient as it is, and the others none. */
graft_node *to_first_input(graft_node *node, int input, graft_node *upstream);

/* `plain`, but for the compiler, which tries the equal `quick` first: a command that plugins may
 * refuse, or a join. */
graft_node *node_either(graft_node *plain, graft_node *quick);
/* x, from `start` on along the axis, and `rest` everywhere else. The gradient of `rest` is right
 * only outside that stretch. */
graft_node *node_placed(graft_node *x, int axis, int64_t start, graft_node *rest);
/* Zeros of this shape, with each value added where its index points along the axis. */
graft_node *node_scatter(graft_node *values, int axis, graft_node *indices, graft_shape shape);

/* x where the int32 condition is as wanted, else 0. */
graft_node *node_only_where(graft_node *condition, bool wanted, graft_node *x);
graft_node *node_one_minus(graft_node *x);
graft_node *node_squared(graft_node *x);
graft_node *node_clamp(graft_node *x, double lowest, double highest);
graft_node *node_is_positive(graft_node *x);

/* A view of x; of a constant, that constant. */
graft_node *node_view(const node_kind *kind, graft_node *x, graft_shape shape,
                      node_attributes attributes);
/* The shape with size 1 everywhere but along one axis. */
graft_shape line_shape(graft_shape shape, int axis);
/* 0, 1, 2, ... along one axis of the shape. */
graft_node *node_positions(graft_graph *graph, graft_shape shape, int axis);
/* The shape that both broadcast to. */
bool shape_join(graft_shape a, graft_shape b, graft_shape *joined);
/* Sums over the axes along which `shape` was broadcast. */
graft_node *node_sum_to(graft_node *x, graft_shape shape);

/* The node below a chain of views, and the chain applied to a view of that node. */
const graft_node *view_source(const graft_node *node);
bool view_follow(const graft_node *node, graft_view *view);
/* Whether a node only adds or drops axes of size 1. */
bool view_is_trivial(const graft_node *node);

const char *op_name(graft_op op);

#endif
