/* The merged content of all config files. */
#ifndef PLUGIN_CONFIG_H
#define PLUGIN_CONFIG_H

#include "base/arena.h"

#include <graft/device.h>

enum { MOST_PLUGINS = 64, MOST_OPTIONS = 32 };

typedef struct plugin_config {
    const char *name;
    const char *library; /* a path; NULL if no file gave one */
    const char *declared_in;
    const char *origin; /* where it was first mentioned */
    bool from_plugins_folder;
    const char *fallback, *fallback_origin; /* a plugin's name, or NULL */
    int priority;
    bool enabled;
    graft_option options[MOST_OPTIONS];
    size_t option_count;
} plugin_config;

typedef struct config {
    arena memory;
    const char *installation;
    const char *device, *device_origin; /* NULL if no file sets it */
    graft_precision precision;
    plugin_config plugins[MOST_PLUGINS]; /* by falling priority */
    size_t plugin_count;
} config;

/* Reads the standard files, then the parameters' config. A library among the parameters becomes
 * the only plugin. */
config *config_read(const graft_device_params *params, graft_error *error);
void config_free(config *settings);

/* Found from the library's own place, so that the tree can move: graft/ beside it when installed,
 * and its own folder in a build tree. */
const char *installation_folder(arena *memory, graft_error *error);

/* $variable if it is an absolute path, else `fallback` under the home folder, else "". NULL without
 * memory. */
const char *user_folder(arena *memory, const char *variable, const char *fallback);

#endif
