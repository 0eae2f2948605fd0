/* A matrix or a filter is a bucket by itself, in its weights' layout, so the product that makes its
 * gradient stores it there. Vectors are too short to be worth a copy and a message each. */
#include "train/buckets.h"

#include "base/guest.h"
#include "plugin/device.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

enum { LONGEST_JOINED = 2048, MOST_JOINED = 16 };
/* Below this the copies take less time than starting a thread to hide them. */
enum { FEWEST_OVERLAPPED_BYTES = 2 << 20 };
enum { DOWN, UP, WAYS };

typedef struct bucket {
    graft_array_params params;
    int parts;
    graft_array *array;
    graft_backend_lane *lanes[WAYS];
    void *memory[WAYS]; /* a lane's, or else from the arena */
} bucket;

typedef struct place {
    const graft_array *model;
    int bucket;
    int64_t start; /* in a bucket of vectors */
} place;

struct buckets {
    arena memory;
    graft_device *device;
    place *places;
    int place_count;
    bucket *items; /* the first begins with the loss */
    int count;
    uint64_t bytes;

    bool overlaps;
    sem_t arrived, summed;
    graft_error failure; /* the first of this step's copies that failed */
};

static bool is_joined(const graft_array *model)
{
    return model->view.shape.rank < 2 && model->bytes <= LONGEST_JOINED * sizeof(float);
}

static void arrange(buckets *all, graft_array *const *models)
{
    int vectors = all->count++;
    all->items[vectors] = (bucket){{GRAFT_SHAPE(1)}, .parts = 1};
    for (int i = 0; i < all->place_count; i++) {
        const graft_array *model = models[i];
        if (!is_joined(model)) {
            all->places[i] = (place){model, all->count};
            all->items[all->count++] = (bucket){{model->view.shape, .layout = model->layout}};
            continue;
        }
        if (all->items[vectors].parts == MOST_JOINED) {
            vectors = all->count++;
            all->items[vectors] = (bucket){{GRAFT_SHAPE(0)}};
        }
        int64_t *length = all->items[vectors].params.shape.sizes;
        all->places[i] = (place){model, vectors, *length};
        all->items[vectors].parts++;
        *length += graft_shape_count(&model->view.shape);
    }
}

static bool open_bucket(buckets *all, bucket *next, graft_error *error)
{
    graft_device *device = all->device;
    const graft_array *array = next->array = graft_array_create(device, &next->params, error);
    if (!array || !array->bytes)
        return array;
    all->bytes += array->bytes;
    if (!device->backend->open_lane) {
        next->memory[DOWN] = next->memory[UP] = arena_allocate(&all->memory, array->bytes, 1);
        return next->memory[DOWN] || FAIL_MEMORY(error);
    }
    for (int way = DOWN; way < WAYS; way++)
        if (!DEVICE_CALL(device, error, open_lane, array->storage, array->bytes, way == UP,
                         &next->lanes[way], &next->memory[way]))
            return false;
    return true;
}

buckets *buckets_create(graft_device *device, int count, graft_array *const *models,
                        graft_error *error)
{
    buckets *all = allocate(1, sizeof *all, error);
    if (!all)
        return NULL;
    *all = (buckets){.device = device, .place_count = count};
    sem_init(&all->arrived, 0, 0);
    sem_init(&all->summed, 0, 0);
    all->places = ARENA_NEW(&all->memory, place, count);
    all->items = ARENA_NEW(&all->memory, bucket, count + 1);
    bool done = (all->places && all->items) || FAIL_MEMORY(error);
    if (done)
        arrange(all, models);
    for (int i = 0; done && i < all->count; i++)
        done = open_bucket(all, &all->items[i], error) || FAIL_AT(error, "the gradients");
    if (!done) {
        buckets_free(all);
        return NULL;
    }
    /* Where both ways lead to the same memory, there is no copy that another thread could make. */
    all->overlaps =
        all->items->memory[DOWN] != all->items->memory[UP] && all->bytes >= FEWEST_OVERLAPPED_BYTES;
    return all;
}

void buckets_free(buckets *all)
{
    if (!all)
        return;
    graft_device_wait(all->device, NULL);
    for (int i = 0; i < all->count; i++) {
        for (int way = DOWN; way < WAYS; way++)
            if (all->items[i].lanes[way])
                all->device->backend->close_lane(all->device->handle, all->items[i].lanes[way]);
        graft_array_free(all->items[i].array);
    }
    sem_destroy(&all->arrived);
    sem_destroy(&all->summed);
    arena_free(&all->memory);
    free(all);
}

