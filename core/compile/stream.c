/* Streams. Each stage takes the chunks in order, as soon as the stage before has finished them. */
#include "compile/stream.h"

#include "base/shape.h"
#include "plugin/device.h"

#include <graft/stream.h>

#include <pthread.h>
#include <stdlib.h>

enum { FILL, UPLOAD, COMPUTE, DOWNLOAD, DRAIN, STAGES };
enum { PORTS = 2 * GRAFT_MAX_STREAMED, DEEPEST = 1024 }; /* the inputs, then the outputs */

typedef struct slot {
    graft_chunk chunk;
    graft_array *arrays[PORTS];
    graft_backend_lane *lanes[PORTS];
    void *memory[PORTS]; /* a lane's, or else from malloc */
} slot;

struct slot_ring {
    graft_device *device;
    int depth;
    slot slots[]; /* the first has the caller's arrays */
};

typedef struct stream {
    graft_stream_params params;
    graft_device *device;
    bool has_lanes;
    slot *slots;
    const slot *bound; /* whose arrays the programs use */

    pthread_mutex_t lock;
    pthread_cond_t progress;
    int64_t done[STAGES];
    int64_t end; /* the number of chunks, once it is known */
    graft_error error;
    double seconds[STAGES];
} stream;

static graft_array *port_array(const graft_stream_params *params, int port)
{
    graft_array *const *list = port < GRAFT_MAX_STREAMED ? params->inputs : params->outputs;
    for (int i = 0; i < port % GRAFT_MAX_STREAMED; i++)
        if (!list[i])
            return NULL;
    return list[port % GRAFT_MAX_STREAMED];
}

static bool open_port(stream *flow, slot *place, int port, graft_error *error)
{
    graft_array *model = port_array(&flow->params, port);
    if (!model)
        return true;
    if (model->layout != GRAFT_ROW_MAJOR || !model->bytes || model->device != flow->device)
        return FAIL(error, GRAFT_INVALID,
                    "a stream's arrays must be row-major, not empty, and on one device");
    for (int earlier = 0; earlier < port; earlier++)
        if (port_array(&flow->params, earlier) == model)
            return FAIL(error, GRAFT_INVALID, "a stream names one array twice");
    const graft_array_params twin = {model->view.shape, model->view.type};
    graft_array *array = place->arrays[port] =
        place == flow->slots ? array_retain(model) : graft_array_create(flow->device, &twin, error);
    if (!array)
        return false;
    bool is_input = port < GRAFT_MAX_STREAMED;
    if (!flow->has_lanes)
        place->memory[port] = allocate(array->bytes, 1, error);
    else if (!DEVICE_CALL(flow->device, error, open_lane, array->storage, array->bytes, is_input,
                          &place->lanes[port], &place->memory[port]))
        return false;
    (is_input ? place->chunk.inputs : place->chunk.outputs)[port % GRAFT_MAX_STREAMED] =
        place->memory[port];
    return place->memory[port];
}

void slots_free(slot_ring *ring)
{
    for (int i = 0; ring && i < ring->depth * PORTS; i++) {
        const slot *place = &ring->slots[i / PORTS];
        if (place->lanes[i % PORTS])
            ring->device->backend->close_lane(ring->device->handle, place->lanes[i % PORTS]);
        else if (!ring->device->backend->open_lane)
            free(place->memory[i % PORTS]);
        graft_array_free(place->arrays[i % PORTS]);
    }
    free(ring);
}

static bool find_slots(stream *flow, graft_error *error)
{
    const int depth = flow->params.depth;
    slot_ring **kept = program_slots(flow->params.programs[0]);
    bool fits = *kept && (*kept)->depth == depth;
    for (int port = 0; fits && port < PORTS; port++)
        fits = (*kept)->slots->arrays[port] == port_array(&flow->params, port);
    if (!fits) {
        slots_free(*kept);
        *kept = allocate(1, sizeof(slot_ring) + (size_t)depth * sizeof(slot), error);
        if (!*kept)
            return false;
        **kept = (slot_ring){flow->device, depth};
    }
    flow->bound = flow->slots = (*kept)->slots;
    for (int i = 0; !fits && i < depth * PORTS; i++) {
        if (!open_port(flow, &flow->slots[i / PORTS], i % PORTS, error)) {
            slots_free(*kept);
            *kept = NULL;
            return false;
        }
    }
    return true;
}

static bool bind(stream *flow, const slot *place, graft_error *error)
{
    for (int i = 0; i < GRAFT_MAX_STREAMED && flow->params.programs[i]; i++)
        for (int port = 0; port < PORTS; port++)
            if (place->arrays[port] &&
                !graft_program_rebind(flow->params.programs[i], flow->bound->arrays[port],
                                      place->arrays[port], error))
                return FAIL_AT(error, "each of a stream's programs must use all its arrays");
    flow->bound = place;
    return true;
}

/* Lanes copy in the stages of their own; a plugin without them, as part of computing. */
static bool copy(const stream *flow, const slot *place, bool inputs, graft_error *error)
{
    for (int i = 0; i < GRAFT_MAX_STREAMED; i++) {
        int port = inputs ? i : GRAFT_MAX_STREAMED + i;
        graft_array *array = place->arrays[port];
        if (!array)
            continue;
        graft_error reply = {0};
        if (flow->has_lanes) {
            graft_status status =
                flow->device->backend->copy_lane(flow->device->handle, place->lanes[port], &reply);
            if (!plugin_answer(status, &reply))
                return FAIL(error, status, "%s: %s", flow->device->id, reply.message);
        } else if (!(inputs ? graft_array_write(array, place->memory[port], array->bytes, error)
                            : graft_array_read(array, place->memory[port], array->bytes, error))) {
            return false;
        }
    }
    return true;
}

