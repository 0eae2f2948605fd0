#include "engine.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST = 16 };

static void check(VkResult result, const char *call)
{
    if (result >= VK_SUCCESS)
        return;
    fprintf(stderr, "%s gave %d\n", call, (int)result);
    exit(1);
}
#define CHECK(call) check(call, #call)

static VkPhysicalDevice pick_gpu(VkInstance instance)
{
    VkPhysicalDevice gpus[MOST];
    uint32_t count = MOST;
    CHECK(vkEnumeratePhysicalDevices(instance, &count, gpus));
    check(count ? VK_SUCCESS : VK_ERROR_INITIALIZATION_FAILED, "the search for a GPU");
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties properties;
        vkGetPhysicalDeviceProperties(gpus[i], &properties);
        if (properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU)
            return gpus[i];
    }
    return gpus[0];
}

engine engine_start(uint32_t api_version)
{
    engine self = {0};
    const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = api_version};
    const VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    CHECK(vkCreateInstance(&info, NULL, &self.instance));
    self.gpu = pick_gpu(self.instance);
    VkQueueFamilyProperties families[MOST];
    uint32_t count = MOST;
    vkGetPhysicalDeviceQueueFamilyProperties(self.gpu, &count, families);
    while (self.family + 1 < count && !(families[self.family].queueFlags & VK_QUEUE_COMPUTE_BIT))
        self.family++;
    return self;
}

void engine_open(engine *self, const VkDeviceCreateInfo *info)
{
    const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = self->family, .queueCount = 1,
                                           .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo whole = *info;
    whole.queueCreateInfoCount = 1;
    whole.pQueueCreateInfos = &queue;
    CHECK(vkCreateDevice(self->gpu, &whole, NULL, &self->device));
    vkGetDeviceQueue(self->device, self->family, 0, &self->queue);
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = self->family};
    CHECK(vkCreateCommandPool(self->device, &pool, NULL, &self->pool));
}

void engine_stop(engine *self)
{
    if (self->device) {
        vkDestroyCommandPool(self->device, self->pool, NULL);
        vkDestroyDevice(self->device, NULL);
    }
    vkDestroyInstance(self->instance, NULL);
}

engine_buffer engine_allocate(const engine *self, VkDeviceSize size, VkBufferUsageFlags usage,
                              VkMemoryPropertyFlags properties)
{
    engine_buffer buffer = {0};
    const VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size,
                                     .usage = usage};
    CHECK(vkCreateBuffer(self->device, &info, NULL, &buffer.handle));
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties offered;
    vkGetBufferMemoryRequirements(self->device, buffer.handle, &needs);
    vkGetPhysicalDeviceMemoryProperties(self->gpu, &offered);
    uint32_t type = 0;
    while (type + 1 < offered.memoryTypeCount &&
           (!(needs.memoryTypeBits >> type & 1) ||
            (offered.memoryTypes[type].propertyFlags & properties) != properties))
        type++;
    const VkMemoryAllocateFlagsInfo addressed = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                                 .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo memory = {
        VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT ? &addressed : NULL, needs.size, type};
    CHECK(vkAllocateMemory(self->device, &memory, NULL, &buffer.memory));
    CHECK(vkBindBufferMemory(self->device, buffer.handle, buffer.memory, 0));
    if (properties & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT)
        CHECK(vkMapMemory(self->device, buffer.memory, 0, VK_WHOLE_SIZE, 0, &buffer.mapped));
    return buffer;
}

void engine_free(const engine *self, engine_buffer buffer)
{
    vkDestroyBuffer(self->device, buffer.handle, NULL);
    vkFreeMemory(self->device, buffer.memory, NULL);
}

void engine_copy(const engine *self, engine_buffer from, engine_buffer to, VkBufferCopy region)
{
    const VkCommandBufferAllocateInfo wanted = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                                .commandPool = self->pool, .commandBufferCount = 1};
    const VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    const VkMemoryBarrier to_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                     VK_ACCESS_TRANSFER_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
    VkCommandBuffer commands;
    CHECK(vkAllocateCommandBuffers(self->device, &wanted, &commands));
    CHECK(vkBeginCommandBuffer(commands, &begin));
    vkCmdCopyBuffer(commands, from.handle, to.handle, 1, &region);
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                         &to_host, 0, NULL, 0, NULL);
    CHECK(vkEndCommandBuffer(commands));
    const VkSubmitInfo work = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                               .pCommandBuffers = &commands};
    CHECK(vkQueueSubmit(self->queue, 1, &work, VK_NULL_HANDLE));
}

void engine_wait(const engine *self)
{
    CHECK(vkQueueWaitIdle(self->queue));
    CHECK(vkResetCommandPool(self->device, self->pool, 0));
}
