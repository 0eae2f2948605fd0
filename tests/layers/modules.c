#include "modules.h"

#include "base/shape.h"

#include <math.h>

floats random_of(graft_shape shape)
{
    return (floats){shape, random_floats(graft_shape_count(&shape))};
}

int64_t count_of(floats of)
{
    return graft_shape_count(&of.shape);
}

floats read_floats(graft_array *array)
{
    assert_done(array);
    floats read = {graft_array_shape(array)};
    read.values = ARENA_NEW(&test_memory, float, count_of(read));
    assert_done(
        graft_array_read(array, read.values, (size_t)count_of(read) * sizeof(float), &last_error));
    return read;
}

void write_floats(graft_array *array, const float *values)
{
    assert_done(array);
    size_t count = (size_t)count_of((floats){graft_array_shape(array)});
    assert_done(graft_array_write(array, values, count * sizeof(float), &last_error));
}

double distance(floats a, floats b)
{
    assert_true(shape_equal(a.shape, b.shape));
    double largest = 0;
    for (int64_t i = 0; i < count_of(a); i++) {
        double gap = fabs((double)a.values[i] - (double)b.values[i]);
        require(!isnan(gap), "element %d is NaN", (int)i);
        largest = fmax(largest, gap);
    }
    return largest;
}

graft_module *make_module(graft_device *device, graft_module_params params)
{
    graft_module *module = graft_module_create(device, &params, &last_error);
    assert_done(module);
    return module;
}

floats run_forward(graft_device *device, graft_module *module, floats x, graft_mode mode)
{
    graft_array *array = float_array(device, x.shape, x.values);
    graft_array *y = graft_module_forward(module, array, mode, &last_error);
    graft_array_free(array);
    return read_floats(y);
}

floats run_backward(graft_device *device, graft_module *module, floats upstream)
{
    graft_array *array = float_array(device, upstream.shape, upstream.values);
    graft_array *gradient = graft_module_backward(module, array, &last_error);
    graft_array_free(array);
    return read_floats(gradient);
}

floats weights_named(graft_module *module, const char *name)
{
    return read_floats(graft_module_parameter(module, name, &last_error));
}

floats gradient_named(graft_module *module, const char *name)
{
    return read_floats(graft_module_gradient(module, name, &last_error));
}
