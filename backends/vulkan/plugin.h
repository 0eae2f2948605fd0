/* The vulkan plugin. It holds only the Vulkan calls; backends/gpu decides what to run. */
#ifndef VULKAN_PLUGIN_H
#define VULKAN_PLUGIN_H

#include "gpu/gpu.h"

#include <pthread.h>
#include <volk.h>

/* After volk, which must come before any Vulkan header. */
#include <graft/vulkan.h>

/* volk keeps instance functions in globals, which two instances in one process would share. */
#define INSTANCE_FUNCTIONS(each)                                                                   \
    each(vkDestroyInstance) each(vkEnumeratePhysicalDevices) each(vkGetPhysicalDeviceProperties)   \
        each(vkGetPhysicalDeviceProperties2) each(vkGetPhysicalDeviceFeatures2)                    \
            each(vkGetPhysicalDeviceMemoryProperties)                                              \
                each(vkGetPhysicalDeviceQueueFamilyProperties)                                     \
                    each(vkEnumerateDeviceExtensionProperties) each(vkCreateDevice)                \
                        each(vkGetDeviceProcAddr)
#define DECLARE_FUNCTION(name) PFN_##name name;

enum { MOST_DEVICES = 64, FENCES = 16, STAGES = 2 };

/* The optional features that a device may use, where its hardware has them. */
typedef struct allowance {
    bool addresses, nv, khr, bfloat16;
} allowance;
#define ALLOW_ALL ((allowance){true, true, true, true})

struct graft_backend_plugin {
    const graft_host *host;
    gpu_settings settings;
    allowance allowed;
    bool adopted;
    graft_vulkan_params hosts; /* if so; its pointers to structs are stale */
    PFN_vkGetInstanceProcAddr lookup;
    VkInstance instance;
    INSTANCE_FUNCTIONS(DECLARE_FUNCTION)
    VkPhysicalDevice devices[MOST_DEVICES];
    uint32_t device_count;
};

/* One VkDeviceMemory, with a buffer over all of it. Small arrays share one. A host's buffer has
 * no memory here. */
typedef struct memory_block {
    VkDeviceMemory memory;
    VkBuffer buffer;
    VkBufferUsageFlags usage;
    VkDeviceAddress address;
    uint64_t bytes, used;
    int users;
} memory_block;

struct graft_backend_storage {
    memory_block *block;
    uint64_t offset, bytes;
    uint64_t serial; /* never reused, as an address may be */
};

/* Host memory that copies pass through. */
typedef struct stage {
    memory_block block;
    void *mapped;
    VkCommandBuffer commands;
    graft_token token; /* of its last use */
} stage;

struct graft_backend_device {
    const graft_host *host;
    const graft_vulkan_params *hosts; /* NULL if the device is Graft's own */
    VkDevice handle;
    struct VolkDeviceTable vk;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    gpu_limits limits;
    gpu_budget budget;

    VkQueue queue, lane_queue; /* the same, if the family has only one */
    pthread_mutex_t submitting;
    uint32_t timestamp_bits;
    VkCommandPool pool;
    VkFence fences[FENCES]; /* submission n signals fence n % FENCES */
    graft_token submitted, finished;
    _Atomic bool lost;

    memory_block *shared_block;
    uint64_t serial;
    stage stages[STAGES];
    int next_stage;
};

bool vulkan_check(VkResult result, const char *action, graft_error *error);

bool instance_create(graft_backend_plugin *plugin, graft_error *error);
bool instance_adopt(graft_backend_plugin *plugin, const graft_vulkan_params *params,
                    graft_error *error);
void instance_load_device(const graft_backend_plugin *plugin, graft_backend_device *device,
                          VkDevice handle);

bool adopt_check_api(const char *api, graft_error *error);
bool adopt_device(graft_backend_plugin *plugin, const graft_vulkan_params *params,
                  graft_error *error);
graft_status wrap_buffer(graft_backend_device *device, const char *api, const void *handles,
                         uint64_t bytes, graft_backend_storage **wrapped, graft_error *error);
bool wraps_check_apart(graft_backend_storage *const *bindings, int count, graft_error *error);

/* The size of the largest heap of device memory. */
uint64_t vulkan_memory_size(const VkPhysicalDeviceMemoryProperties *memory);

