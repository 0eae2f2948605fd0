/* Training on every backend: the perceptron from tables, and streamed data. */
#include "support.h"

#include <math.h>
#include <stdlib.h>

static const char *const devices[] = {"cpu", "vulkan", "opencl"};
enum { QUICK_DEVICES = 2 }; /* PoCL takes seconds to compile a step */

static void the_example_reaches_its_target_error(void **state)
{
    for (size_t i = 0; i < LENGTH(devices); i++) {
        const json_t *result = parse_json(shell_done("graft train " EXAMPLES
                                                     "/xor.ini --device %s --output xor --json",
                                                     devices[i])
                                              .out);
        assert_string_equal(json_string_value(json_object_get(result, "stop")), "target-error");
        assert_true(json_field(result, "loss") <= 0.001 && json_field(result, "epochs") < 10000);
        assert_string_equal(
            shell_done("graft predict xor --device cpu --inputs " EXAMPLES
                       "/xor-samples.csv | awk 'NR > 1 { printf \"%%d\", $1 + 0.5 }'")
                .out,
            "0110");
    }
    assert_contains(
        shell_done("graft train " EXAMPLES "/xor.ini --device cpu --epochs 5").out,
        "stopped after epoch 5: the last of \"epochs\"; the target error was not reached");
}

/* Steps on single samples are joined in blocks of 32, so these rows leave a shorter block over. */
enum { ROWS = 41, EPOCHS = 4, LAYERS = 3, WIDEST = 37 };
static int widths[LAYERS + 1] = {0, 5, 4, 2};
static const double RATE = 0.25;

typedef struct perceptron {
    double weights[LAYERS][WIDEST][WIDEST], biases[LAYERS][WIDEST];
} perceptron;

static perceptron weights_of(const graft_model *model)
{
    perceptron net = {0};
    for (int layer = 0; layer < LAYERS; layer++) {
        const float *weights = graft_model_tensor(model, FORMAT("%d.weight", 2 * layer))->values;
        const float *biases = graft_model_tensor(model, FORMAT("%d.bias", 2 * layer))->values;
        for (int unit = 0; unit < widths[layer + 1]; unit++) {
            net.biases[layer][unit] = (double)biases[unit];
            for (int i = 0; i < widths[layer]; i++)
                net.weights[layer][unit][i] = (double)weights[unit * widths[layer] + i];
        }
    }
    return net;
}

/* The layers end in tanh, step and sigmoid. Gives the sample's loss. */
static double backpropagate(perceptron *net, const float *row)
{
    double values[LAYERS + 1][WIDEST] = {{0}};
    double slopes[LAYERS + 1][WIDEST] = {{0}};
    double errors[LAYERS + 1][WIDEST] = {{0}};
    for (int i = 0; i < widths[0]; i++)
        values[0][i] = ((double)row[i] + 2) / 5;
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int unit = 0; unit < widths[layer + 1]; unit++) {
            double sum = net->biases[layer][unit];
            for (int i = 0; i < widths[layer]; i++)
                sum += net->weights[layer][unit][i] * values[layer][i];
            double y = layer == 0 ? tanh(sum) : layer == 1 ? sum > 0 : 1 / (1 + exp(-sum));
            values[layer + 1][unit] = y;
            slopes[layer + 1][unit] = layer == 0 ? 1 - y * y : layer == 1 ? 1 : y * (1 - y);
        }
    }
    double loss = 0;
    for (int unit = 0; unit < widths[LAYERS]; unit++) {
        errors[LAYERS][unit] = values[LAYERS][unit] - (double)row[widths[0] + unit];
        loss += errors[LAYERS][unit] * errors[LAYERS][unit] / 2;
    }
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        for (int unit = 0; unit < widths[layer + 1]; unit++) {
            const double delta = errors[layer + 1][unit] * slopes[layer + 1][unit];
            net->biases[layer][unit] -= RATE * delta;
            for (int i = 0; i < widths[layer]; i++) {
                errors[layer][i] += delta * net->weights[layer][unit][i];
                net->weights[layer][unit][i] -= RATE * delta * values[layer][i];
            }
        }
    }
    return loss;
}

#define JOB                                                                                        \
    "graft train --inputs in.csv --targets out.csv --scale=-2:3 --loss sse --optimizer sgd "       \
    "--batch 1 --shuffle no --json "

