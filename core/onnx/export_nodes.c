/* Graph nodes as ONNX's operators. Integers are written as int64. */
#include "onnx/export.h"

#include "onnx/operation.h"
#include "plugin/device.h"

static written translate(exporter *out, const graft_node *node);

Onnx__NodeProto *write_node(exporter *out, const char *type, const char *const *inputs)
{
    Onnx__NodeProto *node = MESSAGE_NEW(out->memory, node_proto);
    node->op_type = (char *)type;
    node->name = arena_format(out->memory, "%s/%s_%d", out->prefix, type, out->names++);
    for (; *inputs; inputs++)
        FIELD_ADD(out->memory, node, input, (char *)*inputs);
    FIELD_ADD(out->memory, node, output, node->name);
    FIELD_ADD(out->memory, out->graph, node, node);
    return node;
}

const char *write_constant(exporter *out, int element, graft_shape shape, span values)
{
    Onnx__NodeProto *node = WRITE(out, "Constant", NULL);
    Onnx__TensorProto *tensor = MESSAGE_NEW(out->memory, tensor_proto);
    values.data = arena_copy(out->memory, values.data, values.bytes);
    tensor_encode(out->memory, tensor, element, shape, values);
    attribute_set(out->memory, node, "value", ATTRIBUTE(TENSOR))->t = tensor;
    return node->name;
}

const char *write_number(exporter *out, double number)
{
    return write_constant(out, ELEMENT_FLOAT, (graft_shape){0},
                          (span){&(float){(float)number}, sizeof(float)});
}

static const char *write_integers(exporter *out, graft_shape shape, const int64_t *values)
{
    return write_constant(out, ELEMENT_INT64, shape,
                          (span){values, (size_t)graft_shape_count(&shape) * sizeof *values});
}

const char *write_list(exporter *out, const int64_t *values, int count)
{
    return write_integers(out, GRAFT_SHAPE(count), values);
}

const char *write_transpose(exporter *out, const char *x, int rank, int axis_a, int axis_b)
{
    int64_t order[GRAFT_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    swap_at(order, axis_a, axis_b);
    Onnx__NodeProto *node = WRITE(out, "Transpose", x);
    attribute_list(out->memory, node, "perm", order, rank);
    return node->name;
}

static written inexpressible(exporter *out, const graft_node *node)
{
    if (!out->error.status)
        error_set(&out->error, GRAFT_UNSUPPORTED, "layer %s, %s: ONNX cannot express its \"%s\"",
                  out->layer->name, out->layer->layer->text, node->kind->name);
    return (written){"", node->shape};
}

static bool has_batch(const exporter *out, int64_t size)
{
    return size % out->batch == 0;
}

const char *write_reshape(exporter *out, written value, graft_shape shape)
{
    if (shape_equal(value.shape, shape))
        return value.name;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = has_batch(out, shape.sizes[axis]) ? -1 : shape.sizes[axis];
    return WRITE(out, "Reshape", value.name, write_list(out, shape.sizes, shape.rank))->name;
}

const char *write_parameter(exporter *out, int index, graft_shape shape)
{
    const named_tensor *host = &out->model->state->parameters.items[index].host;
    written *own = &out->parameters[index];
    if (!own->name) {
        *own = (written){host->name, host->tensor.shape};
        initializer_add(out->memory, out->graph, host->name, ELEMENT_FLOAT, own->shape,
                        (span){host->tensor.values, tensor_bytes(&host->tensor)});
    }
    return write_reshape(out, *own, shape);
}

static const char *cast_to(exporter *out, const char *x, int element)
{
    Onnx__NodeProto *node = WRITE(out, "Cast", x);
    attribute_whole(out->memory, node, "to", element);
    return node->name;
}

static const char *expanded(exporter *out, const char *x, graft_shape shape)
{
    const char *sizes[GRAFT_MAX_RANK + 1] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        const bool varies = has_batch(out, shape.sizes[axis]);
        sizes[axis] = write_list(out, &(int64_t){shape.sizes[axis] / (varies ? out->batch : 1)}, 1);
        if (!varies)
            continue;
        Onnx__NodeProto *batch = WRITE(out, "Shape", out->graph->input[0]->name);
        attribute_whole(out->memory, batch, "end", 1);
        sizes[axis] = WRITE(out, "Mul", batch->name, sizes[axis])->name;
    }
    Onnx__NodeProto *joined = write_node(out, "Concat", sizes);
    attribute_whole(out->memory, joined, "axis", 0);
    return WRITE(out, "Expand", x, joined->name)->name;
}