static bool compute(stream *flow, slot *place, graft_error *error)
{
    const graft_stream_params *params = &flow->params;
    bool done = bind(flow, place, error) && (flow->has_lanes || copy(flow, place, true, error)) &&
                (!params->compute || params->compute(params->user, &place->chunk, error));
    for (int i = 0; done && !params->compute && i < GRAFT_MAX_STREAMED && params->programs[i]; i++)
        done = graft_program_run(params->programs[i], 1, error);
    return done && graft_device_wait(flow->device, error) &&
           (flow->has_lanes || copy(flow, place, false, error));
}

static bool perform(stream *flow, int stage, slot *place, graft_error *error)
{
    const graft_stream_params *params = &flow->params;
    switch (stage) {
    case FILL: return params->fill(params->user, &place->chunk, error);
    case COMPUTE: return compute(flow, place, error);
    case DRAIN: return !params->drain || params->drain(params->user, &place->chunk, error);
    default: return !flow->has_lanes || copy(flow, place, stage == UPLOAD, error);
    }
}

/* False when the stream is over for this stage. */
static bool await(stream *flow, int stage, int64_t index)
{
    pthread_mutex_lock(&flow->lock);
    while (!flow->error.status && index < flow->end &&
           (stage == FILL ? flow->done[DRAIN] + flow->params.depth : flow->done[stage - 1]) <=
               index)
        pthread_cond_wait(&flow->progress, &flow->lock);
    bool going = !flow->error.status && index < flow->end;
    pthread_mutex_unlock(&flow->lock);
    return going;
}

/* `failure` is NULL if the stage has finished its chunk. */
static void announce(stream *flow, int stage, bool ended, const graft_error *failure)
{
    pthread_mutex_lock(&flow->lock);
    if (failure && !flow->error.status)
        error_set(&flow->error, failure->status ? failure->status : GRAFT_CANCELLED, "%s",
                  *failure->message ? failure->message : "a callback stopped the stream");
    if (ended)
        flow->end = flow->done[stage];
    flow->done[stage]++;
    pthread_cond_broadcast(&flow->progress);
    pthread_mutex_unlock(&flow->lock);
}

typedef struct worker {
    stream *flow;
    int first, last; /* its stages */
    pthread_t thread;
} worker;

static void *work(void *context)
{
    const worker *self = context;
    stream *flow = self->flow;
    for (int64_t index = 0;; index++) {
        for (int stage = self->first; stage <= self->last; stage++) {
            if (!await(flow, stage, index))
                return NULL;
            slot *place = &flow->slots[index % flow->params.depth];
            if (stage == FILL) {
                place->chunk.index = index;
                place->chunk.size = 0;
            }
            graft_error error = {0};
            double start = clock_seconds();
            bool done = perform(flow, stage, place, &error);
            flow->seconds[stage] += clock_seconds() - start;
            announce(flow, stage, stage == FILL && !place->chunk.size, done ? NULL : &error);
        }
    }
}

static void run_stages(stream *flow)
{
    worker others[] = {{flow, FILL, FILL}, {flow, UPLOAD, UPLOAD}, {flow, DOWNLOAD, DRAIN}};
    if (flow->params.depth == 1) {
        work(&(worker){flow, FILL, DRAIN});
        return;
    }
    size_t started = 0;
    while (started < LENGTH(others) &&
           thread_start(&others[started].thread, work, &others[started]))
        started++;
    if (started < LENGTH(others))
        announce(flow, COMPUTE, false, &(graft_error){GRAFT_FAILED, "cannot start a thread"});
    work(&(worker){flow, COMPUTE, COMPUTE});
    while (started)
        pthread_join(others[--started].thread, NULL);
}

bool graft_stream_run(const graft_stream_params *params, graft_error *error)
{
    PLAIN_FLOATS;
    graft_array *any = !params ? NULL : params->inputs[0] ? params->inputs[0] : params->outputs[0];
    if (!any || !params->programs[0] || !params->fill || params->depth < 0 ||
        params->depth > DEEPEST)
        return FAIL(error, GRAFT_INVALID,
                    "a stream needs a program, an array, `fill`, and a depth of 1 to %d", DEEPEST);
    stream flow = {.params = *params,
                   .device = any->device,
                   .has_lanes = any->device->backend->open_lane,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .progress = PTHREAD_COND_INITIALIZER,
                   .end = INT64_MAX};
    flow.params.depth = params->depth ? params->depth : 3;
    bool done = graft_device_wait(flow.device, error) && find_slots(&flow, error) &&
                bind(&flow, flow.slots, error);
    if (done) {
        run_stages(&flow);
        graft_device_wait(flow.device, NULL);
        done = bind(&flow, flow.slots, error) &&
               (!flow.error.status || FAIL(error, flow.error.status, "%s", flow.error.message));
    }
    pthread_cond_destroy(&flow.progress);
    pthread_mutex_destroy(&flow.lock);
    if (params->times)
        *params->times =
            (graft_stream_times){flow.seconds[FILL], flow.seconds[UPLOAD], flow.seconds[COMPUTE],
                                 flow.seconds[DOWNLOAD], flow.seconds[DRAIN]};
    return done;
}
