/* Small ONNX files, written field by field so that the tests share no code with the reader. */
#ifndef TESTS_ONNX_FILES_H
#define TESTS_ONNX_FILES_H

#include "support.h"

typedef struct bytes {
    const char *data;
    size_t size;
} bytes;

enum { FLOAT = 1, INT64 = 7, FLOAT16 = 10, FREE = -1 };

bytes join(size_t count, const bytes *parts);
#define JOIN(...) join(LENGTH(((bytes[]){__VA_ARGS__})), (bytes[]){__VA_ARGS__})
bytes number_field(int field, int64_t value);
bytes bytes_field(int field, bytes content);
bytes text_field(int field, const char *content);

/* These give fields of a graph. */

/* "Conv x w > y pads=1,1, group=2 epsilon=0.1": a comma makes a list, and a point a float. */
bytes node(const char *words);
bytes node_with(const char *words, bytes attributes);
/* `values` is the fields that hold them. */
bytes tensor(const char *name, int element, graft_shape shape, bytes values);
/* NULL gives seeded random values. */
bytes floats(const char *name, graft_shape shape, const float *values);
bytes integers(const char *name, graft_shape shape, const int64_t *values);
#define LIST_OF(name, ...)                                                                         \
    integers(name, GRAFT_SHAPE(LENGTH(((int64_t[]){__VA_ARGS__}))), (int64_t[]){__VA_ARGS__})
bytes input(const char *name, int element, graft_shape shape);
bytes output(const char *name);

void write_model(const char *path, int opset, bytes graph);
/* Writes it as m.onnx, and loads that; NULL if it is refused. */
graft_model *try_model(bytes graph);
graft_data *random_data(graft_shape shape);
/* Within float32's rounding of the largest. */
void assert_same_values(const float *actual, const float *expected, int64_t count);

#endif