static bool only_reshapes(const graft_node *node)
{
    const node_attributes *own = &node->attributes;
    return node->kind->role == NODE_VIEW && !own->other_axis && !own->step && !own->loop &&
           graft_shape_count(&node->shape) == graft_shape_count(&node->inputs[0]->shape);
}

static const graft_node *unshaped(const exporter *out, const graft_node *node)
{
    while (!out->nodes[node->id].name && only_reshapes(node))
        node = node->inputs[0];
    return node;
}

static written lookup(exporter *out, const graft_node *node)
{
    if (!out->nodes[node->id].name)
        out->nodes[node->id] = translate(out, node);
    return out->nodes[node->id];
}

const char *write_as(exporter *out, const graft_node *node, graft_shape shape)
{
    node = unshaped(out, node);
    written value = lookup(out, node);
    if (value.boolean)
        value.name = cast_to(out, value.name, ELEMENT_INT64);
    if (graft_shape_count(&value.shape) != graft_shape_count(&node->shape))
        value = (written){expanded(out, value.name, node->shape), node->shape};
    return write_reshape(out, value, shape);
}

static const char *exact(exporter *out, const graft_node *node)
{
    return write_as(out, node, node->shape);
}

/* A value that broadcasts to the node. */
static written loose(exporter *out, const graft_node *node, bool boolean)
{
    written value = lookup(out, node);
    if (graft_shape_count(&value.shape) == graft_shape_count(&node->shape))
        value = (written){write_reshape(out, value, node->shape), node->shape, value.boolean};
    if (value.boolean != boolean)
        value.name = cast_to(out, value.name, boolean ? ELEMENT_BOOL : ELEMENT_INT64);
    value.boolean = boolean;
    return value;
}

/* Windows */

/* The last spatial axes, of the three that a command has. */
static graft_shape with_rank(graft_shape shape, int rank)
{
    memmove(shape.sizes + 2, shape.sizes + 2 + shape.rank - rank,
            (size_t)(rank - 2) * sizeof(int64_t));
    shape.rank = rank;
    return shape;
}

/* A last, partial window gets the padding that it needs, since runtimes differ on ceil_mode. */
static void write_window(exporter *out, Onnx__NodeProto *node, const graft_node *command,
                         graft_shape x, graft_shape y)
{
    const graft_window *window = &command->attributes.window;
    const bool transposed = command->attributes.opcode == GRAFT_COMMAND_CONV_INPUT_GRADIENT;
    const int count = x.rank - 2;
    int64_t sizes[3], strides[3], dilations[3], pads[6], extra[3];
    for (int i = 0, slot = GRAFT_WINDOW_RANK - count; i < count; i++, slot++) {
        sizes[i] = window->size[slot];
        strides[i] = window->stride[slot];
        dilations[i] = window->dilation[slot];
        pads[i] = window->pad[slot];
        const int64_t covered = ((transposed ? x : y).sizes[2 + i] - 1) * strides[i] +
                                (sizes[i] - 1) * dilations[i] + 1 - 2 * pads[i];
        extra[i] = (transposed ? y : x).sizes[2 + i] - covered;
        pads[count + i] = pads[i] + (transposed ? 0 : max64(-extra[i], 0));
    }
    attribute_list(out->memory, node, "kernel_shape", sizes, count);
    attribute_list(out->memory, node, "strides", strides, count);
    attribute_list(out->memory, node, "pads", pads, 2 * count);
    if (transposed)
        attribute_list(out->memory, node, "output_padding", extra, count);
    if (node->n_input > 1) {
        attribute_list(out->memory, node, "dilations", dilations, count);
        attribute_whole(out->memory, node, "group", window->groups);
    }
}

