/* The bound on the kernel cache. */
#include "support.h"

#include <stdlib.h>
#include <unistd.h>

static void compile_a_kernel(void)
{
    graft_device *device = open_device("vulkan", NULL);
    graft_graph *graph = graft_graph_create(&last_error);
    graft_array *array = float_array(device, GRAFT_SHAPE(1), NULL);
    assert_near(*evaluate(device, graph, graft_shift(graft_input(graph, array), 1)), 1, 0);
    graft_array_free(array);
    graft_graph_free(graph);
    graft_device_free(device);
}

static void the_longest_unused_entries_make_room(void **state)
{
    char here[256];
    setenv("XDG_CACHE_HOME", getcwd(here, sizeof here), 1);
    compile_a_kernel();
    const char *entry = FORMAT("graft/%.16s", shell_done("ls graft").out);
    shell_done("touch -d 2001-01-01 %s", entry);
    compile_a_kernel();
    assert_string_equal(shell_done("find %s -mtime +1", entry).out, "");

    /* Sparse files fill the entry's share, beside some that are not Graft's. */
    shell_done("cd graft; d=%c; rm ../%s; old() { truncate -s 7M $2; touch -d $1-01-01 $2; }; "
               "z=${d}00000000000000; "
               "old 2004 ${z}4; old 2003 ${z}3; old 2002 ${z}2; old 2001 ${z}1.77-0.tmp; "
               "old 2000 ${z}5.notes; old 2000 ${z}; old 2000 ../mine; ln -s ../mine ${z}6; touch "
               "-h -d 2000-01-01 ${z}6",
               entry[strlen("graft/")], entry);
    compile_a_kernel();
    assert_string_equal(
        shell_done("rm %s; test -f mine; LC_ALL=C ls graft | cut -c16- | xargs", entry).out,
        "3 4 5.notes 6\n");
    assert_string_equal(shell_done("ls graft | wc -l").out, "5\n");
}

RUN_TESTS(TEST(the_longest_unused_entries_make_room))
