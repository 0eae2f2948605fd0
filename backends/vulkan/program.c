/* Programs: command buffers recorded once, and submitted again and again. */
#include "vulkan/plugin.h"

#include <stdlib.h>

/* A light program is also recorded 8 and 64 times over, to spare submissions. */
enum { SIZES = 3, SIZE_STEP = 3, MOST_DISPATCHES = 4096 };

typedef struct recording {
    int first, end; /* launches */
    uint64_t repeats;
    VkCommandBuffer commands;
    bool current;
} recording;

struct graft_backend_program {
    gpu_plan plan;
    graft_backend_storage **heaps;
    graft_backend_storage *bound; /* copies of the bindings that the descriptors hold */
    VkDescriptorPool pool;
    VkDescriptorSet *sets; /* two a kernel: for even repeats and for odd ones */
    recording *segments;   /* one run, in as many submissions as its work needs */
    int segment_count;
    recording repeated[SIZES - 1];
    graft_token token;
};

static const pipeline *pipeline_of(const gpu_kernel *kernel)
{
    return kernel->twin->compiled;
}

static graft_backend_storage place_of(const graft_backend_program *program, int array)
{
    const gpu_plan *plan = &program->plan;
    graft_backend_storage place = array < plan->nests.binding_count
                                      ? program->bound[array]
                                      : *program->heaps[plan->offsets[array] / plan->page];
    place.offset += plan->offsets[array] % plan->page;
    place.bytes = plan->nests.array_bytes.items[array];
    return place;
}

static bool allocate_sets(graft_backend_device *device, graft_backend_program *program,
                          graft_error *error)
{
    const gpu_plan *plan = &program->plan;
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 0};
    for (int i = 0; i < plan->kernels.count; i++)
        size.descriptorCount += 2 * (uint32_t)plan->kernels.items[i].arguments.count;
    const VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                             .maxSets = 2 * (uint32_t)plan->kernels.count,
                                             .poolSizeCount = 1,
                                             .pPoolSizes = &size};
    VkResult result =
        device->vk.vkCreateDescriptorPool(device->handle, &pool, NULL, &program->pool);
    for (int i = 0; i < 2 * plan->kernels.count && result == VK_SUCCESS; i++) {
        const VkDescriptorSetAllocateInfo set = {
            VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL, program->pool, 1,
            &pipeline_of(&plan->kernels.items[i / 2])->set_layout};
        result = device->vk.vkAllocateDescriptorSets(device->handle, &set, &program->sets[i]);
    }
    return vulkan_check(result, "allocate descriptors", error);
}

static void cut_segments(graft_backend_program *program)
{
    const gpu_plan *plan = &program->plan;
    double work = 0;
    for (int i = 0; i < plan->launches.count; i++) {
        const double own = plan->kernels.items[plan->launches.items[i].kernel].work;
        work += own;
        if (!i || work > SUBMISSION_WORK) {
            program->segments[program->segment_count++] = (recording){.first = i, .repeats = 1};
            work = own;
        }
        program->segments[program->segment_count - 1].end = i + 1;
    }
    for (int i = 0; i < SIZES - 1; i++) {
        int repeats = 1 << (SIZES - 1 - i) * SIZE_STEP;
        if (plan->work * repeats <= SUBMISSION_WORK &&
            plan->launches.count <= MOST_DISPATCHES / repeats)
            program->repeated[i] =
                (recording){.end = plan->launches.count, .repeats = (uint64_t)repeats};
    }
}

static bool prepare(graft_backend_device *device, graft_backend_program *program,
                    graft_error *error)
{
    gpu_plan *plan = &program->plan;

    program->bound = ARENA_NEW(&plan->memory, graft_backend_storage, plan->nests.binding_count);
    program->sets = ARENA_NEW(&plan->memory, VkDescriptorSet, 2 * plan->kernels.count);
    program->segments = ARENA_NEW(&plan->memory, recording, plan->launches.count);
    if (!program->bound || !program->sets || !program->segments)
        return FAIL_MEMORY(error);
    cut_segments(program);
    return gpu_plan_allocate(plan, device, memory_allocate, &program->heaps, error) &&
           gpu_plan_compile(plan, pipeline_create, device, error) &&
           allocate_sets(device, program, error);
}

