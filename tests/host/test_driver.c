/* The vulkan plugin on drivers that this machine lacks. The host hands it functions that stand
 * between it and the real driver: they lose the device, or pass it off as NVIDIA's. */
#include "sharing.h"

#include <stdatomic.h>

static struct pretence {
    uint32_t subgroup_size; /* if not 0, of an NVIDIA GPU with matrix units */
    bool idle;              /* submissions run nothing */
    int lose_at;            /* this submission or wait, counted from 1, alone reports a loss */
    atomic_int calls, submissions, unawaited, destroyed_in_use, waits_for_idle;
} driver;

static const char *const nvidia_extensions[] = {
    VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME, VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME,
    VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME};

static void get_properties(VkPhysicalDevice gpu, VkPhysicalDeviceProperties2 *properties)
{
    vkGetPhysicalDeviceProperties2(gpu, properties);
    VkPhysicalDeviceSubgroupProperties *subgroups = properties->pNext;
    if (!driver.subgroup_size)
        return;
    properties->properties.vendorID = 0x10de;
    if (subgroups && subgroups->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)
        subgroups->subgroupSize = driver.subgroup_size;
}

static VkResult list_extensions(VkPhysicalDevice gpu, const char *layer, uint32_t *count,
                                VkExtensionProperties *list)
{
    if (!driver.subgroup_size)
        return vkEnumerateDeviceExtensionProperties(gpu, layer, count, list);
    *count = LENGTH(nvidia_extensions);
    for (uint32_t i = 0; list && i < *count; i++)
        print_to(list[i].extensionName, sizeof list[i].extensionName, "%s", nvidia_extensions[i]);
    return VK_SUCCESS;
}

static VkResult list_matrices(VkPhysicalDevice gpu, uint32_t *count,
                              VkCooperativeMatrixPropertiesNV *list)
{
    const VkComponentTypeNV half = VK_COMPONENT_TYPE_FLOAT16_NV;
    const VkComponentTypeNV single = VK_COMPONENT_TYPE_FLOAT32_NV;
    *count = 1;
    *list = (VkCooperativeMatrixPropertiesNV){
        list->sType, NULL, 16, 16, 16, half, half, single, single, VK_SCOPE_SUBGROUP_NV};
    return VK_SUCCESS;
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *work, VkFence fence)
{
    if (++driver.calls == driver.lose_at)
        return VK_ERROR_DEVICE_LOST;
    driver.submissions++;
    driver.unawaited++;
    return vkQueueSubmit(queue, driver.idle ? 0 : count, work, fence);
}

static VkResult wait(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                     uint64_t timeout)
{
    const VkResult result = vkWaitForFences(device, count, fences, all, timeout);
    driver.unawaited--;
    return ++driver.calls == driver.lose_at ? VK_ERROR_DEVICE_LOST : result;
}

static VkResult wait_for_idle(VkDevice device)
{
    driver.waits_for_idle++;
    return vkDeviceWaitIdle(device);
}

static void destroy_pipeline(VkDevice device, VkPipeline pipeline,
                             const VkAllocationCallbacks *allocator)
{
    driver.destroyed_in_use += driver.unawaited > 0;
    vkDestroyPipeline(device, pipeline, allocator);
}

static PFN_vkVoidFunction look_up_for_device(VkDevice device, const char *name);

static PFN_vkVoidFunction stand_in(const char *name, PFN_vkVoidFunction real)
{
    static const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } rows[] = {
        {"vkGetDeviceProcAddr", (PFN_vkVoidFunction)look_up_for_device},
        {"vkGetPhysicalDeviceProperties2", (PFN_vkVoidFunction)get_properties},
        {"vkEnumerateDeviceExtensionProperties", (PFN_vkVoidFunction)list_extensions},
        {"vkGetPhysicalDeviceCooperativeMatrixPropertiesNV", (PFN_vkVoidFunction)list_matrices},
        {"vkQueueSubmit", (PFN_vkVoidFunction)submit},
        {"vkWaitForFences", (PFN_vkVoidFunction)wait},
        {"vkDeviceWaitIdle", (PFN_vkVoidFunction)wait_for_idle},
        {"vkDestroyPipeline", (PFN_vkVoidFunction)destroy_pipeline},
    };
    for (size_t i = 0; i < LENGTH(rows); i++)
        if (!strcmp(rows[i].name, name))
            return rows[i].function;
    return real;
}

static PFN_vkVoidFunction look_up_for_device(VkDevice device, const char *name)
{
    return stand_in(name, vkGetDeviceProcAddr(device, name));
}

static PFN_vkVoidFunction look_up(VkInstance instance, const char *name)
{
    return stand_in(name, vkGetInstanceProcAddr(instance, name));
}

static graft_vulkan_params start_pretending(struct pretence pretence)
{
    graft_vulkan_params params = start_host(VK_API_VERSION_1_2, &nothing_enabled);
    params.get_instance_proc_addr = look_up;
    driver = pretence;
    return params;
}

