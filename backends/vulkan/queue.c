/* Submissions. A token is a submission's number. */
#include "vulkan/plugin.h"

bool queue_create(graft_backend_device *device, const VkDeviceQueueCreateInfo *queues,
                  graft_error *error)
{
    const uint32_t family = queues->queueFamilyIndex;
    device->submitting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    device->vk.vkGetDeviceQueue(device->handle, family, 0, &device->queue);
    device->vk.vkGetDeviceQueue(device->handle, family, queues->queueCount - 1,
                                &device->lane_queue);
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                          .queueFamilyIndex = family};
    const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkResult result = device->vk.vkCreateCommandPool(device->handle, &pool, NULL, &device->pool);
    for (int i = 0; i < FENCES && result == VK_SUCCESS; i++)
        result = device->vk.vkCreateFence(device->handle, &fence, NULL, &device->fences[i]);
    return vulkan_check(result, "prepare the queue", error);
}

void queue_destroy(graft_backend_device *device)
{
    for (int i = 0; i < FENCES; i++)
        device->vk.vkDestroyFence(device->handle, device->fences[i], NULL);
    device->vk.vkDestroyCommandPool(device->handle, device->pool, NULL);
}

static VkAccessFlags accesses(VkPipelineStageFlags stages, bool reads)
{
    VkAccessFlags flags = stages & VK_PIPELINE_STAGE_HOST_BIT ? VK_ACCESS_HOST_READ_BIT : 0;
    if (stages & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        flags |= VK_ACCESS_SHADER_WRITE_BIT | (reads ? VK_ACCESS_SHADER_READ_BIT : 0);
    if (stages & VK_PIPELINE_STAGE_TRANSFER_BIT)
        flags |= VK_ACCESS_TRANSFER_WRITE_BIT | (reads ? VK_ACCESS_TRANSFER_READ_BIT : 0);
    return flags;
}

void queue_barrier(const graft_backend_device *device, VkCommandBuffer commands,
                   VkPipelineStageFlags from, VkPipelineStageFlags to)
{
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = accesses(from, false),
                                     .dstAccessMask = accesses(to, true)};
    device->vk.vkCmdPipelineBarrier(commands, from, to, 0, 1, &barrier, 0, NULL, 0, NULL);
}

bool queue_begin(graft_backend_device *device, VkCommandBuffer *commands, graft_error *error)
{
    const VkCommandBufferAllocateInfo wanted = {.sType =
                                                    VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                                .commandPool = device->pool,
                                                .commandBufferCount = 1};
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                            .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    if ((!*commands &&
         !vulkan_check(device->vk.vkAllocateCommandBuffers(device->handle, &wanted, commands),
                       "record commands", error)) ||
        !vulkan_check(device->vk.vkBeginCommandBuffer(*commands, &begin), "record commands", error))
        return false;
    const VkPipelineStageFlags all =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    queue_barrier(device, *commands, all, all);
    return true;
}

bool queue_end(graft_backend_device *device, VkCommandBuffer commands, graft_error *error)
{
    return vulkan_check(device->vk.vkEndCommandBuffer(commands), "record commands", error);
}

graft_status queue_wait(graft_backend_device *device, graft_token token, graft_error *error)
{
    for (; device->finished < token; device->finished++) {
        const VkFence *fence = &device->fences[(device->finished + 1) % FENCES];
        if (!vulkan_check(device->vk.vkWaitForFences(device->handle, 1, fence, VK_TRUE, UINT64_MAX),
                          "finish its work", error))
            return error->status;
    }
    return GRAFT_OK;
}

bool queue_send(graft_backend_device *device, VkQueue queue, VkCommandBuffer commands,
                VkFence fence, graft_error *error)
{
    const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &commands};
    VkResult result = device->vk.vkResetFences(device->handle, 1, &fence);
    pthread_mutex_lock(&device->submitting);
    if (result == VK_SUCCESS)
        result = device->vk.vkQueueSubmit(queue, 1, &info, fence);
    pthread_mutex_unlock(&device->submitting);
    return vulkan_check(result, "submit work", error);
}

bool queue_submit(graft_backend_device *device, VkCommandBuffer commands, graft_error *error)
{
    graft_token token = device->submitted + 1;
    if ((token > FENCES && queue_wait(device, token - FENCES, error)) ||
        !queue_send(device, device->queue, commands, device->fences[token % FENCES], error))
        return false;
    device->submitted = token;
    return true;
}
