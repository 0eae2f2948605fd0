/* A host's Vulkan device and buffers. test_vulkan runs this again under the validation layer. */
#include "sharing.h"

#include <stdatomic.h>

enum { BYTES = 4096, GUARD = 0xa5 };

static const VkBufferUsageFlags STORAGE = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
static const VkBufferUsageFlags COPIES =
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;

static engine_buffer mapped_buffer(VkDeviceSize size, VkBufferUsageFlags usage)
{
    engine_buffer buffer =
        engine_allocate(&host, size, usage,
                        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    memset(buffer.mapped, GUARD, BYTES);
    return buffer;
}

static graft_array *try_wrap(graft_device *device, graft_array_params params,
                             graft_vulkan_buffer range)
{
    range.release = count_release;
    return graft_vulkan_wrap(device, &params, &range, &last_error);
}

static graft_array *wrap(graft_device *device, graft_array_params params, graft_vulkan_buffer range)
{
    graft_array *array = try_wrap(device, params, range);
    assert_done(array);
    return array;
}

static graft_program *doubling(graft_device *device, graft_array *from, graft_array *to)
{
    graft_graph *graph = graft_graph_create(&last_error);
    graft_assign(to, graft_cast(graft_scale(graft_input(graph, from), 2), graft_array_type(to)));
    graft_program *program = graft_program_create(device, graph, NULL, &last_error);
    assert_done(program);
    graft_graph_free(graph);
    return program;
}

static void arrays_are_the_hosts_bytes_and_no_others(void **state)
{
    const graft_vulkan_params params = start_host(VK_API_VERSION_1_1, &nothing_enabled);
    graft_device *device = adopt(&params);
    const engine_buffer buffer = mapped_buffer(BYTES, STORAGE | COPIES);
    graft_array *x =
        wrap(device, (graft_array_params){GRAFT_SHAPE(1, 3, 1, 3), .layout = GRAFT_CHANNELS_LAST},
             (graft_vulkan_buffer){buffer.handle, BYTES, STORAGE | COPIES, 256});
    graft_array *y = wrap(device, (graft_array_params){GRAFT_SHAPE(1, 3, 1, 3), GRAFT_UINT8},
                          (graft_vulkan_buffer){buffer.handle, BYTES, STORAGE | COPIES, 1024});
    graft_program *program = doubling(device, x, y);
    const float planes[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
    const float pixels[] = {1, 4, 7, 2, 5, 8, 3, 6, 9};
    const uint8_t doubled[] = {2, 4, 6, 8, 10, 12, 14, 16, 18};
    uint8_t expected[BYTES];
    memset(expected, GUARD, BYTES);
    memcpy(expected + 256, pixels, sizeof pixels);
    memcpy(expected + 1024, doubled, sizeof doubled);
    assert_done(graft_array_write(x, planes, sizeof planes, &last_error) &&
                graft_program_run(program, 1, &last_error) &&
                graft_device_wait(device, &last_error));
    assert_memory_equal(buffer.mapped, expected, BYTES);

    uint8_t read[9];
    ((float *)buffer.mapped)[256 / sizeof(float) + 1] = 50;
    assert_done(graft_program_run(program, 1, &last_error) &&
                graft_array_read(y, read, sizeof read, &last_error));
    assert_int_equal(read[3], 100);

    /* The program holds the arrays, and they hold the device. */
    graft_device_free(device);
    graft_array_free(x);
    graft_array_free(y);
    assert_done(graft_program_run(program, 100, &last_error));
    assert_int_equal(releases, 0);
    graft_program_free(program);
    assert_int_equal(releases, 3);
    engine_free(&host, buffer);
    engine_stop(&host);
}

static void bad_devices_are_refused_with_a_reason(void **state)
{
    const graft_vulkan_params good = start_host(VK_API_VERSION_1_1, &nothing_enabled);
    const VkPhysicalDeviceVulkan12Features model = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .vulkanMemoryModel = VK_TRUE};
    const VkDeviceGroupDeviceCreateInfo group = {VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO,
                                                 NULL, 2};
    graft_vulkan_params bad;
#define EXPECT(field, value, reason)                                                               \
    (bad = good, bad.field = (value), assert_refused(graft_vulkan_open(&bad, &last_error), reason))
    EXPECT(instance, NULL, "`instance` or `physical_device` is missing");
    EXPECT(api_version, VK_API_VERSION_1_0, "`api_version` is 1.0");
    EXPECT(created_with, NULL, "`created_with` is missing");
    EXPECT(queue_family, 99, "`queue_family`, 99, does no compute work");
    EXPECT(lock_queue, count_release, "both `lock_queue` and `unlock_queue`");
    EXPECT(created_with, (&(VkDeviceCreateInfo){.pNext = &model}), "vulkanMemoryModelDeviceScope");
    EXPECT(created_with, (&(VkDeviceCreateInfo){.pNext = &group}), "a group of several GPUs");
    EXPECT(graft.device, "cpu", "cannot use a device of the host's");
    assert_refused(graft_vulkan_wish(&bad, &(graft_vulkan_wishes){0}, &last_error),
                   "cpu has no extension \"vulkan-1\"");
    assert_refused(graft_device_adopt(&(graft_device_params){.device = "vulkan"},
                                      &(graft_foreign){"metal-1", &good}, &last_error),
                   "not of \"metal-1\"");
    assert_refused(graft_device_adopt(NULL, NULL, &last_error), "are missing");
    assert_int_equal(releases, 0);
    engine_stop(&host);
}

static void bad_buffers_are_refused_with_a_reason(void **state)
{
    const graft_vulkan_params params = start_host(VK_API_VERSION_1_1, &nothing_enabled);
    graft_device *device = adopt(&params);
    const engine_buffer buffer = mapped_buffer(BYTES, STORAGE);
    const graft_array_params half = {GRAFT_SHAPE(BYTES / 2 / sizeof(float))};
    const struct {
        graft_vulkan_buffer range;
        const char *reason;
    } rows[] = {
        {{buffer.handle, BYTES, COPIES}, "VK_BUFFER_USAGE_STORAGE_BUFFER_BIT"},
        {{buffer.handle, BYTES, STORAGE, 2}, "the offset 2 is not a multiple"},
        {{buffer.handle, BYTES, STORAGE, 2304},
         "2048 bytes from the offset 2304, but the buffer's size is 4096"},
        {{buffer.handle, BYTES, STORAGE, UINT64_MAX - 255}, "the buffer's size is 4096"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++)
        assert_refused(try_wrap(device, half, rows[i].range), rows[i].reason);
    const graft_vulkan_buffer whole = {buffer.handle, BYTES, STORAGE};
    assert_refused(try_wrap(device, (graft_array_params){.values = &half}, whole),
                   "takes no `values`");
    graft_device *others[] = {open_device("cpu", NULL), open_device("vulkan", NULL)};
    assert_refused(try_wrap(others[0], half, whole), "cpu:0 cannot use the host's memory");
    assert_refused(try_wrap(others[1], half, whole), "only a device from graft_vulkan_open");
    assert_int_equal(releases, 0);

    graft_array *arrays[] = {
        wrap(device, half, whole),
        wrap(device, half, (graft_vulkan_buffer){buffer.handle, BYTES, STORAGE, 1792}),
        wrap(device, half, (graft_vulkan_buffer){buffer.handle, BYTES, STORAGE, 2048})};
    char values[BYTES / 2] = {0};
    assert_refused(graft_array_read(*arrays, values, sizeof values, &last_error),
                   "TRANSFER_SRC_BIT");
    assert_refused(graft_array_write(*arrays, values, sizeof values, &last_error),
                   "TRANSFER_DST_BIT");
    graft_program *program = doubling(device, arrays[0], arrays[1]);
    assert_refused(graft_program_run(program, 1, &last_error), "overlap in one buffer");
    assert_done(graft_program_rebind(program, arrays[1], arrays[2], &last_error) &&
                graft_program_run(program, 1, &last_error));
    graft_program_free(program);
    for (size_t i = 0; i < LENGTH(arrays); i++)
        graft_array_free(arrays[i]);
    graft_device_free(others[0]);
    graft_device_free(others[1]);
    graft_device_free(device);
    engine_free(&host, buffer);
    engine_stop(&host);
}

/* The host has the feature as part of Vulkan 1.2, and not the extension. */
static void a_huge_buffer_goes_by_its_address(void **state)
{
    enum { COUNT = (32 << 20) + 4, OFFSET = 256, SIZE = OFFSET + 4 * COUNT };
    const VkBufferUsageFlags usage = STORAGE | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    const VkPhysicalDeviceVulkan12Features features = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .bufferDeviceAddress = VK_TRUE};
    const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features};
    graft_vulkan_params params = start_host(VK_API_VERSION_1_2, &info);
    write_text("minimal.conf", "[vulkan]\nlimits = minimal");
    params.graft.config = "minimal.conf";
    graft_device *device = adopt(&params);
    const engine_buffer buffer = mapped_buffer(SIZE, usage);
    const graft_array_params huge = {GRAFT_SHAPE(COUNT)};
    assert_refused(
        try_wrap(device, huge, (graft_vulkan_buffer){buffer.handle, SIZE, STORAGE, OFFSET}),
        "SHADER_DEVICE_ADDRESS_BIT");
    graft_array *array =
        wrap(device, huge, (graft_vulkan_buffer){buffer.handle, SIZE, usage, OFFSET});
    ((float *)buffer.mapped)[SIZE / sizeof(float) - 1] = 7;
    graft_graph *graph = graft_graph_create(&last_error);
    assert_near(
        *evaluate(device, graph, graft_slice(graft_input(graph, array), 0, COUNT - 1, COUNT, 1)), 7,
        0);
    graft_graph_free(graph);
    graft_array_free(array);
    graft_device_free(device);
    engine_free(&host, buffer);
    engine_stop(&host);
}

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool stopping;

