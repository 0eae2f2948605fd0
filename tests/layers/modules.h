/* Modules, driven from host memory. Every call must succeed, and results live in test_memory. */
#ifndef TESTS_LAYERS_MODULES_H
#define TESTS_LAYERS_MODULES_H

#include "support.h"

#include <graft/module.h>

typedef struct floats {
    graft_shape shape;
    float *values;
} floats;

floats random_of(graft_shape shape);
floats read_floats(graft_array *array);
void write_floats(graft_array *array, const float *values);
int64_t count_of(floats of);
/* The largest difference. */
double distance(floats a, floats b);

graft_module *make_module(graft_device *device, graft_module_params params);
floats run_forward(graft_device *device, graft_module *module, floats x, graft_mode mode);
floats run_backward(graft_device *device, graft_module *module, floats upstream);
floats weights_named(graft_module *module, const char *name);
floats gradient_named(graft_module *module, const char *name);

#endif
