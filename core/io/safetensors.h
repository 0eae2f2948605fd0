/* safetensors: a length, a JSON header of names, types, shapes and offsets, then the values. */
#ifndef IO_SAFETENSORS_H
#define IO_SAFETENSORS_H

#include "io/tensor.h"

#include <jansson.h>

typedef struct safetensors {
    const char *path;
    json_t *header;   /* tensors by name */
    json_t *metadata; /* strings by name, or NULL */
    /* Small tensors are read together. Large ones go from a plain file straight to their place. */
    char *values;
    reader in;
} safetensors;

/* Checks the header against the file; a .npz is taken as one with no metadata. Close it even after
 * a failure. */
bool safetensors_open(safetensors *file, const char *path, graft_error *error);
void safetensors_close(safetensors *file);
/* Copies a tensor's values, which must have this shape and convert to this type. With NULL for
 * `values`, it only checks that. */
bool safetensors_take(const safetensors *file, const char *name, graft_shape shape, graft_type type,
                      void *values, graft_error *error);

/* int32 is saved as int64, as PyTorch's counters are. */
bool safetensors_save(const char *path, const named_tensor *tensors, size_t count, json_t *metadata,
                      graft_error *error);

/* A shape as a JSON array of sizes. */
json_t *shape_to_json(graft_shape shape);
bool shape_from_json(const json_t *sizes, graft_shape *shape);

#endif
