/* The benchmarks run, report what they should, and notice a wrong result. No time is judged. */
#include "support.h"

#define BENCH "graft bench --quiet --seconds 0.001 "

static void each_gives_a_row_for_each_measurement(void **state)
{
    static const struct {
        const char *words;
        size_t count;
        const char *first;
    } rows[] = {
        {"random --workload xorshift128-uniform", 1, "xorshift128-uniform"},
        {"oja --workload 100x25", 1, "100x25"},
        {"streams --workload highpass-512", 6, "highpass-512"},
        {"layers --workload tanh,sigmoid,relu,leaky_relu,dropout,max_pool,conv2d,deconv2d", 16,
         "tanh forward"},
        {"train --workload transformer", 1, "transformer"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++) {
        const json_t *found =
            parse_json(shell_done(BENCH "--device cpu --json %s", rows[i].words).out);
        assert_int_equal(json_array_size(found), rows[i].count);
        const json_t *first = json_array_get(found, 0);
        assert_string_equal(json_string_value(json_object_get(first, "workload")), rows[i].first);
        assert_string_equal(json_string_value(json_object_get(first, "device")), "cpu:0");
        assert_true(json_field(first, "us") > 0);
    }
}

static void the_table_has_a_column_for_each_thread_count(void **state)
{
    const char *table = shell_done(BENCH "streams --device cpu --workload highpass-512").out;
    assert_contains(table, "cpu:0  cpu, 2 threads   cpu, 1 thread\nhighpass-512 ");
    assert_contains(table, "\nhighpass-512 without copies ");
}

static void a_wrong_result_is_a_failure(void **state)
{
    write_text("faulty.conf", FORMAT("[faulty]\nlibrary = %s/tests/libfaulty.so\ninner = "
                                     "%s/backends/libgraft-cpu.so\nfault = strides\n",
                                     build_folder, build_folder));
    const finished run = shell(BENCH "oja --workload 100x25 --config faulty.conf --device faulty");
    assert_contains(run.err, "100x25 on faulty:0 gave");
    assert_int_equal(run.status, 1);
}

static void wrong_usage_names_the_choices(void **state)
{
    assert_contains(shell(BENCH "fft").err, "choose train, layers, random, oja or streams");
    assert_contains(shell(BENCH "oja --workload mlp").err, "some of 100x25, 1024x784");
    assert_int_equal(shell(BENCH "oja --lr 1").status, 2);
}

RUN_TESTS(TEST(each_gives_a_row_for_each_measurement),
          TEST(the_table_has_a_column_for_each_thread_count), TEST(a_wrong_result_is_a_failure),
          TEST(wrong_usage_names_the_choices))
