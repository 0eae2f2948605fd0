/* Cuts nests into tasks. How a sum is ordered depends on its shape alone, never on the threads. */
#ifndef CPU_PLAN_H
#define CPU_PLAN_H

#include "cpu/kernel.h"

typedef struct machine {
    const kernel_set *kernels;
    int threads;
    blas_multiply *blas; /* NULL where the own kernels serve every product */
} machine;

/* For nest_lower, with a machine as `user`. Each nest's plan becomes a job. */
void plan_nest(void *user, nest_list *list, nest *loops);

#endif
