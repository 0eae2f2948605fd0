#include "onnx/operation.h"

operand *op_operand(const operation *op, size_t index)
{
    bool given = index < op->input_count && op->step->inputs[index] != ABSENT;
    return given ? &op->use->operands[op->step->inputs[index]] : NULL;
}

graft_node *op_sound(operation *op, graft_node *node)
{
    if (!node)
        REFUSE(op, "an input is missing");
    return node;
}

graft_node *op_constant(operation *op, graft_type type, graft_shape shape, const void *values)
{
    return application_constant(op->use, op->graph, &(graft_tensor){shape, type, values},
                                GRAFT_ROW_MAJOR);
}

graft_node *op_input(operation *op, size_t index)
{
    operand *given = op_operand(op, index);
    if (!given || (given->node && given->node->graph == op->graph))
        return given ? given->node : NULL;
    graft_layout layout = op->use->plan->values.items[op->step->inputs[index]].layout;
    graft_node *node = application_constant(op->use, op->graph, &given->host.tensor, layout);
    if (op->graph == op->use->graph)
        given->node = node;
    return node;
}

bool op_wants(const operation *op, size_t index)
{
    return index < op->output_count && op->step->outputs[index] != ABSENT &&
           op->use->plan->values.items[op->step->outputs[index]].uses;
}

const Onnx__AttributeProto *node_attribute(const Onnx__NodeProto *node, const char *name)
{
    for (size_t i = 0; name && i < node->n_attribute; i++)
        if (node->attribute[i]->name && !strcmp(node->attribute[i]->name, name))
            return node->attribute[i];
    return NULL;
}

const Onnx__AttributeProto *op_attribute(operation *op, const char *name,
                                         Onnx__AttributeProto__AttributeType type)
{
    const Onnx__NodeProto *node = op->step->node;
    const Onnx__AttributeProto *found = node_attribute(node, name);
    if (found && found->type != type)
        REFUSE(op, "the attribute \"%s\" has the wrong type", name);
    for (size_t i = 0; i < node->n_attribute; i++)
        op->read[i] |= node->attribute[i] == found;
    return found;
}

int op_whole(operation *op, const char *name, int fallback)
{
    const Onnx__AttributeProto *found = op_attribute(op, name, ATTRIBUTE(INT));
    if (found && (found->i < -INT32_MAX || found->i > INT32_MAX))
        REFUSE(op, "the attribute \"%s\" does not fit in int32", name);
    return found ? (int)found->i : fallback;
}

double op_number(operation *op, const char *name, double fallback)
{
    const Onnx__AttributeProto *found = op_attribute(op, name, ATTRIBUTE(FLOAT));
    return found ? (double)found->f : fallback;
}

int op_choose(operation *op, const char *name, const char *const *words, size_t count)
{
    const Onnx__AttributeProto *found = op_attribute(op, name, ATTRIBUTE(STRING));
    if (!found || !found->s.len)
        return 0;
    const char *word = arena_format(op->memory, "%.*s", (int)found->s.len, found->s.data);
    int index = find_name(name, word, words, count, sizeof *words, NULL);
    if (index < 0)
        DECLINE(op, "the %s \"%s\" is not supported", name, word);
    return index;
}

const graft_tensor *op_setting(operation *op, size_t index)
{
    const operand *given = op_operand(op, index);
    if (given && !given->host.tensor.values)
        DECLINE(op, "\"%s\" decides a shape or a setting, but is only known when the model runs",
                op->step->node->input[index]);
    return given ? &given->host.tensor : NULL;
}

integers op_integers(operation *op, const char *name, int index)
{
    const Onnx__AttributeProto *found = op_attribute(op, name, ATTRIBUTE(INTS));
    const graft_tensor *given = found || index == ABSENT ? NULL : op_setting(op, (size_t)index);
    if (!found && !given)
        return (integers){0};
    int64_t count = found ? (int64_t)found->n_ints : graft_shape_count(&given->shape);
    if (count > MOST_FOLDED || (given && given->type != GRAFT_INT32))
        REFUSE(op, "a setting is not a list of up to %d integers", MOST_FOLDED);
    int64_t *items = ARENA_NEW(op->memory, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t item = found ? found->ints[i] : ((const int32_t *)given->values)[i];
        items[i] = max64(INT32_MIN, min64(item, INT32_MAX));
        if (items[i] != item && !(op->step->kind->traits & CLAMPS))
            REFUSE(op, "the attribute \"%s\" does not fit in int32", name);
    }
    return (integers){(int)count, items};
}

