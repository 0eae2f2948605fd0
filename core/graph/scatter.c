/* Scatter-add, the gradient of a gather. A plugin may run it as one command; for the others it is
 * composed here from gathers and sums. Every sum has a fixed order. */
#include "graph/node.h"

enum {
    FEW_TAKEN = 4,         /* up to here each position looks at every index, inside its user */
    FEW_ROWS = 256,        /* up to here a scatter is quickest as a product */
    MOST_LINKED = 1 << 24, /* positions that float32 counts exactly */
    MOST_SORTED = 1 << 30,
};

/* A GPU compares this many pairs in about the time that a sort's dispatches take. */
static const double MOST_PAIRS = 0x1p31;

static graft_node *bitwise(graft_op op, graft_node *a, graft_node *b)
{
    return graft_apply(op, a, b, NULL);
}

/* The first column of each row in which `hit` holds, or the number of columns. */
static graft_node *first_hit(graft_node *hit)
{
    if (!hit)
        return NULL;
    graft_node *places = graft_cast(node_positions(hit->graph, hit->shape, 1), GRAFT_FLOAT32);
    graft_node *none = node_like(places, (double)hit->shape.sizes[1]);
    return graft_cast(graft_reduce(graft_select(hit, places, none), GRAFT_REDUCE_MIN, 1 << 1),
                      GRAFT_INT32);
}

/* Row `link` of the values, or zeros for a link past the end. */
static graft_node *linked_rows(graft_node *values, graft_node *link, int64_t count)
{
    return node_only_where(graft_less(link, node_like(link, (double)count)), true,
                           graft_gather(values, 0, link));
}

/* `link` leads from each row of values to the next with the same index, and `first` from each
 * result to its first. The sums run along the links in doubling jumps. */
static graft_node *add_along_links(graft_node *values, graft_node *link, graft_node *first)
{
    const int64_t count = graft_node_shape(values).sizes[0];
    for (int64_t jump = 1; jump < count; jump *= 2) {
        values = graft_add(values, linked_rows(values, link, count));
        link = graft_maximum(link, graft_gather(link, 0, link));
    }
    return linked_rows(values, first, count);
}

enum { KEYS, PLACES, RUN, GAP, SORT_STATES };

/* One stage of Batcher's bitonic sort. Equal keys keep the order of their places. */
static void sort_stage(void *user, graft_node *const *now, graft_node *const *items,
                       graft_node **next)
{
    graft_node *own = user;
    graft_node *other = bitwise(GRAFT_OP_XOR, own, now[GAP]);
    graft_node *key = graft_gather(now[KEYS], 0, other);
    graft_node *place = graft_gather(now[PLACES], 0, other);
    graft_node *before = graft_select(graft_equal(key, now[KEYS]), graft_less(place, now[PLACES]),
                                      graft_less(key, now[KEYS]));
    graft_node *rises = graft_equal(bitwise(GRAFT_OP_AND, own, now[RUN]), node_like(own, 0));
    graft_node *trades = graft_equal(before, graft_equal(graft_less(own, other), rises));
    next[KEYS] = graft_select(trades, key, now[KEYS]);
    next[PLACES] = graft_select(trades, place, now[PLACES]);
    graft_node *half = bitwise(GRAFT_OP_SHIFT_RIGHT, now[GAP], node_like(now[GAP], 1));
    next[GAP] = graft_select(half, half, now[RUN]);
    next[RUN] = graft_select(half, now[RUN], graft_scale(now[RUN], 2));
}

/* `place` if the sorted keys have the wanted one there, else their count. */
static graft_node *place_if_found(graft_node *keys, graft_node *place, graft_node *wanted)
{
    return graft_select(graft_equal(graft_gather(keys, 0, place), wanted), place,
                        node_like(place, (double)graft_node_shape(keys).sizes[0]));
}

static graft_node *scatter_by_sorting(graft_node *values, graft_node *indices, int64_t rows)
{
    graft_graph *graph = values->graph;
    const int64_t count = values->shape.sizes[0];
    int64_t levels = 1;
    while (INT64_C(1) << levels < count)
        levels++;
    graft_node *states[SORT_STATES] = {
        graft_pad(indices, 0, 0, (INT64_C(1) << levels) - count, (double)rows),
        graft_range(graph, GRAFT_SHAPE(INT64_C(1) << levels, 1)),
        graft_constant(graph, GRAFT_INT32, 2), graft_constant(graph, GRAFT_INT32, 1)};
    graft_node *sorted[SORT_STATES];
    graft_scan(&(graft_scan_params){SORT_STATES, .initial = states,
                                    .steps = levels * (levels + 1) / 2, .step = sort_stage,
                                    .user = states[PLACES]},
               sorted, NULL);
    graft_node *keys = graft_slice(sorted[KEYS], 0, 0, count, 1);
    graft_node *wanted = graft_range(graph, GRAFT_SHAPE(rows, 1));
    graft_node *first = node_like(wanted, 0);
    for (int64_t jump = INT64_C(1) << (levels - 1); jump; jump /= 2) {
        graft_node *key = graft_gather(sorted[KEYS], 0, graft_shift(first, (double)jump - 1));
        first = graft_add(first, graft_scale(graft_less(key, wanted), (double)jump));
    }
    graft_node *next = graft_shift(graft_range(graph, GRAFT_SHAPE(count, 1)), 1);
    return add_along_links(graft_gather(values, 0, graft_slice(sorted[PLACES], 0, 0, count, 1)),
                           place_if_found(keys, next, keys), place_if_found(keys, first, wanted));
}