graft_status program_create(graft_backend_device *device, const graft_command_list *list,
                            graft_backend_program **created, graft_error *error)
{
    graft_backend_program *program = allocate(1, sizeof *program, error);
    if (!program)
        return error->status;
    bool done = gpu_plan_make(&program->plan, device->host, &device->limits, list, error) &&
                prepare(device, program, error);
    if (done)
        *created = program;
    else
        program_destroy(device, program);
    return STATUS(done);
}

static recording *recording_at(graft_backend_program *program, int index)
{
    return index < SIZES - 1 ? &program->repeated[index] : &program->segments[index - (SIZES - 1)];
}

void program_destroy(graft_backend_device *device, graft_backend_program *program)
{
    for (int i = 0; i < SIZES - 1 + program->segment_count; i++)
        if (recording_at(program, i)->commands)
            device->vk.vkFreeCommandBuffers(device->handle, device->pool, 1,
                                            &recording_at(program, i)->commands);
    device->vk.vkDestroyDescriptorPool(device->handle, program->pool, NULL);
    for (int i = 0; i < program->plan.kernels.count; i++)
        pipeline_destroy(device, program->plan.kernels.items[i].compiled);
    for (int i = 0; program->heaps && program->heaps[i]; i++)
        memory_free(device, program->heaps[i]);
    arena_free(&program->plan.memory);
    free(program);
}

static void write_descriptors(graft_backend_device *device, const graft_backend_program *program,
                              int index)
{
    const gpu_kernel *kernel = &program->plan.kernels.items[index / 2];
    VkDescriptorBufferInfo buffers[MOST_BINDINGS];
    VkWriteDescriptorSet writes[MOST_BINDINGS];
    uint32_t count = 0;
    for (int i = 0; i < kernel->arguments.count; i++) {
        if (kernel->arguments.items[i].far)
            continue;
        graft_backend_storage place = place_of(program, kernel->arguments.items[i].array);
        if (index % 2)
            place.offset += nest_second_place(
                &program->plan.nests, kernel->arguments.items[i].array, device->limits.alignment);
        buffers[count] = (VkDescriptorBufferInfo){place.block->buffer, place.offset, place.bytes};
        writes[count] = (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                               .dstSet = program->sets[index],
                                               .dstBinding = count,
                                               .descriptorCount = 1,
                                               .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                               .pBufferInfo = &buffers[count]};
        count++;
    }
    device->vk.vkUpdateDescriptorSets(device->handle, count, writes, 0, NULL);
}

/* New bindings invalidate the recordings. */
static bool bind(graft_backend_device *device, graft_backend_program *program,
                 graft_backend_storage *const *bindings, graft_error *error)
{
    int count = program->plan.nests.binding_count;
    int same = 0;
    while (same < count && program->bound[same].serial == bindings[same]->serial)
        same++;
    if (same == count)
        return true;
    if (!wraps_check_apart(bindings, count, error) || queue_wait(device, program->token, error))
        return false;
    for (int i = 0; i < count; i++)
        program->bound[i] = *bindings[i];
    for (int i = 0; i < 2 * program->plan.kernels.count; i++)
        write_descriptors(device, program, i);
    for (int i = 0; i < SIZES - 1 + program->segment_count; i++)
        recording_at(program, i)->current = false;
    return true;
}

static void dispatch(const graft_backend_device *device, const graft_backend_program *program,
                     VkCommandBuffer commands, const gpu_launch *launch, bool odd)
{
    const gpu_kernel *kernel = &program->plan.kernels.items[launch->kernel];
    const pipeline *built = pipeline_of(kernel);
    device->vk.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, built->handle);
    device->vk.vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, built->layout, 0,
                                       1, &program->sets[2 * launch->kernel + odd], 0, NULL);
    struct {
        uint32_t step, unused;
        VkDeviceAddress addresses[MOST_ADDRESSES];
    } constants = {launch->step};
    uint32_t count = 0;
    for (int i = 0; i < kernel->arguments.count; i++) {
        if (kernel->arguments.items[i].far) {
            graft_backend_storage place = place_of(program, kernel->arguments.items[i].array);
            constants.addresses[count++] = place.block->address + place.offset;
        }
    }
    if (count || kernel->takes_step)
        device->vk.vkCmdPushConstants(commands, built->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                      (1 + count) * sizeof(VkDeviceAddress), &constants);
    device->vk.vkCmdDispatch(commands, kernel->groups[0], kernel->groups[1], 1);
}

