/* The opencl plugin. It holds only the OpenCL calls; backends/gpu decides what to run. */
#ifndef OPENCL_PLUGIN_H
#define OPENCL_PLUGIN_H

#include "gpu/gpu.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

/* A storage handle is a cl_mem. One in-order queue gives every ordering that the ABI asks for. */
struct graft_backend_device {
    const graft_host *host;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
    char identity[1024]; /* the driver and the device, for cache keys */
    gpu_limits limits;
    gpu_budget budget;
    graft_token issued, finished;
};

bool opencl_check(cl_int code, const char *action, graft_error *error);

graft_status device_wait(graft_backend_device *device, graft_token token, graft_error *error);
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

/* For gpu_plan_compile, with the device as `user`. It leaves a cl_program in the kernel. */
bool kernel_build(void *user, gpu_kernel *kernel, graft_error *error);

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
