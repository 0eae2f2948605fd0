/* Lanes: copies that are recorded once, and submitted to a queue of their own if there is one. */
#include "vulkan/plugin.h"

#include <stdlib.h>

struct graft_backend_lane {
    stage through;
    VkFence fence;
};

void lane_close(graft_backend_device *device, graft_backend_lane *lane)
{
    device->vk.vkDestroyFence(device->handle, lane->fence, NULL);
    stage_destroy(device, &lane->through);
    free(lane);
}

graft_status lane_open(graft_backend_device *device, graft_backend_storage *storage, uint64_t bytes,
                       bool to_device, graft_backend_lane **opened, void **memory,
                       graft_error *error)
{
    graft_backend_lane *lane = allocate(1, sizeof *lane, error);
    const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    if (lane && stage_create(device, &lane->through, bytes, error) &&
        stage_record(device, &lane->through, storage, 0, bytes, to_device, error) &&
        vulkan_check(device->vk.vkCreateFence(device->handle, &fence, NULL, &lane->fence),
                     "prepare a stream", error)) {
        *opened = lane;
        *memory = lane->through.mapped;
        return GRAFT_OK;
    }
    if (lane)
        lane_close(device, lane);
    return error->status;
}

graft_status lane_copy(graft_backend_device *device, graft_backend_lane *lane, graft_error *error)
{
    return STATUS(
        queue_send(device, device->lane_queue, lane->through.commands, lane->fence, error) &&
        queue_check(
            device,
            device->vk.vkWaitForFences(device->handle, 1, &lane->fence, VK_TRUE, UINT64_MAX),
            "finish a copy", error));
}
