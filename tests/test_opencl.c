/* Conformance of the opencl plugin, on PoCL and under Oclgrind. */
#include "support.h"

static void opencl_conforms(void **state)
{
    shell_done("graft conform --device opencl");
}

static void opencl_conforms_under_minimal_limits(void **state)
{
    write_text("test.conf", "[opencl]\nlimits = minimal");
    shell_done("graft conform --device opencl --config test.conf --case "
               "'*/prime*,limits,scan,fft,fusion,gradients/perceptron,reduce/long*'");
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

RUN_TESTS(TEST(opencl_conforms), TEST(opencl_conforms_under_minimal_limits),
          TEST(opencl_takes_small_workgroups), TEST(oclgrind_finds_no_race))