Onnx__NodeProto *write_pool(exporter *out, const char *type, const graft_node *x,
                            const graft_node *command, graft_shape y)
{
    const graft_shape pictures = with_rank(command->inputs[0]->shape, y.rank);
    Onnx__NodeProto *node = WRITE(out, type, write_as(out, x, pictures));
    write_window(out, node, command, pictures, y);
    return node;
}

/* As many axes as its pictures had before they were given three. */
static int natural_rank(const graft_node *command)
{
    const graft_node *x = command->inputs[0];
    if (!only_reshapes(x) || x->inputs[0]->shape.rank < 3 ||
        x->inputs[0]->shape.rank > x->shape.rank)
        return x->shape.rank;
    const int rank = x->inputs[0]->shape.rank;
    return shape_span(x->shape, 2, 2 + x->shape.rank - rank) == 1 ? rank : x->shape.rank;
}

static written convolution(exporter *out, const graft_node *command, const graft_node *bias)
{
    const int rank = natural_rank(command);
    const graft_shape x = with_rank(command->inputs[0]->shape, rank);
    const graft_shape y = with_rank(command->shape, rank);
    const char *pictures = write_as(out, command->inputs[0], x);
    const char *filters =
        write_as(out, command->inputs[1], with_rank(command->inputs[1]->shape, rank));
    Onnx__NodeProto *node =
        WRITE(out, command->attributes.opcode == GRAFT_COMMAND_CONV ? "Conv" : "ConvTranspose",
              pictures, filters, bias ? write_as(out, bias, GRAFT_SHAPE(y.sizes[1])) : NULL);
    write_window(out, node, command, x, y);
    return (written){node->name, y};
}

/* Products and reductions */

static written product(exporter *out, const graft_node *command, const graft_node *bias)
{
    const graft_node *b = command->inputs[1];
    const char *a = exact(out, command->inputs[0]);
    if (command->shape.rank > 2)
        return (written){WRITE(out, "MatMul", a, exact(out, b))->name, command->shape};
    const bool transposed = b->attributes.other_axis && !out->nodes[b->id].name;
    const char *weights = exact(out, transposed ? b->inputs[0] : b);
    Onnx__NodeProto *node =
        WRITE(out, "Gemm", a, weights,
              bias ? write_as(out, bias, GRAFT_SHAPE(command->shape.sizes[1])) : NULL);
    attribute_whole(out->memory, node, "transB", transposed);
    return (written){node->name, command->shape};
}

static written reduction(exporter *out, const graft_node *command)
{
    const graft_reducer reducer = command->attributes.reducer;
    int64_t axes[GRAFT_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < command->shape.rank; axis++)
        if (command->shape.sizes[axis] != command->inputs[0]->shape.sizes[axis])
            axes[count++] = axis;
    const char *x = exact(out, command->inputs[0]);
    if (reducer == GRAFT_REDUCE_SUM)
        return (written){WRITE(out, "ReduceSum", x, write_list(out, axes, count))->name,
                         command->shape};
    if (reducer == GRAFT_REDUCE_ARGMAX)
        return inexpressible(out, command);
    Onnx__NodeProto *node = WRITE(out, reducer == GRAFT_REDUCE_MAX ? "ReduceMax" : "ReduceMin", x);
    attribute_list(out->memory, node, "axes", axes, count);
    return (written){node->name, command->shape};
}

static bool convolves(const graft_node *node)
{
    return node->attributes.opcode == GRAFT_COMMAND_CONV ||
           node->attributes.opcode == GRAFT_COMMAND_CONV_INPUT_GRADIENT;
}

static written command(exporter *out, const graft_node *node)
{
    if (convolves(node))
        return convolution(out, node, NULL);
    if (node->attributes.opcode == GRAFT_COMMAND_MAX_POOL && !node->attributes.slot) {
        const graft_shape y = with_rank(node->shape, natural_rank(node));
        return (written){write_pool(out, "MaxPool", node->inputs[0], node, y)->name, y};
    }
    return node->attributes.opcode == GRAFT_COMMAND_MATMUL   ? product(out, node, NULL)
           : node->attributes.opcode == GRAFT_COMMAND_REDUCE ? reduction(out, node)
                                                             : inexpressible(out, node);
}

