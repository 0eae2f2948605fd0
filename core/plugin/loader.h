/* Loading and starting one plugin. */
#ifndef PLUGIN_LOADER_H
#define PLUGIN_LOADER_H

#include "plugin/config.h"
#include "plugin/host.h"

enum { MOST_DEVICES = 64 };

typedef struct loaded_plugin {
    host_services host;
    graft_backend backend; /* a copy, with the entries that an older plugin lacks set to NULL */
    graft_backend_plugin *handle;
    graft_device_info devices[MOST_DEVICES];
    size_t device_count;
} loaded_plugin;

/* Fails with GRAFT_INVALID only when the plugin refuses its options or the host's handles.
 * `foreign` may be NULL; `error` is not. */
loaded_plugin *plugin_load(const plugin_config *declared, const graft_device_params *params,
                           const graft_foreign *foreign, graft_error *error);
void plugin_unload(loaded_plugin *plugin);
/* Loads the plugin without starting it. */
const void *plugin_extension(const plugin_config *declared, const graft_device_params *params,
                             const char *name, graft_error *error);

/* Makes a plugin's answer safe to use: true on success, else with a status and a message. */
bool plugin_answer(graft_status status, graft_error *error);

#endif
