/* The services that plugins get from the core. */
#ifndef PLUGIN_HOST_H
#define PLUGIN_HOST_H

#include "base/base.h"

#include <graft/device.h>

typedef struct host_services {
    graft_host abi; /* first, so that a service can find the rest */
    void (*log)(void *user, graft_log_level level, const char *message);
    void *log_user;
} host_services;

void host_init(host_services *host, const graft_device_params *params);
void host_log(const host_services *host, graft_log_level level, const char *format, ...) PRINTF(3);

void *cache_load(const graft_host *host, const char *key, size_t *bytes);
void cache_store(const graft_host *host, const char *key, const void *data, size_t bytes);
bool plan_memory(graft_block *blocks, size_t count, uint64_t alignment, uint64_t page,
                 uint64_t *total);

#endif
