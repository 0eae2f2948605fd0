/* Fails each allocation of a module's life in turn. The sanitizers watch the cleanup. */
#include "support.h"

#include <graft/module.h>

static int calls, doomed = -1;

/* The linker's --wrap sends the core's calls here. */
void *library_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *counted_calloc(size_t count, size_t size) __asm__("__wrap_calloc");

void *counted_calloc(size_t count, size_t size)
{
    return calls++ == doomed ? NULL : library_calloc(count, size);
}

static bool live(graft_device *device, graft_array *x, graft_array *classes)
{
    graft_module *module = graft_module_create(
        device,
        &(graft_module_params){"embedding(3, 2) attention(1) lstm(2, last=yes) batch_norm dropout",
                               GRAFT_SHAPE(2), .stateful = true, .schedule = "step(1)", .clip = 1},
        &last_error);
    bool done = module && graft_module_forward(module, x, GRAFT_TRAINING, &last_error) &&
                graft_module_backward_loss(module, "huber", classes, NULL, &last_error) &&
                graft_module_step(module, &last_error) &&
                graft_module_state(module, "2.c", 3, &last_error) &&
                graft_module_move(module, device, &last_error) &&
                graft_module_save(module, "weights", &last_error) &&
                graft_module_load(module, "weights", &last_error);
    graft_module_free(module);
    return done;
}

static void running_out_of_memory_is_always_an_error(void **state)
{
    graft_device *device = open_device(
        "reference",
        FORMAT("[reference]\nlibrary = %s/backends/libgraft-reference.so\n", build_folder));
    graft_array *x = float_array(device, GRAFT_SHAPE(2, 2), NULL);
    graft_array *classes =
        graft_array_create(device, &(graft_array_params){GRAFT_SHAPE(2), GRAFT_INT32}, NULL);
    calls = 0;
    assert_done(live(device, x, classes));
    const int needed = calls;
    assert_true(needed > 100);
    for (int i = 0; i < needed; i++) {
        calls = 0;
        doomed = i;
        last_error = (graft_error){0};
        bool done = live(device, x, classes);
        doomed = -1;
        require(!done && last_error.status == GRAFT_OUT_OF_MEMORY,
                "with allocation %d failing: \"%s\"", i, last_error.message);
    }
    graft_array_free(x);
    graft_array_free(classes);
    graft_device_free(device);
}

RUN_TESTS(TEST(running_out_of_memory_is_always_an_error))
