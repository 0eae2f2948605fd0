/* Submissions. A token is a submission's number. */
#include "vulkan/plugin.h"

static const VkPipelineStageFlags OWN_STAGES =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;

bool queue_create(graft_backend_device *device, uint32_t family, graft_error *error)
{
    device->submitting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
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
    if (stages & VK_PIPELINE_STAGE_ALL_COMMANDS_BIT)
        flags |= VK_ACCESS_MEMORY_WRITE_BIT | (reads ? VK_ACCESS_MEMORY_READ_BIT : 0);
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
    queue_barrier(device, *commands,
                  device->hosts ? VK_PIPELINE_STAGE_ALL_COMMANDS_BIT : OWN_STAGES, OWN_STAGES);
    return true;
}

/* A host may use the results in any stage, or map them. */
bool queue_end(graft_backend_device *device, VkCommandBuffer commands, graft_error *error)
{
    if (device->hosts)
        queue_barrier(device, commands, OWN_STAGES,
                      VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT);
    return vulkan_check(device->vk.vkEndCommandBuffer(commands), "record commands", error);
}

/* A lost device's fences may still answer with success, so the loss is remembered. */
bool queue_check(graft_backend_device *device, VkResult result, const char *action,
                 graft_error *error)
{
    if (result == VK_ERROR_DEVICE_LOST)
        device->lost = true;
    return vulkan_check(device->lost ? VK_ERROR_DEVICE_LOST : result, action, error);
}

/* After a loss it waits for everything: until then, Vulkan counts what the work uses as busy. */
graft_status queue_wait(graft_backend_device *device, graft_token token, graft_error *error)
{
    const char *action = "finish its work";
    for (; device->finished < (device->lost ? device->submitted : token); device->finished++) {
        const VkFence *fence = &device->fences[(device->finished + 1) % FENCES];
        const VkResult result =
            device->vk.vkWaitForFences(device->handle, 1, fence, VK_TRUE, UINT64_MAX);
        if (!queue_check(device, result, action, error) && !device->lost)
            return error->status;
    }
    return STATUS(queue_check(device, VK_SUCCESS, action, error));
}

static VkResult submit_locked(graft_backend_device *device, VkQueue queue, const VkSubmitInfo *info,
                              VkFence fence)
{
    const graft_vulkan_params *hosts = device->hosts;
    pthread_mutex_lock(&device->submitting);
    if (hosts && hosts->lock_queue)
        hosts->lock_queue(hosts->user);
    const VkResult result =
        device->lost ? VK_ERROR_DEVICE_LOST : device->vk.vkQueueSubmit(queue, 1, info, fence);
    if (hosts && hosts->unlock_queue)
        hosts->unlock_queue(hosts->user);
    pthread_mutex_unlock(&device->submitting);
    return result;
}

bool queue_send(graft_backend_device *device, VkQueue queue, VkCommandBuffer commands,
                VkFence fence, graft_error *error)
{
    const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &commands};
    VkResult result = device->vk.vkResetFences(device->handle, 1, &fence);
    if (result == VK_SUCCESS)
        result = submit_locked(device, queue, &info, fence);
    return result == VK_SUCCESS || queue_check(device, result, "submit work", error);
}

bool queue_submit(graft_backend_device *device, VkCommandBuffer commands, graft_error *error)
{
    graft_token token = device->submitted + 1;
    if (token > FENCES && queue_wait(device, token - FENCES, error))
        return false;
    if (!queue_send(device, device->queue, commands, device->fences[token % FENCES], error)) {
        queue_wait(device, device->finished, &(graft_error){0});
        return false;
    }
    device->submitted = token;
    return true;
}
