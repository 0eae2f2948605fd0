/* Operators that are matrix products at heart. */
#include "onnx/operation.h"

static graft_node *gemm(operation *op)
{
    graft_node *factors[2];
    for (size_t i = 0; i < 2; i++) {
        if (op_input(op, i)->shape.rank != 2)
            REFUSE(op, "it needs matrices, not %s", shape_phrase(op_input(op, i)->shape).chars);
        factors[i] =
            graft_transpose(op_input(op, i), 0, !!op_whole(op, i ? "transB" : "transA", 0));
    }
    op_whole(op, "broadcast", 0);
    const double beta = op_number(op, "beta", 1);
    graft_node *y = graft_scale(graft_matmul(factors[0], factors[1]), op_number(op, "alpha", 1));
    return op_operand(op, 2) && beta != 0 ? graft_add(y, graft_scale(op_input(op, 2), beta)) : y;
}

static graft_node *matmul(operation *op)
{
    graft_node *a = op_input(op, 0);
    graft_node *b = op_input(op, 1);
    const graft_shape left = a->shape;
    const bool column = b->shape.rank == 1;
    if (column)
        b = op_sound(op, graft_reshape(b, GRAFT_SHAPE(b->shape.sizes[0], 1)));
    /* One tall product is quicker than a batch of them, and so is its gradient. */
    const bool stacked = b->shape.rank == 2 && left.rank > 2;
    if (left.rank == 1 || stacked)
        a = graft_reshape(
            a, GRAFT_SHAPE(shape_span(left, 0, left.rank - 1), left.sizes[left.rank - 1]));
    graft_node *y = op_sound(op, graft_matmul(a, b));
    graft_shape shape = stacked ? left : y->shape;
    shape.rank -= left.rank == 1;
    shape.sizes[shape.rank - 1] = b->shape.sizes[b->shape.rank - 1];
    shape.rank -= column;
    return graft_reshape(y, shape);
}

/* Einsum. The axes that "..." stands for get the labels '1' on, counted from their end. */

typedef struct labelled {
    graft_node *node;
    char labels[GRAFT_MAX_RANK + 1];
} labelled;

static void add_label(operation *op, char *labels, char label)
{
    const size_t count = strlen(labels);
    if (count == GRAFT_MAX_RANK)
        DECLINE(op, "a term has more axes than the limit of %d", GRAFT_MAX_RANK);
    labels[count] = label;
}

/* `hidden` is how many axes "..." stands for; if it is ABSENT, those that `rank` leaves. Gives
 * that number. */
static int read_labels(operation *op, const char **equation, int rank, int hidden, char *labels)
{
    const char *end = *equation + strcspn(*equation, ",-");
    int letters = 0;
    for (const char *at = *equation; at < end; at++)
        letters += *at != '.' && *at != ' ';
    hidden = hidden == ABSENT ? rank - letters : hidden;
    for (const char *at = *equation; at < end; at++) {
        if ((*at | 32) >= 'a' && (*at | 32) <= 'z') {
            add_label(op, labels, *at);
        } else if (!strncmp(at, "...", 3)) {
            for (int i = hidden; i > 0; i--)
                add_label(op, labels, (char)('0' + i));
            at += 2;
        } else if (*at != ' ') {
            REFUSE(op, "its equation is not well formed");
        }
    }
    *equation = end + (*end == ',');
    if (rank != ABSENT && (int)strlen(labels) != rank)
        REFUSE(op, "its equation does not fit an input with %d axes", rank);
    return hidden;
}

static int place_of(const char *labels, char label)
{
    const char *found = strchr(labels, label);
    return found ? (int)(found - labels) : ABSENT;
}

/* Takes the diagonals of repeated labels, and sums over those that are not `kept`. */
static labelled simplified(operation *op, labelled x, const char *kept)
{
    labelled y = {0};
    graft_shape shape = {0};
    uint32_t summed = 0;
    const graft_shape whole = op_sound(op, x.node)->shape;
    for (int axis = 0; axis < whole.rank; axis++) {
        const int first = place_of(x.labels, x.labels[axis]);
        if (first < axis)
            x.node = node_only_where(graft_equal(node_positions(op->graph, whole, first),
                                                 node_positions(op->graph, whole, axis)),
                                     true, x.node);
        if (first < axis || !strchr(kept, x.labels[axis])) {
            summed |= 1u << axis;
        } else {
            add_label(op, y.labels, x.labels[axis]);
            op_append(op, &shape, whole.sizes[axis]);
        }
    }
    y.node = op_sound(op, graft_reshape(graft_reduce(x.node, GRAFT_REDUCE_SUM, summed), shape));
    return y;
}

