/* Building kernels, from the driver's cached binary where there is one that it still takes. */
#include "opencl/plugin.h"

#include <stdio.h>
#include <stdlib.h>

/* Without -w, some drivers print their compiler's warnings. */
#define OPTIONS "-cl-std=CL1.2 -cl-denorms-are-zero -w"

static cl_program from_cache(const graft_backend_device *device, const char *key)
{
    size_t bytes;
    unsigned char *binary = device->host->cache_load(device->host, key, &bytes);
    cl_program program =
        binary ? clCreateProgramWithBinary(device->context, 1, &device->id, &bytes,
                                           (const unsigned char *[]){binary}, NULL, NULL)
               : NULL;
    free(binary);
    if (!program || clBuildProgram(program, 1, &device->id, OPTIONS, NULL, NULL) == CL_SUCCESS)
        return program;
    clReleaseProgram(program);
    return NULL;
}

static void remember(const graft_backend_device *device, const char *key, cl_program program)
{
    size_t bytes = 0;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    unsigned char *binary = bytes ? malloc(bytes) : NULL;
    if (binary &&
        clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL) == CL_SUCCESS)
        device->host->cache_store(device->host, key, binary, bytes);
    free(binary);
}

static bool explain_failure(const graft_backend_device *device, cl_program program,
                            graft_error *error)
{
    size_t bytes = 0;
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log)
        clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    error_set(error, GRAFT_FAILED, "a generated kernel does not compile: %s", log ? log : "");
    free(log);
    return false;
}

static bool from_source(const graft_backend_device *device, const char *key, gpu_kernel *kernel,
                        graft_error *error)
{
    cl_int code;
    cl_program program = kernel->compiled =
        clCreateProgramWithSource(device->context, 1, &kernel->source, NULL, &code);
    if (program)
        code = clBuildProgram(program, 1, &device->id, OPTIONS, NULL, NULL);
    if (code == CL_BUILD_PROGRAM_FAILURE)
        return explain_failure(device, program, error);
    if (code == CL_SUCCESS)
        remember(device, key, program);
    return opencl_check(code, "build a kernel", error);
}

bool kernel_build(void *user, gpu_kernel *kernel, graft_error *error)
{
    const graft_backend_device *device = user;
    char *key;
    if (asprintf(&key, "%s " OPTIONS "\n%s", device->identity, kernel->source) < 0)
        return FAIL_MEMORY(error);
    kernel->compiled = from_cache(device, key);
    bool done = kernel->compiled || from_source(device, key, kernel, error);
    free(key);
    return done;
}
