/* Conformance of the GPU plugins, under the tools that see what software devices hide. */
#include "support.h"

#define VALIDATED                                                                                  \
    "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LOADER_DEBUG=layer "                        \
    "VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT "

static void conform_validated(const char *config)
{
    write_text("test.conf", config);
    const char *log = shell_done(VALIDATED "graft conform --device vulkan --config test.conf").err;
    assert_contains(log, "Insert instance layer \"VK_LAYER_KHRONOS_validation\"");
    const char *complaint = strstr(log, "Validation Error");
    complaint = complaint ? complaint : strstr(log, "Validation Warning");
    require(!complaint, "%.1500s", complaint);
}

static void vulkan_conforms_with_clean_validation(void **state)
{
    conform_validated("");
}

static void vulkan_conforms_under_minimal_limits(void **state)
{
    conform_validated("[vulkan]\nlimits = minimal");
}

static void opencl_conforms(void **state)
{
    shell_done("graft conform --device opencl");
}

static void opencl_conforms_under_minimal_limits(void **state)
{
    write_text("test.conf", "[opencl]\nlimits = minimal");
    shell_done("graft conform --device opencl --config test.conf");
}

static void opencl_takes_small_workgroups(void **state)
{
    shell_done("POCL_MAX_WORK_GROUP_SIZE=32 graft conform --device opencl --case "
               "'*/prime*,reduce/all,gradients/perceptron'");
}

/* Oclgrind's compiler is not safe for two threads, so it gets one core. */
static void oclgrind_finds_no_race(void **state)
{
    finished run = shell_done(
        "taskset -c 0 oclgrind --data-races --check-api graft conform --device opencl --case "
        "matmul/primes,conv/primes,conv_filter_gradient/primes,'max_pool*/padded-ceil',reduce/"
        "channels-first,gradients/one-sample,replay/rebind 2>&1");
    assert_contains(run.out, "(Oclgrind Simulator): 8 passed");
    require(!strstr(run.out, "Kernel:") && !strstr(run.out, "Oclgrind -"), "%.2000s", run.out);
}

static void the_cpu_plugin_runs_on_an_old_processor(void **state)
{
#ifdef __x86_64__
    const char *old = "env -u OPENBLAS_CORETYPE qemu-x86_64 -cpu Nehalem $BUILD/graft";
    save_toy_data(300);
    finished run = shell_done(
        "%s train --device cpu " TOY_JOB
        " --layers 'conv2d(4, 3) relu flatten dense(40) dense(3)' --batch 150 --epochs 8 "
        "--test-inputs x.npy --test-targets y.npy",
        old);
    assert_contains(run.err, "baseline, OpenBLAS");
    assert_contains(run.out, "test accuracy 1.0000");
#else
    skip();
#endif
}

RUN_TESTS(TEST(vulkan_conforms_with_clean_validation), TEST(vulkan_conforms_under_minimal_limits),
          TEST(opencl_conforms), TEST(opencl_conforms_under_minimal_limits),
          TEST(opencl_takes_small_workgroups), TEST(oclgrind_finds_no_race),
          TEST(the_cpu_plugin_runs_on_an_old_processor))