/* A physical device and what it offers. */
typedef struct offer {
    const graft_backend_plugin *plugin;
    VkPhysicalDevice physical;
    VkExtensionProperties *extensions;
    uint32_t extension_count;
} offer;

bool has_extension(const offer *gpu, const char *name);

void wish_for(graft_vulkan_wishes *list, const char *extension, const void *features, size_t bytes);
/* The form that this build can use on the device. */
matrix_form matrices_offered(const offer *gpu, bool bfloat16);
void matrices_enable(graft_vulkan_wishes *list, const gpu_limits *limits);

/* Fills the device's properties, limits and budget. */
bool vulkan_survey(const graft_backend_plugin *plugin, uint32_t index, graft_backend_device *device,
                   graft_error *error);
bool vulkan_wish(const graft_vulkan_params *params, graft_vulkan_wishes *wishes,
                 graft_error *error);
graft_status vulkan_open(graft_backend_plugin *plugin, uint32_t index,
                         graft_backend_device **opened, graft_error *error);
void vulkan_close(graft_backend_device *device);

bool queue_create(graft_backend_device *device, uint32_t family, graft_error *error);
void queue_destroy(graft_backend_device *device);
/* Allocates the command buffer if need be, and orders it after all earlier work. */
bool queue_begin(graft_backend_device *device, VkCommandBuffer *commands, graft_error *error);
bool queue_end(graft_backend_device *device, VkCommandBuffer commands, graft_error *error);
/* Any thread may call these two. */
bool queue_check(graft_backend_device *device, VkResult result, const char *action,
                 graft_error *error);
bool queue_send(graft_backend_device *device, VkQueue queue, VkCommandBuffer commands,
                VkFence fence, graft_error *error);
bool queue_submit(graft_backend_device *device, VkCommandBuffer commands, graft_error *error);
graft_status queue_wait(graft_backend_device *device, graft_token token, graft_error *error);
void queue_barrier(const graft_backend_device *device, VkCommandBuffer commands,
                   VkPipelineStageFlags from, VkPipelineStageFlags to);

VkDeviceAddress buffer_address(const graft_backend_device *device, VkBuffer buffer);
/* Destroy it even after a failure. */
bool stage_create(graft_backend_device *device, stage *through, uint64_t bytes, graft_error *error);
void stage_destroy(graft_backend_device *device, stage *through);
bool stage_record(graft_backend_device *device, stage *through,
                  const graft_backend_storage *storage, uint64_t offset, uint64_t bytes,
                  bool to_device, graft_error *error);
bool stages_create(graft_backend_device *device, graft_error *error);
void memory_destroy(graft_backend_device *device);
graft_status memory_allocate(graft_backend_device *device, uint64_t bytes,
                             graft_backend_storage **allocated, graft_error *error);
void memory_free(graft_backend_device *device, graft_backend_storage *storage);
graft_status memory_write(graft_backend_device *device, graft_backend_storage *storage,
                          uint64_t offset, const void *data, uint64_t bytes, graft_token *token,
                          graft_error *error);
graft_status memory_read(graft_backend_device *device, graft_backend_storage *storage,
                         uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                         graft_error *error);

graft_status lane_open(graft_backend_device *device, graft_backend_storage *storage, uint64_t bytes,
                       bool to_device, graft_backend_lane **opened, void **memory,
                       graft_error *error);
void lane_close(graft_backend_device *device, graft_backend_lane *lane);
graft_status lane_copy(graft_backend_device *device, graft_backend_lane *lane, graft_error *error);

typedef struct pipeline {
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline handle;
} pipeline;

/* For gpu_plan_compile, with the device as `user`. It leaves a pipeline in the kernel, even after
 * a failure. */
bool pipeline_create(void *user, gpu_kernel *kernel, graft_error *error);
void pipeline_destroy(graft_backend_device *device, pipeline *built);
/* GLSL to SPIR-V, for free(). */
uint32_t *spirv_compile(const char *source, size_t *bytes, graft_error *error);

graft_status program_create(graft_backend_device *device, const graft_command_list *list,
                            graft_backend_program **created, graft_error *error);
void program_destroy(graft_backend_device *device, graft_backend_program *program);
graft_status program_run(graft_backend_device *device, graft_backend_program *program,
                         graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                         graft_error *error);
graft_status program_timings(graft_backend_device *device, graft_backend_program *program,
                             graft_backend_storage *const *bindings, graft_timing_callback *report,
                             void *user, graft_error *error);

#endif
