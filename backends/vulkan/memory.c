/* Device memory, and copies to and from it. */
#include "vulkan/plugin.h"

#include <stdlib.h>

/* Drivers allow as few as 4,096 allocations and take long over each, so small arrays share. */
enum { SHARED_BLOCK = 8 << 20, LARGEST_SHARER = 1 << 20, STAGE_BYTES = 4 << 20 };

static void block_destroy(graft_backend_device *device, memory_block *block)
{
    device->vk.vkDestroyBuffer(device->handle, block->buffer, NULL);
    device->vk.vkFreeMemory(device->handle, block->memory, NULL);
}

/* Vulkan lists the faster of two otherwise equal types first. */
static uint32_t find_type(const graft_backend_device *device, uint32_t allowed,
                          VkMemoryPropertyFlags flags)
{
    uint32_t type = 0;
    while (type < device->memory.memoryTypeCount &&
           (!(allowed >> type & 1) ||
            (device->memory.memoryTypes[type].propertyFlags & flags) != flags))
        type++;
    return type;
}

/* A host on Vulkan 1.2 may have the feature without the extension. */
VkDeviceAddress buffer_address(const graft_backend_device *device, VkBuffer buffer)
{
    const VkBufferDeviceAddressInfo where = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                             .buffer = buffer};
    return (device->vk.vkGetBufferDeviceAddressKHR
                ? device->vk.vkGetBufferDeviceAddressKHR
                : device->vk.vkGetBufferDeviceAddress)(device->handle, &where);
}

static bool block_create(graft_backend_device *device, memory_block *block, bool on_host,
                         graft_error *error)
{
    const bool addressed = device->limits.addresses && !on_host;
    const VkBufferCreateInfo buffer = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = block->bytes,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                 VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 (addressed ? VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT : 0),
    };
    block->usage = buffer.usage;
    const phrase amount = bytes_phrase(block->bytes);
    if (!vulkan_check(device->vk.vkCreateBuffer(device->handle, &buffer, NULL, &block->buffer),
                      "create a buffer", error))
        return FAIL_AT(error, "%s", amount.chars);
    VkMemoryRequirements needs;
    device->vk.vkGetBufferMemoryRequirements(device->handle, block->buffer, &needs);
    /* Every buffer is promised a device-local type, and a visible, coherent one. */
    const VkMemoryPropertyFlags visible =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t type = find_type(device, needs.memoryTypeBits,
                              on_host ? visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                                      : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    if (type == device->memory.memoryTypeCount)
        type = find_type(device, needs.memoryTypeBits, visible);
    const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                         addressed ? &flags : NULL, needs.size, type};
    if (!vulkan_check(device->vk.vkAllocateMemory(device->handle, &memory, NULL, &block->memory),
                      "allocate memory", error) ||
        !vulkan_check(
            device->vk.vkBindBufferMemory(device->handle, block->buffer, block->memory, 0),
            "bind memory", error))
        return FAIL_AT(error, "%s", amount.chars);
    block->address = addressed ? buffer_address(device, block->buffer) : 0;
    return true;
}

static void block_release(graft_backend_device *device, memory_block *block)
{
    if (!block || --block->users)
        return;
    block_destroy(device, block);
    free(block);
}

/* Returns a block with room, counting the caller as a user. */
static memory_block *block_for(graft_backend_device *device, uint64_t bytes, graft_error *error)
{
    bool shares = bytes <= LARGEST_SHARER;
    memory_block *block = shares ? device->shared_block : NULL;
    if (block && block->users == 1)
        block->used = 0;
    if (!block || block->used + bytes > block->bytes) {
        block = allocate(1, sizeof *block, error);
        if (!block)
            return NULL;
        *block = (memory_block){.bytes = shares ? SHARED_BLOCK : bytes, .users = 1};
        if (!block_create(device, block, false, error)) {
            block_release(device, block);
            return NULL;
        }
        if (!shares)
            return block;
        block_release(device, device->shared_block);
        device->shared_block = block;
    }
    block->users++;
    return block;
}

graft_status memory_allocate(graft_backend_device *device, uint64_t bytes,
                             graft_backend_storage **allocated, graft_error *error)
{
    bytes = (uint64_t)round_up((int64_t)bytes, (int64_t)device->limits.alignment);
    if (!gpu_reserve(&device->budget, &device->limits, bytes, error))
        return error->status;
    graft_backend_storage *storage = allocate(1, sizeof *storage, error);
    memory_block *block = storage ? block_for(device, bytes, error) : NULL;
    if (!block) {
        device->budget.used -= bytes;
        free(storage);
        return error->status;
    }
    *storage = (graft_backend_storage){block, block->used, bytes, ++device->serial};
    block->used += bytes;
    *allocated = storage;
    return GRAFT_OK;
}

