/* An open device, and the arrays on it. */
#ifndef PLUGIN_DEVICE_H
#define PLUGIN_DEVICE_H

#include "plugin/loader.h"

#include <graft/array.h>

struct graft_device {
    int references;
    loaded_plugin *plugin;
    const graft_backend *backend;
    const graft_device_info *info;
    graft_backend_device *handle;
    graft_precision precision;
    graft_token latest;
    graft_error reply;   /* where the plugin writes; it stays once the device is lost */
    graft_error unheard; /* from a wait that had nobody to tell; the next call gets it */
    char id[80];
    graft_device *fallback;  /* runs the commands that the plugin lacks, if configured */
    uint64_t fallback_count; /* how many it was given */
    graft_foreign foreign;
};

struct graft_array {
    int references;
    graft_device *device;
    graft_view view;
    graft_layout layout;
    uint64_t bytes, storage_bytes;
    uint64_t changes;               /* how often Graft has written it */
    graft_backend_storage *storage; /* NULL when it is empty */
    graft_foreign foreign;
};

/* Takes over the plugin on success. */
graft_device *device_create(loaded_plugin *plugin, const char *name, size_t index,
                            graft_error *error);
graft_device *device_retain(graft_device *device);
/* With `margin` unused elements before and after its own, for the conformance suite to watch. */
graft_array *array_create(graft_device *device, const graft_array_params *params, int64_t margin,
                          graft_error *error);
graft_array *array_retain(graft_array *array);

bool foreign_check(const graft_foreign *foreign, graft_error *error);
void foreign_release(const graft_foreign *foreign);

bool device_usable(graft_device *device, graft_error *error);
bool device_answer(graft_device *device, graft_status status, graft_error *error);
/* Calls a vtable entry that takes the device first and an error last. */
#define DEVICE_CALL(device, error, entry, ...)                                                     \
    (device_usable(device, error) &&                                                               \
     device_answer(device,                                                                         \
                   (device)->backend->entry((device)->handle, __VA_ARGS__, &(device)->reply),      \
                   error))

#endif
