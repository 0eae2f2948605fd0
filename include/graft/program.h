/* Programs: graphs compiled once for a device, and replayed. */
#ifndef GRAFT_PROGRAM_H
#define GRAFT_PROGRAM_H

#include <graft/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_program graft_program;

typedef struct graft_program_params {
    bool unfused; /* one command an operation: slow, for checking a backend */
} graft_program_params;

/* Compiles the graph's assignments. `params` may be NULL. The graph may be freed afterwards. */
GRAFT_API graft_program *graft_program_create(graft_device *device, const graft_graph *graph,
                                              const graft_program_params *params,
                                              graft_error *error);
GRAFT_API void graft_program_free(graft_program *program);

/* Starts `count` runs, each seeing the assignments of the one before, and may return before they
 * end. Reading an array waits for them. */
GRAFT_API bool graft_program_run(graft_program *program, uint64_t count, graft_error *error);

/* Makes later runs use `replacement` wherever the graph named `array`. They must agree in device,
 * shape, type and layout. */
GRAFT_API bool graft_program_rebind(graft_program *program, graft_array *array,
                                    graft_array *replacement, graft_error *error);

/* The best that Graft's kernels do on a device: no stage can be much faster than these allow. */
typedef struct graft_ceilings {
    double flops;         /* a second, in a large matrix product */
    double bytes;         /* a second, read and written in a large copy */
    double stage_seconds; /* of a stage that does nothing */
} graft_ceilings;

/* Measures them, in about a second. */
GRAFT_API bool graft_device_measure(graft_device *device, graft_ceilings *ceilings,
                                    graft_error *error);

/* Runs once and reports the time of each stage, if the backend can. */
GRAFT_API bool graft_program_profile(graft_program *program, graft_timing_callback *report,
                                     void *user, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
