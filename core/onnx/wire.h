/* ONNX's messages: their bytes, and the tensors in them. All of it runs under arena_guard. */
#ifndef ONNX_WIRE_H
#define ONNX_WIRE_H

#include "io/tensor.h"

#include <onnx.pb-c.h>

enum { MOST_MESSAGE_BYTES = INT32_MAX }; /* protobuf's own limit */

typedef enum element_type {
    ELEMENT_FLOAT = 1,
    ELEMENT_INT64 = 7,
    ELEMENT_BOOL = 9,
} element_type;

/* These give a message of the descriptor's type, which lives in `memory`. */
void *message_unpack(arena *memory, const ProtobufCMessageDescriptor *type, span bytes,
                     graft_error *error);
void *message_read(arena *memory, const ProtobufCMessageDescriptor *type, const char *path,
                   graft_error *error);
bool message_pack(arena *memory, const void *message, span *bytes, graft_error *error);

/* The same in base64, for the metadata of a model's file. */
const char *message_to_text(arena *memory, const void *message, graft_error *error);
void *message_from_text(arena *memory, const ProtobufCMessageDescriptor *type, const char *base64,
                        graft_error *error);

/* A message with no fields set. */
void *message_new(arena *memory, const ProtobufCMessageDescriptor *type);
#define MESSAGE_NEW(memory, type) message_new(memory, &onnx__##type##__descriptor)
/* Appends to a repeated field, which must be empty or made by this alone. */
#define FIELD_ADD(memory, message, field, ...)                                                     \
    ((message)->field = arena_grow(memory, (message)->field, (int)(message)->n_##field,            \
                                   sizeof(__typeof__(*(message)->field))),                         \
     (message)->field[(message)->n_##field] = (__VA_ARGS__), (message)->n_##field++)

/* A tensor on the host, as float32 or int32. */
typedef struct host_tensor {
    graft_tensor tensor;
    int element;  /* its type in the file */
    bool clamped; /* an integer did not fit, which is harmless only in the bounds of a slice */
} host_tensor;

/* False for strings, complex numbers and those narrower than a byte or a half. */
bool element_format(int element, number_format *format, graft_error *error);
/* 0 if it is not supported. */
graft_type element_storage(int element);

/* Sets all but the values. */
bool tensor_describe(const Onnx__TensorProto *stored, host_tensor *out, graft_error *error);
/* External values must lie in the folder of `path`, which may be NULL to forbid them. They become
 * the message's own. */
bool tensor_decode(arena *memory, Onnx__TensorProto *stored, const char *path, host_tensor *out,
                   graft_error *error);
/* Makes `stored` refer to these values, of this element type, and to nothing else. */
void tensor_encode(arena *memory, Onnx__TensorProto *stored, int element, graft_shape shape,
                   span values);

#endif
