/* A host's own buffers as storage. */
#include "vulkan/plugin.h"

#include <inttypes.h>
#include <stdlib.h>

/* Kernels reach an address in groups of four words. */
enum { ADDRESS_ALIGNMENT = 16 };

static bool check_range(const graft_backend_device *device, const graft_vulkan_buffer *given,
                        uint64_t bytes, graft_error *error)
{
    const uint64_t alignment = device->properties.limits.minStorageBufferOffsetAlignment;
    if (!device->hosts)
        return FAIL(error, GRAFT_INVALID, "only a device from graft_vulkan_open takes buffers");
    if (!given->buffer || !(given->usage & VK_BUFFER_USAGE_STORAGE_BUFFER_BIT))
        return FAIL(error, GRAFT_INVALID,
                    "an array needs a buffer whose usage has VK_BUFFER_USAGE_STORAGE_BUFFER_BIT");
    if (given->offset % alignment)
        return FAIL(error, GRAFT_INVALID,
                    "the offset %" PRIu64 " is not a multiple of the device's "
                    "minStorageBufferOffsetAlignment, %" PRIu64,
                    given->offset, alignment);
    if (given->offset > given->size || bytes > given->size - given->offset)
        return FAIL(error, GRAFT_INVALID,
                    "the array needs %" PRIu64 " bytes from the offset %" PRIu64
                    ", but the buffer's size is %" PRIu64,
                    bytes, given->offset, given->size);
    return bytes <= device->limits.largest_allocation ||
           FAIL(error, GRAFT_UNSUPPORTED, "an array of %s is over the limit of %s",
                bytes_phrase(bytes).chars, bytes_phrase(device->limits.largest_allocation).chars);
}

static bool find_address(const graft_backend_device *device, const graft_vulkan_buffer *given,
                         uint64_t bytes, VkDeviceAddress *address, graft_error *error)
{
    const phrase limit = bytes_phrase(device->limits.binding_bytes);
    if (bytes <= device->limits.binding_bytes)
        return true;
    if (!device->limits.addresses || !(given->usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT))
        return FAIL(error, GRAFT_INVALID,
                    "an array over %s needs the bufferDeviceAddress feature, and a buffer whose "
                    "usage has VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT",
                    limit.chars);
    *address = buffer_address(device, given->buffer);
    return (*address + given->offset) % ADDRESS_ALIGNMENT == 0 ||
           FAIL(error, GRAFT_INVALID, "an array over %s must lie at a multiple of %d bytes",
                limit.chars, ADDRESS_ALIGNMENT);
}

graft_status wrap_buffer(graft_backend_device *device, const char *api, const void *handles,
                         uint64_t bytes, graft_backend_storage **wrapped, graft_error *error)
{
    const graft_vulkan_buffer *given = handles;
    VkDeviceAddress address = 0;
    if (!adopt_check_api(api, error) || !check_range(device, given, bytes, error) ||
        !find_address(device, given, bytes, &address, error))
        return error->status;
    graft_backend_storage *storage = allocate(1, sizeof *storage, error);
    memory_block *block = storage ? allocate(1, sizeof *block, error) : NULL;
    if (!block) {
        free(storage);
        return error->status;
    }
    *block = (memory_block){.buffer = given->buffer, .usage = given->usage, .address = address};
    *storage = (graft_backend_storage){block, given->offset, bytes, ++device->serial};
    *wrapped = storage;
    return GRAFT_OK;
}

/* Barriers are planned by array, so two names for the same bytes would race. */
bool wraps_check_apart(graft_backend_storage *const *bindings, int count, graft_error *error)
{
    for (int i = 0; i < count; i++) {
        const graft_backend_storage *a = bindings[i];
        for (int j = 0; !a->block->memory && j < i; j++) {
            const graft_backend_storage *b = bindings[j];
            if (a->block->buffer == b->block->buffer && a->offset < b->offset + b->bytes &&
                b->offset < a->offset + a->bytes)
                return FAIL(error, GRAFT_INVALID,
                            "two of the program's arrays overlap in one buffer, from the offsets "
                            "%" PRIu64 " and %" PRIu64,
                            b->offset, a->offset);
        }
    }
    return true;
}
