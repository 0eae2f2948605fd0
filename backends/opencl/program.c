/* Programs: kernels whose arguments are set once, queued in order. */
#include "opencl/plugin.h"

#include <stdlib.h>

/* A queue holds memory for each launch, so a long run waits now and then. */
enum { MOST_QUEUED = 8192 };

struct graft_backend_program {
    gpu_plan plan;
    graft_backend_storage **heaps;

    cl_kernel *kernels;
};

static void release(graft_backend_device *device, graft_backend_program *program)
{
    const gpu_plan *plan = &program->plan;
    for (int i = 0; i < plan->kernels.count; i++) {
        if (program->kernels && program->kernels[i])
            clReleaseKernel(program->kernels[i]);
        if (plan->kernels.items[i].compiled)
            clReleaseProgram(plan->kernels.items[i].compiled);
    }
    for (int i = 0; program->heaps && program->heaps[i]; i++)
        memory_free(device, program->heaps[i]);
    arena_free(&program->plan.memory);
    *program = (graft_backend_program){0};
}

void program_destroy(graft_backend_device *device, graft_backend_program *program)
{
    release(device, program);
    free(program);
}

static cl_int set_step(const graft_backend_program *program, int kernel, cl_uint step)
{
    cl_uint place = 2 * (cl_uint)program->plan.kernels.items[kernel].arguments.count;
    return clSetKernelArg(program->kernels[kernel], place, sizeof step, &step);
}

/* Lowers `threads` if some kernel cannot have as many as it was planned for. */
static bool create_kernels(graft_backend_device *device, graft_backend_program *program,
                           int *threads, graft_error *error)
{
    gpu_plan *plan = &program->plan;
    program->kernels = ARENA_NEW(&plan->memory, cl_kernel, plan->kernels.count);
    if (!program->kernels)
        return FAIL_MEMORY(error);
    cl_int code = CL_SUCCESS;
    for (int i = 0; i < plan->kernels.count && code == CL_SUCCESS; i++) {
        const gpu_kernel *kernel = &plan->kernels.items[i];
        size_t allowed = 1;
        program->kernels[i] = clCreateKernel(kernel->twin->compiled, "run", &code);
        if (code == CL_SUCCESS)
            code =
                clGetKernelWorkGroupInfo(program->kernels[i], device->id, CL_KERNEL_WORK_GROUP_SIZE,
                                         sizeof allowed, &allowed, NULL);
        if (code == CL_SUCCESS)
            code = set_step(program, i, 0);
        while (allowed < (size_t)kernel->threads && (size_t)*threads > allowed && *threads > 1)
            *threads /= 2;
    }
    return opencl_check(code, "create a kernel", error);
}

/* How large a workgroup a kernel allows is known only once it is built. */
static bool prepare(graft_backend_device *device, graft_backend_program *program,
                    const graft_command_list *list, graft_error *error)
{
    for (;;) {
        int threads = device->limits.threads;
        if (!gpu_plan_make(&program->plan, device->host, &device->limits, list, error) ||
            !gpu_plan_compile(&program->plan, kernel_build, device, error) ||
            !create_kernels(device, program, &threads, error))
            return false;
        if (threads == device->limits.threads)
            return gpu_plan_allocate(&program->plan, device, memory_allocate, &program->heaps,
                                     error);
        device->limits.threads = threads;
        release(device, program);
    }
}

graft_status program_create(graft_backend_device *device, const graft_command_list *list,
                            graft_backend_program **created, graft_error *error)
{
    graft_backend_program *program = allocate(1, sizeof *program, error);
    if (program && prepare(device, program, list, error)) {
        *created = program;
        return GRAFT_OK;
    }
    if (program)
        program_destroy(device, program);
    return error->status;
}

