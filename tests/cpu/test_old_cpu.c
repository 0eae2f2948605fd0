/* The choice of instruction set, on an emulated processor without AVX. */
#include "support.h"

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

RUN_TESTS(TEST(the_cpu_plugin_runs_on_an_old_processor))
