/* Every change only moves pixels, so together they are one look-up for each pixel. */
#include "train/augment.h"

enum { ROWS, COLUMNS, LARGEST_PAD = 1 << 14 };

/* Where each pixel comes from. The nodes broadcast to [samples, planes, height, width]. */
typedef struct origin {
    const network *net;
    int64_t samples, sizes[2];
    graft_node *places[2];
    graft_node *inside; /* NULL while every pixel is */
    int draws;
} origin;

typedef struct change_kind {
    signature signature;
    void (*apply)(origin *from, const call *change);
} change_kind;

/* Random bits for each sample. The shuffle has this stream's counters whose second word is 0. */
static graft_node *draw(origin *from)
{
    graft_graph *graph = from->net->graph;
    graft_node *samples = graft_range(graph, GRAFT_SHAPE(from->samples, 1, 1, 1));
    return random_bits(from->net->seed, network_places(from->net, samples),
                       graft_constant(graph, GRAFT_INT32, ++from->draws), from->net->step,
                       STREAM_SHUFFLE);
}

static void mirror(origin *from, int axis, double chance)
{
    graft_node *place = from->places[axis];
    from->places[axis] =
        graft_select(random_event(draw(from), chance),
                     graft_subtract(node_like(place, (double)from->sizes[axis] - 1), place), place);
}

static void flip(origin *from, const call *change)
{
    mirror(from, COLUMNS, call_number(change, 0));
}

static void vertical_flip(origin *from, const call *change)
{
    mirror(from, ROWS, call_number(change, 0));
}

static graft_node *high_half(graft_node *word)
{
    return graft_apply(GRAFT_OP_SHIFT_RIGHT, word, node_like(word, 16), NULL);
}

/* As if padded with zeros on every side, and cut to the old size at a random place. */
static void crop(origin *from, const call *change)
{
    const int pad = call_whole(change, 0);
    for (int axis = ROWS; axis <= COLUMNS; axis++) {
        graft_node *start =
            graft_cast(high_half(graft_scale(high_half(draw(from)), 2 * pad + 1)), GRAFT_INT32);
        from->places[axis] = graft_add(from->places[axis], graft_shift(start, -pad));
        graft_node *unsigned_place = graft_cast(from->places[axis], GRAFT_UINT32);
        graft_node *inside =
            graft_less(unsigned_place, node_like(unsigned_place, (double)from->sizes[axis]));
        from->inside = from->inside ? graft_multiply(from->inside, inside) : inside;
    }
}

static const change_kind changes[] = {
    {{"flip", {TAKES_FRACTION("p", 0.5)}}, flip},
    {{"vertical_flip", {TAKES_FRACTION("p", 0.5)}}, vertical_flip},
    {{"crop", {TAKES_WHOLE("pad", 0, LARGEST_PAD, REQUIRED)}}, crop},
};

const call_table augment_table = CALL_TABLE("augmentation", changes);

/* A pixel is traced back, so the last change comes first. */
static void trace(origin *from, const call *change)
{
    if (!change)
        return;
    trace(from, change->next);
    ((const change_kind *)change->kind)->apply(from, change);
}

graft_node *augment_apply(const network *net, const call *list, graft_shape sample,
                          graft_node *batch)
{
    if (!list || !batch)
        return batch;
    if (sample.rank < 2)
        return graph_fail(net->graph, "\"augment\" needs pictures, but the samples have shape %s",
                          shape_phrase(sample).chars);
    const int64_t height = sample.sizes[sample.rank - 2];
    const int64_t width = sample.sizes[sample.rank - 1];
    const int64_t count = batch->shape.sizes[0];
    const int64_t planes = graft_shape_count(&sample) / (height * width);
    origin from = {net,
                   count,
                   {height, width},
                   {graft_range(net->graph, GRAFT_SHAPE(1, 1, height, 1)),
                    graft_range(net->graph, GRAFT_SHAPE(1, 1, 1, width))}};
    trace(&from, list);
    graft_node *source =
        graft_add(graft_scale(from.places[ROWS], (double)width), from.places[COLUMNS]);
    graft_node *pixels = graft_reshape(graft_cast(batch, GRAFT_FLOAT32),
                                       GRAFT_SHAPE(count, planes, 1, height * width));
    graft_node *moved =
        graft_gather(pixels, 3, graft_broadcast(source, GRAFT_SHAPE(count, planes, height, width)));
    if (from.inside)
        moved = graft_select(from.inside, moved, node_like(moved, 0));
    return graft_reshape(moved, batch->shape);
}
