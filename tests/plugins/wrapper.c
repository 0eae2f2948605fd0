#include "wrapper.h"

#include <dlfcn.h>

const graft_backend *wrapped;

graft_status wrapper_start(const char *path, const graft_host *host, graft_backend_plugin **plugin,
                           graft_error *error)
{
    void *library = dlopen(path, RTLD_NOW);
    void *symbol = library ? dlsym(library, "graft_backend_entry") : NULL;
    if (!symbol)
        return FAIL_STATUS(error, GRAFT_INVALID, "%s is not a plugin", path);
    const graft_backend *(*entry)(const graft_host *);
    memcpy(&entry, &symbol, sizeof entry);
    wrapped = entry(host);
    return wrapped->start(host, NULL, 0, plugin, error);
}

static void stop(graft_backend_plugin *plugin)
{
    wrapped->stop(plugin);
}

static bool describe(graft_backend_plugin *plugin, uint32_t index, graft_device_info *info)
{
    return wrapped->describe(plugin, index, info);
}

static graft_status open_device(graft_backend_plugin *plugin, uint32_t index,
                                graft_backend_device **device, graft_error *error)
{
    return wrapped->open(plugin, index, device, error);
}

static void close_device(graft_backend_device *device)
{
    wrapped->close(device);
}

static graft_status allocate_storage(graft_backend_device *device, uint64_t bytes,
                                     graft_backend_storage **storage, graft_error *error)
{
    return wrapped->allocate(device, bytes, storage, error);
}

static void free_storage(graft_backend_device *device, graft_backend_storage *storage)
{
    wrapped->free(device, storage);
}

static graft_status write_storage(graft_backend_device *device, graft_backend_storage *storage,
                                  uint64_t offset, const void *data, uint64_t bytes,
                                  graft_token *token, graft_error *error)
{
    return wrapped->write(device, storage, offset, data, bytes, token, error);
}

static graft_status read_storage(graft_backend_device *device, graft_backend_storage *storage,
                                 uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                                 graft_error *error)
{
    return wrapped->read(device, storage, offset, data, bytes, token, error);
}

static bool supports(graft_backend_device *device, const graft_command *command)
{
    return wrapped->supports(device, command);
}

static graft_status create_program(graft_backend_device *device, const graft_command_list *list,
                                   graft_backend_program **program, graft_error *error)
{
    return wrapped->create_program(device, list, program, error);
}

static void destroy_program(graft_backend_device *device, graft_backend_program *program)
{
    wrapped->destroy_program(device, program);
}

static graft_status run(graft_backend_device *device, graft_backend_program *program,
                        graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                        graft_error *error)
{
    return wrapped->run(device, program, bindings, count, token, error);
}

static graft_status wait_for(graft_backend_device *device, graft_token token, graft_error *error)
{
    return wrapped->wait(device, token, error);
}

const graft_backend wrapper_backend = {sizeof wrapper_backend,
                                       GRAFT_ABI_MAJOR,
                                       GRAFT_ABI_MINOR,
                                       .stop = stop,
                                       .describe = describe,
                                       .open = open_device,
                                       .close = close_device,
                                       .allocate = allocate_storage,
                                       .free = free_storage,
                                       .write = write_storage,
                                       .read = read_storage,
                                       .supports = supports,
                                       .create_program = create_program,
                                       .destroy_program = destroy_program,
                                       .run = run,
                                       .wait = wait_for};
