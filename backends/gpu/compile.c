/* Builds a plan's kernels in parallel: a driver can take a quarter of a second over each. */
#include "common/cores.h"
#include "gpu/gpu.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MOST_COMPILERS = 16 };

typedef struct workshop {
    gpu_plan *plan;
    bool (*compile)(void *user, gpu_kernel *kernel, graft_error *error);
    void *user;
    _Atomic int next;
    _Atomic bool failed;
    graft_error *error;
} workshop;

static void *compile_some(void *context)
{
    workshop *shop = context;
    for (int index; !shop->failed && (index = shop->next++) < shop->plan->kernels.count;) {
        gpu_kernel *kernel = &shop->plan->kernels.items[index];
        graft_error error = {0};
        if (kernel->twin == kernel && !shop->compile(shop->user, kernel, &error) &&
            !atomic_exchange(&shop->failed, true))
            *shop->error = error;
    }
    return NULL;
}

bool gpu_plan_compile(gpu_plan *plan,
                      bool (*compile)(void *user, gpu_kernel *kernel, graft_error *error),
                      void *user, graft_error *error)
{
    workshop shop = {plan, compile, user, 0, false, error};
    pthread_t helpers[MOST_COMPILERS];
    int64_t wanted = min64(min64(MOST_COMPILERS, usable_cores()), plan->kernels.count) - 1;
    int started = 0;
    while (started < wanted && thread_start(&helpers[started], compile_some, &shop))
        started++;
    compile_some(&shop);
    while (started--)
        pthread_join(helpers[started], NULL);
    return !shop.failed;
}
