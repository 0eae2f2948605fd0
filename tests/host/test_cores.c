/* No more threads than the affinity mask and the cgroup allow. */
#include "common/cores.h"
#include "support.h"

#include <sched.h>
#include <stdio.h>

/* cores.c is linked in, and reads the system's files from under "root". */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
FILE *__real_fopen64(const char *path, const char *mode);
FILE *__wrap_fopen64(const char *path, const char *mode);

FILE *__wrap_fopen64(const char *path, const char *mode)
{
    const bool system = !strncmp(path, "/sys/", 5) || !strncmp(path, "/proc/", 6);
    return __real_fopen64(system ? FORMAT("root%s", path) : path, mode);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void a_quota_anywhere_above_the_process_counts(void **state)
{
    cpu_set_t allowed;
    assert_false(sched_getaffinity(0, sizeof allowed, &allowed));
    const int all = (int)min64(CPU_COUNT(&allowed), MOST_THREADS);
    write_text("root/proc/self/cgroup", "0::/slice/job\n");
    write_text("root/sys/fs/cgroup/slice/job/cpu.max", "max 100000\n");
    assert_int_equal(usable_cores(), all);
    write_text("root/sys/fs/cgroup/slice/cpu.max", "150000 100000\n");
    assert_int_equal(usable_cores(), min64(all, 2));
    write_text("root/sys/fs/cgroup/cpu.max", "50000 100000\n");
    assert_int_equal(usable_cores(), 1);

    shell_done("rm -r root");
    write_text("root/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    write_text("root/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(usable_cores(), all);
    write_text("root/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    assert_int_equal(usable_cores(), 1);
}

static void openblas_keeps_no_threads_of_its_own(void **state)
{
    graft_device *device = open_device("cpu", "[cpu]\nblas = yes\nthreads = 1");
    graft_array *square = float_array(device, GRAFT_SHAPE(512, 512), NULL);
    graft_graph *graph = graft_graph_create(&last_error);
    evaluate(device, graph, graft_matmul(graft_input(graph, square), graft_input(graph, square)));
    assert_contains(graft_device_describe(device)->details, "OpenBLAS");
    assert_string_equal(shell_done("ls /proc/$PPID/task | wc -l").out, "1\n");
    graft_graph_free(graph);
    graft_array_free(square);
    graft_device_free(device);
}

RUN_TESTS(TEST(a_quota_anywhere_above_the_process_counts),
          TEST(openblas_keeps_no_threads_of_its_own))
