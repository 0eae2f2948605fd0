/* Short bursts of work on all cores, for the readers. */
#ifndef IO_WORKERS_H
#define IO_WORKERS_H

enum { MOST_WORKERS = 16 };

int workers_available(void);
/* Calls `work` for each index under `count`, side by side where threads can be had, and waits. */
void workers_run(int count, void (*work)(void *user, int index), void *user);

#endif
