/* Buffers, copies, and waiting. */
#include "opencl/plugin.h"

/* Work that fails after it was queued leaves the context in an unknown state. */
graft_status device_wait(graft_backend_device *device, graft_token token, graft_error *error)
{
    if (token <= device->finished)
        return GRAFT_OK;
    if (!opencl_check(clFinish(device->queue), "finish its work", error))
        return GRAFT_DEVICE_LOST;
    device->finished = device->issued;
    return GRAFT_OK;
}

/* Drivers put off the real allocation until first use; moving the buffer makes it fail now. */
graft_status memory_allocate(graft_backend_device *device, uint64_t bytes,
                             graft_backend_storage **allocated, graft_error *error)
{
    if (!gpu_reserve(&device->budget, &device->limits, bytes, error))
        return error->status;
    cl_int code;
    cl_mem buffer = clCreateBuffer(device->context, CL_MEM_READ_WRITE, bytes, NULL, &code);
    if (buffer)
        code = clEnqueueMigrateMemObjects(device->queue, 1, &buffer,
                                          CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, NULL, NULL);
    if (!opencl_check(code, "allocate memory", error)) {
        if (buffer)
            clReleaseMemObject(buffer);
        device->budget.used -= bytes;
        error_prefix(error, "%s", bytes_phrase(bytes).chars);
        return error->status;
    }
    *allocated = (graft_backend_storage *)buffer;
    return GRAFT_OK;
}

void memory_free(graft_backend_device *device, graft_backend_storage *storage)
{
    size_t bytes = 0;
    clGetMemObjectInfo((cl_mem)storage, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    device->budget.used -= bytes;
    clReleaseMemObject((cl_mem)storage);
}

graft_status memory_write(graft_backend_device *device, graft_backend_storage *storage,
                          uint64_t offset, const void *data, uint64_t bytes, graft_token *token,
                          graft_error *error)
{
    *token = ++device->issued;
    return STATUS(opencl_check(clEnqueueWriteBuffer(device->queue, (cl_mem)storage, CL_FALSE,
                                                    offset, bytes, data, 0, NULL, NULL),
                               "copy to the device", error));
}

graft_status memory_read(graft_backend_device *device, graft_backend_storage *storage,
                         uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                         graft_error *error)
{
    *token = ++device->issued;
    return STATUS(opencl_check(clEnqueueReadBuffer(device->queue, (cl_mem)storage, CL_FALSE, offset,
                                                   bytes, data, 0, NULL, NULL),
                               "copy from the device", error));
}