static void lock_queue(void *user)
{
    pthread_mutex_lock(&queue_lock);
    ++*(int *)user;
}

static void unlock_queue(void *user)
{
    pthread_mutex_unlock(&queue_lock);
}

static void *submit_meanwhile(void *user)
{
    while (!stopping) {
        pthread_mutex_lock(&queue_lock);
        vkQueueSubmit(host.queue, 0, NULL, VK_NULL_HANDLE);
        pthread_mutex_unlock(&queue_lock);
        nanosleep(&(struct timespec){0, 200000}, NULL);
    }
    return NULL;
}

static void it_trains_and_streams_on_a_queue_that_the_host_uses_too(void **state)
{
    const VkDeviceCreateInfo info = {
        VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pEnabledFeatures = &(VkPhysicalDeviceFeatures){.robustBufferAccess = VK_TRUE}};
    graft_vulkan_params params = start_host(VK_API_VERSION_1_1, &info);
    int locks = 0;
    params.lock_queue = lock_queue;
    params.unlock_queue = unlock_queue;
    params.user = &locks;
    pthread_t thread;
    assert_true(thread_start(&thread, submit_meanwhile, NULL));
    graft_device *devices[] = {adopt(&params), open_device("cpu", NULL)};
    graft_data *data = toy_data(16);
    const float *outputs[2];
    assert_done(stream_numbers(*devices));
    for (int i = 0; i < 2; i++) {
        graft_model *model =
            train_model(devices[i], "flatten dense(3)", data, (graft_train_params){.epochs = 2});
        outputs[i] = predict_outputs(devices[i], model, data);
        graft_model_free(model);
        graft_device_free(devices[i]);
    }
    stopping = true;
    pthread_join(thread, NULL);
    for (int i = 0; i < 16 * 3; i++)
        assert_near(outputs[0][i], outputs[1][i], 1e-5);
    assert_true(locks && releases == 1);
    graft_data_free(data);
    engine_stop(&host);
}

RUN_TESTS(TEST(arrays_are_the_hosts_bytes_and_no_others),
          TEST(bad_devices_are_refused_with_a_reason), TEST(bad_buffers_are_refused_with_a_reason),
          TEST(a_huge_buffer_goes_by_its_address),
          TEST(it_trains_and_streams_on_a_queue_that_the_host_uses_too))