static bool bind(const graft_backend_program *program, graft_backend_storage *const *bindings,
                 graft_error *error)
{
    cl_int code = CL_SUCCESS;
    for (int index = 0; index < program->plan.kernels.count; index++) {
        const gpu_kernel *kernel = &program->plan.kernels.items[index];
        for (cl_uint i = 0; i < (cl_uint)kernel->arguments.count && code == CL_SUCCESS; i++) {
            const gpu_plan *plan = &program->plan;
            int array = kernel->arguments.items[i].array;
            graft_backend_storage *buffer = array < plan->nests.binding_count
                                                ? bindings[array]
                                                : program->heaps[plan->offsets[array] / plan->page];
            cl_uint start = (cl_uint)(plan->offsets[array] % plan->page / sizeof(cl_uint));
            code = clSetKernelArg(program->kernels[index], 2 * i, sizeof(cl_mem), &buffer);
            if (code == CL_SUCCESS)
                code = clSetKernelArg(program->kernels[index], 2 * i + 1, sizeof start, &start);
        }
    }
    return opencl_check(code, "bind the arrays", error);
}

static bool launch(cl_command_queue queue, const graft_backend_program *program, int index,
                   cl_event *event, graft_error *error)
{
    const gpu_launch *next = &program->plan.launches.items[index];
    const gpu_kernel *kernel = &program->plan.kernels.items[next->kernel];
    const size_t group[] = {(size_t)kernel->threads, 1};
    const size_t grid[] = {kernel->groups[0] * group[0], kernel->groups[1]};
    cl_int code = kernel->takes_step ? set_step(program, next->kernel, next->step) : CL_SUCCESS;
    if (code == CL_SUCCESS)
        code = clEnqueueNDRangeKernel(queue, program->kernels[next->kernel], 2, NULL, grid, group,
                                      0, NULL, event);
    return opencl_check(code, "start a kernel", error);
}

graft_status program_run(graft_backend_device *device, graft_backend_program *program,
                         graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                         graft_error *error)
{
    bool done = bind(program, bindings, error);
    double work = 0;
    for (; done && count; count--) {
        for (int i = 0; done && i < program->plan.launches.count; i++) {
            *token = ++device->issued;
            done = launch(device->queue, program, i, NULL, error);
            work += program->plan.kernels.items[program->plan.launches.items[i].kernel].work;
            if (done && work > SUBMISSION_WORK) {
                done = opencl_check(clFlush(device->queue), "submit work", error);
                work = 0;
            }
        }
        if (done && device->issued - device->finished > MOST_QUEUED &&
            device_wait(device, device->issued, error))
            return GRAFT_DEVICE_LOST;
    }
    return STATUS(done && opencl_check(clFlush(device->queue), "submit work", error));
}

static bool time_kernel(cl_command_queue queue, const graft_backend_program *program, int index,
                        double *seconds, graft_error *error)
{
    cl_event event;
    if (!launch(queue, program, index, &event, error))
        return false;
    cl_ulong times[2] = {0};
    cl_int code = clWaitForEvents(1, &event);
    for (int i = 0; i < 2 && code == CL_SUCCESS; i++)
        code = clGetEventProfilingInfo(event,
                                       i ? CL_PROFILING_COMMAND_END : CL_PROFILING_COMMAND_START,
                                       sizeof times[i], &times[i], NULL);
    clReleaseEvent(event);
    *seconds += (double)(times[1] - times[0]) * 1e-9;
    return opencl_check(code, "time a kernel", error);
}

graft_status program_timings(graft_backend_device *device, graft_backend_program *program,
                             graft_backend_storage *const *bindings, graft_timing_callback *report,
                             void *user, graft_error *error)
{
    if (device_wait(device, device->issued, error))
        return GRAFT_DEVICE_LOST;
    const gpu_plan *plan = &program->plan;
    cl_int code;
    cl_command_queue queue =
        clCreateCommandQueue(device->context, device->id, CL_QUEUE_PROFILING_ENABLE, &code);
    bool done = opencl_check(code, "make a timed queue", error) && bind(program, bindings, error);
    for (int wave = 0, next = 0; done && wave < plan->nests.wave_count; wave++) {
        double seconds = 0;
        for (; done && next < plan->launches.count && plan->launches.items[next].wave == wave;
             next++)
            done = time_kernel(queue, program, next, &seconds, error);
        if (done)
            nest_report_wave(&plan->nests, wave, seconds, report, user);
    }
    if (queue)
        clReleaseCommandQueue(queue);
    return STATUS(done);
}
