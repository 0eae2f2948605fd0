/* Fails each allocation of the generators and the learners in turn. */
#include "support.h"

static int countdown; /* the call that brings it to 0 fails */

void *system_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *failing_calloc(size_t count, size_t size) __asm__("__wrap_calloc");

void *failing_calloc(size_t count, size_t size)
{
    return --countdown ? system_calloc(count, size) : NULL;
}

static bool learn(graft_device *device, const graft_data *data, graft_array *array)
{
    graft_random *random =
        graft_random_create(device, &(graft_random_params){GRAFT_XORSHIFT128, 1, 2}, &last_error);
    graft_oja *oja =
        random && graft_random_fill(random, array, (graft_distribution){0}, &last_error)
            ? graft_oja_create(device, data, &(graft_oja_params){.patch = 2, .patches = 3},
                               &last_error)
            : NULL;
    graft_model *model =
        oja && graft_oja_train(oja, 1, &last_error)
            ? graft_rbm_train(device, data, &(graft_rbm_params){1, .batch = 2, .epochs = 1},
                              &last_error)
            : NULL;
    const bool done = model;
    graft_model_free(model);
    graft_oja_free(oja);
    graft_random_free(random);
    return done;
}

static void no_failed_allocation_goes_unreported(void **state)
{
    graft_device *device = open_device(
        "reference",
        FORMAT("[reference]\nlibrary = %s/backends/libgraft-reference.so\n", build_folder));
    graft_data *data = toy_data(3);
    graft_array *array = float_array(device, GRAFT_SHAPE(3), NULL);
    int failures = 0;
    for (; countdown = failures + 1, !learn(device, data, array); failures++)
        require(countdown <= 0 && last_error.status == GRAFT_OUT_OF_MEMORY,
                "with allocation %d failing: \"%s\"", failures, last_error.message);
    assert_true(countdown > 0 && failures > 50);
    countdown = 0;
    graft_array_free(array);
    graft_data_free(data);
    graft_device_free(device);
}

RUN_TESTS(TEST(no_failed_allocation_goes_unreported))
