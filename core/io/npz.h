/* NumPy's .npz: a zip archive of .npy files. */
#ifndef IO_NPZ_H
#define IO_NPZ_H

#include "io/tensor.h"

typedef struct npz {
    const char *path;
    void *zip;
    reader whole; /* for the arrays that are not compressed */
    arena memory;
    const char **names; /* without ".npy" */
    struct npz_place *places;
    size_t count;
} npz;

bool npz_recognise(const uint8_t *magic);
/* Reads the names. Close it even after a failure. */
bool npz_open(npz *file, const char *path, graft_error *error);
void npz_close(npz *file);
/* The values are for free(). */
bool npz_read(npz *file, size_t index, graft_tensor *tensor, graft_error *error);

bool npz_save(const char *path, const named_tensor *tensors, size_t count, graft_error *error);

#endif
