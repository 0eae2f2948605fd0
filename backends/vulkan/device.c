/* Opening a device: its limits, its features and its queue. */
#include "vulkan/plugin.h"

#include <stdlib.h>

enum { MOST_FAMILIES = 16 };

bool has_extension(const offer *gpu, const char *name)
{
    for (uint32_t i = 0; i < gpu->extension_count; i++)
        if (!strcmp(gpu->extensions[i].extensionName, name))
            return true;
    return false;
}

static bool offer_read(offer *gpu, const graft_backend_plugin *plugin, uint32_t index,
                       graft_error *error)
{
    *gpu = (offer){.plugin = plugin, .physical = plugin->devices[index]};
    PFN_vkEnumerateDeviceExtensionProperties list =
        gpu->plugin->vkEnumerateDeviceExtensionProperties;
    if (!vulkan_check(list(gpu->physical, NULL, &gpu->extension_count, NULL), "list extensions",
                      error))
        return false;
    gpu->extensions = allocate(gpu->extension_count, sizeof *gpu->extensions, error);
    return gpu->extensions &&
           vulkan_check(list(gpu->physical, NULL, &gpu->extension_count, gpu->extensions),
                        "list extensions", error);
}

/* Only vendors' extensions tell how many multiprocessors there are. */
static int count_units(const offer *gpu, VkPhysicalDeviceType type)
{
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
    VkPhysicalDeviceShaderCorePropertiesAMD amd = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD};
    VkPhysicalDeviceProperties2 properties = {.sType =
                                                  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    if (has_extension(gpu, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        properties.pNext = &nvidia;
    else if (has_extension(gpu, VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME))
        properties.pNext = &amd;
    gpu->plugin->vkGetPhysicalDeviceProperties2(gpu->physical, &properties);
    uint32_t units = nvidia.shaderSMCount + amd.shaderEngineCount * amd.shaderArraysPerEngineCount *
                                                amd.computeUnitsPerShaderArray;
    return units ? (int)units : type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
}

static bool has_addresses(const offer *gpu)
{
    VkPhysicalDeviceBufferDeviceAddressFeatures addresses = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES};
    VkPhysicalDeviceFeatures2 features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                          .pNext = &addresses};
    if (has_extension(gpu, VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME))
        gpu->plugin->vkGetPhysicalDeviceFeatures2(gpu->physical, &features);
    return addresses.bufferDeviceAddress && gpu->plugin->allowed.addresses;
}

static void read_limits(const offer *gpu, graft_backend_device *device)
{
    VkPhysicalDeviceMaintenance3Properties sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
    VkPhysicalDeviceProperties2 properties = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &sizes};
    gpu->plugin->vkGetPhysicalDeviceProperties2(gpu->physical, &properties);
    gpu->plugin->vkGetPhysicalDeviceMemoryProperties(gpu->physical, &device->memory);
    device->properties = properties.properties;
    const VkPhysicalDeviceLimits *limits = &device->properties.limits;
    device->limits = (gpu_limits){
        .prelude = shader_prelude_glsl,
        .threads =
            (int)min64(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]),
        .shared_bytes = (int)min64(limits->maxComputeSharedMemorySize, INT32_MAX),
        .bindings = (int)min64(min64(limits->maxPerStageDescriptorStorageBuffers,
                                     limits->maxDescriptorSetStorageBuffers),
                               INT32_MAX),
        .binding_bytes = limits->maxStorageBufferRange,
        .addresses = has_addresses(gpu),
        .overlaps = true,
        .alignment = limits->minStorageBufferOffsetAlignment,
        .largest_allocation = sizes.maxMemoryAllocationSize,
        .groups_an_axis = limits->maxComputeWorkGroupCount[0],
        .matrices = matrices_offered(gpu, false),
        .bfloat16 = matrices_offered(gpu, true),
        .units = count_units(gpu, device->properties.deviceType),
    };
    gpu_clamp_limits(&device->limits, &gpu->plugin->settings);
    device->budget = gpu_budget_for(vulkan_memory_size(&device->memory), &gpu->plugin->settings);
}

bool vulkan_survey(const graft_backend_plugin *plugin, uint32_t index, graft_backend_device *device,
                   graft_error *error)
{
    offer gpu;
    const bool done = offer_read(&gpu, plugin, index, error);
    if (done)
        read_limits(&gpu, device);
    free(gpu.extensions);
    return done;
}

/* A queue without graphics answers sooner, and does not hold up the desktop. A host's queue leaves
 * no choice. */
