/* What the GPU plugins share: everything but the calls into their APIs. */
#ifndef GPU_GPU_H
#define GPU_GPU_H

#include "base/words.h"
#include "common/nest.h"

enum { MOST_BINDINGS = 48, MOST_ADDRESSES = 15 };

/* Cooperative 16 x 16 x 16 matrices, over subgroups of 32 threads. */
typedef enum matrix_form { MATRIX_NONE, MATRIX_NV, MATRIX_KHR } matrix_form;

typedef struct gpu_limits {
    const char *prelude; /* the language: one of the shader_prelude_* strings */
    int threads;         /* in a workgroup; a power of two */
    int shared_bytes;
    int bindings;
    uint64_t binding_bytes; /* a larger array is reached by its address */
    bool addresses;
    uint64_t alignment, largest_allocation;
    int64_t groups_an_axis;
    bool overlaps;          /* kernels with no barrier between them run together */
    bool straight_barriers; /* the compiler cannot be trusted with a barrier in or after branches */
    bool slow_compiler;     /* it takes many seconds over unrolled loops */
    int units;              /* multiprocessors, or a guess */
    matrix_form matrices;
    bool prefers_matrices; /* even where they are slower, to test them */
    bool bfloat16;         /* the units take it; within a plan, that they are to use it */
} gpu_limits;

extern const char shader_prelude_glsl[], shader_prelude_cl[];

#define STATUS(done) ((done) ? GRAFT_OK : error->status)

typedef struct gpu_settings {
    uint64_t memory_limit; /* 0 for none */
    bool minimal;
    enum { MATRICES_WHERE_FASTER, MATRICES_NEVER, MATRICES_ALWAYS } matrices;
} gpu_settings;

bool gpu_read_options(gpu_settings *settings, const graft_option *options, size_t count,
                      graft_error *error);
/* Brings a device's own limits within what the templates use and the settings allow. */
void gpu_clamp_limits(gpu_limits *limits, const gpu_settings *settings);

typedef struct gpu_budget {
    uint64_t capacity, used, peak;
    bool configured; /* the capacity is the config's, not the device's */
} gpu_budget;

gpu_budget gpu_budget_for(uint64_t device_memory, const gpu_settings *settings);
/* Counts an allocation, or explains why it cannot fit. Subtract from `used` to give it back. */
bool gpu_reserve(gpu_budget *budget, const gpu_limits *limits, uint64_t bytes, graft_error *error);

void gpu_log_peak(const gpu_budget *budget, const graft_host *host);

typedef struct gpu_argument {
    int array;
    bool written;
    bool far; /* passed by address, after the others have taken bindings 0, 1, ... */
} gpu_argument;

typedef struct gpu_kernel {
    const char *source; /* it names no array or layer, so equal work shares one kernel */
    LIST(gpu_argument) arguments;
    int threads;
    uint32_t groups[2];
    bool takes_step;               /* it is in a scan, and is told the step to start from */
    double work;                   /* of a launch; roughly, in operations */
    const struct gpu_kernel *twin; /* the first kernel with this source */
    void *compiled;                /* the plugin's own; set on twins only */
} gpu_kernel;

typedef struct gpu_launch {
    int kernel;
    int wave;
    bool waits; /* for all launches before it */
    uint32_t step;
} gpu_launch;

typedef struct gpu_plan {
    arena memory;
    nest_list nests;
    LIST(gpu_kernel) kernels;
    LIST(gpu_launch) launches; /* by wave */
    double work;
    /* A virtual array lies in heap offset / page, at offset % page. */
    uint64_t *offsets, page;
    LIST(uint64_t) heap_bytes;
} gpu_plan;

bool gpu_supports(const gpu_limits *limits, const graft_command *command);
/* Free the plan's arena afterwards, even after a failure. */
bool gpu_plan_make(gpu_plan *plan, const graft_host *host, const gpu_limits *limits,
                   const graft_command_list *list, graft_error *error);
/* Allocates the heaps into a list that ends in NULL; free its entries even after a failure. */
bool gpu_plan_allocate(gpu_plan *plan, graft_backend_device *device,
                       graft_status (*allocate_heap)(graft_backend_device *, uint64_t,
                                                     graft_backend_storage **, graft_error *),
                       graft_backend_storage ***heaps, graft_error *error);
/* Calls `compile` once for each distinct source, on several threads. */
bool gpu_plan_compile(gpu_plan *plan,
                      bool (*compile)(void *user, gpu_kernel *kernel, graft_error *error),
                      void *user, graft_error *error);

/* A desktop resets a GPU that stays busy for a few seconds, so a submission holds no more work
 * than a slow one does in a fraction of that. */
#define SUBMISSION_WORK 4e10

#endif
