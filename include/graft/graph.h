/* Graphs of array operations, and their gradients.
 *
 * A graph owns its nodes. An operation that fails returns NULL and leaves the first error in the
 * graph; one that is given NULL returns NULL. So build a whole formula and check once, with
 * graft_graph_check or graft_program_create. Operands broadcast as in NumPy, and a negative axis
 * counts from the end.
 */
#ifndef GRAFT_GRAPH_H
#define GRAFT_GRAPH_H

#include <graft/array.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_graph graft_graph;
typedef struct graft_node graft_node;

GRAFT_API graft_graph *graft_graph_create(graft_error *error);
GRAFT_API void graft_graph_free(graft_graph *graph);
/* False if any operation has failed. */
GRAFT_API bool graft_graph_check(const graft_graph *graph, graft_error *error);

/* A NULL node has rank 0 and type 0. */
GRAFT_API graft_shape graft_node_shape(const graft_node *node);
GRAFT_API graft_type graft_node_type(const graft_node *node);

/* Sources and results */

/* The array's value at the start of each run. */
GRAFT_API graft_node *graft_input(graft_graph *graph, graft_array *array);
/* Gives the array this value at the end of each run. Once per array; shapes and types match. */
GRAFT_API void graft_assign(graft_array *array, graft_node *value);
GRAFT_API graft_node *graft_constant(graft_graph *graph, graft_type type, double value);
/* 0, 1, 2, ... in row-major order, as int32. It takes no memory, nor do views of it. */
GRAFT_API graft_node *graft_range(graft_graph *graph, graft_shape shape);

/* Elementwise operations */

/* Any graft_op from GRAFT_OP_ADD to GRAFT_OP_TANH. Pass NULL for operands that it does not take. */
GRAFT_API graft_node *graft_apply(graft_op op, graft_node *a, graft_node *b, graft_node *c);
GRAFT_API graft_node *graft_add(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_subtract(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_multiply(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_divide(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_less(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_equal(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_select(graft_node *condition, graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_sqrt(graft_node *x);
GRAFT_API graft_node *graft_exp(graft_node *x);
GRAFT_API graft_node *graft_log(graft_node *x);
GRAFT_API graft_node *graft_tanh(graft_node *x);
GRAFT_API graft_node *graft_relu(graft_node *x);
GRAFT_API graft_node *graft_sigmoid(graft_node *x);
/* x * factor and x + term, in the type of x. */
GRAFT_API graft_node *graft_scale(graft_node *x, double factor);
GRAFT_API graft_node *graft_shift(graft_node *x, double term);
GRAFT_API graft_node *graft_cast(graft_node *x, graft_type type);
/* Word 0 to 3 of Philox4x32-10, as uint32, from 32-bit integer nodes. */
GRAFT_API graft_node *graft_philox(graft_node *const counter[4], graft_node *const key[2],
                                   int word);

/* Views: they copy nothing, but for a reshape that no strides can express */

GRAFT_API graft_node *graft_reshape(graft_node *x, graft_shape shape);
GRAFT_API graft_node *graft_transpose(graft_node *x, int axis_a, int axis_b);
GRAFT_API graft_node *graft_broadcast(graft_node *x, graft_shape shape);
/* Elements start, start + step, ... below stop. */
GRAFT_API graft_node *graft_slice(graft_node *x, int axis, int64_t start, int64_t stop,
                                  int64_t step);
/* result[..., i, ...] = x[..., indices[..., i, ...], ...]. The int32 indices have the rank of x
 * and are clamped to the axis; the other axes broadcast. */
GRAFT_API graft_node *graft_gather(graft_node *x, int axis, graft_node *indices);

/* Reductions and products, on float32 */

/* Bit i of `axes` reduces axis i, which stays with size 1. */
GRAFT_API graft_node *graft_reduce(graft_node *x, graft_reducer reducer, uint32_t axes);
GRAFT_API graft_node *graft_mean(graft_node *x, uint32_t axes);
GRAFT_API graft_node *graft_softmax(graft_node *x, int axis);
GRAFT_API graft_node *graft_matmul(graft_node *a, graft_node *b);

/* One entry per spatial axis. */
typedef struct graft_window_params {
    int size[GRAFT_WINDOW_RANK];     /* pooling only */
    int stride[GRAFT_WINDOW_RANK];   /* default 1 for convolution, the size for pooling */
    int pad[GRAFT_WINDOW_RANK];      /* on both sides */
    int dilation[GRAFT_WINDOW_RANK]; /* convolution only; default 1 */
    int groups;                      /* convolution only; default 1 */
    bool ceil;                       /* pooling only: keep a last, partial window */
} graft_window_params;

/* x is [batch, channels, 1 to 3 spatial axes]; filters are [outputs, channels / groups, ...]. */
GRAFT_API graft_node *graft_conv(graft_node *x, graft_node *filters,
                                 const graft_window_params *params);
GRAFT_API graft_node *graft_max_pool(graft_node *x, const graft_window_params *params);

/* Gradients */

/* Sets gradients[i] to the gradient of the sum of `loss` with respect to sources[i], or to NULL
 * on failure. */
GRAFT_API void graft_gradients(graft_node *loss, size_t count, graft_node *const *sources,
                               graft_node **gradients);
/* x, but treated as a constant by graft_gradients. */
GRAFT_API graft_node *graft_stop_gradient(graft_node *x);

#ifdef __cplusplus
}
#endif

#endif
