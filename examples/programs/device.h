/* Opens the device that the config chooses, and says which it is. */
#ifndef PROGRAMS_DEVICE_H
#define PROGRAMS_DEVICE_H

#include <graft/device.h>

#include <stdio.h>

static inline void print_warning(void *user, graft_log_level level, const char *message)
{
    fprintf(stderr, "warning: %s\n", message);
}

static inline graft_device *open_configured_device(graft_error *error)
{
    graft_device *device = graft_device_open(&(graft_device_params){.log = print_warning}, error);
    if (device)
        fprintf(stderr, "device %s: %s\n", graft_device_id(device),
                graft_device_describe(device)->name);
    return device;
}

#endif
