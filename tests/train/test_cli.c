/* The command as users type it. */
#include "support.h"

#include <stdlib.h>

static void a_model_goes_through_every_command(void **state)
{
    setenv("GRAFT_DEVICE", "cpu", 1);
    save_toy_data(60);
    finished run =
        shell_done("graft train " TOY_JOB
                   " --test-inputs x.npy --test_targets=y.npy --output model.safetensors --json");
    const json_t *result = parse_json(run.out);
    assert_string_equal(json_string_value(json_object_get(result, "device")), "cpu:0");
    assert_true(json_field(result, "epochs") == 10 && json_field(result, "steps") == 40 &&
                json_field(result, "test_accuracy") == 1);
    assert_true(json_field(result, "seconds") > 0 && json_field(result, "loss") < 0.5);
    double test_loss = json_field(result, "test_loss");
    assert_contains(run.err, "device cpu:0");
    assert_contains(run.err, "epoch 10/10");
    assert_null(strchr(run.err, '\r'));

    assert_near(
        json_field(
            parse_json(
                shell_done("graft eval model.safetensors --inputs x.npy --targets y.npy --json")
                    .out),
            "loss"),
        test_loss, 0);
    assert_contains(shell_done("graft eval model.safetensors --inputs x.npy --targets y.npy").out,
                    "1:   0  20   0");
    const char *info = shell_done("graft info model.safetensors").out;
    assert_contains(info, "parameters: 323");
    assert_contains(info, "x / 255");
    assert_near(
        json_field(parse_json(shell_done("graft info model.safetensors --json").out), "parameters"),
        323, 0);

    shell_done("graft predict model.safetensors --inputs x.npy --output p.csv; graft predict "
               "model.safetensors --inputs x.npy | cmp - p.csv");
    assert_string_equal(shell_done("head -1 p.csv; awk -F, 'NR > 1 && $1 == (NR - 2) %% 3 && $($1 "
                                   "+ 2) > 0.5 && $2 + $3 + $4 > 0.99999' p.csv | wc -l")
                            .out,
                        "label,p0,p1,p2\n60\n");
    assert_int_equal(
        json_array_size(json_object_get(
            parse_json(shell_done("graft predict model.safetensors --inputs x.npy --json").out),
            "labels")),
        60);

    run = shell_done("graft train --model model.safetensors --inputs x.npy --targets y.npy "
                     "--epochs 1 --json --quiet");
    assert_near(json_field(parse_json(run.out), "loss"), test_loss, 1e-6);
    assert_string_equal(run.err, "");
    run =
        shell_done("graft train " TOY_JOB " --init model.safetensors --batch 60 --epochs 1 --json");
    assert_near(json_field(parse_json(run.out), "loss"), test_loss, 1e-6);
}

static void regression_predicts_numbers(void **state)
{
    const float *inputs = random_floats(200);
    float targets[100];
    for (size_t i = 0; i < 100; i++)
        targets[i] = 3 * inputs[2 * i] - inputs[2 * i + 1] + 5;
    assert_done(graft_tensor_save(&(graft_tensor){GRAFT_SHAPE(100, 2), .values = inputs}, "a.npy",
                                  &last_error) &&
                graft_tensor_save(&(graft_tensor){GRAFT_SHAPE(100), .values = targets}, "b.npy",
                                  &last_error));
    shell_done("graft train --layers 'dense(1)' --inputs a.npy --targets b.npy --optimizer sgd "
               "--lr 0.4 --epochs 100 --output line");
    const char *out = shell_done("graft predict line --inputs a.npy").out;
    assert_memory_equal(out, "y0\n", 3);
    assert_near(strtod(out + 3, NULL), targets[0], 1e-4);
}

static void a_terminal_gets_a_bar(void **state)
{
    write_text("bar.sh", "graft train " TOY_JOB);
    const char *screen = shell_done("TERM=xterm script -qec 'sh bar.sh' /dev/null").out;
    assert_contains(screen, "\r 50% [==========          ] loss ");
    assert_contains(screen, " samples/s  0:00:0");
    assert_done(graft_tensor_save(
        &(graft_tensor){GRAFT_SHAPE(400, 1, 6, 6), .values = random_floats(14400)}, "many.npy",
        &last_error));
    write_text("bar.sh",
               "graft train " TOY_JOB
               " --quiet --output toy; graft predict toy --inputs many.npy --output out.npy");
    assert_contains(shell_done("TERM=xterm script -qec 'sh bar.sh' /dev/null").out,
                    "\r 50% [==========          ] 200 of 400 samples\033[K\r\033[K");
}

