/* Starting the plugin, and describing its devices. */
#include "vulkan/plugin.h"

#include <stdio.h>
#include <stdlib.h>

bool vulkan_check(VkResult result, const char *action, graft_error *error)
{
    switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE: return true;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return FAIL(error, GRAFT_OUT_OF_MEMORY, "out of host memory, trying to %s", action);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return FAIL(error, GRAFT_OUT_OF_MEMORY, "out of device memory, trying to %s", action);
    case VK_ERROR_DEVICE_LOST:
        return FAIL(error, GRAFT_DEVICE_LOST, "the device was lost, trying to %s", action);
    default: return FAIL(error, GRAFT_FAILED, "cannot %s: Vulkan error %d", action, (int)result);
    }
}

uint64_t vulkan_memory_size(const VkPhysicalDeviceMemoryProperties *memory)
{
    uint64_t largest = 0;
    for (uint32_t i = 0; i < memory->memoryHeapCount; i++)
        if (memory->memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT &&
            memory->memoryHeaps[i].size > largest)
            largest = memory->memoryHeaps[i].size;
    return largest;
}

static void stop(graft_backend_plugin *plugin)
{
    if (plugin->instance && !plugin->adopted)
        plugin->vkDestroyInstance(plugin->instance, NULL);
    free(plugin);
}

static graft_status start_on(const graft_host *host, const graft_option *options,
                             size_t option_count, const graft_vulkan_params *hosts,
                             graft_backend_plugin **started, graft_error *error)
{
    graft_backend_plugin *plugin = allocate(1, sizeof *plugin, error);
    if (!plugin)
        return error->status;
    plugin->host = host;
    plugin->allowed = ALLOW_ALL;
    if (!gpu_read_options(&plugin->settings, options, option_count, error) ||
        !(hosts ? adopt_device(plugin, hosts, error) : instance_create(plugin, error))) {
        stop(plugin);
        return error->status;
    }
    *started = plugin;
    return GRAFT_OK;
}

static graft_status start(const graft_host *host, const graft_option *options, size_t option_count,
                          graft_backend_plugin **started, graft_error *error)
{
    return start_on(host, options, option_count, NULL, started, error);
}

static graft_status adopt(const graft_host *host, const graft_option *options, size_t option_count,
                          const char *api, const void *handles, graft_backend_plugin **started,
                          graft_error *error)
{
    return adopt_check_api(api, error)
               ? start_on(host, options, option_count, handles, started, error)
               : error->status;
}

static bool describe(graft_backend_plugin *plugin, uint32_t index, graft_device_info *info)
{
    if (index >= plugin->device_count)
        return false;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    plugin->vkGetPhysicalDeviceProperties(plugin->devices[index], &properties);
    plugin->vkGetPhysicalDeviceMemoryProperties(plugin->devices[index], &memory);
    info->kind = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ? GRAFT_DEVICE_SOFTWARE
                 : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
                     ? GRAFT_DEVICE_DISCRETE_GPU
                     : GRAFT_DEVICE_INTEGRATED_GPU;
    info->memory = gpu_budget_for(vulkan_memory_size(&memory), &plugin->settings).capacity;
    snprintf(info->name, sizeof info->name, "%s", properties.deviceName);
    static const char *const forms[] = {"", ", NV matrix units", ", KHR matrix units"};
    graft_backend_device surveyed = {0};
    vulkan_survey(plugin, index, &surveyed, NULL);
    const gpu_limits limits = surveyed.limits;
    info->bfloat16 = limits.bfloat16;
    snprintf(info->details, sizeof info->details, "Vulkan %u.%u%s%s%s",
             VK_API_VERSION_MAJOR(properties.apiVersion),
             VK_API_VERSION_MINOR(properties.apiVersion), forms[limits.matrices],
             limits.bfloat16 ? " with bfloat16" : "",
             plugin->settings.minimal ? ", minimal limits" : "");
    return true;
}

static bool supports(graft_backend_device *device, const graft_command *command)
{
    return gpu_supports(&device->limits, command);
}

static const void *extension(graft_backend_device *device, const char *name)
{
    static const graft_vulkan_table table = {vulkan_wish};
    return adopt_check_api(name, NULL) ? &table : NULL;
}

const graft_backend *graft_backend_entry(const graft_host *host)
{
    static const graft_backend backend = {
        .size = sizeof backend,
        .abi_major = GRAFT_ABI_MAJOR,
        .abi_minor = GRAFT_ABI_MINOR,
        .start = start,
        .stop = stop,
        .describe = describe,
        .open = vulkan_open,
        .close = vulkan_close,
        .allocate = memory_allocate,
        .free = memory_free,
        .write = memory_write,
        .read = memory_read,
        .supports = supports,
        .create_program = program_create,
        .destroy_program = program_destroy,
        .run = program_run,
        .wait = queue_wait,
        .timings = program_timings,
        .extension = extension,
        .open_lane = lane_open,
        .close_lane = lane_close,
        .copy_lane = lane_copy,
        .adopt = adopt,
        .wrap = wrap_buffer,
    };
    return &backend;
}
