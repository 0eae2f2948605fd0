/* Fails each allocation in turn, in jobs that use the readers and the run's files. */
#include "support.h"

static long allowed = -1;

void *plain_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *counted_calloc(size_t count, size_t size) __asm__("__wrap_calloc");

void *counted_calloc(size_t count, size_t size)
{
    return allowed-- ? plain_calloc(count, size) : NULL;
}

static void exhaust(const char *keys)
{
    graft_device *device =
        open_device("cpu", FORMAT("[cpu]\nlibrary = %s/backends/libgraft-cpu.so\n", build_folder));
    write_text("job.ini", keys);
    long limit = 0;
    for (bool exhausted = true; exhausted; limit++) {
        graft_job *job = graft_job_create("job.ini", &last_error);
        allowed = limit;
        const bool done = graft_job_run(job, device, &last_error);
        exhausted = allowed < 0;
        allowed = -1;
        graft_job_free(job);
        require(done != exhausted && (done || last_error.status == GRAFT_OUT_OF_MEMORY),
                "after %ld allocations: \"%s\"", limit, last_error.message);
    }
    assert_true(limit > 20);
    graft_device_free(device);
}

#define TABLE "inputs = t.csv\ntarget = y\nbatch = 9\ncheckpoint = state\n"

static void tables_and_checkpoints_fail_cleanly(void **state)
{
    write_text("t.csv", "x,hue,y\n1,red,a\n,blue,b\n3,red,a\n4,,b\n");
    exhaust(TABLE "layers = dense(2)\nepochs = 1\nvalidation = 0.25\ntest-inputs = t.csv\nplot = "
                  "p.svg\noutput = w.npz\n");
    exhaust(TABLE "resume = state\nepochs = 2\n");
}

static void folders_fail_cleanly(void **state)
{
    shell_done(
        "mkdir -p set/a set/b; echo 'P2 1 1 9 0' >set/a/1.pgm; echo 'P2 2 1 9 9 9' >set/b/1.pgm");
    exhaust("inputs = set\nresize = 2x2\nlayers = flatten dense(2)\naugment = flip\nepochs = 1\n");
}

RUN_TESTS(TEST(tables_and_checkpoints_fail_cleanly), TEST(folders_fail_cleanly))