/* Elements */

/* A vector added along axis 1 of a convolution or a product is that operator's bias. */
static written with_bias(exporter *out, const graft_node *sum)
{
    const graft_node *made = unshaped(out, sum->inputs[0]);
    const graft_node *spread = sum->inputs[1];
    if (spread->kind != &broadcast_kind || out->nodes[made->id].name || sum->shape.rank < 2)
        return (written){0};
    const graft_node *bias = spread->inputs[0];
    const int axis = bias->shape.rank - sum->shape.rank + 1;
    const bool fits = axis >= 0 && bias->shape.sizes[axis] == graft_shape_count(&bias->shape) &&
                      bias->shape.sizes[axis] == made->shape.sizes[1] &&
                      !memcmp(made->shape.sizes, sum->shape.sizes, 2 * sizeof(int64_t));
    if (fits && convolves(made))
        return convolution(out, made, bias);
    return fits && made->attributes.opcode == GRAFT_COMMAND_MATMUL && made->shape.rank == 2
               ? product(out, made, bias)
               : (written){0};
}

static written scalar(exporter *out, const graft_node *node)
{
    static const char *const types[] = {
        [GRAFT_OP_ADD] = "Add",    [GRAFT_OP_SUBTRACT] = "Sub", [GRAFT_OP_MULTIPLY] = "Mul",
        [GRAFT_OP_DIVIDE] = "Div", [GRAFT_OP_MINIMUM] = "Min",  [GRAFT_OP_MAXIMUM] = "Max",
        [GRAFT_OP_LESS] = "Less",  [GRAFT_OP_EQUAL] = "Equal",  [GRAFT_OP_SELECT] = "Where",
        [GRAFT_OP_AND] = "And",    [GRAFT_OP_OR] = "Or",        [GRAFT_OP_XOR] = "Xor",
        [GRAFT_OP_SQRT] = "Sqrt",  [GRAFT_OP_EXP] = "Exp",      [GRAFT_OP_EXPM1] = "Exp",
        [GRAFT_OP_LOG] = "Log",    [GRAFT_OP_LOG1P] = "Log",    [GRAFT_OP_TANH] = "Tanh",
        [GRAFT_OP_ERF] = "Erf",    [GRAFT_OP_SIN] = "Sin",      [GRAFT_OP_COS] = "Cos",
        [GRAFT_OP_ATAN] = "Atan",  [GRAFT_OP_FLOOR] = "Floor",  [GRAFT_OP_ROUND] = "Round",
        [GRAFT_OP_CAST] = "Cast"};
    const graft_op op = node->attributes.op;
    const bool logical = op >= GRAFT_OP_AND && op <= GRAFT_OP_XOR;
    written y = op == GRAFT_OP_ADD ? with_bias(out, node) : (written){0};
    if (y.name)
        return y;
    if ((size_t)op >= LENGTH(types) || !types[op] || node->type > GRAFT_INT32)
        return inexpressible(out, node);
    const char *inputs[4] = {0};
    for (int i = 0; i < node->input_count; i++) {
        if (logical && !lookup(out, node->inputs[i]).boolean)
            return inexpressible(out, node);
        const written x = loose(out, node->inputs[i], logical || (op == GRAFT_OP_SELECT && !i));
        shape_join(y.shape, x.shape, &y.shape);
        inputs[i] =
            op == GRAFT_OP_LOG1P ? WRITE(out, "Add", x.name, write_number(out, 1))->name : x.name;
    }
    y.boolean = logical || op == GRAFT_OP_LESS || op == GRAFT_OP_EQUAL;
    y.name =
        op == GRAFT_OP_CAST
            ? cast_to(out, inputs[0], node->type == GRAFT_FLOAT32 ? ELEMENT_FLOAT : ELEMENT_INT64)
            : write_node(out, types[op], inputs)->name;
    if (op == GRAFT_OP_EXPM1)
        y.name = WRITE(out, "Sub", y.name, write_number(out, 1))->name;
    return y;
}

