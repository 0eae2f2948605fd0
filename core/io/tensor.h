/* Arrays in files. */
#ifndef IO_TENSOR_H
#define IO_TENSOR_H

#include "io/file.h"

#include <graft/data.h>

typedef struct number_format {
    char kind; /* 'f' float, 'B' bfloat, 'i' signed, 'u' unsigned */
    int bytes;
    bool big_endian;
} number_format;

/* Bytes stay bytes; other integers become int32, and floats float32. */
graft_type number_type(number_format format);
/* An integer outside int32 is an error. */
bool numbers_convert(number_format format, const void *from, int64_t count, void *to,
                     graft_error *error);
/* The same from a file. */
bool numbers_take(reader *in, number_format format, int64_t count, void *to, graft_error *error);
/* Reads the values of a tensor whose shape is set, into memory for free(). */
bool numbers_read(reader *in, number_format format, graft_tensor *tensor, graft_error *error);

size_t tensor_bytes(const graft_tensor *tensor);
/* Element `index`, whatever the type. */
static inline double tensor_at(const graft_tensor *tensor, int64_t index)
{
    switch (tensor->type) {
    case GRAFT_UINT8: return ((const uint8_t *)tensor->values)[index];
    case GRAFT_INT32: return ((const int32_t *)tensor->values)[index];
    case GRAFT_UINT32: return ((const uint32_t *)tensor->values)[index];
    default: return (double)((const float *)tensor->values)[index];
    }
}
/* Gives the default type to a tensor from the user, and checks it. */
bool tensor_accept(const graft_tensor *given, graft_tensor *accepted, graft_error *error);
/* The index of the first value that is NaN or infinite, or -1. */
int64_t tensor_find_nonfinite(const graft_tensor *tensor);

/* Whether a file that begins so is IDX or .npy. */
bool tensor_recognise(const uint8_t *magic);
/* Reads either. The values are for free(). */
bool tensor_read(reader *in, graft_tensor *tensor, graft_error *error);

/* Each reader starts after the file's first four bytes. */
bool idx_read(reader *in, const uint8_t *magic, graft_tensor *tensor, graft_error *error);
bool npy_read(reader *in, const uint8_t *magic, graft_tensor *tensor, graft_error *error);

enum { NPY_HEADER_BYTES = 384 };
/* Fills `header` with what goes before the values in a .npy file. */
span npy_header(char *header, const graft_tensor *tensor);

typedef struct named_tensor {
    const char *name;
    graft_tensor tensor;
} named_tensor;

#endif
