/* Data sets in host memory: samples and, optionally, their targets. */
#ifndef GRAFT_DATA_H
#define GRAFT_DATA_H

#include <graft/array.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_data graft_data;

/* Row-major values in host memory. */
typedef struct graft_tensor {
    graft_shape shape;
    graft_type type; /* default GRAFT_FLOAT32 */
    const void *values;
} graft_tensor;

/* IDX or .npy files, plain or gzipped, whose first axis counts the samples. */
typedef struct graft_data_params {
    const char *inputs;
    const char *targets; /* may be NULL for prediction */
} graft_data_params;

/* Both refuse counts that differ and values that are not finite. */
GRAFT_API graft_data *graft_data_load(const graft_data_params *params, graft_error *error);
/* Copies the values. `targets` may be NULL; class indices need an integer type. */
GRAFT_API graft_data *graft_data_create(const graft_tensor *inputs, const graft_tensor *targets,
                                        graft_error *error);
GRAFT_API void graft_data_free(graft_data *data);

/* Owned by the data set. The targets are NULL when it has none. */
GRAFT_API const graft_tensor *graft_data_inputs(const graft_data *data);
GRAFT_API const graft_tensor *graft_data_targets(const graft_data *data);

/* Writes a .npy file. An existing file is replaced whole or not at all. */
GRAFT_API bool graft_tensor_save(const graft_tensor *tensor, const char *path, graft_error *error);
/* Writes any bytes in the same way. */
GRAFT_API bool graft_file_save(const char *path, const void *bytes, size_t size,
                               graft_error *error);
/* Tells early whether saving to `path` can work, and whether it would destroy one of `sources`,
 * whose entries may be NULL. */
GRAFT_API bool graft_file_check_output(const char *path, const char *const *sources, size_t count,
                                       graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
