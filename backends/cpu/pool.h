/* The thread pool. */
#ifndef CPU_POOL_H
#define CPU_POOL_H

#include "common/cores.h"

typedef struct pool pool;

/* `threads` counts the caller. Workers start at the first run. */
pool *pool_create(int threads, graft_error *error);
void pool_free(pool *workers);

/* Calls work(user, task, thread) once for each task, and returns when all have ended. Each thread
 * starts on the same share of the tasks every time, which keeps its data in its cache, and then
 * helps the others. */
void pool_run(pool *workers, int64_t tasks, void (*work)(void *user, int64_t task, int thread),
              void *user);

/* Subnormal numbers are many times slower on most CPUs, and optimizer moments decay into them.
 * The first returns the thread's old mode, for the second. */
uint64_t flush_subnormals(void);
void restore_float_mode(uint64_t mode);

#endif
