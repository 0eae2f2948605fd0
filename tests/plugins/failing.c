#include "failing.h"

#include "wrapper.h"

#include <stdlib.h>

fault_plan failing;
static bool pending, dropped;
static graft_token latest;

struct graft_backend_storage {
    graft_backend_storage *real;
    uint64_t bytes;
};

struct graft_backend_program {
    graft_backend_program *real;
    int binding_count;
    graft_backend_storage *bindings[];
};

struct graft_backend_lane {
    graft_backend_lane *real; /* NULL if the real plugin has none */
    graft_backend_storage *storage;
    uint64_t bytes;
    bool to_device;
    char memory[] __attribute__((aligned(16)));
};

typedef enum call_kind { MAKES, ACTS, QUEUES, WAITS } call_kind;

/* Whether this call is the one to fail, or comes after a fault that lasts. */
static bool strikes(call_kind call)
{
    const fault_kind kind = failing.kind;
    if (kind == FAULT_FULL   ? call != MAKES
        : kind == FAULT_LATE ? call != QUEUES
                             : kind == FAULT_ONCE && call == WAITS)
        return false;
    if (--failing.countdown == 0) {
        failing.struck = true;
        return true;
    }
    return failing.struck && (kind == FAULT_FULL || kind == FAULT_LOST);
}

static graft_status fail(call_kind call, graft_error *error)
{
    if (call == QUEUES && failing.kind == FAULT_LATE) {
        dropped = pending = true;
        return GRAFT_OK;
    }
    const graft_status status = failing.kind == FAULT_LOST ? GRAFT_DEVICE_LOST
                                : call == MAKES            ? GRAFT_OUT_OF_MEMORY
                                                           : GRAFT_FAILED;
    return FAIL_STATUS(error, status, INJECTED);
}

/* Counts an object that was made, or frees the wrapping of one that was not. */
static graft_status count(graft_status status, void *wrapping)
{
    failing.objects += status == GRAFT_OK;
    if (status != GRAFT_OK)
        free(wrapping);
    return status;
}

/* After a loss that was only pretended, the real device may still be at work. */
static void release(graft_backend_device *device)
{
    failing.early_frees += pending && !(failing.struck && failing.kind == FAULT_LOST);
    wrapped->wait(device, latest, &(graft_error){0});
    failing.objects--;
}

static graft_status queued(graft_status status, const graft_token *token)
{
    pending = true;
    latest = *token;
    return status;
}

static graft_status start(const graft_host *host, const graft_option *options, size_t option_count,
                          graft_backend_plugin **plugin, graft_error *error)
{
    pending = dropped = false;
    latest = 0;
    return wrapper_start(failing.plugin, host, plugin, error);
}

static bool describe(graft_backend_plugin *plugin, uint32_t index, graft_device_info *info)
{
    const bool exists = wrapped->describe(plugin, index, info);
    info->memory = failing.memory ? failing.memory : info->memory;
    return exists;
}

static graft_status open_device(graft_backend_plugin *plugin, uint32_t index,
                                graft_backend_device **device, graft_error *error)
{
    return strikes(MAKES) ? fail(MAKES, error)
                          : count(wrapped->open(plugin, index, device, error), NULL);
}

static void close_device(graft_backend_device *device)
{
    release(device);
    wrapped->close(device);
}

static graft_status allocate_storage(graft_backend_device *device, uint64_t bytes,
                                     graft_backend_storage **storage, graft_error *error)
{
    if (strikes(MAKES))
        return fail(MAKES, error);
    *storage = allocate(1, sizeof **storage, error);
    if (!*storage)
        return error->status;
    (*storage)->bytes = bytes;
    const graft_status status = wrapped->allocate(device, bytes, &(*storage)->real, error);
    failing.bytes += status == GRAFT_OK ? (int64_t)bytes : 0;
    return count(status, *storage);
}

static void free_storage(graft_backend_device *device, graft_backend_storage *storage)
{
    release(device);
    failing.bytes -= (int64_t)storage->bytes;
    wrapped->free(device, storage->real);
    free(storage);
}

