/* Conformance of the vulkan plugin, under the layer that sees what lavapipe hides. */
#include "support.h"

#define VALIDATED                                                                                  \
    "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LOADER_DEBUG=layer "                        \
    "VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"

static void run_validated(const char *more_checks, const char *command)
{
    const char *log = shell_done(VALIDATED "%s %s 2>&1", more_checks, command).out;
    assert_contains(log, "Insert instance layer \"VK_LAYER_KHRONOS_validation\"");
    const char *complaint = strstr(log, "Validation Error");
    complaint = complaint ? complaint : strstr(log, "Validation Warning");
    require(!complaint, "%.1500s", complaint);
}

static void conform_validated(const char *config, const char *cases)
{
    write_text("test.conf", config);
    run_validated("",
                  FORMAT("graft conform --device vulkan --config test.conf --case '%s'", cases));
}

static void vulkan_conforms_with_clean_validation(void **state)
{
    conform_validated("", "*");
}

static void vulkan_conforms_under_minimal_limits(void **state)
{
    conform_validated("[vulkan]\nlimits = minimal",
                      "*/prime*,limits,scan,fft,fusion,gradients,reduce,training");
}

/* The layer follows hazards from one submission to the next only when asked. */
static void a_hosts_device_passes_too(void **state)
{
    const char *across = ":VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT";
    run_validated(across, "$BUILD/examples/interop/interop");
    run_validated(across, "$BUILD/tests/host/test_interop");
}

RUN_TESTS(TEST(vulkan_conforms_with_clean_validation), TEST(vulkan_conforms_under_minimal_limits),
          TEST(a_hosts_device_passes_too))
