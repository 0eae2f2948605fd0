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

typedef struct inputs {
    graft_device *device;
    graft_array *x, *classes;
    graft_data *data;
} inputs;

/* Returns how many there were. */
static int fail_each_allocation(bool (*attempt)(const inputs *given), const inputs *given)
{
    for (int failures = 0;; failures++) {
        countdown = failures;
        last_error = (graft_error){0};
        const bool done = attempt(given);
        const bool reached = countdown < 0;
        countdown = -1;
        require(reached ? !done && last_error.status == GRAFT_OUT_OF_MEMORY : done,
                "with allocation %d failing: \"%s\"", failures, last_error.message);
        if (!reached)
            return failures;
    }
}

static bool train_save_load_and_predict(const inputs *given)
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

static void a_job_reports_each_failure(void **state)
{
    static const char *const devices[] = {"cpu", "acme"};
    save_toy_data(7);
    write_text("job.ini", "layers = conv2d(2, 3) batch_norm residual(relu) flatten dropout "
                          "dense(3)\nbatch = 5\nepochs = 1\n"
                          "inputs = x.npy\ntargets = y.npy\ntest-inputs = x.npy\ntest-targets = "
                          "y.npy\noutput = model\n");
    for (size_t i = 0; i < LENGTH(devices); i++) {
        write_text("graft.conf",
                   FORMAT("[graft]\ndevice = %s\n[cpu]\nlibrary = %s/backends/libgraft-cpu.so\n"
                          "[acme]\nlibrary = %s/tests/libacme.so\nfallback = cpu\n",
                          devices[i], build_folder, build_folder));
        assert_true(fail_each_allocation(train_save_load_and_predict, NULL) > 100);
    }
}

static bool live(const inputs *given)
{
    graft_module *module = graft_module_create(
        given->device,
        &(graft_module_params){"embedding(3, 2) attention(1) lstm(2, last=yes) batch_norm dropout",
                               GRAFT_SHAPE(2), .stateful = true, .schedule = "step(1)", .clip = 1},
        &last_error);
    bool done = module && graft_module_forward(module, given->x, GRAFT_TRAINING, &last_error) &&
                graft_module_backward_loss(module, "huber", given->classes, NULL, &last_error) &&
                graft_module_step(module, &last_error) &&
                graft_module_state(module, "2.c", 3, &last_error) &&
                graft_module_move(module, given->device, &last_error) &&
                graft_module_save(module, "weights", &last_error) &&
                graft_module_load(module, "weights", &last_error);
    graft_module_free(module);
    return done;
}

static bool learn(const inputs *given)
{
    graft_random *random = graft_random_create(
        given->device, &(graft_random_params){GRAFT_XORSHIFT128, 1, 2}, &last_error);
    graft_oja *oja =
        random && graft_random_fill(random, given->x, (graft_distribution){0}, &last_error)
            ? graft_oja_create(given->device, given->data,
                               &(graft_oja_params){.patch = 2, .patches = 3}, &last_error)
            : NULL;
    graft_model *model =
        oja && graft_oja_train(oja, 1, &last_error)
            ? graft_rbm_train(given->device, given->data,
                              &(graft_rbm_params){1, .batch = 2, .epochs = 1}, &last_error)
            : NULL;
    const bool done = model;
    graft_model_free(model);
    graft_oja_free(oja);
    graft_random_free(random);
    return done;
}

static void so_do_modules_generators_and_learners(void **state)
{
    graft_device *device = open_device(
        "reference",
        FORMAT("[reference]\nlibrary = %s/backends/libgraft-reference.so\n", build_folder));
    const inputs given = {
        device, float_array(device, GRAFT_SHAPE(2, 2), NULL),
        graft_array_create(device, &(graft_array_params){GRAFT_SHAPE(2), GRAFT_INT32}, NULL),
        toy_data(3)};
    assert_true(fail_each_allocation(live, &given) > 100);
    assert_true(fail_each_allocation(learn, &given) > 50);
    graft_data_free(given.data);
    graft_array_free(given.classes);
    graft_array_free(given.x);
    graft_device_free(device);
}

RUN_TESTS(TEST(a_job_reports_each_failure), TEST(so_do_modules_generators_and_learners))