static bool choose_family(const graft_backend_plugin *plugin, uint32_t index,
                          graft_backend_device *device, VkDeviceQueueCreateInfo *chosen,
                          graft_error *error)
{
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    plugin->vkGetPhysicalDeviceQueueFamilyProperties(plugin->devices[index], &count, families);
    int best = 0;
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags;
        int merit = !(flags & VK_QUEUE_COMPUTE_BIT) ? 0 : flags & VK_QUEUE_GRAPHICS_BIT ? 1 : 2;
        if (merit > best && (!device->hosts || device->hosts->queue_family == i)) {
            best = merit;
            chosen->queueFamilyIndex = i;
            chosen->queueCount = families[i].queueCount > 1 ? 2 : 1;
            device->timestamp_bits = families[i].timestampValidBits;
        }
    }
    if (!best && device->hosts)
        return FAIL(error, GRAFT_INVALID, "the host's `queue_family`, %u, does no compute work",
                    device->hosts->queue_family);
    return best || FAIL(error, GRAFT_UNSUPPORTED, "the device has no compute queue");
}

void wish_for(graft_vulkan_wishes *list, const char *extension, const void *features, size_t bytes)
{
    VkBaseOutStructure *link = memcpy(&list->links[list->extension_count], features, bytes);
    link->pNext = list->chain;
    list->chain = link;
    list->extensions[list->extension_count++] = extension;
}

static void list_wishes(const gpu_limits *limits, graft_vulkan_wishes *wanted)
{
    const VkPhysicalDeviceBufferDeviceAddressFeatures addresses = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES,
        .bufferDeviceAddress = VK_TRUE};
    *wanted = (graft_vulkan_wishes){.features.shaderInt16 = limits->bfloat16};
    if (limits->addresses)
        wish_for(wanted, VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME, &addresses, sizeof addresses);
    matrices_enable(wanted, limits);
}

bool vulkan_wish(const graft_vulkan_params *params, graft_vulkan_wishes *wishes, graft_error *error)
{
    graft_backend_plugin plugin = {.allowed = ALLOW_ALL};
    graft_backend_device device = {0};
    if (!instance_adopt(&plugin, params, error) || !vulkan_survey(&plugin, 0, &device, error))
        return false;
    list_wishes(&device.limits, wishes);
    return true;
}

static bool create_device(const graft_backend_plugin *plugin, uint32_t index,
                          graft_backend_device *device, const VkDeviceQueueCreateInfo *queues,
                          graft_error *error)
{
    graft_vulkan_wishes wanted;
    list_wishes(&device->limits, &wanted);
    const VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = wanted.chain,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = queues,
        .enabledExtensionCount = wanted.extension_count,
        .ppEnabledExtensionNames = wanted.extensions,
        .pEnabledFeatures = &wanted.features,
    };
    VkDevice handle;
    if (!vulkan_check(plugin->vkCreateDevice(plugin->devices[index], &info, NULL, &handle),
                      "open the device", error))
        return false;
    instance_load_device(plugin, device, handle);
    device->vk.vkGetDeviceQueue(handle, queues->queueFamilyIndex, 0, &device->queue);
    device->vk.vkGetDeviceQueue(handle, queues->queueFamilyIndex, queues->queueCount - 1,
                                &device->lane_queue);
    return true;
}

static bool prepare(const graft_backend_plugin *plugin, uint32_t index,
                    graft_backend_device *device, graft_error *error)
{
    const float priorities[] = {1, 1};
    VkDeviceQueueCreateInfo queues = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .pQueuePriorities = priorities};
    if (!vulkan_survey(plugin, index, device, error) ||
        !choose_family(plugin, index, device, &queues, error))
        return false;
    if (device->hosts) {
        instance_load_device(plugin, device, device->hosts->device);
        device->queue = device->lane_queue = device->hosts->queue;
    } else if (!create_device(plugin, index, device, &queues, error)) {
        return false;
    }
    return queue_create(device, queues.queueFamilyIndex, error) && stages_create(device, error);
}

graft_status vulkan_open(graft_backend_plugin *plugin, uint32_t index,
                         graft_backend_device **opened, graft_error *error)
{
    graft_backend_device *device = allocate(1, sizeof *device, error);
    if (!device)
        return error->status;
    device->host = plugin->host;
    device->hosts = plugin->adopted ? &plugin->hosts : NULL;
    const bool done = prepare(plugin, index, device, error);
    if (done)
        *opened = device;
    else
        vulkan_close(device);
    return STATUS(done);
}

void vulkan_close(graft_backend_device *device)
{
    if (device->handle) {
        /* The core has waited for Graft's work, and a host's other queues are not Graft's to touch.
         */
        if (!device->hosts)
            device->vk.vkDeviceWaitIdle(device->handle);
        gpu_log_peak(&device->budget, device->host);
        memory_destroy(device);
        queue_destroy(device);
        if (!device->hosts)
            device->vk.vkDestroyDevice(device->handle, NULL);
    }
    free(device);
}
