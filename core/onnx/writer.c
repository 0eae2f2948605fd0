#include "onnx/writer.h"

#include "onnx/operation.h"

void *field_own(arena *memory, void *pointers, size_t count)
{
    void **owned = ARENA_NEW(memory, void *, 2 * count + 4);
    return count ? memcpy(owned, pointers, count * sizeof(void *)) : owned;
}

Onnx__AttributeProto *attribute_set(arena *memory, Onnx__NodeProto *node, const char *name,
                                    Onnx__AttributeProto__AttributeType type)
{
    Onnx__AttributeProto *attribute = (Onnx__AttributeProto *)node_attribute(node, name);
    if (!attribute) {
        attribute = ARENA_NEW(memory, Onnx__AttributeProto, 1);
        FIELD_OWN(memory, node, attribute);
        FIELD_ADD(memory, node, attribute, attribute);
    }
    onnx__attribute_proto__init(attribute);
    attribute->name = (char *)name;
    attribute->has_type = true;
    attribute->type = type;
    return attribute;
}

void attribute_whole(arena *memory, Onnx__NodeProto *node, const char *name, int64_t value)
{
    Onnx__AttributeProto *attribute = attribute_set(memory, node, name, ATTRIBUTE(INT));
    attribute->has_i = true;
    attribute->i = value;
}

void attribute_number(arena *memory, Onnx__NodeProto *node, const char *name, double value)
{
    Onnx__AttributeProto *attribute = attribute_set(memory, node, name, ATTRIBUTE(FLOAT));
    attribute->has_f = true;
    attribute->f = (float)value;
}

void attribute_list(arena *memory, Onnx__NodeProto *node, const char *name, const int64_t *values,
                    int count)
{
    Onnx__AttributeProto *attribute = attribute_set(memory, node, name, ATTRIBUTE(INTS));
    attribute->n_ints = (size_t)count;
    attribute->ints = arena_copy(memory, values, attribute->n_ints * sizeof *values);
}

Onnx__TensorProto *initializer_add(arena *memory, Onnx__GraphProto *graph, const char *name,
                                   int element, graft_shape shape, span values)
{
    Onnx__TensorProto *tensor = MESSAGE_NEW(memory, tensor_proto);
    tensor->name = (char *)name;
    tensor_encode(memory, tensor, element, shape, values);
    FIELD_ADD(memory, graph, initializer, tensor);
    return tensor;
}

void dimension_set(Onnx__TensorShapeProto *shape, int axis, int64_t size)
{
    Onnx__TensorShapeProto__Dimension *dimension = shape->dim[axis];
    onnx__tensor_shape_proto__dimension__init(dimension);
    if (size >= 0) {
        dimension->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        dimension->dim_value = size;
    } else if (!axis) {
        dimension->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        dimension->dim_param = "batch";
    }
}

void port_declare(arena *memory, Onnx__ValueInfoProto *port, int element, graft_shape shape)
{
    Onnx__TypeProto__Tensor *tensor = MESSAGE_NEW(memory, type_proto__tensor);
    tensor->has_elem_type = true;
    tensor->elem_type = element;
    tensor->shape = MESSAGE_NEW(memory, tensor_shape_proto);
    for (int axis = 0; axis < shape.rank; axis++) {
        FIELD_ADD(memory, tensor->shape, dim, MESSAGE_NEW(memory, tensor_shape_proto__dimension));
        dimension_set(tensor->shape, axis, shape.sizes[axis]);
    }
    port->type = MESSAGE_NEW(memory, type_proto);
    port->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    port->type->tensor_type = tensor;
}
