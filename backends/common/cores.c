#include "common/cores.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* The quota that cgroup v2 or v1 sets in one folder, in cores. */
static int64_t quota_in(const char *folder, const char *quota_name, const char *period_name)
{
    const char *names[] = {quota_name, period_name};
    char line[128] = "";
    for (size_t i = 0; i < LENGTH(names) && names[i]; i++) {
        char path[1200];
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", folder, names[i]);
        FILE *file = fopen(path, "re");
        if (!file)
            return MOST_THREADS;
        if (!fgets(line + strlen(line), sizeof line / 2, file))
            line[0] = '\0';
        fclose(file);
    }
    char *rest;
    int64_t quota = strtoll(line, &rest, 10);
    int64_t period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? divide_up(quota, period) : MOST_THREADS;
}

static int64_t cgroup_cores(void)
{
    int64_t cores = quota_in("/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us");
    FILE *file = fopen("/proc/self/cgroup", "re");
    char line[1024];
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, "0::", 3) != 0)
            continue;
        for (char *end = line + strcspn(line, "\n"); end; end = strrchr(line, '/')) {
            *end = '\0';
            cores = min64(cores, quota_in(line + 3, "cpu.max", NULL));
        }
    }
    if (file)
        fclose(file);
    return cores;
}

int usable_cores(void)
{
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) ? MOST_THREADS : CPU_COUNT(&allowed);
    return (int)min64(min64(cores, MOST_THREADS), cgroup_cores());
}
