/* Finding and enabling the matrix units. The KHR form and bfloat16 need newer headers and a newer
 * glslang than Debian 12's; an SDK that has the bfloat16 extension has the rest. */
#include "vulkan/plugin.h"

enum { NVIDIA = 0x10de, MOST_SHAPES = 256, SIDE = 16 };

#define FUNCTION(gpu, name) ((PFN_##name)(gpu)->plugin->lookup((gpu)->plugin->instance, #name))
#define FITS(shape, operand, sum, scope_wanted)                                                    \
    ((shape).MSize == SIDE && (shape).NSize == SIDE && (shape).KSize == SIDE &&                    \
     (shape).AType == (operand) && (shape).BType == (operand) && (shape).CType == (sum) &&         \
     (shape).scope == (scope_wanted))

#ifdef VK_KHR_shader_bfloat16
static bool offers_khr(const offer *gpu, bool bfloat16)
{
    if (!has_extension(gpu, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) ||
        (bfloat16 && !has_extension(gpu, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME)))
        return false;
    VkCooperativeMatrixPropertiesKHR shapes[MOST_SHAPES];
    uint32_t count = MOST_SHAPES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (FUNCTION(gpu, vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)(gpu->physical, &count,
                                                                         shapes) < 0)
        return false;
    VkComponentTypeKHR operand =
        bfloat16 ? VK_COMPONENT_TYPE_BFLOAT16_KHR : VK_COMPONENT_TYPE_FLOAT16_KHR;
    for (uint32_t i = 0; i < count; i++)
        if (FITS(shapes[i], operand, VK_COMPONENT_TYPE_FLOAT32_KHR, VK_SCOPE_SUBGROUP_KHR))
            return true;
    return false;
}

static void enable_khr(graft_vulkan_wishes *list, bool bfloat16)
{
    const VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
        .cooperativeMatrix = VK_TRUE};
    const VkPhysicalDeviceShaderBfloat16FeaturesKHR types = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR,
        .shaderBFloat16Type = VK_TRUE, .shaderBFloat16CooperativeMatrix = VK_TRUE};
    wish_for(list, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &matrices, sizeof matrices);
    if (bfloat16)
        wish_for(list, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, &types, sizeof types);
}
#else
static bool offers_khr(const offer *gpu, bool bfloat16)
{
    return false;
}

static void enable_khr(graft_vulkan_wishes *list, bool bfloat16)
{
}
#endif

static bool offers_nv(const offer *gpu)
{
    if (!has_extension(gpu, VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME))
        return false;
    VkCooperativeMatrixPropertiesNV shapes[MOST_SHAPES];
    uint32_t count = MOST_SHAPES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesNV){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_NV};
    if (FUNCTION(gpu, vkGetPhysicalDeviceCooperativeMatrixPropertiesNV)(gpu->physical, &count,
                                                                        shapes) < 0)
        return false;
    for (uint32_t i = 0; i < count; i++)
        if (FITS(shapes[i], VK_COMPONENT_TYPE_FLOAT16_NV, VK_COMPONENT_TYPE_FLOAT32_NV,
                 VK_SCOPE_SUBGROUP_NV))
            return true;
    return false;
}

/* Vulkan leaves the units' rounding and their subnormals open, and the split depends on both. So
 * they are used only on the one vendor's devices where conformance has shown them to be right. */
matrix_form matrices_offered(const offer *gpu, bool bfloat16)
{
    VkPhysicalDeviceSubgroupProperties subgroups = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceProperties2 properties = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroups};
    gpu->plugin->vkGetPhysicalDeviceProperties2(gpu->physical, &properties);
    if (properties.properties.vendorID != NVIDIA || subgroups.subgroupSize != 32 ||
        !has_extension(gpu, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME) ||
        !has_extension(gpu, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME))
        return MATRIX_NONE;
    const allowance allowed = gpu->plugin->allowed;
    if (allowed.khr && (!bfloat16 || allowed.bfloat16) && offers_khr(gpu, bfloat16))
        return MATRIX_KHR;
    return allowed.nv && !bfloat16 && offers_nv(gpu) ? MATRIX_NV : MATRIX_NONE;
}

void matrices_enable(graft_vulkan_wishes *list, const gpu_limits *limits)
{
    const VkPhysicalDeviceVulkanMemoryModelFeatures model = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES,
        .vulkanMemoryModel = VK_TRUE, .vulkanMemoryModelDeviceScope = VK_TRUE};
    const VkPhysicalDeviceShaderFloat16Int8Features halves = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES, .shaderFloat16 = VK_TRUE};
    const VkPhysicalDeviceCooperativeMatrixFeaturesNV matrices = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_NV,
        .cooperativeMatrix = VK_TRUE};
    if (!limits->matrices)
        return;
    wish_for(list, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, &model, sizeof model);
    wish_for(list, VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, &halves, sizeof halves);
    if (limits->matrices == MATRIX_KHR)
        enable_khr(list, limits->bfloat16);
    else
        wish_for(list, VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME, &matrices, sizeof matrices);
}
