/* Long runs: validation, stopping, curves, checkpoints and interruptions. */
#include "support.h"

#include <math.h>
#include <stdlib.h>

static bool cancel_at(void *countdown, const graft_progress *progress)
{
    return --*(int *)countdown > 0;
}

/* Every report is a place to stop: within an epoch, before its short batch, and at its end. */
static void resume_from_anywhere(const char *layers, int64_t batch)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(100);
    graft_train_result whole;
    const graft_train_params settings = {.optimizer = "adam(weight_decay=0.01)",
                                         .schedule = "cosine",
                                         .augment = "flip crop(1)",
                                         .lr = 0.05,
                                         .clip = 1,
                                         .batch = batch,
                                         .epochs = 3,
                                         .seed = (uint64_t)1 << 63,
                                         .validation = 0.2,
                                         .result = &whole};
    graft_model *model = train_model(device, layers, data, settings);
    assert_done(graft_model_save(model, "whole", &last_error));
    graft_model_free(model);
    for (int reports = 1; reports < 6; reports++) {
        graft_train_result result;
        graft_train_params params = settings;
        int countdown = reports;
        int stops = 0;
        params.progress = cancel_at;
        params.progress_user = &countdown;
        params.checkpoint = "state";
        model = graft_model_parse(layers, NULL);
        while (!graft_train(device, model, data, &params, &last_error)) {
            require(last_error.status == GRAFT_CANCELLED, "%s", last_error.message);
            params = (graft_train_params){.resume = "state",
                                          .checkpoint = "state",
                                          .progress = cancel_at,
                                          .progress_user = &countdown,
                                          .result = &result};
            countdown = reports;
            stops++;
        }
        assert_true(stops > 0 && result.steps == whole.steps && result.loss == whole.loss &&
                    result.best_epoch == whole.best_epoch &&
                    result.validation.loss == whole.validation.loss);
        assert_done(graft_model_save(model, "pieces", &last_error));
        shell_done("cmp whole pieces");
        graft_model_free(model);
    }
    graft_data_free(data);
    graft_device_free(device);
}

static void a_run_resumed_from_anywhere_ends_on_the_same_bits(void **state)
{
    resume_from_anywhere("conv2d(4, 3) batch_norm relu flatten dropout(0.25) dense(3)", 7);
    resume_from_anywhere("flatten dropout(0.25) dense(3)", 1);
}

static void more_epochs_go_on_from_a_checkpoint(void **state)
{
    setenv("GRAFT_DEVICE", "cpu", 1);
    save_toy_data(50);
    shell_done(
        "graft train " TOY_JOB " --epochs 5 --output whole --history whole.csv &&"
        "graft train " TOY_JOB " --epochs 2 --checkpoint state --output two &&"
        "graft train --resume state --inputs x.npy --targets y.npy --epochs 5 --output pieces "
        "--history pieces.csv && cmp whole pieces &&"
        "graft predict two --inputs x.npy >a && graft predict state --inputs x.npy | cmp - a &&"
        "cut -d, -f1,3 whole.csv >a && cut -d, -f1,3 pieces.csv | cmp - a");
    static const char *const rows[][2] = {
        {"--resume state --batch 8", "state: its run had \"batch\" at 16"},
        {"--resume state --augment flip", "its run had \"augment\" unset"},
        {"--resume state --layers 'flatten dense(8) tanh dense(3)'", "its run had other layers"},
        {"--resume state --epochs 1", "its run has reached epoch 2"},
        {"--resume state --targets other.csv", "its run had other data"},
        {"--resume whole", "it is a model and not a checkpoint"},
        {"--resume absent", "absent: cannot open"},
        {"--patience 2", "\"patience\" needs \"validation\""},
        {"--validation 20", "20 is not a fraction"},
        {"--validation 0.001", "would hold out 0 of the 50 samples"},
        {"--checkpoint absent/state", "absent/state: cannot write"},
        {"--history ./same --plot same", "must be different files"},
        {"--history y.npy", "would overwrite an input"},
        {"--freeze '1, 3'", "no weights to train that are not frozen"},
    };
    shell_done("yes 0 | head -50 >other.csv");
    for (size_t i = 0; i < LENGTH(rows); i++) {
        finished run = shell("graft train " TOY_JOB " %s", rows[i][0]);
        assert_contains(run.err, rows[i][1]);
        assert_true(run.status && !strstr(run.err, "samples/s"));
    }
}

static void a_run_that_goes_wrong_replaces_no_good_file(void **state)
{
    shell_done("cp state good-state; cp two good-model");
    finished run = shell("graft train " TOY_JOB " --resume state --checkpoint state --output two "
                         "--epochs 9 --lr 1e30");
    assert_int_equal(run.status, 1);
    assert_contains(run.err, "in epoch 3");
    shell_done("cmp state good-state && cmp two good-model");
    shell_done("mkdir folder");
    static const char *const outputs[] = {"--output absent/model", "--output folder",
                                          "--output x.npy/model", "--history absent/h.csv",
                                          "--plot absent/p.svg"};
    for (size_t i = 0; i < LENGTH(outputs); i++) {
        run = shell("graft train " TOY_JOB " %s", outputs[i]);
        assert_contains(run.err, strchr(outputs[i], ' ') + 1);
        assert_true(run.status == 1 && !strstr(run.err, "batches of"));
    }
}

