/* What is particular to the GPU plugins: moving jobs, the kernel cache, memory, and unloading. */
#include "support.h"

static const char *const plugins[] = {"vulkan", "opencl"};

static const float *predictions(const char *model, const char *device)
{
    shell_done("graft predict %s --inputs x.npy --output out.npy --device %s", model, device);
    return (const float *)(read_bytes("out.npy", NULL) + 128);
}

static void only_the_config_moves_a_job(void **state)
{
    static const char *const devices[] = {"cpu", "vulkan", "opencl"};
    save_toy_data(32);
    write_text("job.ini", "layers = conv2d(4, 3) relu max_pool(2) flatten dropout(0.2) "
                          "dense(3)\ninputs = x.npy\ntargets = y.npy\n"
                          "batch = 16\noptimizer = sgd\nlr = 0.1\noutput = model\n");
    const float *expected = NULL;
    for (size_t i = 0; i < LENGTH(devices); i++) {
        write_text("graft.conf", FORMAT("[graft]\ndevice = %s", devices[i]));
        assert_contains(shell_done("graft train job.ini --config graft.conf").out,
                        FORMAT("on %s:", devices[i]));
        const float *outputs = predictions("model", devices[(i + 1) % LENGTH(devices)]);
        expected = expected ? expected : outputs;
        for (int at = 0; at < 32 * 3; at++)
            assert_near(outputs[at], expected[at], 1e-5);
    }
}

static void the_cache_never_changes_a_result(void **state)
{
    for (size_t i = 0; i < LENGTH(plugins); i++) {
        const char *train =
            FORMAT("export POCL_CACHE_DIR=$XDG_CACHE_HOME/pocl; t() { XDG_CACHE_HOME=$2 graft "
                   "train --quiet --device %s " TOY_JOB " --output $1; };",
                   plugins[i]);
        shell_done("%s rm -rf cache; for n in 1 2 3 4; do t cold$n $PWD/cache & done; for job in "
                   "$(jobs -p); do wait $job; done",
                   train);
        const char *entries =
            shell_done("ls -i cache/graft; ls cache/graft | grep -qx '[0-9a-f]\\{16\\}'").out;
        assert_null(strstr(entries, ".tmp"));
        shell_done("%s t warm $PWD/cache", train);
        assert_string_equal(shell_done("ls -i cache/graft").out, entries);
        shell_done("%s for f in cache/graft/*; do printf junk | dd of=$f bs=1 seek=$(($(stat -c "
                   "%%s $f) - 300)) conv=notrunc; done; t damaged $PWD/cache",
                   train);
        assert_string_not_equal(shell_done("ls -i cache/graft").out, entries);
        shell_done("%s set -- cache/graft/*; cp $1 $2; truncate -s 100 $1; t foreign $PWD/cache; t "
                   "unwritable /dev/null/cache",
                   train);
        shell_done(
            "for f in cold2 cold3 cold4 warm damaged foreign unwritable; do cmp cold1 $f; done");
    }
}

static void too_little_memory_is_found_before_training(void **state)
{
    save_toy_data(2000);
    for (size_t i = 0; i < LENGTH(plugins); i++) {
        /* Too small for the data, and then for the step's working arrays. */
        static const char *const limits[][2] = {{"64K", "x.npy"}, {"300 KiB", "working memory"}};
        for (size_t limit = 0; limit < LENGTH(limits); limit++) {
            write_text("small.conf",
                       FORMAT("[%s]\nmemory_limit = %s", plugins[i], limits[limit][0]));
            finished run = shell(
                "graft train --config small.conf --device %s " TOY_JOB " --batch 2000", plugins[i]);
            assert_int_equal(run.status, 1);
            assert_contains(run.err, "out of device memory");
            assert_contains(run.err, limits[limit][1]);
            assert_null(strstr(run.err, "epoch"));
        }
    }
}

/* Both drivers hold a copy of LLVM. */
static void plugins_load_and_unload_in_any_order(void **state)
{
    graft_data *data = toy_data(16);
    for (size_t cycle = 0; cycle < 100; cycle++) {
        graft_device *device = open_device(plugins[(cycle + 1) / 2 % 2], NULL);
        graft_model *model =
            train_model(device, "flatten dense(3)", data, (graft_train_params){.epochs = 1});
        graft_device_free(device);
        graft_model_free(model);
    }
    graft_data_free(data);
    write_text("swapped.conf", "[opencl]\npriority = 99");
    assert_contains(shell_done("graft devices --config swapped.conf").out, "vulkan:0");
}

static void profiles_cover_the_step(void **state)
{
    save_toy_data(32);
    for (size_t i = 0; i < LENGTH(plugins); i++) {
        const char *out =
            shell_done("graft bench train --profile --seconds 0.01 --json --device %s " TOY_JOB,
                       plugins[i])
                .out;
        const json_t *stages = json_object_get(json_array_get(parse_json(out), 0), "stages");
        /* Row-wise fusion leaves the batch, the rows' chain and the updates. */
        assert_in_range(json_array_size(stages), 2, 4);
        assert_contains(out, "1 dense: matmul [8, 36]");
        assert_true(json_field(json_array_get(stages, 0), "us") > 0);
    }
}

RUN_TESTS(TEST(only_the_config_moves_a_job), TEST(the_cache_never_changes_a_result),
          TEST(too_little_memory_is_found_before_training),
          TEST(plugins_load_and_unload_in_any_order), TEST(profiles_cover_the_step))
