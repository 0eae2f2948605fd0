#include "sharing.h"

enum { CHUNKS = 12 };

engine host;
const VkDeviceCreateInfo nothing_enabled = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
int releases;

void count_release(void *user)
{
    releases++;
}

graft_vulkan_params start_host(uint32_t api_version, const VkDeviceCreateInfo *info)
{
    host = engine_start(api_version);
    engine_open(&host, info);
    releases = 0;
    return (graft_vulkan_params){host.instance,
                                 api_version,
                                 host.gpu,
                                 .device = host.device,
                                 .created_with = info,
                                 .queue = host.queue,
                                 .queue_family = host.family,
                                 .release = count_release};
}

graft_device *adopt(const graft_vulkan_params *params)
{
    graft_device *device = graft_vulkan_open(params, &last_error);
    assert_done(device);
    return device;
}

static bool number_chunk(void *user, graft_chunk *chunk, graft_error *error)
{
    chunk->size = chunk->index < CHUNKS;
    *(int32_t *)chunk->inputs[0] = (int32_t)chunk->index;
    return true;
}

static bool check_chunk(void *user, graft_chunk *chunk, graft_error *error)
{
    return *(const int32_t *)chunk->outputs[0] == 3 * chunk->index ||
           FAIL(error, GRAFT_FAILED, "a chunk came back wrong");
}

bool stream_numbers(graft_device *device)
{
    const graft_array_params number = {GRAFT_SHAPE(1), GRAFT_INT32};
    graft_array *in = graft_array_create(device, &number, &last_error);
    graft_array *out = graft_array_create(device, &number, &last_error);
    graft_graph *graph = graft_graph_create(&last_error);
    graft_assign(out, graft_scale(graft_input(graph, in), 3));
    graft_program *program = graft_program_create(device, graph, NULL, &last_error);
    const bool done =
        program && graft_stream_run(
                       &(graft_stream_params){
                           {program}, {in}, {out}, .fill = number_chunk, .drain = check_chunk},
                       &last_error);
    graft_array_free(out);
    graft_array_free(in);
    graft_graph_free(graph);
    graft_program_free(program);
    return done;
}
