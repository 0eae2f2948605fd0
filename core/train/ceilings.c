/* Measures what a device can do at best, for profiles to stand beside. */
#include "base/base.h"

#include <graft/program.h>

#include <math.h>
#include <stdlib.h>

typedef enum probe { NOTHING, COPY, PRODUCT } probe;

static const double PROBE_SECONDS = 0.25;

static bool best_time(graft_device *device, graft_program *program, double *best,
                      graft_error *error)
{
    *best = HUGE_VAL;
    const double deadline = clock_seconds() + PROBE_SECONDS;
    for (uint64_t count = 1; count < 4 || clock_seconds() < deadline; count *= 2) {
        double start = clock_seconds();
        if (!graft_program_run(program, count, error) || !graft_device_wait(device, error))
            return false;
        *best = fmin(*best, (clock_seconds() - start) / (double)count);
    }
    return true;
}

/* On zeros a GPU draws less power and runs faster than real work can. */
static bool time_probe(graft_device *device, probe kind, int64_t side, double *seconds,
                       graft_error *error)
{
    float *values = allocate((size_t)(side * side), sizeof *values, error);
    for (int64_t i = 0; values && i < side * side; i++)
        values[i] = (float)(int32_t)((uint32_t)i * 0x9e3779b9u) * 0x1p-31f;
    const graft_array_params square = {.shape = GRAFT_SHAPE(side, side), .values = values};
    graft_array *from = values ? graft_array_create(device, &square, error) : NULL;
    graft_array *to = from ? graft_array_create(device, &square, error) : NULL;
    graft_graph *graph = to ? graft_graph_create(error) : NULL;
    graft_node *x = graft_input(graph, from);
    graft_assign(to, kind == PRODUCT ? graft_matmul(x, x) : x);
    graft_program *program = graph ? graft_program_create(device, graph, NULL, error) : NULL;
    bool done = program && best_time(device, program, seconds, error);
    graft_program_free(program);
    graft_graph_free(graph);
    graft_array_free(to);
    graft_array_free(from);
    free(values);
    return done;
}

bool graft_device_measure(graft_device *device, graft_ceilings *ceilings, graft_error *error)
{
    PLAIN_FLOATS;
    if (!device || !ceilings)
        return FAIL(error, GRAFT_INVALID, "measuring needs a device and a place for the results");
    /* The copy is larger than a cache. */
    graft_device_kind kind = graft_device_describe(device)->kind;
    const int64_t side = kind == GRAFT_DEVICE_SOFTWARE       ? 256
                         : kind == GRAFT_DEVICE_DISCRETE_GPU ? 4096
                                                             : 1024;
    const int64_t copy_side = kind == GRAFT_DEVICE_SOFTWARE ? 1024 : 4096;
    double product;
    double copy;
    if (!time_probe(device, PRODUCT, side, &product, error) ||
        !time_probe(device, COPY, copy_side, &copy, error) ||
        !time_probe(device, NOTHING, 1, &ceilings->stage_seconds, error))
        return FAIL_AT(error, "measuring the device's limits");
    ceilings->flops = 2 * pow((double)side, 3) / product;
    ceilings->bytes = 2 * sizeof(float) * pow((double)copy_side, 2) / copy;
    return true;
}