/* Some identities mark a function of their second input, which has an operator. */
static written identity(exporter *out, const graft_node *node)
{
    static const struct {
        const char *kind, *type;
    } functions[] = {
        {"relu", "Relu"}, {"sigmoid", "Sigmoid"}, {"softmax", "Softmax"}, {"abs", "Abs"}};
    const int found = FIND_NAME("", node->kind->name, functions, NULL);
    if (found >= 0)
        return (written){WRITE(out, functions[found].type, exact(out, node->inputs[1]))->name,
                         node->shape};
    return lookup(out, node->inputs[0]);
}

static written view(exporter *out, const graft_node *node)
{
    const node_attributes *own = &node->attributes;
    const graft_node *x = node->inputs[0];
    if (own->loop || (own->step && has_batch(out, x->shape.sizes[own->axis])))
        return inexpressible(out, node);
    if (node->kind == &broadcast_kind)
        return loose(out, x, lookup(out, x).boolean);
    if (own->other_axis)
        return (written){
            write_transpose(out, exact(out, x), x->shape.rank, own->axis, own->other_axis),
            node->shape};
    if (!own->step)
        return (written){write_as(out, x, node->shape), node->shape};
    const int64_t settings[] = {own->start,
                                own->start + (node->shape.sizes[own->axis] - 1) * own->step + 1,
                                own->axis, own->step};
    const char *inputs[LENGTH(settings) + 2] = {exact(out, x)};
    for (size_t i = 0; i < LENGTH(settings); i++)
        inputs[i + 1] = write_list(out, &settings[i], 1);
    return (written){write_node(out, "Slice", inputs)->name, node->shape};
}

static written gather(exporter *out, const graft_node *node)
{
    const int axis = node->attributes.axis;
    const int64_t last = node->inputs[0]->shape.sizes[axis] - 1;
    const graft_node *indices = node->inputs[1];
    const graft_node *line = indices->kind == &broadcast_kind ? indices->inputs[0] : indices;
    const bool by_rows = shape_equal(line->shape, line_shape(node->shape, axis));
    if (has_batch(out, last + 1))
        return inexpressible(out, node);
    const char *places =
        by_rows ? write_as(out, line, GRAFT_SHAPE(node->shape.sizes[axis])) : exact(out, indices);
    const char *lowest = write_integers(out, (graft_shape){0}, &(int64_t){0});
    places = WRITE(out, "Clip", places, lowest, write_integers(out, (graft_shape){0}, &last))->name;
    Onnx__NodeProto *made =
        WRITE(out, by_rows ? "Gather" : "GatherElements", exact(out, node->inputs[0]), places);
    attribute_whole(out->memory, made, "axis", axis);
    return (written){made->name, node->shape};
}

static written source(exporter *out, const graft_node *node)
{
    const int64_t count = graft_shape_count(&node->shape);
    const uint32_t bits = node->attributes.bits;
    if (node->kind->role == NODE_CONSTANT)
        return (written){node->type == GRAFT_FLOAT32
                             ? write_number(out, (double)bits_float(bits))
                             : write_integers(out, (graft_shape){0}, &(int64_t){(int32_t)bits})};
    if (node->kind->role == NODE_INPUT && node->type == GRAFT_FLOAT32)
        return (written){
            write_parameter(out, (int)(node->attributes.array - out->arrays), node->shape),
            node->shape};
    if (node->kind->role == NODE_INPUT || has_batch(out, count))
        return inexpressible(out, node);
    int64_t *places = ARENA_NEW(out->memory, int64_t, count);
    for (int64_t i = 0; i < count; i++)
        places[i] = i;
    return (written){write_integers(out, node->shape, places), node->shape};
}

static written translate(exporter *out, const graft_node *node)
{
    switch (node->kind->role) {
    case NODE_VIEW: return view(out, node);
    case NODE_SCALAR: return scalar(out, node);
    case NODE_IDENTITY: return identity(out, node);
    case NODE_GATHER: return gather(out, node);
    case NODE_COMMAND: return command(out, node);
    default: return source(out, node);
    }
}

void write_nodes(exporter *out, const graft_node *y)
{
    lookup(out, y);
}
