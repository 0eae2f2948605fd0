/* Platforms and devices. */
#include "opencl/plugin.h"

#include <CL/cl_ext.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

struct graft_backend_plugin {
    const graft_host *host;
    gpu_settings settings;
    cl_device_id devices[MOST_DEVICES];
    uint32_t device_count;
};

bool opencl_check(cl_int code, const char *action, graft_error *error)
{
    switch (code) {
    case CL_SUCCESS: return true;
    case CL_OUT_OF_HOST_MEMORY:
        return FAIL(error, GRAFT_OUT_OF_MEMORY, "out of host memory, trying to %s", action);
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
        return FAIL(error, GRAFT_OUT_OF_MEMORY, "out of device memory, trying to %s", action);
    default: return FAIL(error, GRAFT_FAILED, "cannot %s: OpenCL error %d", action, (int)code);
    }
}

/* Any unsigned property, or the first of an array of them; 0 if the device does not tell. */
static uint64_t device_number(cl_device_id id, cl_device_info name)
{
    uint64_t values[8] = {0};
    return clGetDeviceInfo(id, name, sizeof values, values, NULL) == CL_SUCCESS ? values[0] : 0;
}

static phrase device_text(cl_device_id id, cl_device_info name)
{
    char whole[1024] = "";
    clGetDeviceInfo(id, name, sizeof whole - 1, whole, NULL);
    phrase out;
    snprintf(out.chars, sizeof out.chars, "%s", whole);
    return out;
}

static bool is_usable(cl_device_id id)
{
    return device_number(id, CL_DEVICE_AVAILABLE) &&
           device_number(id, CL_DEVICE_COMPILER_AVAILABLE) &&
           device_number(id, CL_DEVICE_ENDIAN_LITTLE) &&
           strcmp(device_text(id, CL_DEVICE_VERSION).chars, "OpenCL 1.2") >= 0;
}

/* A platform that fails to answer has no devices to offer, and must not hide the others'. */
static bool list_devices(graft_backend_plugin *plugin, graft_error *error)
{
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    cl_int code = clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count);
    if (code != CL_SUCCESS)
        return code == CL_PLATFORM_NOT_FOUND_KHR || opencl_check(code, "list the platforms", error);
    for (int64_t i = 0; i < min64(platform_count, MOST_PLATFORMS); i++) {
        cl_device_id found[MOST_DEVICES];
        cl_uint count = 0;
        if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_DEVICES, found, &count) !=
            CL_SUCCESS)
            continue;
        for (int64_t next = 0;
             next < min64(count, MOST_DEVICES) && plugin->device_count < MOST_DEVICES; next++)
            if (is_usable(found[next]))
                plugin->devices[plugin->device_count++] = found[next];
    }
    return true;
}

/* PoCL sets this variable as it starts, which would change how hwloc works in the host and in the
 * programs that it runs. The C library keeps a replaced value alive. */
static bool start_drivers(graft_backend_plugin *plugin, graft_error *error)
{
    const char *name = "HWLOC_PLUGINS_PATH";
    const char *before = getenv(name);
    const bool listed = list_devices(plugin, error);
    if (getenv(name) == before)
        return listed;
    return (!(before ? setenv(name, before, 1) : unsetenv(name)) || FAIL_MEMORY(error)) && listed;
}

static graft_status start(const graft_host *host, const graft_option *options, size_t option_count,
                          graft_backend_plugin **started, graft_error *error)
{
    graft_backend_plugin plugin = {.host = host};
    bool listed = gpu_read_options(&plugin.settings, options, option_count, error) &&
                  start_drivers(&plugin, error);
    *started = listed ? allocate(1, sizeof plugin, error) : NULL;
    if (*started)
        **started = plugin;
    return STATUS(*started);
}

static void stop(graft_backend_plugin *plugin)
{
    free(plugin);
}

