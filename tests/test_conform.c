/* The conformance runner must pass the cpu plugin, and fail each faulty one for the right reason.
 */
#include "support.h"

static void the_cpu_plugin_conforms(void **state)
{
    shell_done("graft conform --device cpu");
    write_text("other.conf", "[cpu]\ninstructions = baseline\nthreads = 3");
    shell_done("graft conform --device cpu --config other.conf --case '[cfgmrt]*'");
    /* Nearly every x86-64 processor has AVX2, and none other has. */
    if (!shell("grep -qw avx2 /proc/cpuinfo").status) {
        write_text("other.conf", "[cpu]\ninstructions = avx2");
        shell_done("graft conform --device cpu --config other.conf --case '[cfgmrt]*'");
    }
}

static const json_t *conform_faulty(const char *fault, const char *flags)
{
    write_text("faulty.conf", FORMAT("[faulty]\nlibrary = %s/tests/libfaulty.so\ninner = "
                                     "%s/backends/libgraft-cpu.so\nfault = %s\n"
                                     "[vulkan]\nenabled = no\n[opencl]\nenabled = no\n",
                                     build_folder, build_folder, fault));
    finished run = shell("graft conform --config faulty.conf --json --junit report.xml %s", flags);
    assert_int_equal(run.status, strncmp(fault, "none", 4) != 0);
    return json_object_get(parse_json(run.out), "devices");
}

static const char *first_case(const json_t *device, const char *key)
{
    const char *content = json_string_value(
        json_object_get(json_array_get(json_object_get(device, "cases"), 0), key));
    require(content, "the case has no \"%s\"", key);
    return content;
}

static void each_fault_fails_for_its_own_reason(void **state)
{
    static const char *const rows[][3] = {
        {"nothing", "map/prime", "does not support the command"},
        {"overrun", "matmul/primes", "guard bytes were overwritten, 0 bytes past the end"},
        {"unwritten", "matmul/primes", "element [66, 36] of [67, 37] was left unwritten"},
        {"half", "matmul/even", "; expected "},
        {"half", "conv/even", ", within "},
        {"generator", "random/philox-vectors",
         "element [0, 0] of [1, 3] is 3781805453; expected 1713891541"},
        {"strides", "matmul/primes-transposed", "element [0, 0] of [67, 37] is"},
        {"unsteady", "matmul/primes", "on a second run"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++) {
        const char *flags = FORMAT("--device faulty --case %s", rows[i][1]);
        conform_faulty("none", flags);
        const json_t *device = json_array_get(conform_faulty(rows[i][0], flags), 0);
        assert_true(json_field(device, "passed") == 0 && json_field(device, "failed") == 1);
        assert_contains(first_case(device, "reason"), rows[i][2]);
        finished again = shell("%s", first_case(device, "rerun"));
        assert_int_equal(again.status, 1);
        assert_contains(again.out, first_case(device, "reason"));
        assert_contains(read_bytes("report.xml", NULL), "tests=\"1\" failures=\"1\"");
    }
}

static void a_plugin_that_fuses_nothing_conforms(void **state)
{
    const json_t *device = json_array_get(
        conform_faulty("none-but-unfused",
                       "--device faulty --case '[fgort]*,map,max*,*/prime*,limits/many-arrays'"),
        0);
    assert_true(json_field(device, "passed") > 90);
}

static void the_run_goes_on_after_a_crash_or_a_hang(void **state)
{
    static const char *const rows[][2] = {{"crash", "the plugin crashed: Segmentation fault"},
                                          {"hang", "the plugin hung"},
                                          {"lost", "the device was lost"}};
    for (size_t i = 0; i < LENGTH(rows); i++) {
        const json_t *device = json_array_get(
            conform_faulty(rows[i][0],
                           "--device faulty --timeout 5 --case reduce/two,matmul/small,conv/one"),
            0);
        assert_true(json_field(device, "passed") == 2 && json_field(device, "failed") == 1);
        assert_contains(first_case(device, "reason"), rows[i][1]);
    }
    const json_t *devices = conform_faulty("crash-at-start", "--case map/prime");
    assert_int_equal(json_array_size(devices), 3);
    assert_near(json_field(json_array_get(devices, 0), "passed") +
                    json_field(json_array_get(devices, 2), "passed"),
                2, 0);
    assert_contains(first_case(json_array_get(devices, 1), "reason"),
                    "crashed: Segmentation fault, while loading");
}

static void the_fallback_does_not_count_as_passing(void **state)
{
    const char *cases = "--case storage/offsets,matmul/primes,conv/even";
    finished alone = shell("cd $BUILD/tests; graft conform --plugin libacme.so %s", cases);
    assert_int_equal(alone.status, 1);
    assert_contains(alone.out, "acme:0 (Acme example): 2 passed, 1 failed, 0 unsupported");
    assert_contains(alone.out, "does not support the command \"conv [");
    assert_contains(alone.out,
                    "rerun: graft conform --plugin libacme.so --device acme:0 --case conv/even");
    write_text("acme.conf",
               FORMAT("[acme]\nlibrary = %s/tests/libacme.so\nfallback = cpu", build_folder));
    finished helped =
        shell("graft conform --config acme.conf --device acme %s,gradients,replay,training", cases);
    assert_int_equal(helped.status, 1);
    assert_contains(helped.out, "2 passed, 0 failed, 19 unsupported");
    finished absent = shell("graft conform --plugin absent.so %s", cases);
    assert_int_equal(absent.status, 1);
    assert_contains(absent.out, "there is no such file");
}

RUN_TESTS(TEST(the_cpu_plugin_conforms), TEST(each_fault_fails_for_its_own_reason),
          TEST(a_plugin_that_fuses_nothing_conforms), TEST(the_run_goes_on_after_a_crash_or_a_hang),
          TEST(the_fallback_does_not_count_as_passing))