uint64_t buckets_bytes(const buckets *all)
{
    return all ? all->bytes : 0;
}

static graft_node *flattened(graft_node *x)
{
    const graft_shape shape = graft_node_shape(x);
    return graft_reshape(x, GRAFT_SHAPE(graft_shape_count(&shape)));
}

void buckets_fill(const buckets *all, graft_node *loss, graft_node *const *values)
{
    for (int index = 0; index < all->count; index++) {
        graft_node *parts[MOST_JOINED] = {flattened(loss)};
        size_t count = !index;
        for (int i = 0; i < all->place_count; i++)
            if (all->places[i].bucket == index)
                parts[count++] = all->items[index].parts ? flattened(values[i]) : values[i];
        graft_assign(all->items[index].array, count > 1 ? graft_concat(count, parts, 0) : *parts);
    }
}

graft_node *buckets_take(const buckets *all, graft_graph *graph, int index)
{
    const place *where = &all->places[index];
    const graft_shape shape = where->model->view.shape;
    graft_node *whole = graft_input(graph, all->items[where->bucket].array);
    if (!is_joined(where->model))
        return whole;
    return graft_reshape(
        graft_slice(whole, 0, where->start, where->start + graft_shape_count(&shape), 1), shape);
}

/* The values travel as they lie on the device. That order is the core's choice, so all ranks have
 * the same one. */
static void copy_plainly(const bucket *next, int way, graft_error *error)
{
    const graft_array *array = next->array;
    graft_device *device = array->device;
    if (way == DOWN ? DEVICE_CALL(device, error, read, array->storage, 0, next->memory[way],
                                  array->bytes, &device->latest)
                    : DEVICE_CALL(device, error, write, array->storage, 0, next->memory[way],
                                  array->bytes, &device->latest))
        graft_device_wait(device, error);
}

/* Unlike any other call, this may come from another thread, so it leaves the device's reply alone.
 */
static void copy_by_lane(const bucket *next, int way, graft_error *error)
{
    const graft_device *device = next->array->device;
    graft_error reply = {0};
    if (!plugin_answer(device->backend->copy_lane(device->handle, next->lanes[way], &reply),
                       &reply))
        error_set(error, reply.status, "%s: %s", device->id, reply.message);
}

/* A rank that has failed brings zeros, so that the others do not fail too and hide the cause. */
static void copy(buckets *all, int index, int way)
{
    const bucket *next = &all->items[index];
    if (!next->array->bytes)
        return;
    if (!all->failure.status)
        (next->lanes[way] ? copy_by_lane : copy_plainly)(next, way, &all->failure);
    if (all->failure.status && way == DOWN)
        memset(next->memory[DOWN], 0, next->array->bytes);
}

static bool check_copies(const buckets *all, graft_error *error)
{
    return !all->failure.status || FAIL(error, all->failure.status, "%s", all->failure.message);
}

bool buckets_open(buckets *all, float *loss, graft_error *error)
{
    if (!graft_device_wait(all->device, error))
        return false;
    copy(all, 0, DOWN);
    *loss = *(const float *)all->items->memory[DOWN];
    return check_copies(all, error);
}

static void await(sem_t *event)
{
    while (sem_wait(event) && errno == EINTR)
        continue;
}

static void fetch(buckets *all)
{
    for (int i = 0; i < all->count; i++) {
        if (i)
            copy(all, i, DOWN);
        sem_post(&all->arrived);
    }
}

static void deliver(buckets *all)
{
    for (int i = 0; i < all->count; i++) {
        await(&all->summed);
        copy(all, i, UP);
    }
}

static void *carry(void *all)
{
    fetch(all);
    deliver(all);
    return NULL;
}

bool buckets_sum(buckets *all, team *group, graft_error *error)
{
    pthread_t courier;
    const bool helped = all->overlaps && thread_start(&courier, carry, all);
    if (!helped)
        fetch(all);
    bool reached = true;
    for (int i = 0; i < all->count; i++) {
        const bucket *next = &all->items[i];
        await(&all->arrived);
        if (reached && next->array->bytes)
            reached = team_sum(group, next->memory[DOWN], next->memory[UP],
                               next->array->bytes / sizeof(float), error);
        sem_post(&all->summed);
    }
    if (helped)
        pthread_join(courier, NULL);
    else
        deliver(all);
    return reached && check_copies(all, error);
}
