#include "train/feed.h"

#include "base/scalar.h"

#include <graft/stream.h>

#include <stdlib.h>

/* Fisher and Yates's. */
void shuffle(int32_t *order, int64_t count, uint64_t seed, uint32_t round)
{
    for (uint32_t i = 0; i < count; i++) {
        uint32_t bits =
            philox(i, 0, round, STREAM_SHUFFLE, (uint32_t)seed, (uint32_t)(seed >> 32), 0);
        uint32_t other = MULTIPLY_HIGH(bits, i + 1);
        order[i] = order[other];
        order[other] = (int32_t)i;
    }
}

/* Room for `rows` samples, or if that is 0, all of them. */
static graft_array *place_samples(graft_device *device, const graft_tensor *all, int64_t rows,
                                  graft_error *error)
{
    graft_array_params params = {all->shape, all->type, .values = rows ? NULL : all->values};
    params.shape.sizes[0] = rows ? rows : all->shape.sizes[0];
    return graft_array_create(device, &params, error);
}

/* A short last batch goes to fewer ranks, so its share may be the larger. */
static int64_t chunk_rows(const feed *source)
{
    if (!source->chunk)
        return 0;
    const int64_t left_over = source->training.count % source->batch;
    return source->chunk / source->batch *
           max64(deal(source->rule, source->batch).count, deal(source->rule, left_over).count);
}

bool feed_create_shared(feed *source, graft_device *device, const samples *all, selection training,
                        const graft_train_params *params, dealer rule, int64_t chunk,
                        graft_error *error)
{
    *source = (feed){all, training, params->seed, !params->no_shuffle, chunk, params->batch, rule};
    const int64_t rows = chunk_rows(source);
    const int64_t places = chunk ? rows : training.count;
    source->host_order = allocate((size_t)max64(places, training.count), sizeof(int32_t), error);
    if (!source->host_order)
        return false;
    /* A chunk arrives in the epoch's order. */
    for (int32_t i = 0; i < rows; i++)
        source->host_order[i] = i;
    const graft_array_params order = {GRAFT_SHAPE(places, 1), GRAFT_INT32,
                                      .values = source->host_order};
    source->inputs = place_samples(device, &all->inputs, rows, error);
    source->targets = source->inputs ? place_samples(device, &all->targets, rows, error) : NULL;
    source->order = source->targets ? graft_array_create(device, &order, error) : NULL;
    source->cursor =
        source->order
            ? graft_array_create(device, &(graft_array_params){.type = GRAFT_INT32}, error)
            : NULL;
    return source->cursor || FAIL_AT(error, "the training data");
}

bool feed_create(feed *source, graft_device *device, const samples *all, selection training,
                 const graft_train_params *params, int64_t chunk, graft_error *error)
{
    return feed_create_shared(source, device, all, training, params, (dealer){0, 1, 1}, chunk,
                              error);
}

void feed_free(feed *source)
{
    graft_array_free(source->inputs);
    graft_array_free(source->targets);
    graft_array_free(source->order);
    graft_array_free(source->cursor);
    free(source->host_order);
    *source = (feed){0};
}

/* The indices have the batch's full shape, so both look-ups fuse into one expression. */
static graft_node *take_rows(const feed *source, graft_graph *graph, graft_array *array, share part)
{
    graft_shape shape = GRAFT_SHAPE(part.count, graft_array_shape(array).sizes[1]);
    graft_node *places =
        graft_add(node_positions(graph, shape, 0), graft_input(graph, source->cursor));
    if (part.first && !source->chunk)
        places = graft_shift(places, (double)part.first);
    return graft_gather(graft_input(graph, array), 0,
                        graft_gather(graft_input(graph, source->order), 0, places));
}

void feed_take(const feed *source, graft_graph *graph, int64_t batch, graft_node **inputs,
               graft_node **targets)
{
    const share part = deal(source->rule, batch);
    *inputs = take_rows(source, graph, source->inputs, part);
    *targets = take_rows(source, graph, source->targets, part);
    graft_assign(source->cursor, graft_shift(graft_input(graph, source->cursor),
                                             (double)(source->chunk ? part.count : part.batch)));
}

static bool set_cursor(feed *source, int64_t place, graft_error *error)
{
    return graft_array_write(source->cursor, &(int32_t){(int32_t)place}, sizeof(int32_t), error);
}

bool feed_seek(feed *source, int64_t epoch, int64_t position, graft_error *error)
{
    int32_t *order = source->host_order;
    const int64_t count = source->training.count;
    source->position = position;
    if (source->shuffles || !source->ordered) {
        if (source->shuffles)
            shuffle(order, count, source->seed, (uint32_t)epoch);
        for (int64_t i = 0; i < count; i++)
            order[i] = (int32_t)selected(source->training, source->shuffles ? order[i] : i);
        source->ordered = true;
        if (!source->chunk &&
            !graft_array_write(source->order, order, (size_t)count * sizeof *order, error))
            return false;
    }
    return set_cursor(source, position, error);
}

typedef struct delivery {
    feed *source;
    int64_t end;
    feed_consumer *consume;
    void *user;
} delivery;

static int64_t chunk_start(const feed *source, const graft_chunk *chunk)
{
    return source->position + chunk->index * source->chunk;
}

static void copy_rows_at(void *room, int64_t place, const graft_tensor *from, selection rows)
{
    rows_copy((char *)room + (size_t)(place * sample_width(from)) * graft_type_size(from->type),
              from, rows);
}

static bool fill_chunk(void *user, graft_chunk *chunk, graft_error *error)
{
    const delivery *order = user;
    const feed *source = order->source;
    const int64_t start = min64(chunk_start(source, chunk), order->end);
    chunk->size = min64(source->chunk, order->end - start);
    const int64_t stride = source->rule.ranks > 1 ? source->batch : source->chunk;
    for (int64_t at = 0, filled = 0; at < chunk->size; at += stride) {
        const share part = deal(source->rule, min64(stride, chunk->size - at));
        const selection rows = {source->host_order + start + at + part.first, part.count};
        copy_rows_at(chunk->inputs[0], filled, &source->all->inputs, rows);
        copy_rows_at(chunk->inputs[1], filled, &source->all->targets, rows);
        filled += part.count;
    }
    return true;
}

static bool consume_chunk(void *user, graft_chunk *chunk, graft_error *error)
{
    const delivery *order = user;
    return set_cursor(order->source, 0, error) &&
           order->consume(order->user, chunk_start(order->source, chunk) + chunk->size, error);
}

bool feed_run(feed *source, int64_t end, feed_consumer *consume, void *user, graft_error *error)
{
    if (!source->chunk)
        return consume(user, end, error);
    return graft_stream_run(
        &(graft_stream_params){.programs = {source->programs[0], source->programs[1]},
                               .inputs = {source->inputs, source->targets},
                               .fill = fill_chunk,
                               .compute = consume_chunk,
                               .user = &(delivery){source, end, consume, user}},
        error);
}
