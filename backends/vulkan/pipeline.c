/* Pipelines. A cache entry holds a kernel's SPIR-V and what the driver made of it, so a warm start
 * runs neither compiler. */
#include "vulkan/plugin.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct binary {
    uint32_t *entry; /* the SPIR-V's size in bytes, the SPIR-V, the driver's data */
    size_t entry_bytes;
} binary;

static char *cache_key(const graft_backend_device *device, const char *source)
{
    const VkPhysicalDeviceProperties *gpu = &device->properties;
    char *key;
    unsigned long long cache_id =
        hash_bytes(HASH_START, gpu->pipelineCacheUUID, sizeof gpu->pipelineCacheUUID);
    return asprintf(&key, "vulkan %x %x %x %llx\n%s", gpu->vendorID, gpu->deviceID,
                    gpu->driverVersion, cache_id, source) < 0
               ? NULL
               : key;
}

static bool create_layouts(graft_backend_device *device, const gpu_kernel *kernel, pipeline *built,
                           graft_error *error)
{
    VkDescriptorSetLayoutBinding bindings[MOST_BINDINGS];
    VkDescriptorSetLayoutCreateInfo set = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .pBindings = bindings};
    VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(VkDeviceAddress)};
    for (int i = 0; i < kernel->arguments.count; i++) {
        if (kernel->arguments.items[i].far) {
            constants.size += sizeof(VkDeviceAddress);
            continue;
        }
        bindings[set.bindingCount] =
            (VkDescriptorSetLayoutBinding){set.bindingCount, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                           VK_SHADER_STAGE_COMPUTE_BIT, NULL};
        set.bindingCount++;
    }
    const VkPipelineLayoutCreateInfo layout = {.sType =
                                                   VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                               .setLayoutCount = 1,
                                               .pSetLayouts = &built->set_layout,
                                               .pushConstantRangeCount = 1,
                                               .pPushConstantRanges = &constants};
    return vulkan_check(device->vk.vkCreateDescriptorSetLayout(device->handle, &set, NULL,
                                                               &built->set_layout),
                        "lay a kernel out", error) &&
           vulkan_check(
               device->vk.vkCreatePipelineLayout(device->handle, &layout, NULL, &built->layout),
               "lay a kernel out", error);
}

static void remember(graft_backend_device *device, const char *key, VkPipelineCache cache,
                     const uint32_t *code, size_t code_bytes)
{
    size_t driver_bytes = 0;
    if (device->vk.vkGetPipelineCacheData(device->handle, cache, &driver_bytes, NULL) != VK_SUCCESS)
        return;
    uint32_t *entry = malloc(sizeof *entry + code_bytes + driver_bytes);
    if (!entry)
        return;
    entry[0] = (uint32_t)code_bytes;
    memcpy(entry + 1, code, code_bytes);
    if (device->vk.vkGetPipelineCacheData(device->handle, cache, &driver_bytes,
                                          (char *)(entry + 1) + code_bytes) == VK_SUCCESS)
        device->host->cache_store(device->host, key, entry,
                                  sizeof *entry + code_bytes + driver_bytes);
    free(entry);
}

static bool build(graft_backend_device *device, const char *key, const char *source, binary cached,
                  pipeline *built, graft_error *error)
{
    VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO};
    VkPipelineCacheCreateInfo driver_data = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    uint32_t *fresh = NULL;
    if (cached.entry_bytes > sizeof(uint32_t) &&
        cached.entry[0] <= cached.entry_bytes - sizeof(uint32_t)) {
        code.codeSize = cached.entry[0];
        code.pCode = cached.entry + 1;
        driver_data.initialDataSize = cached.entry_bytes - sizeof(uint32_t) - code.codeSize;
        driver_data.pInitialData = (const char *)code.pCode + code.codeSize;
    } else {
        code.pCode = fresh = spirv_compile(source, &code.codeSize, error);
    }
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .pName = "main"},
        .layout = built->layout,
    };
    VkPipelineCache cache = VK_NULL_HANDLE;
    bool done =
        code.pCode &&
        vulkan_check(
            device->vk.vkCreateShaderModule(device->handle, &code, NULL, &info.stage.module),
            "load a kernel", error) &&
        vulkan_check(device->vk.vkCreatePipelineCache(device->handle, &driver_data, NULL, &cache),
                     "load a kernel", error) &&
        vulkan_check(device->vk.vkCreateComputePipelines(device->handle, cache, 1, &info, NULL,
                                                         &built->handle),
                     "build a kernel", error);
    if (done && fresh)
        remember(device, key, cache, fresh, code.codeSize);
    device->vk.vkDestroyPipelineCache(device->handle, cache, NULL);
    device->vk.vkDestroyShaderModule(device->handle, info.stage.module, NULL);
    free(fresh);
    return done;
}

bool pipeline_create(void *user, gpu_kernel *kernel, graft_error *error)
{
    graft_backend_device *device = user;
    pipeline *built = kernel->compiled = allocate(1, sizeof *built, error);
    char *key = cache_key(device, kernel->source);
    binary cached = {0};
    if (key)
        cached.entry = device->host->cache_load(device->host, key, &cached.entry_bytes);
    bool done = (built && key) ? create_layouts(device, kernel, built, error) &&
                                     build(device, key, kernel->source, cached, built, error)
                               : FAIL_MEMORY(error);
    free(cached.entry);
    free(key);
    return done;
}

void pipeline_destroy(graft_backend_device *device, pipeline *built)
{
    if (!built)
        return;
    device->vk.vkDestroyPipeline(device->handle, built->handle, NULL);
    device->vk.vkDestroyPipelineLayout(device->handle, built->layout, NULL);
    device->vk.vkDestroyDescriptorSetLayout(device->handle, built->set_layout, NULL);
    free(built);
}
