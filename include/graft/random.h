/* Streams of random numbers, made on the device. Their state stays there between calls.
 *
 * With S streams, value i of a draw is the next number of stream i mod S. Bits, uniforms and
 * Bernoulli values are the same on every backend; normals agree to float32 rounding.
 */
#ifndef GRAFT_RANDOM_H
#define GRAFT_RANDOM_H

#include <graft/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_random graft_random;

typedef enum graft_generator {
    /* Philox4x32-10, keyed by the seed. Number n of stream s is word n mod 4 for the counter
     * (n / 4 in two words, s, 0). Each draw starts at a whole block of four. */
    GRAFT_PHILOX,
    GRAFT_XORSHIFT128, /* Marsaglia's, with four words of state a stream */
} graft_generator;

typedef struct graft_random_params {
    graft_generator generator;
    uint64_t seed;
    /* Default 1 for Philox. A stream of xorshift128 is serial, so its default is 2^18. */
    int64_t streams;
    /* xorshift128 only, in place of the seed. No stream's words may all be zero. */
    const uint32_t *state;  /* x, y, z and w of each of the `streams` */
    const char *state_file; /* a table with those columns, and a row for each stream */
} graft_random_params;

/* `params` may be NULL. */
GRAFT_API graft_random *graft_random_create(graft_device *device, const graft_random_params *params,
                                            graft_error *error);
GRAFT_API void graft_random_free(graft_random *random);
GRAFT_API int64_t graft_random_streams(const graft_random *random);
/* Copies xorshift128's [streams, 4] words, whose size `bytes` must be, to go on from later. */
GRAFT_API bool graft_random_read_state(graft_random *random, uint32_t *state, size_t bytes,
                                       graft_error *error);

/* Each value takes one number of a stream. Bits are uint32, and the rest float32. */
typedef enum graft_distribution_kind {
    GRAFT_UNIFORM, /* in [0, 1): the top 24 bits over 2^24 */
    GRAFT_BITS,
    GRAFT_NORMAL,    /* standard, by the inverse of its distribution function; within 6.4 of 0 */
    GRAFT_BERNOULLI, /* 1 or 0 */
} graft_distribution_kind;

typedef struct graft_distribution {
    graft_distribution_kind kind;
    double chance; /* of a Bernoulli value's being 1 */
} graft_distribution;

/* Under 2^31 values that are new at each run of the program. Several draws in one graph follow each
 * other. The graph gets any error. Not for a scan's step. */
GRAFT_API graft_node *graft_random_draw(graft_random *random, graft_graph *graph,
                                        graft_distribution wanted, graft_shape shape);
/* Starts one draw into the array. The program and the array are kept for a like call. */
GRAFT_API bool graft_random_fill(graft_random *random, graft_array *array,
                                 graft_distribution wanted, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