integers op_exactly(operation *op, const char *name, int index, int count, int64_t fallback)
{
    integers given = op_integers(op, name, index);
    if (given.items && given.count != count)
        REFUSE(op, "\"%s\" has %d values, but needs %d", name, given.count, count);
    int64_t *items = ARENA_NEW(op->memory, int64_t, count);
    for (int i = 0; i < count; i++)
        items[i] = given.items ? given.items[i] : fallback;
    return (integers){count, items};
}

double op_scalar(operation *op, const char *name, int index, double fallback)
{
    const graft_tensor *given = op_setting(op, (size_t)index);
    if (given && graft_shape_count(&given->shape) != 1)
        REFUSE(op, "input %d has the shape %s, but must be one number", index,
               shape_phrase(given->shape).chars);
    return op_number(op, name, given ? tensor_at(given, 0) : fallback);
}

int op_axis(operation *op, int64_t axis, int rank)
{
    if (axis < -rank || axis >= rank)
        REFUSE(op, "there is no axis %" PRId64 " among %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

uint32_t op_axes(operation *op, integers axes, int rank)
{
    uint32_t bits = 0;
    if (rank > GRAFT_MAX_RANK)
        DECLINE(op, "a shape has %d axes; the limit is %d", rank, GRAFT_MAX_RANK);
    for (int i = 0; i < axes.count; i++) {
        uint32_t bit = 1u << op_axis(op, axes.items[i], rank);
        if (bits & bit)
            REFUSE(op, "axis %" PRId64 " is named twice", axes.items[i]);
        bits |= bit;
    }
    return bits;
}

void op_append(operation *op, graft_shape *shape, int64_t size)
{
    if (shape->rank == GRAFT_MAX_RANK)
        DECLINE(op, "a shape has more axes than the limit of %d", GRAFT_MAX_RANK);
    shape->sizes[shape->rank++] = size;
    if (!shape_check(*shape, op->graph->error.status ? NULL : &op->graph->error))
        op_sound(op, NULL);
}

graft_shape op_shape(operation *op, integers sizes)
{
    graft_shape shape = {0};
    for (int i = 0; i < sizes.count; i++)
        op_append(op, &shape, sizes.items[i]);
    return shape;
}

int64_t shape_span(graft_shape shape, int first, int end)
{
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        count *= shape.sizes[axis];
    return count;
}

graft_node *op_layer(operation *op, const char *layer, const double *arguments, size_t count,
                     graft_node *x)
{
    graft_error error;
    call *parsed = call_parse(op->memory, &layer_table, layer, &error);
    if (!parsed)
        REFUSE(op, "%s", error.message);
    for (size_t i = 0; i < count; i++)
        parsed->arguments[i][0] = arguments[i];
    return ((const layer_kind *)parsed->kind)
        ->build(&(network){.graph = op->graph}, parsed, op_sound(op, x));
}

graft_node *op_take(operation *op, graft_node *x, int axis, const int32_t *positions, int64_t count)
{
    graft_shape line = line_shape(op_sound(op, x)->shape, axis);
    line.sizes[axis] = count;
    return graft_gather(x, axis, op_constant(op, GRAFT_INT32, line, positions));
}

graft_node *op_reverse(graft_node *x, int axis)
{
    if (!x || x->shape.sizes[axis] < 2)
        return x;
    graft_node *places = graft_range(x->graph, line_shape(x->shape, axis));
    return graft_gather(
        x, axis, graft_subtract(node_like(places, (double)x->shape.sizes[axis] - 1), places));
}

graft_node *op_pad(graft_node *x, int axis, int64_t before, int64_t after, double value)
{
    x = graft_pad(x, axis, max64(before, 0), max64(after, 0), value);
    return graft_slice(x, axis, max64(-before, 0),
                       graft_node_shape(x).sizes[axis] + min64(after, 0), 1);
}
