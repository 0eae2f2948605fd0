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

/* Any graft_op from GRAFT_OP_ADD to GRAFT_OP_ROUND, with NULL for operands that it lacks. */
GRAFT_API graft_node *graft_apply(graft_op op, graft_node *a, graft_node *b, graft_node *c);
GRAFT_API graft_node *graft_add(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_subtract(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_multiply(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_divide(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_minimum(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_maximum(graft_node *a, graft_node *b);
/* As C's pow, but for an a of -0 or minus infinity. Unless b is a small constant, the error is that
 * of exp(b * log |a|). */
GRAFT_API graft_node *graft_pow(graft_node *a, graft_node *b);
/* Comparisons give an int32 0 or 1. */
GRAFT_API graft_node *graft_less_equal(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_less(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_equal(graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_select(graft_node *condition, graft_node *a, graft_node *b);
GRAFT_API graft_node *graft_sqrt(graft_node *x);
GRAFT_API graft_node *graft_exp(graft_node *x);
GRAFT_API graft_node *graft_log(graft_node *x);
GRAFT_API graft_node *graft_tanh(graft_node *x);
GRAFT_API graft_node *graft_negate(graft_node *x);
GRAFT_API graft_node *graft_abs(graft_node *x);
GRAFT_API graft_node *graft_sign(graft_node *x);
GRAFT_API graft_node *graft_floor(graft_node *x);
GRAFT_API graft_node *graft_ceil(graft_node *x);
GRAFT_API graft_node *graft_round(graft_node *x); /* halves go to the even neighbour */
GRAFT_API graft_node *graft_expm1(graft_node *x);
GRAFT_API graft_node *graft_log1p(graft_node *x);
GRAFT_API graft_node *graft_erf(graft_node *x);
GRAFT_API graft_node *graft_sin(graft_node *x);
GRAFT_API graft_node *graft_cos(graft_node *x);
GRAFT_API graft_node *graft_tan(graft_node *x);
GRAFT_API graft_node *graft_asin(graft_node *x);
GRAFT_API graft_node *graft_acos(graft_node *x);
GRAFT_API graft_node *graft_atan(graft_node *x);
GRAFT_API graft_node *graft_sinh(graft_node *x);
GRAFT_API graft_node *graft_cosh(graft_node *x);
GRAFT_API graft_node *graft_asinh(graft_node *x);
GRAFT_API graft_node *graft_acosh(graft_node *x);
GRAFT_API graft_node *graft_atanh(graft_node *x);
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
/* Axis i of the result is axis axes[i] of x. NULL reverses the axes. */
GRAFT_API graft_node *graft_permute(graft_node *x, const int *axes);
GRAFT_API graft_node *graft_broadcast(graft_node *x, graft_shape shape);
/* Elements start, start + step, ... below stop. */
GRAFT_API graft_node *graft_slice(graft_node *x, int axis, int64_t start, int64_t stop,
                                  int64_t step);
/* Slices of these sizes, or of equal sizes if that is NULL, which must cover the axis. */
GRAFT_API void graft_split(graft_node *x, int axis, size_t count, const int64_t *sizes,
                           graft_node **parts);

/* Rearranging */

GRAFT_API graft_node *graft_concat(size_t count, graft_node *const *parts, int axis);
GRAFT_API graft_node *graft_pad(graft_node *x, int axis, int64_t before, int64_t after,
                                double value);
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
    int size[GRAFT_WINDOW_RANK];       /* pooling only */
    int stride[GRAFT_WINDOW_RANK];     /* default 1 for convolution, the size for pooling */
    int pad[GRAFT_WINDOW_RANK];        /* on both sides */
    int dilation[GRAFT_WINDOW_RANK];   /* convolution only; default 1 */
    int groups;                        /* convolution only; default 1 */
    bool ceil;                         /* pooling only: keep a last, partial window */
    bool without_pad;                  /* average pooling only: the padding does not count */
    int output_pad[GRAFT_WINDOW_RANK]; /* deconvolution only: added on the far side */
} graft_window_params;

/* x is [batch, channels, 1 to 3 spatial axes]; filters are [outputs, channels / groups, ...]. */
GRAFT_API graft_node *graft_conv(graft_node *x, graft_node *filters,
                                 const graft_window_params *params);
/* A transposed convolution. Its filters are [channels, outputs / groups, ...]. */
GRAFT_API graft_node *graft_deconv(graft_node *x, graft_node *filters,
                                   const graft_window_params *params);
GRAFT_API graft_node *graft_max_pool(graft_node *x, const graft_window_params *params);
GRAFT_API graft_node *graft_avg_pool(graft_node *x, const graft_window_params *params);

/* Fourier transforms */

/* Two float32 nodes that broadcast together. On the way in, a NULL imaginary part is zero. */
typedef struct graft_complex {
    graft_node *real, *imaginary;
} graft_complex;

/* As NumPy's fft and ifft, for any length up to 2^22. Lengths with no prime factor above 7 are
 * several times faster than the rest. */
GRAFT_API graft_complex graft_fft(graft_complex x, int axis);
GRAFT_API graft_complex graft_ifft(graft_complex x, int axis);

/* Loops */

typedef struct graft_scan_params {
    size_t state_count, sequence_count;
    graft_node *const *initial;   /* the states before the first step */
    graft_node *const *sequences; /* axis 0 counts the steps */
    int64_t steps;                /* default: the sequences' length */
    bool reverse;                 /* takes the items, and fills the histories, from the end */
    /* Called once, to set each next state, of unchanged shape and type, from the states and the
     * sequences' items. It may use any other node of the graph, but not scan, assign or draw. */
    void (*step)(void *user, graft_node *const *states, graft_node *const *items,
                 graft_node **next);
    void *user;
} graft_scan_params;

/* Gives each state after the last step, and after every step along a new first axis. Either list
 * may be NULL; what nothing uses costs nothing. */
GRAFT_API void graft_scan(const graft_scan_params *params, graft_node **last, graft_node **history);

/* Gradients */

/* Sets gradients[i] to the gradient of the sum of `loss` with respect to sources[i], or to NULL
 * on failure. A source is any float32 node but a constant. Equal formulas are one node, and so are
 * x and an operation that leaves it as it is. */
GRAFT_API void graft_gradients(graft_node *loss, size_t count, graft_node *const *sources,
                               graft_node **gradients);
/* x, but treated as a constant by graft_gradients. */
GRAFT_API graft_node *graft_stop_gradient(graft_node *x);

#ifdef __cplusplus
}
#endif

#endif
