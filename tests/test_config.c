/* Config and job files. */
#include "support.h"

#include <stdlib.h>

static void expect_device(const char *name, const char *config, const char *id, const char *details)
{
    graft_device *device = open_device(name, config);
    assert_string_equal(graft_device_id(device), id);
    assert_contains(graft_device_describe(device)->details, details);
    graft_device_free(device);
}

static void later_settings_win(void **state)
{
    expect_device(NULL, "[vulkan]\nenabled=no\n[opencl]\nenabled=no", "cpu:0", "");
    write_text("config/graft/plugins.d/b.conf", "[cpu]\nthreads = 5\n[graft]\ndevice = reference");
    write_text("config/graft/plugins.d/a.conf", "[cpu]\nthreads = 4");
    write_text("config/graft/plugins.d/c.conf.bak", "[cpu]\nthreads = 9");
    expect_device(NULL, NULL, "reference:0", "");
    expect_device("cpu", NULL, "cpu:0", "5 threads");
    write_text("config/graft/graft.conf", "[cpu]\nthreads = 6");
    write_text("variable.conf", "[cpu]\nthreads = 7\n[graft]\ndevice = cpu");
    expect_device("cpu", NULL, "cpu:0", "6 threads");
    setenv("GRAFT_CONFIG", "variable.conf", 1);
    expect_device(NULL, NULL, "cpu:0", "7 threads");
    expect_device("cpu", "[cpu]\nthreads = 8", "cpu:0", "8 threads");
    setenv("GRAFT_DEVICE", "reference", 1);
    expect_device(NULL, NULL, "reference:0", "");
    expect_device("cpu", NULL, "cpu:0", "");
    unsetenv("GRAFT_DEVICE");
    unsetenv("GRAFT_CONFIG");
    shell_done("rm -r config");
}

static void the_current_folder_is_never_read(void **state)
{
    shell_done("mkdir -p here/plugins.d here/graft; cd here; for f in graft.conf plugins.d/x.conf "
               "graft/graft.conf; do echo broken >$f; done;"
               "echo junk >libgraft-cpu.so; cp $BUILD/tests/libacme.so .");
    write_text("acme.conf",
               "[acme]\nlibrary = libacme.so\n[vulkan]\nenabled = no\n[opencl]\nenabled = no");
    const char *listing = shell_done("cd here; LD_LIBRARY_PATH=. XDG_CONFIG_HOME=. HOME=/absent "
                                     "graft devices --config ../acme.conf")
                              .out;
    assert_contains(listing, "* cpu:0");
    assert_contains(listing, "there is no such file");
}

