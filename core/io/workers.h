/* Short bursts of work on all cores, for readers and copies. */
#ifndef IO_WORKERS_H
#define IO_WORKERS_H

#include <stdint.h>

enum { MOST_WORKERS = 16 };

int workers_available(void);
/* Calls `work` for each index under `count`, side by side where threads can be had, and waits. */
void workers_run(int count, void (*work)(void *user, int index), void *user);

/* The same for equal parts of `count` items, one a worker, but none of fewer than `fewest`. */
void workers_divide(int64_t count, int64_t fewest,
                    void (*work)(void *user, int64_t first, int64_t count), void *user);

#endif
