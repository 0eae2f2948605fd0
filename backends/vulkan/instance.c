/* The instance, Graft's own or a host's, and the functions that come from it. */
#include "vulkan/plugin.h"

static void open_loader(void)
{
    volkInitialize();
}

static bool find_loader(graft_backend_plugin *plugin, graft_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_loader);
    plugin->lookup = vkGetInstanceProcAddr;
    return vkCreateInstance ||
           FAIL(error, GRAFT_UNSUPPORTED, "the Vulkan loader, libvulkan.so.1, is not installed");
}

static void load_functions(graft_backend_plugin *plugin, VkInstance instance)
{
    plugin->instance = instance;
#define LOAD_FUNCTION(name) plugin->name = (PFN_##name)plugin->lookup(instance, #name);
    INSTANCE_FUNCTIONS(LOAD_FUNCTION)
}

/* volk finds a device's functions through one global, and hosts may each have their own. */
void instance_load_device(const graft_backend_plugin *plugin, graft_backend_device *device,
                          VkDevice handle)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    device->handle = handle;
    pthread_mutex_lock(&lock);
    vkGetDeviceProcAddr = plugin->vkGetDeviceProcAddr;
    volkLoadDeviceTable(&device->vk, handle);
    pthread_mutex_unlock(&lock);
}

static bool is_recent(const graft_backend_plugin *plugin, VkPhysicalDevice physical)
{
    VkPhysicalDeviceProperties properties;
    plugin->vkGetPhysicalDeviceProperties(physical, &properties);
    return properties.apiVersion >= VK_API_VERSION_1_1;
}

static bool list_devices(graft_backend_plugin *plugin, graft_error *error)
{
    uint32_t count = MOST_DEVICES;
    VkResult result = plugin->vkEnumeratePhysicalDevices(plugin->instance, &count, plugin->devices);
    /* This is how the loader says that no driver found a device. */
    if (result == VK_ERROR_INITIALIZATION_FAILED)
        return true;
    if (!vulkan_check(result, "list the devices", error))
        return false;
    for (uint32_t i = 0; i < count; i++)
        if (is_recent(plugin, plugin->devices[i]))
            plugin->devices[plugin->device_count++] = plugin->devices[i];
    return true;
}

bool instance_create(graft_backend_plugin *plugin, graft_error *error)
{
    if (!find_loader(plugin, error))
        return false;
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .pEngineName = "Graft",
                                           .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    VkInstance instance;
    VkResult result = vkCreateInstance(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return true;
    if (!vulkan_check(result, "create an instance", error))
        return false;
    load_functions(plugin, instance);
    return list_devices(plugin, error);
}

bool instance_adopt(graft_backend_plugin *plugin, const graft_vulkan_params *params,
                    graft_error *error)
{
    if (!params->instance || !params->physical_device)
        return FAIL(error, GRAFT_INVALID, "the host's `instance` or `physical_device` is missing");
    if (params->api_version < VK_API_VERSION_1_1)
        return FAIL(error, GRAFT_INVALID,
                    "the host's `api_version` is %u.%u, and Graft needs an instance of Vulkan 1.1",
                    VK_API_VERSION_MAJOR(params->api_version),
                    VK_API_VERSION_MINOR(params->api_version));
    plugin->lookup = params->get_instance_proc_addr;
    if (!plugin->lookup && !find_loader(plugin, error))
        return false;
    plugin->adopted = true;
    load_functions(plugin, params->instance);
    plugin->devices[plugin->device_count++] = params->physical_device;
    return is_recent(plugin, params->physical_device) ||
           FAIL(error, GRAFT_UNSUPPORTED, "the host's device is older than Vulkan 1.1");
}
