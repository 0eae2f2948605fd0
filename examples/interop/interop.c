/* Graft inside a Vulkan program. Each frame the program fills a buffer on the GPU, Graft computes
 * tanh(x w) from one part of it into another, and the program reads that. It checks the result. */
#include "engine.h"

#include <graft/graft.h>
#include <graft/vulkan.h>

#include <math.h>
#include <stdio.h>

enum { ROWS = 64, INPUTS = 48, OUTPUTS = 10, FRAMES = 3 };

/* Every device accepts offsets that are multiples of 256. */
typedef struct frame {
    float x[ROWS][INPUTS];
    _Alignas(256) float y[ROWS][OUTPUTS];
} frame;

static const VkBufferUsageFlags USAGE = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT;

static float weights[INPUTS][OUTPUTS];

/* Asks what Graft would like, creates the device with it, and hands the device over. */
static graft_device *share_device(engine *host, graft_error *error)
{
    graft_vulkan_params params = {.instance = host->instance,
                                  .api_version = VK_API_VERSION_1_1,
                                  .physical_device = host->gpu,
                                  .graft.full_precision = true};
    graft_vulkan_wishes wishes;
    if (!graft_vulkan_wish(&params, &wishes, error))
        return NULL;
    const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, wishes.chain,
                                     .enabledExtensionCount = wishes.extension_count,
                                     .ppEnabledExtensionNames = wishes.extensions,
                                     .pEnabledFeatures = &wishes.features};
    engine_open(host, &info);
    params.device = host->device;
    params.created_with = &info;
    params.queue = host->queue;
    params.queue_family = host->family;
    return graft_vulkan_open(&params, error);
}

static graft_array *wrap(graft_device *device, VkBuffer buffer, size_t offset, graft_shape shape,
                         graft_error *error)
{
    const graft_vulkan_buffer range = {buffer, sizeof(frame), USAGE, offset};
    return graft_vulkan_wrap(device, &(graft_array_params){shape}, &range, error);
}

static graft_program *compile(graft_device *device, VkBuffer buffer, graft_error *error)
{
    const graft_array_params own = {GRAFT_SHAPE(INPUTS, OUTPUTS), .values = weights};
    graft_array *w = graft_array_create(device, &own, error);
    graft_array *x = wrap(device, buffer, offsetof(frame, x), GRAFT_SHAPE(ROWS, INPUTS), error);
    graft_array *y = wrap(device, buffer, offsetof(frame, y), GRAFT_SHAPE(ROWS, OUTPUTS), error);
    graft_graph *graph = w && x && y ? graft_graph_create(error) : NULL;
    graft_assign(y, graft_tanh(graft_matmul(graft_input(graph, x), graft_input(graph, w))));
    graft_program *program = graph ? graft_program_create(device, graph, NULL, error) : NULL;
    graft_graph_free(graph);
    graft_array_free(w);
    graft_array_free(x);
    graft_array_free(y);
    return program;
}

static int count_wrong(const frame *seen)
{
    int wrong = 0;
    for (int row = 0; row < ROWS; row++) {
        for (int output = 0; output < OUTPUTS; output++) {
            double sum = 0;
            for (int i = 0; i < INPUTS; i++)
                sum += (double)seen->x[row][i] * (double)weights[i][output];
            wrong += !(fabs((double)seen->y[row][output] - tanh(sum)) < 1e-5);
        }
    }
    return wrong;
}

/* The queue's order is all the synchronisation that the three steps need. */
static bool run_frames(const engine *host, graft_program *program, engine_buffer on_gpu, int *wrong,
                       graft_error *error)
{
    const engine_buffer staging =
        engine_allocate(host, sizeof(frame), USAGE,
                        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    frame *mapped = staging.mapped;
    bool done = true;
    for (int number = 0; done && number < FRAMES; number++) {
        for (int i = 0; i < ROWS * INPUTS; i++)
            mapped->x[i / INPUTS][i % INPUTS] = cosf((float)(i * (number + 1)));
        engine_copy(host, staging, on_gpu, (VkBufferCopy){0, 0, sizeof mapped->x});
        done = graft_program_run(program, 1, error);
        engine_copy(host, on_gpu, staging,
                    (VkBufferCopy){offsetof(frame, y), offsetof(frame, y), sizeof mapped->y});
        engine_wait(host);
        *wrong += count_wrong(mapped);
    }
    engine_free(host, staging);
    return done;
}

static bool run(const engine *host, graft_device *device, int *wrong, graft_error *error)
{
    const engine_buffer on_gpu =
        engine_allocate(host, sizeof(frame), USAGE, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    graft_program *program = compile(device, on_gpu.handle, error);
    const bool done = program && run_frames(host, program, on_gpu, wrong, error);
    /* The program holds the wrapped arrays, so it goes before their buffer. */
    graft_program_free(program);
    engine_free(host, on_gpu);
    return done;
}

int main(void)
{
    for (int i = 0; i < INPUTS * OUTPUTS; i++)
        weights[i / OUTPUTS][i % OUTPUTS] = sinf((float)(i * i)) / 4;
    graft_error error = {0};
    engine host = engine_start(VK_API_VERSION_1_1);
    graft_device *device = share_device(&host, &error);
    int wrong = 0;
    const bool done = device && run(&host, device, &wrong, &error);
    if (done)
        printf("%s (%s): %d of %d values are wrong\n", graft_device_describe(device)->name,
               graft_device_describe(device)->details, wrong, FRAMES * ROWS * OUTPUTS);
    else
        fprintf(stderr, "%s\n", error.message);
    graft_device_free(device);
    engine_stop(&host);
    return !done || wrong;
}