static graft_status write_storage(graft_backend_device *device, graft_backend_storage *storage,
                                  uint64_t offset, const void *data, uint64_t bytes,
                                  graft_token *token, graft_error *error)
{
    if (strikes(QUEUES))
        return fail(QUEUES, error);
    return queued(wrapped->write(device, storage->real, offset, data, bytes, token, error), token);
}

static graft_status read_storage(graft_backend_device *device, graft_backend_storage *storage,
                                 uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                                 graft_error *error)
{
    if (strikes(QUEUES))
        return fail(QUEUES, error);
    return queued(wrapped->read(device, storage->real, offset, data, bytes, token, error), token);
}

static graft_status create_program(graft_backend_device *device, const graft_command_list *list,
                                   graft_backend_program **program, graft_error *error)
{
    if (strikes(MAKES))
        return fail(MAKES, error);
    *program = allocate(1, sizeof **program + (size_t)list->binding_count * sizeof(void *), error);
    if (!*program)
        return error->status;
    (*program)->binding_count = list->binding_count;
    return count(wrapped->create_program(device, list, &(*program)->real, error), *program);
}

static void destroy_program(graft_backend_device *device, graft_backend_program *program)
{
    release(device);
    wrapped->destroy_program(device, program->real);
    free(program);
}

static graft_status run(graft_backend_device *device, graft_backend_program *program,
                        graft_backend_storage *const *bindings, uint64_t repeats,
                        graft_token *token, graft_error *error)
{
    if (strikes(QUEUES))
        return fail(QUEUES, error);
    for (int i = 0; i < program->binding_count; i++)
        program->bindings[i] = bindings[i] ? bindings[i]->real : NULL;
    return queued(wrapped->run(device, program->real, program->bindings, repeats, token, error),
                  token);
}

static graft_status wait_for(graft_backend_device *device, graft_token token, graft_error *error)
{
    const graft_status status = wrapped->wait(device, token, error);
    const bool fails = strikes(WAITS) || dropped;
    pending = dropped = false;
    return fails ? fail(WAITS, error) : status;
}

static graft_status open_lane(graft_backend_device *device, graft_backend_storage *storage,
                              uint64_t bytes, bool to_device, graft_backend_lane **lane,
                              void **memory, graft_error *error)
{
    if (strikes(MAKES))
        return fail(MAKES, error);
    graft_backend_lane *own = allocate(1, sizeof *own + bytes, error);
    if (!own)
        return error->status;
    *own = (graft_backend_lane){NULL, storage->real, bytes, to_device};
    *memory = own->memory;
    const graft_status status =
        wrapped->open_lane
            ? wrapped->open_lane(device, storage->real, bytes, to_device, &own->real, memory, error)
            : GRAFT_OK;
    *lane = status == GRAFT_OK ? own : NULL;
    return count(status, own);
}

static void close_lane(graft_backend_device *device, graft_backend_lane *lane)
{
    failing.objects--;
    if (lane->real)
        wrapped->close_lane(device, lane->real);
    free(lane);
}

/* A plugin that has no lanes copies with memcpy, which any thread may. */
static graft_status copy_lane(graft_backend_device *device, graft_backend_lane *lane,
                              graft_error *error)
{
    graft_token token;
    return strikes(ACTS) ? fail(ACTS, error)
           : lane->real  ? wrapped->copy_lane(device, lane->real, error)
           : lane->to_device
               ? wrapped->write(device, lane->storage, 0, lane->memory, lane->bytes, &token, error)
               : wrapped->read(device, lane->storage, 0, lane->memory, lane->bytes, &token, error);
}

const graft_backend *graft_backend_entry(const graft_host *host)
{
    static graft_backend backend;
    backend = wrapper_backend;
    backend.start = start;
    backend.describe = describe;
    backend.open = open_device;
    backend.close = close_device;
    backend.allocate = allocate_storage;
    backend.free = free_storage;
    backend.write = write_storage;
    backend.read = read_storage;
    backend.create_program = create_program;
    backend.destroy_program = destroy_program;
    backend.run = run;
    backend.wait = wait_for;
    if (failing.lanes) {
        backend.open_lane = open_lane;
        backend.close_lane = close_lane;
        backend.copy_lane = copy_lane;
    }
    return &backend;
}
