/* Fails each of the cpu plugin's own allocations in turn. The sanitizers watch the cleanup. */
#include "support.h"

extern _Atomic int allocations_left;

static bool train(const graft_data *data)
{
    const char *library = FORMAT("%s/tests/cpu/libstarved.so", build_folder);
    graft_device *device =
        graft_device_open(&(graft_device_params){.library = library}, &last_error);
    graft_model *model = graft_model_parse("conv2d(4, 3, pad=1) " TOY_LAYERS, NULL);
    const bool done =
        device && graft_train(device, model, data, &(graft_train_params){.epochs = 1}, &last_error);
    graft_model_free(model);
    graft_device_free(device);
    return done;
}

static void running_out_of_memory_is_always_an_error(void **state)
{
    graft_data *data = toy_data(16);
    int doomed = 0;
    for (allocations_left = doomed; !train(data); allocations_left = ++doomed) {
        require(allocations_left < 0, "%s", last_error.message);
        assert_int_equal(last_error.status, GRAFT_OUT_OF_MEMORY);
    }
    require(doomed > 10 && allocations_left >= 0, "allocation %d failed unheard", doomed);
    graft_data_free(data);
}

RUN_TESTS(TEST(running_out_of_memory_is_always_an_error))
