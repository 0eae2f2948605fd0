/* The cpu plugin's device, and its programs. */
#ifndef CPU_CPU_H
#define CPU_CPU_H

#include "cpu/plan.h"
#include "cpu/pool.h"

struct graft_backend_device {
    const graft_host *host;
    machine cpu;
    pool *workers;
    char *buffers; /* one for each thread */
    int64_t buffer_bytes;
};

graft_status cpu_create_program(graft_backend_device *device, const graft_command_list *list,
                                graft_backend_program **created, graft_error *error);
void cpu_destroy_program(graft_backend_device *device, graft_backend_program *program);
graft_status cpu_run(graft_backend_device *device, graft_backend_program *program,
                     graft_backend_storage *const *bindings, uint64_t count, graft_token *token,
                     graft_error *error);
graft_status cpu_timings(graft_backend_device *device, graft_backend_program *program,
                         graft_backend_storage *const *bindings, graft_timing_callback *report,
                         void *user, graft_error *error);

#endif