/* The signal is sent once the run has said that it is under way. */
static finished interrupt(const char *arguments)
{
    return shell("rm -f log; graft train " TOY_JOB " --epochs 100000000 %s 2>log & "
                 "until grep -qs -e ^epoch -e ^graft log; do sleep 0.01; done;"
                 "kill -INT $!; wait $! || status=$?; cat log >&2; exit $status",
                 arguments);
}

static void ctrl_c_saves_and_replaces_no_finished_model(void **state)
{
    finished run = interrupt("--output fresh.safetensors");
    assert_int_equal(run.status, 130);
    assert_contains(run.err, "its checkpoint is fresh.safetensors");
    shell_done("graft info fresh.safetensors; cp whole kept");
    assert_contains(interrupt("--output kept").err,
                    "its checkpoint is kept.interrupted.safetensors");
    run = interrupt("--output kept --checkpoint cut");
    const long epochs = strtol(strstr(strstr(run.err, "cancelled"), "epoch") + 5, NULL, 10) + 1;
    shell_done("cmp whole kept && graft train " TOY_JOB " --epochs %ld --output a &&"
               "graft train " TOY_JOB " --epochs %ld --resume cut --output b && cmp a b",
               epochs, epochs);
    assert_contains(interrupt("").err, "nothing was saved");
}

/* Noise can only be learned by heart, so the validation loss soon rises. */
static void patience_stops_and_the_best_epoch_is_kept(void **state)
{
    int32_t labels[60];
    const float *noise = random_floats((int64_t)60 * 20);
    for (int i = 0; i < 60; i++)
        labels[i] = i % 3;
    assert_done(graft_tensor_save(&(graft_tensor){GRAFT_SHAPE(60, 20), .values = noise}, "x.npy",
                                  &last_error) &&
                graft_tensor_save(&(graft_tensor){GRAFT_SHAPE(60), GRAFT_INT32, labels}, "y.npy",
                                  &last_error));
    const json_t *result =
        parse_json(shell_done("graft train " TOY_JOB " --validation 0.25 --patience 4 --epochs 100 "
                              "--output best --history h.csv --plot p.svg --json")
                       .out);
    const int best = (int)json_field(result, "best_epoch");
    assert_string_equal(json_string_value(json_object_get(result, "stop")), "patience");
    assert_true(json_field(result, "epochs") == best + 4 &&
                json_field(result, "steps") == (best + 4) * 3);
    assert_string_equal(
        shell_done("head -1 h.csv; tail -n +2 h.csv | sort -t, -g -k4 | head -1 | cut -d, -f1; wc "
                   "-l <h.csv")
            .out,
        FORMAT("epoch,seconds,loss,validation_loss,validation_accuracy\n%d\n%d\n", best, best + 5));
    shell_done("graft train " TOY_JOB
               " --validation 0.25 --epochs %d --output short && cmp best short",
               best);
    assert_string_equal(
        shell_done("grep -c '<polyline' p.svg; grep -c '<circle' p.svg; tail -1 p.svg").out,
        FORMAT("3\n%d\n</svg>\n", 3 * (best + 4)));
}

/* How far a parameter moves from zero. */
static double movement(graft_train_params params, const char *name)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(6);
    params.optimizer = "sgd";
    params.initializer = "constant(0)";
    graft_model *model = train_model(device, "flatten dense(3)", data, params);
    const graft_tensor *weights = graft_model_tensor(model, name);
    double sum = 0;
    for (int64_t i = 0; i < graft_shape_count(&weights->shape); i++)
        sum += pow((double)((const float *)weights->values)[i], 2);
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
    return sqrt(sum);
}

/* A tiny clip makes each step's length the rate times the clip, always in one direction. */
static void the_clip_the_schedule_and_freezing_reach_the_step(void **state)
{
    graft_train_params params = {.lr = 1, .clip = 1e-4, .epochs = 3, .freeze = "1.bias"};
    assert_near(movement(params, "1.weight"), 3e-4, 1e-7);
    params.schedule = "step(1, gamma=0.5)";
    assert_near(movement(params, "1.weight"), 1.75e-4, 1e-7);
    params.batch = 2;
    assert_near(movement(params, "1.bias"), 0, 0);
}

RUN_TESTS(TEST(a_run_resumed_from_anywhere_ends_on_the_same_bits),
          TEST(more_epochs_go_on_from_a_checkpoint),
          TEST(a_run_that_goes_wrong_replaces_no_good_file),
          TEST(ctrl_c_saves_and_replaces_no_finished_model),
          TEST(patience_stops_and_the_best_epoch_is_kept),
          TEST(the_clip_the_schedule_and_freezing_reach_the_step))
