/* Learning without targets: Hebbian neurons, and restricted Boltzmann machines.
 *
 * Both take each sample as a flat row, with bytes divided by 255, and keep the data on the device.
 * A table must hold only numbers. */
#ifndef GRAFT_LEARN_H
#define GRAFT_LEARN_H

#include <graft/model.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_oja graft_oja;

/* For each sample x in order, neuron i computes y[i] = w[i] . x, and then */
typedef enum graft_hebbian_rule {
    GRAFT_OJA,    /* w[i] += lr y[i] (x - y[i] w[i]): each finds the first principal component */
    GRAFT_SANGER, /* the same with the sum of y[j] w[j] for j <= i: neuron i finds component i */
} graft_hebbian_rule;

typedef struct graft_oja_params {
    int64_t neurons; /* default: the rows of `init`, or 1 */
    graft_hebbian_rule rule;
    double lr;                /* default 0.1 over the largest squared norm of a sample */
    bool no_center;           /* leave the samples' mean in them */
    const graft_tensor *init; /* [neurons, length]; default random unit vectors */
    int64_t patch;            /* the samples are squares of this side, drawn from the pictures */
    int64_t patches;          /* how many; default 50,000 */
    uint64_t seed;            /* of the weights and the patches */
} graft_oja_params;

typedef struct graft_oja_info {
    int64_t samples;
    graft_shape sample; /* before it is flattened */
    double lr;
} graft_oja_info;

/* The data may be freed afterwards. `params` may be NULL. */
GRAFT_API graft_oja *graft_oja_create(graft_device *device, const graft_data *data,
                                      const graft_oja_params *params, graft_error *error);
GRAFT_API void graft_oja_free(graft_oja *oja);
GRAFT_API graft_oja_info graft_oja_describe(const graft_oja *oja);
/* Starts this many passes over the samples, and may return before they end. */
GRAFT_API bool graft_oja_train(graft_oja *oja, int64_t epochs, graft_error *error);
/* Waits, and gives float32 [neurons, length], which lasts until the next call. Fails with
 * GRAFT_DIVERGED if the rate was too large. */
GRAFT_API const graft_tensor *graft_oja_weights(graft_oja *oja, graft_error *error);

typedef struct graft_rbm_params {
    int64_t hidden;
    int64_t gibbs_steps; /* the k of CD-k; default 1 */
    double lr;           /* default 0.1 */
    int64_t batch;       /* default 64 */
    int64_t epochs;      /* default 10 */
    uint64_t seed;
    /* Called after each epoch, from 1, with the mean squared error of a value's reconstruction.
     * Returning false cancels. */
    bool (*progress)(void *user, int64_t epoch, double reconstruction_error);
    void *progress_user;
} graft_rbm_params;

/* Trains binary units on values from 0 to 1, by contrastive divergence. The result, for
 * graft_model_free, is "flatten dense(H) sigmoid dense(V) sigmoid", which reconstructs its input.
 * "1.weight" holds the filters, and "3.weight" their transpose. */
GRAFT_API graft_model *graft_rbm_train(graft_device *device, const graft_data *data,
                                       const graft_rbm_params *params, graft_error *error);

/* Draws each row of the [count, length] filters as a tile in the shape of `sample`, stretched from
 * black to white, and saves the grid as graft_picture_save does. */
GRAFT_API bool graft_filters_save(const graft_tensor *filters, graft_shape sample, const char *path,
                                  graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
