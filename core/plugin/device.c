#include "plugin/device.h"

#include "plugin/signals.h"

#include <stdio.h>
#include <stdlib.h>

const char *graft_version(void)
{
    return GRAFT_VERSION;
}

graft_device *device_create(loaded_plugin *plugin, const char *name, size_t index,
                            graft_error *error)
{
    graft_device *device = allocate(1, sizeof *device, error);
    if (!device)
        return NULL;
    *device = (graft_device){.references = 1,
                             .plugin = plugin,
                             .backend = &plugin->backend,
                             .info = &plugin->devices[index]};
    snprintf(device->id, sizeof device->id, "%s:%zu", name, index);
    host_signals signals;
    signals_save(&signals);
    graft_status status =
        plugin->backend.open(plugin->handle, (uint32_t)index, &device->handle, &device->reply);
    signals_restore(&signals);
    if (device_answer(device, status, error))
        return device;
    free(device);
    return NULL;
}

graft_device *device_retain(graft_device *device)
{
    device->references++;
    return device;
}

void graft_device_free(graft_device *device)
{
    PLAIN_FLOATS;
    if (!device || --device->references)
        return;
    graft_device_wait(device, NULL);
    device->backend->close(device->handle);
    plugin_unload(device->plugin);
    graft_device_free(device->fallback);
    foreign_release(&device->foreign);
    free(device);
}

const char *graft_device_id(const graft_device *device)
{
    return device ? device->id : NULL;
}

const graft_device_info *graft_device_describe(const graft_device *device)
{
    return device ? device->info : NULL;
}

bool foreign_check(const graft_foreign *foreign, graft_error *error)
{
    return (foreign && foreign->api && foreign->handles) ||
           FAIL(error, GRAFT_INVALID, "the host's handles, or the name of their API, are missing");
}

void foreign_release(const graft_foreign *foreign)
{
    if (foreign->release)
        foreign->release(foreign->user);
}

bool device_usable(graft_device *device, graft_error *error)
{
    if (!device)
        return FAIL(error, GRAFT_INVALID, "there is no device");
    if (device->reply.status == GRAFT_DEVICE_LOST)
        return device_answer(device, GRAFT_DEVICE_LOST, error);
    if (device->unheard.status) {
        const graft_error earlier = device->unheard;
        device->unheard.status = GRAFT_OK;
        return FAIL(error, earlier.status, "%s", earlier.message);
    }
    device->reply.message[0] = '\0';
    return true;
}

bool device_answer(graft_device *device, graft_status status, graft_error *error)
{
    return plugin_answer(status, &device->reply) ||
           FAIL(error, status, "%s: %s", device->id, device->reply.message);
}

bool graft_device_wait(graft_device *device, graft_error *error)
{
    PLAIN_FLOATS;
    /* Freeing waits too, and cannot report the failure of the work that it waited for. */
    graft_error *told = error || !device ? error : &device->unheard;
    return DEVICE_CALL(device, told, wait, device->latest);
}