/* With a query pool, it stamps the start and each wave's end. */
static bool record(graft_backend_device *device, const graft_backend_program *program,
                   recording *span, VkQueryPool stamps, graft_error *error)
{
    const VkPipelineStageFlagBits compute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    const gpu_launch *launches = program->plan.launches.items;
    if (!queue_begin(device, &span->commands, error))
        return false;
    if (stamps && !span->first) {
        device->vk.vkCmdResetQueryPool(span->commands, stamps, 0,
                                       (uint32_t)program->plan.nests.wave_count + 1);
        device->vk.vkCmdWriteTimestamp(span->commands, compute, stamps, 0);
    }
    for (uint64_t repeat = 0; repeat < span->repeats; repeat++) {
        for (int i = span->first; i < span->end; i++) {
            if (i == span->first ? repeat > 0 && !program->plan.nests.overlaps : launches[i].waits)
                queue_barrier(device, span->commands, compute, compute);
            dispatch(device, program, span->commands, &launches[i], repeat % 2);
            if (stamps &&
                (i + 1 == program->plan.launches.count || launches[i + 1].wave != launches[i].wave))
                device->vk.vkCmdWriteTimestamp(span->commands, compute, stamps,
                                               (uint32_t)launches[i].wave + 1);
        }
    }
    bool done = queue_end(device, span->commands, error);
    span->current = done && !stamps;
    return done;
}

static bool submit(graft_backend_device *device, graft_backend_program *program, recording *span,
                   VkQueryPool stamps, graft_error *error)
{
    bool done = ((span->current && !stamps) || record(device, program, span, stamps, error)) &&
                queue_submit(device, span->commands, error);
    program->token = device->submitted;
    return done;
}

static bool submit_once(graft_backend_device *device, graft_backend_program *program,
                        VkQueryPool stamps, graft_error *error)
{
    for (int i = 0; i < program->segment_count; i++)
        if (!submit(device, program, &program->segments[i], stamps, error))
            return false;
    return true;
}

graft_status program_run(graft_backend_device *device, graft_backend_program *program,
                         graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                         graft_error *error)
{
    bool done = bind(device, program, bindings, error);
    for (recording *span = program->repeated; span < program->repeated + SIZES - 1; span++)
        for (; done && span->repeats && count >= span->repeats; count -= span->repeats)
            done = submit(device, program, span, VK_NULL_HANDLE, error);
    for (; done && count; count--)
        done = submit_once(device, program, VK_NULL_HANDLE, error);
    *token = device->submitted;
    return STATUS(done);
}

graft_status program_timings(graft_backend_device *device, graft_backend_program *program,
                             graft_backend_storage *const *bindings, graft_timing_callback *report,
                             void *user, graft_error *error)
{
    if (!device->timestamp_bits)
        return FAIL_STATUS(error, GRAFT_UNSUPPORTED, "the queue has no timestamps");
    const uint32_t count = (uint32_t)program->plan.nests.wave_count + 1;
    const VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = count};
    VkQueryPool stamps = VK_NULL_HANDLE;
    uint64_t *ticks = allocate(count, sizeof *ticks, error);
    bool done = ticks && !queue_wait(device, program->token, error) &&
                bind(device, program, bindings, error) &&
                vulkan_check(device->vk.vkCreateQueryPool(device->handle, &info, NULL, &stamps),
                             "make timers", error) &&
                submit_once(device, program, stamps, error) &&
                !queue_wait(device, program->token, error) &&
                vulkan_check(device->vk.vkGetQueryPoolResults(
                                 device->handle, stamps, 0, count, count * sizeof *ticks, ticks,
                                 sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                             "read timers", error);
    for (uint32_t wave = 0; done && wave + 1 < count; wave++) {
        uint64_t elapsed =
            (ticks[wave + 1] - ticks[wave]) & UINT64_MAX >> (64 - device->timestamp_bits);
        nest_report_wave(&program->plan.nests, (int)wave,
                         (double)elapsed * (double)device->properties.limits.timestampPeriod * 1e-9,
                         report, user);
    }
    queue_wait(device, program->token, &(graft_error){0});
    device->vk.vkDestroyQueryPool(device->handle, stamps, NULL);
    free(ticks);
    return STATUS(done);
}
