/* Adding to ONNX's messages. All of it runs under arena_guard. */
#ifndef ONNX_WRITER_H
#define ONNX_WRITER_H

#include "onnx/wire.h"

/* Copies a list of pointers that was read, so that FIELD_ADD can append to it. */
#define FIELD_OWN(memory, message, field)                                                          \
    ((message)->field = field_own(memory, (message)->field, (message)->n_##field))
void *field_own(arena *memory, void *pointers, size_t count);

/* Replaces any attribute of this name. */
Onnx__AttributeProto *attribute_set(arena *memory, Onnx__NodeProto *node, const char *name,
                                    Onnx__AttributeProto__AttributeType type);
void attribute_whole(arena *memory, Onnx__NodeProto *node, const char *name, int64_t value);
void attribute_number(arena *memory, Onnx__NodeProto *node, const char *name, double value);
void attribute_list(arena *memory, Onnx__NodeProto *node, const char *name, const int64_t *values,
                    int count);

/* The graph's list of initializers must be owned. */
Onnx__TensorProto *initializer_add(arena *memory, Onnx__GraphProto *graph, const char *name,
                                   int element, graft_shape shape, span values);

/* A size under 0 is free; on axis 0 it is named "batch". */
void dimension_set(Onnx__TensorShapeProto *shape, int axis, int64_t size);
void port_declare(arena *memory, Onnx__ValueInfoProto *port, int element, graft_shape shape);

#endif
