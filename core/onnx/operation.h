/* What the files of operators share. A function here that fails does not return. */
#ifndef ONNX_OPERATION_H
#define ONNX_OPERATION_H

#include "nn/layer.h"
#include "onnx/plan.h"

#include <math.h>

typedef struct operation {
    application *use;
    const onnx_step *step;
    graft_graph *graph;
    arena *memory;
    int opset;
    size_t input_count, output_count;
    bool *read; /* one an attribute: any that is left unread would be ignored, and so is refused */
    graft_node **outputs;
    int element;       /* of the outputs; at first, that of input 0 */
    int later_element; /* of the outputs after the first, if theirs differs */
} operation;

#define INPUT(index) (1u << (index))
#define INPUTS_FROM(index) (~0u << (index))

typedef enum operator_trait {
    MOVES = 1,       /* it only moves its inputs' elements */
    READS_SHAPE = 2, /* and none of the values */
    CLAMPS = 4,      /* a setting past int32 means the same as int32's limit */
} operator_trait;

typedef struct operator_kind {
    const char *name;
    /* Returns output 0, and sets any others. */
    graft_node *(*build)(operation *op);
    size_t required;    /* inputs */
    uint32_t settings;  /* the inputs that are read on the host */
    uint32_t untrained; /* the inputs that are never weights */
    operator_trait traits;
    /* What a `build` that serves several rows needs to know. */
    graft_node *(*unary)(graft_node *x);
    graft_node *(*binary)(graft_node *a, graft_node *b);
} operator_kind;

/* Each ends with an empty row. */
extern const operator_kind elementwise_operators[], index_operators[], norm_operators[],
    product_operators[], recurrent_operators[], reduce_operators[], resize_operators[],
    shape_operators[], window_operators[];

#define REFUSE(op, ...) application_refuse((op)->use, GRAFT_INVALID, __VA_ARGS__)
#define DECLINE(op, ...) application_refuse((op)->use, GRAFT_UNSUPPORTED, __VA_ARGS__)

typedef struct integers {
    int count;
    const int64_t *items; /* NULL if none were given */
} integers;

/* These two give NULL for an input that is absent. */
operand *op_operand(const operation *op, size_t index);
graft_node *op_input(operation *op, size_t index);
/* Whether anything reads this output. */
bool op_wants(const operation *op, size_t index);
/* Refuses a NULL node, whose graph has the reason. */
graft_node *op_sound(operation *op, graft_node *node);
graft_node *op_constant(operation *op, graft_type type, graft_shape shape, const void *values);

const Onnx__AttributeProto *node_attribute(const Onnx__NodeProto *node, const char *name);
/* NULL if the node has none of this name. It must have this type. */
const Onnx__AttributeProto *op_attribute(operation *op, const char *name,
                                         Onnx__AttributeProto__AttributeType type);
#define ATTRIBUTE(type) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##type
int op_whole(operation *op, const char *name, int fallback);
double op_number(operation *op, const char *name, double fallback);
/* The index of a string attribute among the words, of which the first is the default. */
int op_choose(operation *op, const char *name, const char *const *words, size_t count);
#define OP_CHOICE(op, name, ...)                                                                   \
    op_choose(op, name, (const char *const[]){__VA_ARGS__},                                        \
              LENGTH(((const char *const[]){__VA_ARGS__})))

/* Settings have moved from attributes to inputs over the opsets, so these take either: the
 * attribute if `name` is not NULL and the node has it, else the input unless `index` is ABSENT. */
integers op_integers(operation *op, const char *name, int index);
/* The same, but there must be `count`; without any, each is `fallback`. */
integers op_exactly(operation *op, const char *name, int index, int count, int64_t fallback);
double op_scalar(operation *op, const char *name, int index, double fallback);
/* An input's values on the host, or NULL if it is absent. */
const graft_tensor *op_setting(operation *op, size_t index);

/* Resolves a negative axis. */
int op_axis(operation *op, int64_t axis, int rank);
/* A list of distinct axes, as bits. */
uint32_t op_axes(operation *op, integers axes, int rank);
graft_shape op_shape(operation *op, integers sizes);
void op_append(operation *op, graft_shape *shape, int64_t size);
/* The product of the sizes from `first` up to `end`. */
int64_t shape_span(graft_shape shape, int first, int end);

/* Applies one of Graft's layers that have no weights, written as in a layer list. */
graft_node *op_layer(operation *op, const char *layer, const double *arguments, size_t count,
                     graft_node *x);
/* Elements `positions[i]` along an axis. */
graft_node *op_take(operation *op, graft_node *x, int axis, const int32_t *positions,
                    int64_t count);
graft_node *op_reverse(graft_node *x, int axis);
/* As graft_pad, but a negative width crops. */
graft_node *op_pad(graft_node *x, int axis, int64_t before, int64_t after, double value);

static inline graft_node *as_float(graft_node *x)
{
    return graft_cast(x, GRAFT_FLOAT32);
}

static inline graft_node *node_and(graft_node *a, graft_node *b)
{
    return graft_apply(GRAFT_OP_AND, a, b, NULL);
}

static inline graft_node *node_is(graft_node *x, double value)
{
    return graft_equal(x, node_like(x, value));
}

static inline graft_node *node_below(graft_node *x, double value)
{
    return graft_less(x, node_like(x, value));
}

static inline graft_node *node_reciprocal(graft_node *x)
{
    return graft_divide(node_like(x, 1), x);
}

static inline graft_node *node_square(graft_node *x)
{
    return graft_multiply(x, x);
}

#endif
