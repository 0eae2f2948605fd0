/* Graft on a Vulkan device of the host's own, and on the host's buffers with no copy. Only such a
 * host includes this header; docs/embedding.md has the rules in full.
 *
 * Graft's work takes its place in the queue's order: it sees all that was submitted there before a
 * call, and all that is submitted after the call sees its results. The host adds no barrier.
 */
#ifndef GRAFT_VULKAN_H
#define GRAFT_VULKAN_H

#include <graft/array.h>

#include <vulkan/vulkan_core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It names the layout of the structs below. */
#define GRAFT_VULKAN_API "vulkan-1"

typedef struct graft_vulkan_params {
    VkInstance instance;
    uint32_t api_version; /* that the instance was created with; at least 1.1 */
    VkPhysicalDevice physical_device;
    PFN_vkGetInstanceProcAddr get_instance_proc_addr; /* default: the system loader's */

    VkDevice device;
    /* Graft uses only the extensions and features that this enables, and ignores its queues. */
    const VkDeviceCreateInfo *created_with;
    VkQueue queue;
    uint32_t queue_family; /* of the queue; it must do compute work */

    /* Both or neither. They go round each submission, on any thread, and never round a wait. */
    void (*lock_queue)(void *user);
    void (*unlock_queue)(void *user);
    /* Called once the device and all that lives on it have gone, and with them every Vulkan object
     * that Graft made. Not called if opening fails. May be NULL. */
    void (*release)(void *user);
    void *user;

    graft_device_params graft; /* the config and the log; `device` defaults to "vulkan" */
} graft_vulkan_params;

/* What Graft gains from on a physical device; it runs without any of it. `chain` points into the
 * struct, so do not copy one. */
typedef struct graft_vulkan_wishes {
    uint32_t extension_count;
    const char *extensions[8];
    VkPhysicalDeviceFeatures features;
    void *chain; /* further features, for VkDeviceCreateInfo.pNext */
    union {
        VkBaseOutStructure header;
        char room[64];
    } links[8];
} graft_vulkan_wishes;

/* A range of a buffer that is bound to memory. */
typedef struct graft_vulkan_buffer {
    VkBuffer buffer;
    /* As it was created. The usage needs STORAGE_BUFFER; TRANSFER_SRC and TRANSFER_DST for
     * graft_array_read and graft_array_write; and SHADER_DEVICE_ADDRESS for an array past
     * maxStorageBufferRange. */
    VkDeviceSize size;
    VkBufferUsageFlags usage;
    VkDeviceSize offset; /* a multiple of minStorageBufferOffsetAlignment */

    /* Called once the array is freed, no graph or program holds it, and its work is done. Not
     * called if wrapping fails. May be NULL. */
    void (*release)(void *user);
    void *user;
} graft_vulkan_buffer;

/* The plugin's extension. */
typedef struct graft_vulkan_table {
    bool (*wish)(const graft_vulkan_params *params, graft_vulkan_wishes *wishes,
                 graft_error *error);
} graft_vulkan_table;

static inline graft_device_params graft_vulkan_device_params(const graft_vulkan_params *params)
{
    graft_device_params named = params->graft;
    named.device = named.device || named.library ? named.device : "vulkan";
    return named;
}

/* For before vkCreateDevice: it needs only the instance, its version and the physical device. */
static inline bool graft_vulkan_wish(const graft_vulkan_params *params, graft_vulkan_wishes *wishes,
                                     graft_error *error)
{
    const graft_device_params named = graft_vulkan_device_params(params);
    const graft_vulkan_table *table =
        (const graft_vulkan_table *)graft_plugin_extension(&named, GRAFT_VULKAN_API, error);
    return table && table->wish(params, wishes, error);
}

/* The result is a device like any other. The handles must last until `release`. */
static inline graft_device *graft_vulkan_open(const graft_vulkan_params *params, graft_error *error)
{
    const graft_device_params named = graft_vulkan_device_params(params);
    const graft_foreign foreign = {GRAFT_VULKAN_API, params, params->release, params->user};
    return graft_device_adopt(&named, &foreign, error);
}

/* An array whose elements are the buffer's, densely in the order of `params->layout`. The range is
 * rounded up to 4 bytes. A run whose arrays overlap is refused. */
static inline graft_array *graft_vulkan_wrap(graft_device *device, const graft_array_params *params,
                                             const graft_vulkan_buffer *buffer, graft_error *error)
{
    const graft_foreign foreign = {GRAFT_VULKAN_API, buffer, buffer->release, buffer->user};
    return graft_array_wrap(device, params, &foreign, error);
}

#ifdef __cplusplus
}
#endif

#endif
