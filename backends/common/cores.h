/* How many threads are worth starting. */
#ifndef COMMON_CORES_H
#define COMMON_CORES_H

#include "base/base.h"

enum { MOST_THREADS = 256 };

/* The cores that the affinity mask and the cgroup's quota allow, up to MOST_THREADS. */
int usable_cores(void);

#endif
