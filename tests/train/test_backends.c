/* Training on every backend: the perceptron from tables, and streamed data. */
#include "support.h"

#include <math.h>
#include <stdlib.h>

static const char *const devices[] = {"cpu", "vulkan", "opencl"};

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

enum { ROWS = 9, EPOCHS = 20, LAYERS = 3, WIDEST = 5 };
static const int widths[LAYERS + 1] = {3, 5, 4, 2};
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

static void a_table_run_matches_a_loop_in_double(void **state)
{
    const float(*rows)[5] = (const float(*)[5])random_floats((int64_t)ROWS * 5);
    text inputs = {&test_memory};
    text targets = {&test_memory};
    for (int i = 0; i < ROWS; i++) {
        text_add(&inputs, "%.9g;%.9g;%.9g;\n", (double)rows[i][0], (double)rows[i][1],
                 (double)rows[i][2]);
        text_add(&targets, "%s%.9g,%.9g\n", i ? "" : "u,v\n", (double)rows[i][3],
                 (double)rows[i][4]);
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

    for (size_t i = 0; i < LENGTH(devices); i++) {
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

/* The cap holds the weights and a few chunks, but not the 1.4 MB of samples. */
static void streamed_data_gives_the_same_weights(void **state)
{
    save_toy_data(40001);
    write_text("small.conf", "[vulkan]\nmemory_limit = 1M\n[opencl]\nmemory_limit = 1M\n");
    for (size_t i = 1; i < LENGTH(devices); i++) {
        const char *job =
            FORMAT("graft train --layers 'flatten dropout(0.1) dense(3)' --inputs x.npy "
                   "--targets y.npy --batch 200 --epochs 2 --json --device %s",
                   devices[i]);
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
          TEST(streamed_data_gives_the_same_weights))
