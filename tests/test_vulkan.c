/* Conformance of the vulkan plugin, under the layer that sees what lavapipe hides. */
#include "support.h"

#define VALIDATED                                                                                  \
    "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LOADER_DEBUG=layer "                        \
    "VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT "

static void conform_validated(const char *config, const char *cases)
{
    write_text("test.conf", config);
    const char *log =
        shell_done(VALIDATED "graft conform --device vulkan --config test.conf --case '%s'", cases)
            .err;
    assert_contains(log, "Insert instance layer \"VK_LAYER_KHRONOS_validation\"");
    const char *complaint = strstr(log, "Validation Error");
    complaint = complaint ? complaint : strstr(log, "Validation Warning");
    require(!complaint, "%.1500s", complaint);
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

RUN_TESTS(TEST(vulkan_conforms_with_clean_validation), TEST(vulkan_conforms_under_minimal_limits))