static void failures_give_one_message_and_keep_the_old_model(void **state)
{
    static const struct {
        const char *arguments;
        int status;
        const char *message;
    } rows[] = {
        {"train", 2, "give a job file"},
        {"train a.ini b.ini", 2, "unexpected \"b.ini\""},
        {"train --epoch 3", 2, "unknown flag \"--epoch\"; did you mean \"epochs\"?"},
        {"train --epochs", 2, "--epochs needs a value"},
        {"train --layers 'dense(3) rellu'", 2, "did you mean \"relu\"?"},
        {"train --layers relu", 1, "a job needs \"inputs\""},
        {"train absent.ini", 1, "absent.ini: cannot open"},
        {"train " TOY_JOB " --device gpu", 1, "unknown device \"gpu\""},
        {"train " TOY_JOB " --test-inputs x.npy", 1, "go together"},
        {"train " TOY_JOB " --categorical 1", 1, "so \"categorical\" has no column to name"},
        {"train " TOY_JOB " --output absent/model", 1, "absent/model: cannot write"},
        {"train " TOY_JOB " --output x.npy", 1, "would overwrite an input"},
        {"train " TOY_JOB " --output kept --init line", 1, "\"1.weight\" is missing"},
        {"train " TOY_JOB " --output kept --lr 1e30", 1, "try a smaller lr"},
        {"eval kept --inputs x.npy", 2, "--targets is missing"},
        {"predict --inputs x.npy", 2, "MODEL is missing"},
        {"predict kept --inputs x.npy --header maybe", 2, "--header takes auto|yes|no"},
        {"predict kept --inputs a.npy", 1, "but the model takes [1, 6, 6]"},
        {"predict kept --inputs x.npy --output kept", 1, "would overwrite an input"},
        {"info kept >/dev/full", 1, "cannot write the results"},
        {"bench --workload huge", 2, "--workload takes"},
        {"conform --case absent", 2, "no case matches"},
    };
    shell_done("cp model.safetensors kept");
    for (size_t i = 0; i < LENGTH(rows); i++) {
        finished run = shell("graft %s --quiet", rows[i].arguments);
        assert_contains(run.err, rows[i].message);
        assert_int_equal(run.status, rows[i].status);
        assert_string_equal(strchr(run.err, '\n'), "\n");
        assert_string_equal(run.out, "");
    }
    shell_done("cmp model.safetensors kept; ! ls | grep tmp");
    assert_int_equal(shell("graft frobnicate").status, 2);
}

static void help_lists_every_key(void **state)
{
    const char *help = shell_done("graft train --help").out;
    for (size_t i = 0; graft_job_key_at(i); i++)
        assert_contains(help, FORMAT("--%s ", graft_job_key_at(i)->name));
    assert_contains(shell_done("graft --help").out, "conform");
    assert_contains(shell_done("graft conform --list --case matmul --json").out, "[\"matmul/");
    assert_contains(shell_done("graft --version").out, graft_version());
    const json_t *row = json_array_get(
        parse_json(shell_done("graft bench train --workload online --seconds 0.01 --json").out), 0);
    assert_string_equal(json_string_value(json_object_get(row, "workload")), "online");
    assert_true(json_field(row, "us") > 0);
}

static void the_c_example_trains(void **state)
{
    save_toy_data(3000);
    assert_string_equal(
        shell_done("$BUILD/examples/train x.npy y.npy example; graft info example >/dev/null").out,
        "accuracy 1.000 on cpu:0\n");
}

RUN_TESTS(TEST(a_model_goes_through_every_command), TEST(regression_predicts_numbers),
          TEST(a_terminal_gets_a_bar), TEST(failures_give_one_message_and_keep_the_old_model),
          TEST(help_lists_every_key), TEST(the_c_example_trains))