static void match_a_loop_in_double(int columns, size_t device_count)
{
    const float(*rows)[WIDEST + 2] =
        (const float(*)[WIDEST + 2]) random_floats((int64_t)ROWS * (WIDEST + 2));
    text inputs = {&test_memory};
    text targets = {&test_memory};
    widths[0] = columns;
    for (int i = 0; i < ROWS; i++) {
        for (int column = 0; column < columns; column++)
            text_add(&inputs, "%.9g;%s", (double)rows[i][column], column + 1 < columns ? "" : "\n");
        text_add(&targets, "%s%.9g,%.9g\n", i ? "" : "u,v\n", (double)rows[i][columns],
                 (double)rows[i][columns + 1]);
    }
    write_text("in.csv", inputs.chars);
    write_text("out.csv", targets.chars);
    shell_done(JOB "--device cpu --layers 'dense(5) tanh dense(4) step dense(2) sigmoid' --lr "
                   "1e-30 --output start");
    graft_model *start = graft_model_load("start", &last_error);
    perceptron expected = weights_of(start);
    graft_model_free(start);
    double loss = 0;
    for (int step = 0; step < EPOCHS * ROWS; step++)
        loss = (step % ROWS ? loss : 0) + backpropagate(&expected, rows[step % ROWS]) / ROWS;

    for (size_t i = 0; i < device_count; i++) {
        finished run = shell_done(JOB "--device %s --model start --lr %g --epochs %d --output end",
                                  devices[i], RATE, EPOCHS);
        assert_near(json_field(parse_json(run.out), "loss"), loss, 1e-6);
        graft_model *end = graft_model_load("end", &last_error);
        const perceptron actual = weights_of(end);
        graft_model_free(end);
        for (int at = 0; at < LAYERS * WIDEST; at++) {
            assert_near(actual.biases[at / WIDEST][at % WIDEST],
                        expected.biases[at / WIDEST][at % WIDEST], 1e-5);
            for (int j = 0; j < WIDEST; j++)
                assert_near(actual.weights[at / WIDEST][at % WIDEST][j],
                            expected.weights[at / WIDEST][at % WIDEST][j], 1e-5);
        }
    }
}

/* Past 32 inputs, plain SGD updates the first layer once a block. */
static void a_table_run_matches_a_loop_in_double(void **state)
{
    match_a_loop_in_double(3, QUICK_DEVICES);
    match_a_loop_in_double(WIDEST, LENGTH(devices));
}

/* One row has no steps to join, so 41 epochs of it are the measure for one epoch of 41 copies. */
static void joined_steps_keep_dropout_adam_and_the_schedule(void **state)
{
    const char *job =
        "graft train --layers 'dense(6) dropout(0.3) tanh dense(1)' --target 4 --scale none "
        "--batch 1 --lr 0.01 --schedule cosine --quiet";
    const char *predict = "graft predict copy --inputs one.csv --device cpu | tail -1";
    shell_done("echo 1.5,-2,0.5,3 >one.csv; yes 1.5,-2,0.5,3 | head -41 >many.csv");
    shell_done("%s --device cpu --inputs one.csv --epochs 41 --output copy", job);
    const double expected = strtod(shell_done("%s", predict).out, NULL);
    for (size_t i = 0; i < QUICK_DEVICES; i++) {
        shell_done("%s --device %s --inputs many.csv --epochs 1 --output copy", job, devices[i]);
        assert_near(strtod(shell_done("%s", predict).out, NULL), expected, 1e-5);
    }
}

/* The cap holds the weights and a few chunks, but not the 1.4 MB of samples. */
static void streamed_data_gives_the_same_weights(void **state)
{
    /* Whole blocks of joined steps, and a short last batch of 200. */
    save_toy_data(40032);
    write_text("small.conf", "[vulkan]\nmemory_limit = 1M\n[opencl]\nmemory_limit = 1M\n");
    for (size_t i = 1; i < LENGTH(devices); i++) {
        const char *job =
            FORMAT("graft train --layers 'flatten dropout(0.1) dense(3)' --inputs x.npy "
                   "--targets y.npy --batch %d --epochs 2 --json --device %s",
                   i == 1 ? 200 : 1, devices[i]);
        finished whole = shell_done("%s --output whole", job);
        finished streamed = shell_done("%s --output streamed --config small.conf", job);
        assert_null(strstr(whole.err, "streamed"));
        assert_contains(streamed.err, "the data does not fit on the device, so it is streamed");
        const double loss = json_field(parse_json(whole.out), "loss");
        assert_near(json_field(parse_json(streamed.out), "loss"), loss, 0);
        shell_done("cmp whole streamed");
    }
}

RUN_TESTS(TEST(the_example_reaches_its_target_error), TEST(a_table_run_matches_a_loop_in_double),
          TEST(joined_steps_keep_dropout_adam_and_the_schedule),
          TEST(streamed_data_gives_the_same_weights))
