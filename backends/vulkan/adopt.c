/* A host's own device: which of Graft's wishes it has enabled. */
#include "vulkan/plugin.h"

/* NULL if the chain has no struct of this type. */
static const void *find_link(const VkDeviceCreateInfo *info, VkStructureType type)
{
    const VkBaseInStructure *link = info->pNext;
    while (link && link->sType != type)
        link = link->pNext;
    return link;
}

static bool flag_in(const void *link, size_t offset)
{
    return link && *(const VkBool32 *)((const char *)link + offset);
}

#define FEATURE(info, type, name, field)                                                           \
    flag_in(find_link(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type),                             \
            offsetof(VkPhysicalDevice##name, field))
/* Vulkan 1.2 took these in, and a host may name them either way. */
#define CORE_FEATURE(info, type, name, field)                                                      \
    (FEATURE(info, type, name, field) ||                                                           \
     FEATURE(info, VULKAN_1_2_FEATURES, Vulkan12Features, field))

static bool enables_extension(const VkDeviceCreateInfo *info, const char *name)
{
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        if (!strcmp(info->ppEnabledExtensionNames[i], name))
            return true;
    return false;
}

/* A feature counts only with its extension, or in a version that has it. */
static bool enables(const VkDeviceCreateInfo *info, uint32_t version, const char *extension)
{
    return version >= VK_API_VERSION_1_2 || enables_extension(info, extension);
}

static bool enables_memory_model(const VkDeviceCreateInfo *info)
{
    return CORE_FEATURE(info, VULKAN_MEMORY_MODEL_FEATURES, VulkanMemoryModelFeatures,
                        vulkanMemoryModel);
}

static allowance read_allowance(const VkDeviceCreateInfo *info, uint32_t version)
{
    const bool basis = enables_memory_model(info) &&
                       enables(info, version, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME) &&
                       CORE_FEATURE(info, SHADER_FLOAT16_INT8_FEATURES, ShaderFloat16Int8Features,
                                    shaderFloat16) &&
                       enables(info, version, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME);
    allowance allowed = {
        .addresses = CORE_FEATURE(info, BUFFER_DEVICE_ADDRESS_FEATURES, BufferDeviceAddressFeatures,
                                  bufferDeviceAddress) &&
                     enables(info, version, VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME),
        .nv = basis && enables_extension(info, VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME) &&
              FEATURE(info, COOPERATIVE_MATRIX_FEATURES_NV, CooperativeMatrixFeaturesNV,
                      cooperativeMatrix),
    };
#ifdef VK_KHR_shader_bfloat16
    allowed.khr = basis && enables_extension(info, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) &&
                  FEATURE(info, COOPERATIVE_MATRIX_FEATURES_KHR, CooperativeMatrixFeaturesKHR,
                          cooperativeMatrix);
    allowed.bfloat16 =
        enables_extension(info, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME) &&
        FEATURE(info, SHADER_BFLOAT16_FEATURES_KHR, ShaderBfloat16FeaturesKHR,
                shaderBFloat16Type) &&
        FEATURE(info, SHADER_BFLOAT16_FEATURES_KHR, ShaderBfloat16FeaturesKHR,
                shaderBFloat16CooperativeMatrix) &&
        (flag_in(info->pEnabledFeatures, offsetof(VkPhysicalDeviceFeatures, shaderInt16)) ||
         FEATURE(info, FEATURES_2, Features2, features.shaderInt16));
#endif
    return allowed;
}

static bool check_device(const graft_vulkan_params *params, graft_error *error)
{
    const VkDeviceCreateInfo *info = params->created_with;
    if (!params->device || !params->queue || !info)
        return FAIL(error, GRAFT_INVALID,
                    "the host's `device`, `queue` or `created_with` is missing");
    if (!params->lock_queue != !params->unlock_queue)
        return FAIL(error, GRAFT_INVALID, "give both `lock_queue` and `unlock_queue`, or neither");
    const VkDeviceGroupDeviceCreateInfo *group =
        find_link(info, VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO);
    if (group && group->physicalDeviceCount > 1)
        return FAIL(error, GRAFT_UNSUPPORTED, "the host's device is a group of several GPUs");
    /* GLSL's atomics have device scope. */
    return !enables_memory_model(info) ||
           CORE_FEATURE(info, VULKAN_MEMORY_MODEL_FEATURES, VulkanMemoryModelFeatures,
                        vulkanMemoryModelDeviceScope) ||
           FAIL(error, GRAFT_UNSUPPORTED,
                "a device with vulkanMemoryModel must enable vulkanMemoryModelDeviceScope too");
}

bool adopt_check_api(const char *api, graft_error *error)
{
    return !strcmp(api, GRAFT_VULKAN_API) ||
           FAIL(error, GRAFT_UNSUPPORTED, "it takes handles of \"%s\", not of \"%s\"",
                GRAFT_VULKAN_API, api);
}

bool adopt_device(graft_backend_plugin *plugin, const graft_vulkan_params *params,
                  graft_error *error)
{
    if (!instance_adopt(plugin, params, error) || !check_device(params, error))
        return false;
    VkPhysicalDeviceProperties properties;
    plugin->vkGetPhysicalDeviceProperties(params->physical_device, &properties);
    plugin->hosts = *params;
    plugin->allowed = read_allowance(params->created_with,
                                     (uint32_t)min64(params->api_version, properties.apiVersion));
    return true;
}
