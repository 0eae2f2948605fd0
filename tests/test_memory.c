/* Fails each of the core's allocations in turn. The sanitizers watch the cleanup. */
#include "support.h"

static int countdown = -1;

/* The linker's --wrap sends the core's calls here, by these reserved names. */
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *failing_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
char *real_strdup(const char *string) __asm__("__real_strdup");
char *failing_strdup(const char *string) __asm__("__wrap_strdup");

void *failing_calloc(size_t count, size_t size)
{
    return countdown >= 0 && countdown-- == 0 ? NULL : real_calloc(count, size);
}

char *failing_strdup(const char *string)
{
    return countdown >= 0 && countdown-- == 0 ? NULL : real_strdup(string);
}

static bool train_save_load_and_predict(void)
{
    graft_evaluation evaluation;
    graft_device *device =
        graft_device_open(&(graft_device_params){.config = "graft.conf"}, &last_error);
    graft_job *job = device ? graft_job_create("job.ini", &last_error) : NULL;
    graft_model *model = job && graft_job_run(job, device, &last_error)
                             ? graft_model_load("model", &last_error)
                             : NULL;
    bool done =
        model && graft_evaluate(device, model, graft_job_data(job), &evaluation, NULL, &last_error);
    graft_device_free(device);
    graft_job_free(job);
    graft_model_free(model);
    return done;
}

static void fail_each_allocation(const char *device)
{
    save_toy_data(7);
    write_text("graft.conf",
               FORMAT("[graft]\ndevice = %s\n[cpu]\nlibrary = %s/backends/libgraft-cpu.so\n"
                      "[acme]\nlibrary = %s/tests/libacme.so\nfallback = cpu\n",
                      device, build_folder, build_folder));
    write_text("job.ini", "layers = conv2d(2, 3) batch_norm residual(relu) flatten dropout "
                          "dense(3)\nbatch = 5\nepochs = 1\n"
                          "inputs = x.npy\ntargets = y.npy\ntest-inputs = x.npy\ntest-targets = "
                          "y.npy\noutput = model\n");
    int failures = 0;
    for (bool reached = true; reached; failures++) {
        countdown = failures;
        last_error = (graft_error){0};
        bool done = train_save_load_and_predict();
        reached = countdown < 0;
        countdown = -1;
        require(reached ? !done && last_error.status == GRAFT_OUT_OF_MEMORY : done,
                "with allocation %d failing: \"%s\"", failures, last_error.message);
    }
    assert_true(failures > 100);
}

static void running_out_of_memory_is_always_an_error(void **state)
{
    fail_each_allocation("cpu");
}

static void so_it_is_with_a_fallback(void **state)
{
    fail_each_allocation("acme");
}

RUN_TESTS(TEST(running_out_of_memory_is_always_an_error), TEST(so_it_is_with_a_fallback))