static bool describe(graft_backend_plugin *plugin, uint32_t index, graft_device_info *info)
{
    if (index >= plugin->device_count)
        return false;
    cl_device_id id = plugin->devices[index];
    info->kind = device_number(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU ? GRAFT_DEVICE_SOFTWARE
                 : device_number(id, CL_DEVICE_HOST_UNIFIED_MEMORY) ? GRAFT_DEVICE_INTEGRATED_GPU
                                                                    : GRAFT_DEVICE_DISCRETE_GPU;
    info->memory =
        gpu_budget_for(device_number(id, CL_DEVICE_GLOBAL_MEM_SIZE), &plugin->settings).capacity;
    snprintf(info->name, sizeof info->name, "%s", device_text(id, CL_DEVICE_NAME).chars);
    snprintf(info->details, sizeof info->details, "%.10s%s",
             device_text(id, CL_DEVICE_VERSION).chars,
             plugin->settings.minimal ? ", minimal limits" : "");
    return true;
}

static void read_limits(graft_backend_device *device, const gpu_settings *settings)
{
    /* Some drivers keep a few bytes of local memory for themselves. */
    enum { RESERVED_LOCAL_BYTES = 64 };
    cl_device_id id = device->id;
    device->limits = (gpu_limits){
        .prelude = shader_prelude_cl,
        .threads = (int)min64((int64_t)device_number(id, CL_DEVICE_MAX_WORK_GROUP_SIZE),
                              (int64_t)device_number(id, CL_DEVICE_MAX_WORK_ITEM_SIZES)),
        .shared_bytes = (int)min64(
            (int64_t)device_number(id, CL_DEVICE_LOCAL_MEM_SIZE) - RESERVED_LOCAL_BYTES, INT32_MAX),
        .bindings = (int)min64(
            (int64_t)(device_number(id, CL_DEVICE_MAX_PARAMETER_SIZE) / (2 * sizeof(uint64_t))) - 1,
            INT32_MAX),
        .binding_bytes = UINT64_MAX,
        .alignment = device_number(id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8,
        .largest_allocation = device_number(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        .groups_an_axis = INT32_MAX,
        /* PoCL 3.1 then sends all threads down the first one's later branches. */
        .straight_barriers = device_number(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU,
        .slow_compiler = device_number(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU,
        .units = (int)max64(1, (int64_t)device_number(id, CL_DEVICE_MAX_COMPUTE_UNITS)),
    };
    gpu_clamp_limits(&device->limits, settings);
    device->budget = gpu_budget_for(device_number(id, CL_DEVICE_GLOBAL_MEM_SIZE), settings);
    snprintf(device->identity, sizeof device->identity, "opencl %s, %s, %s",
             device_text(id, CL_DEVICE_NAME).chars, device_text(id, CL_DEVICE_VERSION).chars,
             device_text(id, CL_DRIVER_VERSION).chars);
}

static void close_device(graft_backend_device *device)
{
    gpu_log_peak(&device->budget, device->host);
    if (device->queue)
        clReleaseCommandQueue(device->queue);
    if (device->context)
        clReleaseContext(device->context);
    free(device);
}

static graft_status open_device(graft_backend_plugin *plugin, uint32_t index,
                                graft_backend_device **opened, graft_error *error)
{
    graft_backend_device *device = allocate(1, sizeof *device, error);
    if (!device)
        return error->status;
    *device = (graft_backend_device){.host = plugin->host, .id = plugin->devices[index]};
    read_limits(device, &plugin->settings);
    const cl_context_properties properties[] = {
        CL_CONTEXT_PLATFORM, (cl_context_properties)device_number(device->id, CL_DEVICE_PLATFORM),
        0};
    cl_int code;
    device->context = clCreateContext(properties, 1, &device->id, NULL, NULL, &code);
    if (device->context)
        device->queue = clCreateCommandQueue(device->context, device->id, 0, &code);
    if (!opencl_check(code, "open the device", error)) {
        close_device(device);
        return error->status;
    }
    *opened = device;
    return GRAFT_OK;
}

static bool supports(graft_backend_device *device, const graft_command *command)
{
    return gpu_supports(&device->limits, command);
}

const graft_backend *graft_backend_entry(const graft_host *host)
{
    static const graft_backend backend = {
        .size = sizeof backend,
        .abi_major = GRAFT_ABI_MAJOR,
        .abi_minor = GRAFT_ABI_MINOR,
        .start = start,
        .stop = stop,
        .describe = describe,
        .open = open_device,
        .close = close_device,
        .allocate = memory_allocate,
        .free = memory_free,
        .write = memory_write,
        .read = memory_read,
        .supports = supports,
        .create_program = program_create,
        .destroy_program = program_destroy,
        .run = program_run,
        .wait = device_wait,
        .timings = program_timings,
        .open_lane = lane_open,
        .close_lane = lane_close,
        .copy_lane = lane_copy,
    };
    return &backend;
}
