/* Lanes: a queue each, and host memory that the driver can reach without another copy. */
#include "opencl/plugin.h"

#include <stdlib.h>

struct graft_backend_lane {
    cl_command_queue queue;
    cl_mem pinned, storage;
    void *memory;
    size_t bytes;
    bool to_device;
};

void lane_close(graft_backend_device *device, graft_backend_lane *lane)
{
    if (lane->memory) {
        clEnqueueUnmapMemObject(lane->queue, lane->pinned, lane->memory, 0, NULL, NULL);
        clFinish(lane->queue);
    }
    if (lane->pinned)
        clReleaseMemObject(lane->pinned);
    if (lane->queue)
        clReleaseCommandQueue(lane->queue);
    free(lane);
}

graft_status lane_open(graft_backend_device *device, graft_backend_storage *storage, uint64_t bytes,
                       bool to_device, graft_backend_lane **opened, void **memory,
                       graft_error *error)
{
    graft_backend_lane *lane = allocate(1, sizeof *lane, error);
    if (!lane)
        return error->status;
    cl_int code;
    *lane =
        (graft_backend_lane){clCreateCommandQueue(device->context, device->id, 0, &code),
                             .storage = (cl_mem)storage, .bytes = bytes, .to_device = to_device};
    if (lane->queue)
        lane->pinned = clCreateBuffer(device->context, CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &code);
    if (lane->pinned)
        lane->memory =
            clEnqueueMapBuffer(lane->queue, lane->pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                               bytes, 0, NULL, NULL, &code);
    if (!opencl_check(code, "prepare a stream", error)) {
        lane_close(device, lane);
        return error->status;
    }
    *opened = lane;
    *memory = lane->memory;
    return GRAFT_OK;
}

graft_status lane_copy(graft_backend_device *device, graft_backend_lane *lane, graft_error *error)
{
    cl_int code = lane->to_device ? clEnqueueWriteBuffer(lane->queue, lane->storage, CL_FALSE, 0,
                                                         lane->bytes, lane->memory, 0, NULL, NULL)
                                  : clEnqueueReadBuffer(lane->queue, lane->storage, CL_FALSE, 0,
                                                        lane->bytes, lane->memory, 0, NULL, NULL);
    return STATUS(opencl_check(code ? code : clFinish(lane->queue), "copy a chunk", error));
}
