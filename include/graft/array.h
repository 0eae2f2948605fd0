/* NdArrays: typed, shaped storage on a device. */
#ifndef GRAFT_ARRAY_H
#define GRAFT_ARRAY_H

#include <graft/device.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_array graft_array;

/* GRAFT_SHAPE(2, 3) is the shape of a matrix; (graft_shape){0} that of a scalar. C only. */
#define GRAFT_SHAPE(...)                                                                           \
    ((graft_shape){(int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* How an array lies on the device. It changes speed only: the host always sees row-major order. */
typedef enum graft_layout {
    GRAFT_ROW_MAJOR,
    GRAFT_CHANNELS_LAST, /* axis 1 varies fastest: for pictures */
    GRAFT_OUTPUTS_LAST,  /* axis 0 varies fastest, then axis 1: for weights */
} graft_layout;

typedef struct graft_array_params {
    graft_shape shape;
    graft_type type; /* default GRAFT_FLOAT32 */
    graft_layout layout;
    const void *values; /* copied; default zeros */
} graft_array_params;

GRAFT_API graft_array *graft_array_create(graft_device *device, const graft_array_params *params,
                                          graft_error *error);
/* An array in the host's own device memory, as it is; `params` has no values. */
GRAFT_API graft_array *graft_array_wrap(graft_device *device, const graft_array_params *params,
                                        const graft_foreign *foreign, graft_error *error);
/* The storage goes once no graph or program uses it. */
GRAFT_API void graft_array_free(graft_array *array);

GRAFT_API graft_shape graft_array_shape(const graft_array *array);
GRAFT_API graft_type graft_array_type(const graft_array *array);

/* Both copy the whole array, whose size `bytes` must be, after the runs already started, and
 * return when the copy is done. */
GRAFT_API bool graft_array_write(graft_array *array, const void *values, size_t bytes,
                                 graft_error *error);
GRAFT_API bool graft_array_read(graft_array *array, void *values, size_t bytes, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