/* A sort is a scan, and scans do not nest. */
static bool is_worth_sorting(const graft_graph *graph, double pairs, int64_t count, int64_t rows)
{
    return pairs > MOST_PAIRS && !graph->open && max64(count, rows) < MOST_SORTED;
}

/* values is [count, width], and the indices are [count, 1]. */
static graft_node *scatter_rows(graft_node *values, graft_node *indices, int64_t rows)
{
    if (!values || !indices)
        return NULL;
    graft_graph *graph = values->graph;
    const int64_t count = values->shape.sizes[0];
    if (rows > FEW_ROWS &&
        is_worth_sorting(graph, (double)count * (double)(count + rows), count, rows))
        return scatter_by_sorting(values, indices, rows);
    graft_node *across = graft_transpose(indices, 0, 1);
    graft_node *hit = graft_equal(graft_range(graph, GRAFT_SHAPE(rows, 1)), across);
    if (rows <= FEW_ROWS || count >= MOST_LINKED)
        return graft_matmul(graft_cast(hit, GRAFT_FLOAT32), values);
    graft_node *later = graft_less(graft_range(graph, GRAFT_SHAPE(count, 1)),
                                   graft_range(graph, GRAFT_SHAPE(1, count)));
    return add_along_links(values,
                           first_hit(bitwise(GRAFT_OP_AND, later, graft_equal(indices, across))),
                           first_hit(hit));
}

/* Without whole rows to move, each position looks at every index of its line, or else all lines
 * are sorted as one. `values` is [before, 1, count, after]. */
static graft_node *scatter_elements(graft_node *values, graft_node *indices, int64_t rows)
{
    if (!values || !indices)
        return NULL;
    graft_graph *graph = values->graph;
    const graft_shape shape = values->shape;
    const int64_t count = graft_shape_count(&shape);
    const int64_t results = count / shape.sizes[2] * rows;
    if (min64(rows, shape.sizes[2]) > FEW_ROWS &&
        is_worth_sorting(graph, (double)count * (double)rows, count, results)) {
        graft_node *row =
            graft_add(graft_scale(node_positions(graph, shape, 0), (double)rows), indices);
        graft_node *place =
            graft_add(graft_scale(row, (double)shape.sizes[3]), node_positions(graph, shape, 3));
        return scatter_rows(graft_reshape(values, GRAFT_SHAPE(count, 1)),
                            graft_reshape(place, GRAFT_SHAPE(count, 1)), results);
    }
    graft_node *hit = graft_equal(indices, graft_range(graph, GRAFT_SHAPE(rows, 1, 1)));
    return graft_reduce(node_only_where(hit, true, values), GRAFT_REDUCE_SUM, 1 << 2);
}

/* The indices, less the broadcast that graft_gather gave them, if they vary along `axis` alone. */
static graft_node *line_of(graft_node *indices, int axis)
{
    graft_node *line = indices->kind == &broadcast_kind ? indices->inputs[0] : indices;
    return shape_equal(line->shape, line_shape(indices->shape, axis)) ? line : NULL;
}

static graft_node *clamped(graft_node *indices, graft_shape shape, int64_t count)
{
    return node_clamp(graft_reshape(indices, shape), 0, (double)count - 1);
}

static graft_node *composed(graft_node *values, int axis, graft_node *indices, graft_shape shape)
{
    const int64_t rows = shape.sizes[axis];
    const int64_t count = values->shape.sizes[axis];
    int64_t before = 1;
    int64_t after = 1;
    for (int other = 0; other < shape.rank; other++)
        *(other < axis ? &before : &after) *= other == axis ? 1 : shape.sizes[other];
    graft_node *line = line_of(indices, axis);
    if (line && before * after > 1) {
        values =
            graft_reshape(graft_transpose(values, 0, axis), GRAFT_SHAPE(count, before * after));
        graft_node *sums = scatter_rows(values, clamped(line, GRAFT_SHAPE(count, 1), rows), rows);
        swap_at(shape.sizes, 0, axis);
        return graft_transpose(graft_reshape(sums, shape), 0, axis);
    }
    const graft_shape taken = GRAFT_SHAPE(before, 1, count, after);
    return graft_reshape(
        scatter_elements(graft_reshape(values, taken), clamped(indices, taken, rows), rows), shape);
}

graft_node *node_scatter(graft_node *values, int axis, graft_node *indices, graft_shape shape)
{
    static const node_kind kind = {"scatter", NODE_COMMAND};
    if (!values)
        return NULL;
    graft_node *sums = composed(values, axis, indices, shape);
    if (values->shape.sizes[axis] <= FEW_TAKEN)
        return sums;
    return node_either(sums, node_add((graft_node){
                                 .kind = &kind,
                                 .type = GRAFT_FLOAT32,
                                 .shape = shape,
                                 .input_count = 2,
                                 .inputs = {values, indices},
                                 .attributes = {.opcode = GRAFT_COMMAND_SCATTER, .axis = axis}}));
}
