/* Shape arithmetic. A step whose inputs are all on the host is built like any other, in a graph of
 * its own, and that graph's few elements are computed here. */
#include "onnx/plan.h"

#include <math.h>

static double number_of(graft_type type, uint32_t word)
{
    return type == GRAFT_FLOAT32 ? (double)bits_float(word)
           : type == GRAFT_INT32 ? (double)(int32_t)word
                                 : (double)word;
}

/* False for an operation that is left to the device. */
static bool calculate(graft_op op, double a, double b, double *result)
{
    switch (op) {
    case GRAFT_OP_CAST: *result = a; break;
    case GRAFT_OP_ADD: *result = a + b; break;
    case GRAFT_OP_SUBTRACT: *result = a - b; break;
    case GRAFT_OP_MULTIPLY: *result = a * b; break;
    case GRAFT_OP_DIVIDE: *result = a / b; break;
    case GRAFT_OP_MINIMUM: *result = a < b || isnan(a) ? a : b; break;
    case GRAFT_OP_MAXIMUM: *result = a > b || isnan(a) ? a : b; break;
    case GRAFT_OP_LESS: *result = a < b; break;
    case GRAFT_OP_EQUAL: *result = a == b; break;
    case GRAFT_OP_AND: *result = (double)((int64_t)a & (int64_t)b); break;
    case GRAFT_OP_OR: *result = (double)((int64_t)a | (int64_t)b); break;
    case GRAFT_OP_XOR: *result = (double)((int64_t)a ^ (int64_t)b); break;
    case GRAFT_OP_SQRT: *result = sqrt(a); break;
    case GRAFT_OP_EXP: *result = exp(a); break;
    case GRAFT_OP_LOG: *result = log(a); break;
    case GRAFT_OP_FLOOR: *result = floor(a); break;
    case GRAFT_OP_ROUND: *result = rint(a); break;
    default: return false;
    }
    return true;
}

static uint32_t word_of(application *use, graft_type type, double number)
{
    if (type == GRAFT_FLOAT32)
        return float_bits((float)number);
    if (!(number >= INT32_MIN && number <= (type == GRAFT_INT32 ? INT32_MAX : UINT32_MAX)))
        application_refuse(use, GRAFT_INVALID, "%.17g does not fit in int32", number);
    return (uint32_t)(int64_t)number;
}

static bool fold_scalars(application *use, const graft_node *node, const uint32_t *const *in,
                         uint32_t *out)
{
    const graft_type type = node->inputs[0]->type;
    for (int64_t i = 0; i < graft_shape_count(&node->shape); i++) {
        double result;
        if (node->attributes.op == GRAFT_OP_SELECT)
            out[i] = in[0][i] ? in[1][i] : in[2][i];
        else if (calculate(node->attributes.op, number_of(type, in[0][i]),
                           number_of(type, in[1][i]), &result))
            out[i] = word_of(use, node->type, result);
        else
            return false;
    }
    return true;
}

static void fold_gather(const graft_node *node, const uint32_t *const *in, uint32_t *out)
{
    const int axis = node->attributes.axis;
    const int64_t inner = view_dense(node->shape, node->type, GRAFT_ROW_MAJOR).strides[axis];
    const int64_t choices = node->inputs[0]->shape.sizes[axis];
    for (int64_t i = 0; i < graft_shape_count(&node->shape); i++) {
        int64_t choice = max64(0, min64((int32_t)in[1][i], choices - 1));
        out[i] =
            in[0][(i / inner / node->shape.sizes[axis] * choices + choice) * inner + i % inner];
    }
}

static bool fold_view(const graft_node *node, const uint32_t *in, uint32_t *out)
{
    graft_view from = view_dense(node->inputs[0]->shape, node->type, GRAFT_ROW_MAJOR);
    const graft_view to = view_dense(node->shape, node->type, GRAFT_ROW_MAJOR);
    if (node->attributes.loop || !node->kind->view(node, &from))
        return false;
    if (graft_shape_count(&node->shape))
        view_copy(&to, out, &from, in + from.offset);
    return true;
}

static const uint32_t *fold(application *use, const graft_node *node, const uint32_t **done)
{
    const int64_t count = graft_shape_count(&node->shape);
    const node_role role = node->kind->role;
    if (done[node->id] || count > MOST_FOLDED || role == NODE_COMMAND)
        return done[node->id];
    if (is_stand_in(node))
        return use->known.items[node->attributes.slot];
    /* Operands that the node lacks repeat its last. */
    const int given = role == NODE_IDENTITY ? 1 : node->input_count;
    const uint32_t *in[3];
    for (int i = 0; i < 3; i++)
        if (!(in[i] = given ? fold(use, node->inputs[min64(i, given - 1)], done)
                            : &node->attributes.bits))
            return NULL;
    if (role == NODE_IDENTITY)
        return done[node->id] = in[0];
    uint32_t *out = ARENA_NEW(&node->graph->memory, uint32_t, count);
    if (!out)
        application_refuse(use, GRAFT_OUT_OF_MEMORY, "out of host memory");
    if (role == NODE_GATHER)
        fold_gather(node, in, out);
    for (int64_t i = 0; !node->input_count && i < count; i++)
        out[i] = role == NODE_RANGE ? (uint32_t)i : node->attributes.bits;
    if ((role == NODE_VIEW && !fold_view(node, in[0], out)) ||
        (role == NODE_SCALAR && !fold_scalars(use, node, in, out)))
        return NULL;
    return done[node->id] = out;
}

const void *fold_node(application *use, const graft_node *node)
{
    /* The count of nodes also bounds the depth of the recursion. */
    if (node->graph->count > MOST_FOLDED)
        return NULL;
    const uint32_t **done = ARENA_NEW(&node->graph->memory, const uint32_t *, node->graph->count);
    if (!done)
        application_refuse(use, GRAFT_OUT_OF_MEMORY, "out of host memory");
    const uint32_t *words = fold(use, node, done);
    return words ? arena_copy(use->memory, words,
                              (size_t)graft_shape_count(&node->shape) * sizeof *words)
                 : NULL;
}
