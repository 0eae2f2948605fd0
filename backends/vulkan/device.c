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
    return addresses.bufferDeviceAddress;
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

/* A queue without graphics answers sooner, and does not hold up the desktop. */
static bool choose_family(const offer *gpu, graft_backend_device *device,
                          VkDeviceQueueCreateInfo *chosen, graft_error *error)
{
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    gpu->plugin->vkGetPhysicalDeviceQueueFamilyProperties(gpu->physical, &count, families);
    int best = 0;
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags;
        int merit = !(flags & VK_QUEUE_COMPUTE_BIT) ? 0 : flags & VK_QUEUE_GRAPHICS_BIT ? 1 : 2;
        if (merit > best) {
            best = merit;
            chosen->queueFamilyIndex = i;
            chosen->queueCount = families[i].queueCount > 1 ? 2 : 1;
            device->timestamp_bits = families[i].timestampValidBits;
        }
    }
    return best || FAIL(error, GRAFT_UNSUPPORTED, "the device has no compute queue");
}

void wish_for(wishes *list, const char *extension, const void *features, size_t bytes)
{
    VkBaseOutStructure *link = memcpy(&list->features[list->count], features, bytes);
    link->pNext = list->chain;
    list->chain = link;
    list->extensions[list->count++] = extension;
}

static bool create_device(const offer *gpu, graft_backend_device *device, graft_error *error)
{
    const float priorities[] = {1, 1};
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .pQueuePriorities = priorities};
    if (!choose_family(gpu, device, &queue, error))
        return false;
    wishes wanted = {0};
    VkPhysicalDeviceBufferDeviceAddressFeatures addresses = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES,
        .bufferDeviceAddress = VK_TRUE};
    if (device->limits.addresses)
        wish_for(&wanted, VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME, &addresses,
                 sizeof addresses);
    matrices_enable(&wanted, &device->limits);
    const VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = wanted.chain,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
        .enabledExtensionCount = wanted.count,
        .ppEnabledExtensionNames = wanted.extensions,
        .pEnabledFeatures = &(VkPhysicalDeviceFeatures){.shaderInt16 = device->limits.bfloat16},
    };
    VkDevice handle;
    if (!vulkan_check(gpu->plugin->vkCreateDevice(gpu->physical, &info, NULL, &handle),
                      "open the device", error))
        return false;
    device->handle = handle;
    volkLoadDeviceTable(&device->vk, handle);
    return queue_create(device, &queue, error) && stages_create(device, error);
}

gpu_limits vulkan_limits(const graft_backend_plugin *plugin, uint32_t index)
{
    graft_backend_device device = {0};
    offer gpu;
    if (offer_read(&gpu, plugin, index, NULL))
        read_limits(&gpu, &device);
    free(gpu.extensions);
    return device.limits;
}

graft_status vulkan_open(graft_backend_plugin *plugin, uint32_t index,
                         graft_backend_device **opened, graft_error *error)
{
    graft_backend_device *device = allocate(1, sizeof *device, error);
    if (!device)
        return error->status;
    device->host = plugin->host;
    offer gpu;
    bool done = offer_read(&gpu, plugin, index, error);
    if (done)
        read_limits(&gpu, device);
    done = done && create_device(&gpu, device, error);
    free(gpu.extensions);
    if (done)
        *opened = device;
    else
        vulkan_close(device);
    return STATUS(done);
}

void vulkan_close(graft_backend_device *device)
{
    if (device->handle) {
        device->vk.vkDeviceWaitIdle(device->handle);
        gpu_log_peak(&device->budget, device->host);
        memory_destroy(device);
        queue_destroy(device);
        device->vk.vkDestroyDevice(device->handle, NULL);
    }
    free(device);
}