/* `labels` is those of x in another order. */
static graft_node *arranged(labelled x, const char *labels)
{
    int order[GRAFT_MAX_RANK] = {0};
    for (int i = 0; labels[i]; i++)
        order[i] = place_of(x.labels, labels[i]);
    return graft_permute(x.node, order);
}

/* As [shared..., first, second], where the last two are each a group of labels. */
static graft_node *as_matrices(operation *op, labelled x, const char *shared, const char *first,
                               const char *second)
{
    graft_node *y =
        op_sound(op, arranged(x, arena_format(op->memory, "%s%s%s", shared, first, second)));
    graft_shape shape = y->shape;
    shape.rank = (int)strlen(shared);
    const int middle = shape.rank + (int)strlen(first);
    op_append(op, &shape, shape_span(y->shape, shape.rank, middle));
    op_append(op, &shape, shape_span(y->shape, middle, y->shape.rank));
    return graft_reshape(y, shape);
}

static labelled contracted(operation *op, labelled a, labelled b, const char *kept)
{
    enum { SHARED, ROWS, COLUMNS, SUMMED };
    char groups[4][GRAFT_MAX_RANK + 1] = {0};
    a = simplified(op, a, arena_format(op->memory, "%s%s", kept, b.labels));
    b = simplified(op, b, arena_format(op->memory, "%s%s", kept, a.labels));
    for (const char *at = a.labels; *at; at++)
        add_label(op,
                  groups[!strchr(b.labels, *at) ? ROWS
                         : strchr(kept, *at)    ? SHARED
                                                : SUMMED],
                  *at);
    for (const char *at = b.labels; *at; at++)
        if (!strchr(a.labels, *at))
            add_label(op, groups[COLUMNS], *at);
    labelled y = {op_sound(
        op, graft_matmul(as_matrices(op, a, groups[SHARED], groups[ROWS], groups[SUMMED]),
                         as_matrices(op, b, groups[SHARED], groups[SUMMED], groups[COLUMNS])))};
    graft_shape shape = {0};
    for (int group = SHARED; group <= COLUMNS; group++) {
        const labelled *from = group == ROWS ? &a : &b;
        for (const char *at = groups[group]; *at; at++) {
            add_label(op, y.labels, *at);
            op_append(op, &shape,
                      group == SHARED ? y.node->shape.sizes[shape.rank]
                                      : from->node->shape.sizes[place_of(from->labels, *at)]);
        }
    }
    y.node = graft_reshape(y.node, shape);
    return y;
}

static graft_node *einsum(operation *op)
{
    const Onnx__AttributeProto *given = op_attribute(op, "equation", ATTRIBUTE(STRING));
    if (!given || !given->s.len || op->input_count > 16)
        REFUSE(op, "it needs an equation, and up to 16 inputs");
    const char *equation = arena_format(op->memory, "%.*s", (int)given->s.len, given->s.data);
    labelled *terms = ARENA_NEW(op->memory, labelled, op->input_count);
    text all = {.memory = op->memory};
    int hidden = 0;
    for (size_t i = 0; i < op->input_count; i++) {
        terms[i].node = op_sound(op, op_input(op, i));
        hidden = (int)max64(
            hidden, read_labels(op, &equation, terms[i].node->shape.rank, ABSENT, terms[i].labels));
        text_add(&all, "%s", terms[i].labels);
    }
    char wanted[GRAFT_MAX_RANK + 1] = {0};
    const bool is_explicit = !strncmp(equation, "->", 2);
    const char *result = is_explicit ? equation + 2 : "...";
    read_labels(op, &result, ABSENT, hidden, wanted);
    const char *used = text_string(&all);
    for (char label = 'A'; !is_explicit && label <= 'z'; label++)
        if (strchr(used, label) && strchr(used, label) == strrchr(used, label))
            add_label(op, wanted, label);
    labelled y = terms[0];
    const char *later = used + strlen(y.labels);
    for (size_t i = 1; i < op->input_count; i++) {
        later += strlen(terms[i].labels);
        y = contracted(op, y, terms[i], arena_format(op->memory, "%s%s", wanted, later));
    }
    y = simplified(op, y, wanted);
    if (strlen(y.labels) != strlen(wanted) || *result || (!is_explicit && *equation))
        REFUSE(op, "its equation does not fit its inputs");
    return arranged(y, wanted);
}