static void mistakes_name_the_place(void **state)
{
    static const char *const rows[][2] = {
        {"[graft]\ndevise = cpu", "test.conf:2: unknown key \"devise\"; did you mean \"device\"?"},
        {"[graft]\n\ndevice = vulcan",
         "test.conf:3: unknown device \"vulcan\"; did you mean \"vulkan\"?"},
        {"[graft]\ndevice = cpu:3", "there is no device cpu:3"},
        {"[graft]\ndevice =", "test.conf:2: the device is empty"},
        {"[graft]\nprecision = bfloat16\ndevice = cpu", "cpu:0 cannot do \"precision = bfloat16\""},
        {"[graft]\nprecision = float16", "test.conf:2: unknown precision"},
        {"device = cpu", "test.conf:1: \"device\" needs a section"},
        {"[graft]\ndevice cpu", "test.conf:2: expected \"key = value\""},
        {"[graft]\ndevice = cpu\ndevice = vulkan",
         "test.conf:3: \"device\" is already set at test.conf:2"},
        {"[graft]\ndevice = cpu\n  precision = float32", "test.conf:3: an indented line continues"},
        {"[vulkn]\nlimits = minimal", "unknown section \"vulkn\"; did you mean \"vulkan\"?"},
        {"[cpu]\npriority = high", "test.conf:2: \"high\" is not a whole number"},
        {"[cpu]\npriority = 99\nthread = 2",
         "test.conf:3: unknown option \"thread\"; did you mean \"threads\"?"},
        {"[cpu]\npriority = 99\nthreads = 0", "test.conf:3: \"0\" is not a whole number from 1"},
        {"[cpu]\npriority = 99\nfallback = gpu", "test.conf:3: unknown fallback \"gpu\""},
        {"[vulkan]\nmemory_limit = lots", "test.conf:2: \"lots\" is not a size"},
        {"[graft]\ndevice = cpu\n[cpu]\nenabled = no", "enabled = no"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++)
        assert_refused(try_device(NULL, rows[i][0]), rows[i][1]);
    assert_refused(graft_device_open(&(graft_device_params){.config = "absent.conf"}, &last_error),
                   "absent.conf: cannot open");
}

static graft_job *job_of(const char *content)
{
    write_text("jobs/job.ini", content);
    return graft_job_create("jobs/job.ini", &last_error);
}

static void jobs_read_as_people_save_them(void **state)
{
    static const char *const forms[] = {
        "layers = dense(4) relu\ninputs = my data.npy\nepochs = 3\n",
        "\xef\xbb\xbflayers = dense(4) relu\r\n\r\ninputs = my data.npy \r\nepochs = 3",
        ("# note\n[train]\nLayers: dense(4) ; first\n\trelu # then\n; note\nINPUTS=\"my data.npy\" "
         "; quoted\nepochs\t=\t3 # three\n"),
        "layers =\u00a0dense(4) relu\rinputs = my data.npy\repochs = 3\r",
        "layers =\n  dense(4)\n  relu\ninputs = 'my data.npy'\nepochs = 3\n",
    };
    for (size_t i = 0; i < LENGTH(forms); i++) {
        graft_job *job = job_of(forms[i]);
        assert_done(job);
        assert_string_equal(graft_job_get(job, "layers"), "dense(4) relu");
        assert_string_equal(graft_job_get(job, "inputs"), "jobs/my data.npy");
        assert_int_equal(graft_job_params(job)->epochs, 3);
        graft_job_free(job);
    }
}

static void long_lines_stay_whole(void **state)
{
    const char *layers = "relu";
    for (int i = 0; i < 120; i++) {
        layers = FORMAT("%s dense(%d)", layers, i + 1);
        graft_job *job =
            job_of(FORMAT("; %s\nlayers = %s ; note\n  %s\nepochs = x", layers, layers, layers));
        assert_refused(job, "jobs/job.ini:4: \"x\" is not a whole number");
        job = job_of(FORMAT("layers = %s ; note\n  %s\n", layers, layers));
        assert_string_equal(graft_job_get(job, "layers"), FORMAT("%s %s", layers, layers));
        graft_job_free(job);
    }
}

static void bad_jobs_name_the_place(void **state)
{
    static const char *const rows[][2] = {
        {"\n\n\nlayers = dense(3) rellu",
         "job.ini:4: unknown layer \"rellu\"; did you mean \"relu\"?"},
        {"epoch = 3", "job.ini:1: unknown key \"epoch\"; did you mean \"epochs\"?"},
        {"layers = dense", "dense: \"units\" is missing"},
        {"layers = dense(0)", "\"units\" must be a whole number from 1"},
        {"layers = dense(3", "expected \",\" or \")\", but the text ends"},
        {"layers = dense(3))", "expected the name of the layer at \")\""},
        {"layers = conv2d(3, 3, strde=2)", "unknown argument \"strde\"; did you mean \"stride\"?"},
        {"layers = conv2d(3, 3, kernel=2)", "\"kernel\" is given twice"},
        {"layers = relu(1)", "expected no more arguments"},
        {"layers = dropout(1.5)", "from 0 to 1, not 1.5"},
        {"layers = residual(relu", "expected \")\""},
        {"optimizer = sgd adam", "more than one optimizer"},
        {"lr = 0,01", "the decimal mark is a point"},
        {"lr = 0", "must be a positive float32"},
        {"batch = 1e3x", "not a whole number"},
        {"shuffle = maybe", "neither yes nor no"},
        {"scale = 3:3", "has no width"},
        {"loss = crossentropy", "did you mean \"cross_entropy\"?"},
        {"device = cpu", "use --device"},
        {"inputs =", "\"inputs\" has no value"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++)
        assert_refused(job_of(rows[i][0]), rows[i][1]);
    write_bytes("wide.ini", "\xff\xfel\0r\0=\0", 8);
    assert_refused(graft_job_create("wide.ini", &last_error), "must be UTF-8");
}

RUN_TESTS(TEST(later_settings_win), TEST(the_current_folder_is_never_read),
          TEST(mistakes_name_the_place), TEST(jobs_read_as_people_save_them),
          TEST(long_lines_stay_whole), TEST(bad_jobs_name_the_place))
