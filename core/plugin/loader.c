#include "plugin/loader.h"

#include "plugin/signals.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#define ENTRY(name)                                                                                \
    {                                                                                              \
#name, offsetof(graft_backend, name)                                                       \
    }
static const struct {
    const char *name;
    size_t offset;
} required[] = {
    ENTRY(start), ENTRY(stop),     ENTRY(describe),       ENTRY(open),
    ENTRY(close), ENTRY(allocate), ENTRY(free),           ENTRY(write),
    ENTRY(read),  ENTRY(supports), ENTRY(create_program), ENTRY(destroy_program),
    ENTRY(run),   ENTRY(wait),
};

bool plugin_answer(graft_status status, graft_error *error)
{
    if (status == GRAFT_OK)
        return true;
    error->status = status;
    error->message[sizeof error->message - 1] = '\0';
    if (!*error->message)
        error_set(error, status, "the plugin failed with status %d and no message", (int)status);
    return false;
}

static bool take_vtable(loaded_plugin *plugin, const graft_backend *offered, graft_error *error)
{
    if (!offered)
        return FAIL(error, GRAFT_FAILED, "it declines this host, whose ABI is %d.%d",
                    GRAFT_ABI_MAJOR, GRAFT_ABI_MINOR);
    if (offered->abi_major != GRAFT_ABI_MAJOR)
        return FAIL(error, GRAFT_FAILED,
                    "it is built for ABI major %u and this Graft has %d; rebuild it",
                    offered->abi_major, GRAFT_ABI_MAJOR);
    if (offered->size < offsetof(graft_backend, timings))
        return FAIL(
            error, GRAFT_FAILED,
            "its vtable is too short: %zu bytes of at least %zu; set .size = sizeof(graft_backend)",
            offered->size, offsetof(graft_backend, timings));
    memcpy(&plugin->backend, offered,
           offered->size < sizeof plugin->backend ? offered->size : sizeof plugin->backend);
    for (size_t i = 0; i < LENGTH(required); i++) {
        void (*entry)(void);
        memcpy(&entry, (const char *)&plugin->backend + required[i].offset, sizeof entry);
        if (!entry)
            return FAIL(error, GRAFT_FAILED, "its vtable lacks \"%s\"", required[i].name);
    }
    const graft_backend *taken = &plugin->backend;
    return (!taken->open_lane == !taken->close_lane && !taken->open_lane == !taken->copy_lane) ||
           FAIL(error, GRAFT_FAILED, "its vtable has only some of the three entries for lanes");
}

/* Libraries are never unmapped: drivers keep threads and exit handlers that would crash. */
static bool open_library(loaded_plugin *plugin, const char *path, graft_error *error)
{
    if (access(path, F_OK))
        return FAIL(error, GRAFT_FAILED, "there is no such file");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        const char *reason = dlerror();
        if (!strncmp(reason, path, strlen(path)) && reason[strlen(path)] == ':')
            return FAIL(error, GRAFT_FAILED, "it cannot be loaded:%s", reason + strlen(path) + 1);
        return FAIL(error, GRAFT_FAILED, "a library that it needs cannot be loaded: %s", reason);
    }
    void *symbol = dlsym(library, "graft_backend_entry");
    dlclose(library);
    if (!symbol)
        return FAIL(error, GRAFT_FAILED,
                    "it is not a Graft plugin: it does not export graft_backend_entry");
    const graft_backend *(*entry)(const graft_host *);
    memcpy(&entry, &symbol, sizeof entry);
    return take_vtable(plugin, entry(&plugin->host.abi), error);
}

static bool load(loaded_plugin *plugin, const plugin_config *declared, graft_error *error)
{
    if (!declared->library)
        return FAIL(error, GRAFT_FAILED, "%s: the section has no \"library\"", declared->origin);
    host_log(&plugin->host, GRAFT_LOG_DEBUG, "loading %s from %s", declared->name,
             declared->library);
    return open_library(plugin, declared->library, error) ||
           FAIL_AT(error, "%s (named in %s)", declared->library, declared->declared_in);
}