void memory_free(graft_backend_device *device, graft_backend_storage *storage)
{
    if (storage->block->memory) {
        device->budget.used -= storage->bytes;
        block_release(device, storage->block);
    } else {
        free(storage->block);
    }
    free(storage);
}

bool stage_create(graft_backend_device *device, stage *through, uint64_t bytes, graft_error *error)
{
    through->block.bytes = bytes;
    return block_create(device, &through->block, true, error) &&
           vulkan_check(device->vk.vkMapMemory(device->handle, through->block.memory, 0,
                                               VK_WHOLE_SIZE, 0, &through->mapped),
                        "map memory", error);
}

void stage_destroy(graft_backend_device *device, stage *through)
{
    if (through->commands)
        device->vk.vkFreeCommandBuffers(device->handle, device->pool, 1, &through->commands);
    block_destroy(device, &through->block);
}

bool stages_create(graft_backend_device *device, graft_error *error)
{
    for (int i = 0; i < STAGES; i++)
        if (!stage_create(device, &device->stages[i], STAGE_BYTES, error))
            return false;
    return true;
}

void memory_destroy(graft_backend_device *device)
{
    block_release(device, device->shared_block);
    for (int i = 0; i < STAGES; i++)
        stage_destroy(device, &device->stages[i]);
}

bool stage_record(graft_backend_device *device, stage *through,
                  const graft_backend_storage *storage, uint64_t offset, uint64_t bytes,
                  bool to_device, graft_error *error)
{
    if (!(storage->block->usage &
          (to_device ? VK_BUFFER_USAGE_TRANSFER_DST_BIT : VK_BUFFER_USAGE_TRANSFER_SRC_BIT)))
        return FAIL(error, GRAFT_INVALID,
                    "this copy needs a buffer whose usage has VK_BUFFER_USAGE_TRANSFER_%s_BIT",
                    to_device ? "DST" : "SRC");
    if (!queue_begin(device, &through->commands, error))
        return false;
    offset += storage->offset;
    if (to_device) {
        device->vk.vkCmdCopyBuffer(through->commands, through->block.buffer, storage->block->buffer,
                                   1, &(VkBufferCopy){0, offset, bytes});
    } else {
        device->vk.vkCmdCopyBuffer(through->commands, storage->block->buffer, through->block.buffer,
                                   1, &(VkBufferCopy){offset, 0, bytes});
        queue_barrier(device, through->commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
                      VK_PIPELINE_STAGE_HOST_BIT);
    }
    return queue_end(device, through->commands, error);
}

/* Starts a copy through the next stage: from `data`, or if that is NULL, to the stage. */
static stage *start_copy(graft_backend_device *device, const graft_backend_storage *storage,
                         uint64_t offset, const void *data, uint64_t bytes, graft_error *error)
{
    stage *through = &device->stages[device->next_stage];
    device->next_stage = (device->next_stage + 1) % STAGES;
    if (queue_wait(device, through->token, error) ||
        !stage_record(device, through, storage, offset, bytes, data, error))
        return NULL;
    if (data)
        memcpy(through->mapped, data, bytes);
    if (!queue_submit(device, through->commands, error))
        return NULL;
    through->token = device->submitted;
    return through;
}

static uint64_t chunk_at(uint64_t done, uint64_t bytes)
{
    return bytes - done < STAGE_BYTES ? bytes - done : STAGE_BYTES;
}

graft_status memory_write(graft_backend_device *device, graft_backend_storage *storage,
                          uint64_t offset, const void *data, uint64_t bytes, graft_token *token,
                          graft_error *error)
{
    bool going = true;
    for (uint64_t done = 0; going && done < bytes; done += STAGE_BYTES)
        going = start_copy(device, storage, offset + done, (const char *)data + done,
                           chunk_at(done, bytes), error);
    *token = device->submitted;
    return STATUS(going);
}

/* The next chunk is on its way while the host empties the last. */
graft_status memory_read(graft_backend_device *device, graft_backend_storage *storage,
                         uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                         graft_error *error)
{
    const stage *arriving = NULL;
    for (uint64_t done = 0; done < bytes || arriving; done += STAGE_BYTES) {
        const stage *next = done < bytes ? start_copy(device, storage, offset + done, NULL,
                                                      chunk_at(done, bytes), error)
                                         : NULL;
        *token = device->submitted;
        if ((done < bytes && !next) || (arriving && queue_wait(device, arriving->token, error)))
            return error->status;
        if (arriving)
            memcpy((char *)data + done - STAGE_BYTES, arriving->mapped,
                   chunk_at(done - STAGE_BYTES, bytes));
        arriving = next;
    }
    *token = device->submitted;
    return GRAFT_OK;
}
