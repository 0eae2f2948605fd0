/* Loading plugins, choosing among their devices, and the fallback. */
#include "support.h"

static const char *declare(const char *library, const char *more)
{
    return FORMAT("[odd]\nlibrary = %s/tests/%s\npriority = 90\n%s\n[vulkan]\nenabled = "
                  "no\n[opencl]\nenabled = no\n",
                  build_folder, library, more);
}

static void each_load_failure_has_its_message(void **state)
{
    static const char *const rows[][2] = {
        {"libabsent.so", "there is no such file"},
        {"../build.ninja", "it cannot be loaded: invalid ELF header"},
        {"libneeds_absent.so", "a library that it needs cannot be loaded: libgraft-test-absent.so"},
        {"libno_symbol.so", "does not export graft_backend_entry"},
        {"libdeclines.so", "declines this host"},
        {"libother_major.so", "built for ABI major 2"},
        {"libshort_vtable.so", "vtable is too short"},
        {"libnull_entry.so", "vtable lacks \"wait\""},
    };
    save_toy_data(20);
    for (size_t i = 0; i < LENGTH(rows); i++) {
        assert_refused(try_device("odd", declare(rows[i][0], "")), rows[i][1]);
        assert_contains(last_error.message, "(named in test.conf)");
        /* The others still work, and the run says what failed on the way. */
        finished run = shell_done("graft train --config test.conf --quiet --epochs 1 " TOY_JOB);
        assert_contains(run.out, "on cpu:0");
        assert_contains(run.err, rows[i][1]);
        assert_contains(shell_done("graft devices --config test.conf").out, rows[i][1]);
    }
}

static void real_devices_come_first(void **state)
{
    /* The kinds of the plugin's devices, what is asked for, and what is taken. */
    static const char *const rows[][3] = {
        {"03", "auto", "odd:1"},    {"0233", "auto", "odd:2"},
        {"0233", "odd:3", "odd:3"}, {"00", "auto", "cpu:0"},
        {"00", "odd", "odd:0"},     {"3", "odd:1, reference", "reference:0"},
        {"3", "cpu, odd", "cpu:0"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++) {
        graft_device *device =
            open_device(rows[i][1], declare("liblisted.so", FORMAT("kinds = %s", rows[i][0])));
        assert_string_equal(graft_device_id(device), rows[i][2]);
        graft_device_free(device);
    }
    assert_refused(
        try_device("auto", FORMAT("%s[cpu]\nenabled = no", declare("liblisted.so", "kinds = 0"))),
        "no usable device: odd found no hardware device");
}

static void a_partial_plugin_needs_its_fallback(void **state)
{
    const char *layers = "conv2d(4, 3) batch_norm relu flatten dropout(0.2) dense(8) tanh dense(3)";
    const graft_train_params params = {
        .batch = 16, .epochs = 3, .optimizer = "sgd(momentum=0.9)", .lr = 0.01};
    graft_data *data = toy_data(40);
    graft_device *alone = open_device("odd", declare("libacme.so", ""));
    graft_model *model = graft_model_parse(layers, NULL);
    assert_refused(graft_train(alone, model, data, &params, &last_error),
                   "odd:0 does not support the command");

    graft_device *helped = open_device("odd", declare("libacme.so", "fallback = cpu"));
    graft_device *cpu = open_device("cpu", NULL);
    graft_model *expected = train_model(cpu, layers, data, params);
    assert_done(graft_train(helped, model, data, &params, &last_error));
    const float *actual = predict_outputs(helped, model, data);
    const float *wanted = predict_outputs(cpu, expected, data);
    for (int i = 0; i < 40 * 3; i++)
        assert_near(actual[i], wanted[i], 1e-5);
    assert_contains(shell_done("graft train --config test.conf --quiet " TOY_JOB).err,
                    "the fallback, cpu:0, runs them");
    graft_model_free(model);
    graft_model_free(expected);
    graft_data_free(data);
    graft_device_free(alone);
    graft_device_free(helped);
    graft_device_free(cpu);
}

static void a_cpu_run_loads_no_gpu_library(void **state)
{
    const char *loaded = shell_done("LD_DEBUG=files graft train --device cpu " TOY_JOB
                                    " 2>&1 | grep -o 'file=[^ ]*' | sed 's|.*/||'")
                             .out;
    assert_contains(loaded, "libgraft-cpu.so");
    assert_null(strcasestr(loaded, "vulkan"));
    assert_null(strcasestr(loaded, "opencl"));
    assert_string_equal(
        shell_done("nm -D --defined-only $BUILD/backends/libgraft-{cpu,vulkan,opencl,reference}.so "
                   "| awk 'NF == 3 {print $3}' | uniq")
            .out,
        "graft_backend_entry\n");
}

RUN_TESTS(TEST(each_load_failure_has_its_message), TEST(real_devices_come_first),
          TEST(a_partial_plugin_needs_its_fallback), TEST(a_cpu_run_loads_no_gpu_library))
