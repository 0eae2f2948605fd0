/* Stands for a program that uses Vulkan already. Nothing here knows of Graft. */
#ifndef INTEROP_ENGINE_H
#define INTEROP_ENGINE_H

#include <vulkan/vulkan_core.h>

typedef struct engine {
    VkInstance instance;
    VkPhysicalDevice gpu;
    uint32_t family;
    VkDevice device;
    VkQueue queue;
    VkCommandPool pool;
} engine;

typedef struct engine_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    void *mapped; /* if it is visible to the host */
} engine_buffer;

/* All of these exit on failure. */

/* Creates the instance and picks a GPU, a discrete one if there is one. */
engine engine_start(uint32_t api_version);
/* Creates the device, with one queue and what `info` enables. */
void engine_open(engine *self, const VkDeviceCreateInfo *info);
void engine_stop(engine *self);

engine_buffer engine_allocate(const engine *self, VkDeviceSize size, VkBufferUsageFlags usage,
                              VkMemoryPropertyFlags properties);
void engine_free(const engine *self, engine_buffer buffer);
/* Submits a copy, whose result the host can see after engine_wait. */
void engine_copy(const engine *self, engine_buffer from, engine_buffer to, VkBufferCopy region);
void engine_wait(const engine *self);

#endif