/* Twenty runs are more than the plugin keeps in flight. */
static bool count_up(graft_device *device)
{
    graft_array *array =
        graft_array_create(device, &(graft_array_params){GRAFT_SHAPE(1)}, &last_error);
    if (!array)
        return false;
    graft_graph *graph = graft_graph_create(&last_error);
    graft_assign(array, graft_shift(graft_input(graph, array), 1));
    graft_program *program = graft_program_create(device, graph, NULL, &last_error);
    bool done = program;
    for (int run = 0; done && run < 20; run++)
        done = graft_program_run(program, 1, &last_error);
    float count = 0;
    done = done && graft_array_read(array, &count, sizeof count, &last_error);
    assert_true(!done || count == 20);
    graft_program_free(program);
    graft_graph_free(graph);
    graft_array_free(array);
    return done;
}

static void lose_at_each_call(bool (*work)(graft_device *device), int step)
{
    const graft_vulkan_params params = start_pretending((struct pretence){0});
    int losses = 0;
    for (bool done = false; !done; losses += !done) {
        driver = (struct pretence){.lose_at = 1 + losses * step};
        graft_device *device = adopt(&params);
        done = work(device);
        assert_int_equal(done, driver.calls < driver.lose_at);
        if (!done) {
            assert_int_equal(last_error.status, GRAFT_DEVICE_LOST);
            assert_refused(graft_device_wait(device, &last_error), "vulkan:0: the device was lost");
        }
        graft_device_free(device);
        assert_false(driver.unawaited || driver.destroyed_in_use || driver.waits_for_idle);
    }
    assert_true(losses >= 10 && releases == losses + 1);
    engine_stop(&host);
}

static void a_lost_device_is_an_error_that_stays(void **state)
{
    lose_at_each_call(count_up, 1);
}

static void so_it_is_in_a_stream(void **state)
{
    lose_at_each_call(stream_numbers, 3);
}

/* Each product is 17 GFLOP, and a submission may hold 40. */
static void long_work_goes_in_short_submissions(void **state)
{
    enum { PRODUCTS = 8, RUNS = 3 };
    const graft_vulkan_params params = start_pretending((struct pretence){.idle = true});
    graft_device *device = adopt(&params);
    graft_array *square = float_array(device, GRAFT_SHAPE(2048, 2048), NULL);
    graft_graph *graph = graft_graph_create(&last_error);
    graft_node *power = graft_input(graph, square);
    for (int i = 0; i < PRODUCTS; i++)
        power = graft_matmul(power, power);
    graft_assign(square, power);
    driver.submissions = 0;
    run_times(device, graph, RUNS);
    assert_in_range(driver.submissions, RUNS * PRODUCTS / 2, RUNS * PRODUCTS);
    graft_graph_free(graph);
    graft_array_free(square);
    graft_device_free(device);
    engine_stop(&host);
}

static bool uses_matrix_units(graft_vulkan_params params, const void *chain,
                              const char *const *extensions, uint32_t count)
{
    params.created_with = &(VkDeviceCreateInfo){
        .pNext = chain, .enabledExtensionCount = count, .ppEnabledExtensionNames = extensions};
    graft_device *device = adopt(&params);
    const bool uses = strstr(graft_device_describe(device)->details, "NV matrix units");
    graft_device_free(device);
    return uses;
}

static void matrix_units_need_the_hosts_leave_and_subgroups_of_32(void **state)
{
    graft_vulkan_params params = start_pretending((struct pretence){.subgroup_size = 32});
    graft_vulkan_wishes wishes;
    assert_done(graft_vulkan_wish(&params, &wishes, &last_error));
    assert_int_equal(wishes.extension_count, LENGTH(nvidia_extensions));
    assert_true(uses_matrix_units(params, wishes.chain, wishes.extensions, wishes.extension_count));
    assert_false(uses_matrix_units(params, NULL, wishes.extensions, wishes.extension_count));
    assert_false(uses_matrix_units(params, wishes.chain, NULL, 0));

    VkPhysicalDeviceCooperativeMatrixFeaturesNV matrices = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_NV,
        .cooperativeMatrix = VK_TRUE};
    VkPhysicalDeviceVulkan12Features core = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &matrices, .shaderFloat16 = VK_TRUE,
        .vulkanMemoryModel = VK_TRUE, .vulkanMemoryModelDeviceScope = VK_TRUE};
    assert_true(uses_matrix_units(params, &core, &nvidia_extensions[3], 1));
    VkBool32 *const needed[] = {&matrices.cooperativeMatrix, &core.shaderFloat16,
                                &core.vulkanMemoryModel};
    for (size_t i = 0; i < LENGTH(needed); i++) {
        *needed[i] = VK_FALSE;
        assert_false(uses_matrix_units(params, &core, &nvidia_extensions[3], 1));
        *needed[i] = VK_TRUE;
    }
    for (driver.subgroup_size = 8; driver.subgroup_size <= 128; driver.subgroup_size *= 2)
        assert_int_equal(uses_matrix_units(params, &core, &nvidia_extensions[3], 1),
                         driver.subgroup_size == 32);
    engine_stop(&host);
}

RUN_TESTS(TEST(a_lost_device_is_an_error_that_stays), TEST(so_it_is_in_a_stream),
          TEST(long_work_goes_in_short_submissions),
          TEST(matrix_units_need_the_hosts_leave_and_subgroups_of_32))
