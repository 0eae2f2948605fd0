/* A Vulkan host for the tests, made of the example's engine. */
#ifndef HOST_SHARING_H
#define HOST_SHARING_H

#include "examples/interop/engine.h"
#include "support.h"

#include <graft/vulkan.h>

extern engine host;
extern const VkDeviceCreateInfo nothing_enabled;
/* Counts the calls of count_release. */
extern int releases;

void count_release(void *user);
/* Starts `host` on this version of Vulkan, and gives what hands its device over. */
graft_vulkan_params start_host(uint32_t api_version, const VkDeviceCreateInfo *info);
graft_device *adopt(const graft_vulkan_params *params);
/* Streams numbers through the device, from four threads. */
bool stream_numbers(graft_device *device);

#endif