/* Queries, keys or values as [batch, groups, heads a group, time, features]. */
static graft_node *grouped_heads(operation *op, size_t index, int64_t heads, int64_t groups)
{
    graft_node *x = op_input(op, index);
    const int64_t *sizes = x->shape.sizes;
    if (x->shape.rank == 3)
        x = op_sound(op, graft_transpose(graft_reshape(x, GRAFT_SHAPE(sizes[0], sizes[1], heads,
                                                                      sizes[2] / heads)),
                                         1, 2));
    sizes = x->shape.sizes;
    return op_sound(
        op, graft_reshape(x, GRAFT_SHAPE(sizes[0], groups, heads / groups, sizes[2], sizes[3])));
}

static graft_node *attention(operation *op)
{
    const graft_shape given = op_input(op, 0)->shape;
    const int heads = op_whole(op, "q_num_heads", (int)given.sizes[1]);
    const int groups = op_whole(op, "kv_num_heads", (int)op_input(op, 1)->shape.sizes[1]);
    if (given.rank < 3 || given.rank > 4 || heads < 1 || groups < 1 || heads % groups)
        REFUSE(op, "it needs 3 or 4 axes, and key heads that divide the query heads");
    for (size_t i = 4; i < op->input_count; i++)
        if (op_operand(op, i))
            DECLINE(op, "a cache of past keys is not supported");
    op_whole(op, "qk_matmul_output_mode", 0);
    graft_node *queries = grouped_heads(op, 0, heads, groups);
    const int64_t *sizes = queries->shape.sizes;
    graft_node *products = op_sound(
        op, graft_matmul(queries, graft_transpose(grouped_heads(op, 1, groups, groups), 3, 4)));
    const graft_shape square = GRAFT_SHAPE(sizes[0], heads, sizes[3], products->shape.sizes[4]);
    graft_node *scores = graft_scale(graft_reshape(products, square),
                                     op_number(op, "scale", 1 / sqrt((double)sizes[4])));
    const double cap = op_number(op, "softcap", 0);
    if (cap != 0)
        scores = graft_scale(graft_tanh(graft_scale(scores, 1 / cap)), cap);
    graft_node *mask = op_input(op, 3);
    graft_node *never = node_like(scores, -HUGE_VAL);
    if (mask && mask->shape.rank && mask->shape.sizes[mask->shape.rank - 1] != square.sizes[3])
        DECLINE(op, "a mask that is shorter than the keys is not supported");
    if (mask)
        scores =
            mask->type == GRAFT_INT32 ? graft_select(mask, scores, never) : graft_add(scores, mask);
    if (op_whole(op, "is_causal", 0))
        scores = graft_select(
            graft_less(node_positions(op->graph, square, 2), node_positions(op->graph, square, 3)),
            never, scores);
    /* A query that may see no key gives zeros. */
    graft_node *blind = node_is(graft_reduce(scores, GRAFT_REDUCE_MAX, 1 << 3), -HUGE_VAL);
    graft_node *shares = node_only_where(
        blind, false, node_softmax(op_sound(op, node_only_where(blind, false, scores))));
    graft_node *mixed = op_sound(op, graft_matmul(graft_reshape(shares, products->shape),
                                                  grouped_heads(op, 2, groups, groups)));
    const int64_t width = mixed->shape.sizes[4];
    mixed = graft_reshape(mixed, GRAFT_SHAPE(sizes[0], heads, sizes[3], width));
    return given.rank == 4 ? mixed
                           : graft_reshape(graft_transpose(mixed, 1, 2),
                                           GRAFT_SHAPE(sizes[0], sizes[3], heads * width));
}

const operator_kind product_operators[] = {
    {"Gemm", gemm, 2},
    {"MatMul", matmul, 2},
    {"Einsum", einsum, 1},
    {"Attention", attention, 3, .untrained = INPUTS_FROM(3)},
    {0},
};
