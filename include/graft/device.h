/* Devices, chosen through config files.
 *
 * A device and all that lives on it belong to one thread at a time, freeing included. Different
 * devices are independent, even on one GPU. docs/embedding.md has the whole contract.
 */
#ifndef GRAFT_DEVICE_H
#define GRAFT_DEVICE_H

#include <graft/backend.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_device graft_device;

typedef enum graft_log_level {
    GRAFT_LOG_WARNING, /* a plugin failed and the search went on, or a fallback is used */
    GRAFT_LOG_DEBUG,   /* plugins tried, command lists, generated kernels */
} graft_log_level;

typedef struct graft_device_params {
    const char *config;  /* read after the standard files; default $GRAFT_CONFIG */
    const char *device;  /* "auto", "vulkan:1", "vulkan, cpu"; default $GRAFT_DEVICE, then files */
    const char *library; /* a plugin's path, to use in place of the configured ones */
    bool full_precision; /* ignore the config's `precision = bfloat16` */

    /* Called for as long as the device lives, possibly from several threads at once. It must not
     * call Graft. */
    void (*log)(void *user, graft_log_level level, const char *message);
    void *log_user;
    graft_log_level log_level; /* the most detailed level wanted */
    /* For several processes on one machine, as graft_ranks gives them. */
    uint32_t turn; /* where no number is named, picks among a plugin's best devices in rotation */
    uint32_t sharers; /* of this process's cores, itself included; the cpu plugin takes its part */
} graft_device_params;

GRAFT_API const char *graft_version(void);

/* `params` may be NULL. Only the plugins that the search reaches are loaded. */
GRAFT_API graft_device *graft_device_open(const graft_device_params *params, graft_error *error);

/* Objects of a GPU API that the host made itself. A plugin's own header, such as graft/vulkan.h,
 * fills this in. */
typedef struct graft_foreign {
    const char *api;
    const void *handles;         /* read during the call only */
    void (*release)(void *user); /* after a success, once Graft is done with them; may be NULL */
    void *user;
} graft_foreign;

/* Opens the host's device, through the plugin that `params` names. */
GRAFT_API graft_device *graft_device_adopt(const graft_device_params *params,
                                           const graft_foreign *foreign, graft_error *error);
/* A table of the plugin that `params` names. It lives as long as the process. */
GRAFT_API const void *graft_plugin_extension(const graft_device_params *params, const char *name,
                                             graft_error *error);

/* The device goes once its arrays, programs and models have gone too. */
GRAFT_API void graft_device_free(graft_device *device);

/* The name that selects this device, such as "vulkan:0". The device owns what these return. */
GRAFT_API const char *graft_device_id(const graft_device *device);
GRAFT_API const graft_device_info *graft_device_describe(const graft_device *device);

/* Waits for every run that was started. */
GRAFT_API bool graft_device_wait(graft_device *device, graft_error *error);

typedef struct graft_plugin_report {
    const char *name;
    const char *declared_in; /* the config file that named its library */
    const char *library;
    int priority;
    bool enabled;
    const char *failure; /* why it did not load, or NULL */
    size_t device_count;
    const graft_device_info *devices;
} graft_plugin_report;

/* Loads each configured plugin in turn, by falling priority, and reports it; a report lives for
 * the call. Fails on a bad config, but not on a broken plugin. `only`, if not NULL, picks one
 * plugin by name; "" reports them all but loads none. */
GRAFT_API bool graft_plugins_list(const graft_device_params *params, const char *only,
                                  void (*visit)(void *user, const graft_plugin_report *report),
                                  void *user, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