static bool start(loaded_plugin *plugin, const plugin_config *declared,
                  const graft_foreign *foreign, graft_error *error)
{
    const graft_backend *backend = &plugin->backend;
    if (foreign && !backend->adopt)
        return FAIL(error, GRAFT_UNSUPPORTED, "it cannot use a device of the host's");
    *error = (graft_error){0};
    const graft_status status =
        foreign ? backend->adopt(&plugin->host.abi, declared->options, declared->option_count,
                                 foreign->api, foreign->handles, &plugin->handle, error)
                : backend->start(&plugin->host.abi, declared->options, declared->option_count,
                                 &plugin->handle, error);
    if (!plugin_answer(status, error))
        return false;
    for (; plugin->device_count < MOST_DEVICES; plugin->device_count++) {
        graft_device_info *info = &plugin->devices[plugin->device_count];
        info->size = sizeof *info;
        if (!plugin->backend.describe(plugin->handle, (uint32_t)plugin->device_count, info))
            break;
        info->name[sizeof info->name - 1] = info->details[sizeof info->details - 1] = '\0';
    }
    return true;
}

loaded_plugin *plugin_load(const plugin_config *declared, const graft_device_params *params,
                           const graft_foreign *foreign, graft_error *error)
{
    loaded_plugin *plugin = allocate(1, sizeof *plugin, error);
    if (!plugin)
        return NULL;
    host_init(&plugin->host, params);
    host_signals signals;
    signals_save(&signals);
    const bool started = load(plugin, declared, error) && start(plugin, declared, foreign, error);
    signals_restore(&signals);
    if (started)
        return plugin;
    free(plugin);
    return NULL;
}

void plugin_unload(loaded_plugin *plugin)
{
    if (plugin)
        plugin->backend.stop(plugin->handle);
    free(plugin);
}

const void *plugin_extension(const plugin_config *declared, const graft_device_params *params,
                             const char *name, graft_error *error)
{
    loaded_plugin *plugin = allocate(1, sizeof *plugin, error);
    if (!plugin)
        return NULL;
    host_init(&plugin->host, params);
    const void *table = NULL;
    if (load(plugin, declared, error)) {
        table = plugin->backend.extension ? plugin->backend.extension(NULL, name) : NULL;
        if (!table)
            error_set(error, GRAFT_UNSUPPORTED, "%s has no extension \"%s\"", declared->name, name);
    }
    free(plugin);
    return table;
}

bool graft_plugins_list(const graft_device_params *params, const char *only,
                        void (*visit)(void *user, const graft_plugin_report *report), void *user,
                        graft_error *error)
{
    PLAIN_FLOATS;
    const graft_device_params defaults = {0};
    params = params ? params : &defaults;
    if (!visit)
        return FAIL(error, GRAFT_INVALID, "listing plugins needs a callback");
    config *settings = config_read(params, error);
    if (!settings)
        return false;
    for (size_t i = 0; i < settings->plugin_count; i++) {
        const plugin_config *declared = &settings->plugins[i];
        graft_error failure = {0};
        if (only && *only && strcmp(only, declared->name) != 0)
            continue;
        bool loads = declared->enabled && (!only || *only);
        loaded_plugin *plugin = loads ? plugin_load(declared, params, NULL, &failure) : NULL;
        visit(user, &(graft_plugin_report){
                        .name = declared->name,
                        .declared_in = declared->declared_in,
                        .library = declared->library,
                        .priority = declared->priority,
                        .enabled = declared->enabled,
                        .failure = loads && !plugin ? failure.message : NULL,
                        .device_count = plugin ? plugin->device_count : 0,
                        .devices = plugin ? plugin->devices : NULL,
                    });
        plugin_unload(plugin);
    }
    config_free(settings);
    return true;
}
