/* Oja's and Sanger's rules, against a loop in double precision and known components. */
#include "refusals.h"

#include <math.h>

static graft_data *data_of(graft_shape shape, const float *values)
{
    graft_data *data = graft_data_create(&(graft_tensor){shape, .values = values}, NULL, NULL);
    assert_non_null(data);
    return data;
}

static const float *learn(graft_device *device, const graft_data *data, graft_oja_params params,
                          int64_t epochs, double *rate)
{
    graft_oja *oja = graft_oja_create(device, data, &params, &last_error);
    assert_done(oja && graft_oja_train(oja, epochs, &last_error));
    const graft_tensor *weights = graft_oja_weights(oja, &last_error);
    assert_done(weights);
    const float *values = arena_copy(&test_memory, weights->values,
                                     (size_t)graft_shape_count(&weights->shape) * sizeof(float));
    if (rate)
        *rate = graft_oja_describe(oja).lr;
    graft_oja_free(oja);
    return values;
}

typedef struct problem {
    int64_t samples, neurons, length;
    graft_hebbian_rule rule;
    bool no_center;
} problem;

static void learn_sample(const problem *sizes, double *weights, const double *x, double rate)
{
    double *rest = arena_copy(&test_memory, x, (size_t)sizes->length * sizeof *x);
    for (double *w = weights; w < weights + sizes->neurons * sizes->length; w += sizes->length) {
        double y = 0;
        for (int64_t i = 0; i < sizes->length; i++)
            y += w[i] * x[i];
        for (int64_t i = 0; i < sizes->length; i++) {
            rest[i] = (sizes->rule == GRAFT_SANGER ? rest[i] : x[i]) - y * w[i];
            w[i] += rate * y * rest[i];
        }
    }
}

/* Gives the largest squared norm. */
static double centre(const problem *sizes, const float *values, double *samples)
{
    double *norms = ARENA_NEW(&test_memory, double, sizes->samples);
    double largest = 0;
    for (int64_t column = 0; column < sizes->length; column++) {
        double mean = 0;
        for (int64_t row = 0; !sizes->no_center && row < sizes->samples; row++)
            mean += (double)values[row * sizes->length + column] / (double)sizes->samples;
        for (int64_t row = 0, at = column; row < sizes->samples; row++, at += sizes->length) {
            samples[at] = (double)values[at] - mean;
            largest = fmax(largest, norms[row] += samples[at] * samples[at]);
        }
    }
    return largest;
}

static void compare_with_loop(graft_device *device, problem sizes)
{
    enum { EPOCHS = 2 };
    const int64_t count = sizes.neurons * sizes.length;
    float *values = random_floats(sizes.samples * sizes.length);
    float *start = random_floats(count);
    for (int64_t i = 0; i < sizes.samples * sizes.length; i++)
        values[i] += 0.5f + (i % sizes.length ? values[i - i % sizes.length] : 0);
    for (int64_t i = 0; i < count; i++)
        start[i] /= sqrtf((float)sizes.length);
    graft_data *data = data_of(GRAFT_SHAPE(sizes.samples, sizes.length), values);
    const graft_tensor init = {GRAFT_SHAPE(sizes.neurons, sizes.length), .values = start};
    double rate;
    const float *found =
        learn(device, data,
              (graft_oja_params){.rule = sizes.rule, .no_center = sizes.no_center, .init = &init},
              EPOCHS, &rate);
    graft_data_free(data);

    double *samples = ARENA_NEW(&test_memory, double, sizes.samples *sizes.length);
    assert_near(rate * centre(&sizes, values, samples), 0.1, 1e-6);
    double *expected = ARENA_NEW(&test_memory, double, count);
    for (int64_t i = 0; i < count; i++)
        expected[i] = (double)start[i];
    for (int64_t step = 0; step < EPOCHS * sizes.samples; step++)
        learn_sample(&sizes, expected, samples + step % sizes.samples * sizes.length, rate);
    for (int64_t i = 0; i < count; i++)
        assert_near(found[i], expected[i], 2e-5);
}

static void the_cpu_matches_a_plain_loop(void **state)
{
    static const problem problems[] = {{1, 1, 1, .no_center = true},
                                       {2, 3, 2},
                                       {8, 1, 5},
                                       {9, 17, 25},
                                       {203, 100, 25},
                                       {131, 1030, 7},
                                       {131, 3, 1100},
                                       {70, 2, 5000},
                                       {50, 5, 33, .no_center = true},
                                       {2100, 3, 6, GRAFT_SANGER},
                                       {40, 1, 3, GRAFT_SANGER},
                                       {30, 37, 50, GRAFT_SANGER}};
    graft_device *device = open_device("cpu", NULL);
    for (size_t i = 0; i < LENGTH(problems); i++)
        compare_with_loop(device, problems[i]);
    graft_device_free(device);
}

static void the_gpus_match_a_plain_loop(void **state)
{
    static const problem problems[] = {
        {2100, 3, 6}, {20, 1030, 7}, {20, 3, 1100}, {30, 4, 9, GRAFT_SANGER}};
    graft_device *device = open_device("vulkan", NULL);
    for (size_t i = 0; i < LENGTH(problems); i++)
        compare_with_loop(device, problems[i]);
    graft_device_free(device);
    device = open_device("opencl", NULL);
    compare_with_loop(device, (problem){50, 5, 25});
    graft_device_free(device);
}

/* The components are rows of a Hadamard matrix, each half as strong as the one before. */
static float hadamard(int row, int column)
{
    return (__builtin_parity((unsigned)(row & column)) ? -1.0f : 1.0f) / 4;
}

static void neurons_converge_on_the_components(void **state)
{
    enum { SAMPLES = 4000, WIDTH = 16, NEURONS = 3 };
    float *values = ARENA_NEW(&test_memory, float, SAMPLES *WIDTH);
    const float *amounts = random_floats((int64_t)SAMPLES * WIDTH);
    for (int i = 0; i < SAMPLES * WIDTH; i++)
        for (int part = 0; part < WIDTH; part++)
            values[i] +=
                1 + ldexpf(amounts[i - i % WIDTH + part], -part) * hadamard(part + 1, i % WIDTH);
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = data_of(GRAFT_SHAPE(SAMPLES, WIDTH), values);
    for (int rule = GRAFT_OJA; rule <= GRAFT_SANGER; rule++) {
        const graft_oja_params params = {NEURONS, (graft_hebbian_rule)rule, 0.01};
        const float *weights = learn(device, data, params, 10, NULL);
        for (int neuron = 0; neuron < NEURONS; neuron++) {
            float along = 0;
            for (int i = 0; i < WIDTH; i++)
                along += weights[neuron * WIDTH + i] * hadamard(rule ? neuron + 1 : 1, i);
            assert_near(fabsf(along), 1, 0.01);
        }
    }
    graft_data_free(data);
    graft_device_free(device);
}

/* Every patch of a picture with the value 2^x 3^y 5^channel is a multiple of its corner. */
static void patches_are_squares_of_the_pictures(void **state)
{
    enum { CHANNELS = 2, HEIGHT = 4, WIDTH = 5, SIDE = 3 };
    float pictures[2][CHANNELS][HEIGHT][WIDTH];
    for (int i = 0; i < 2 * CHANNELS * HEIGHT * WIDTH; i++) {
        const int x = i % WIDTH, y = i / WIDTH % HEIGHT, plane = i / WIDTH / HEIGHT;
        pictures[plane / 2][plane % 2][y][x] = (float)(pow(2, x) * pow(3, y) * pow(5, plane));
    }
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = data_of(GRAFT_SHAPE(2, CHANNELS, HEIGHT, WIDTH), &pictures[0][0][0][0]);
    const graft_oja_params params = {.no_center = true, .patch = SIDE, .patches = 500};
    const float *weights = learn(device, data, params, 10, NULL);
    for (int i = 0; i < CHANNELS * SIDE * SIDE; i++) {
        const float expected = pictures[0][i / SIDE / SIDE][i / SIDE % SIDE][i % SIDE];
        assert_near(weights[i] / weights[0] / expected, 1, 1e-3);
    }
    graft_data_free(data);
    graft_device_free(device);
}

#define OJA "graft oja --device cpu --quiet "

static void the_command_saves_weights_and_their_picture(void **state)
{
    save_toy_data(60);
    const json_t *result = parse_json(
        shell_done(OJA "--inputs x.npy --neurons 5 --plot w.png --output w.npy --json").out);
    assert_near(json_field(result, "mean_norm"), 1, 0.05);
    graft_tensor *picture = graft_picture_load("w.png", NULL, &last_error);
    assert_done(picture);
    /* Three tiles by two, of 6 x 6 values enlarged eight times, between gaps of two. */
    assert_memory_equal(picture->shape.sizes, ((int64_t[]){1, 102, 152}), 3 * sizeof(int64_t));
    assert_non_null(memchr(picture->values, UINT8_MAX, (size_t)102 * 152));
    graft_picture_free(picture);
    shell_done(OJA
               "--inputs x.npy --init w.npy --epochs 2 --output more.npy && " OJA
               "--inputs x.npy --neurons 5 --epochs 12 --output all.npy && cmp more.npy all.npy");
}

static void the_command_explains_bad_input(void **state)
{
    static const refusal rows[] = {
        {"--lr 5", 1, "diverged at the rate 5; try a smaller one"},
        {"--lr 5 --rule sanger", 1, "try a smaller one"},
        {"--patch 7", 1, "a patch of 7 does not fit in pictures of 6x6"},
        {"--rule sanger --neurons 37", 1, "36 values do not have 37 components"},
        {"--init y.npy", 1, "need [2, 36]"},
        {"--inputs same.csv", 1, "same.csv: there is nothing to learn"},
        {"--inputs same.csv --center no --patch 1", 1, "patches need pictures"},
        {"--inputs ragged.csv", 1, "ragged.csv:3"},
        {"--inputs text.csv", 1, "text.csv:3"},
        {"--output x.npy", 1, "would overwrite an input"},
        {"--plot nowhere/w.png", 1, "nowhere/w.png"},
        {"--plot w.svg", 2, "a .png file"},
        {"--lr 0", 2, "--lr takes a number"},
        {"--neurons 0", 2, "--neurons takes a whole number"},
        {"--center maybe", 2, "takes yes|no"},
    };
    save_toy_data(60);
    write_text("same.csv", "1,2\n1,2\n");
    write_text("ragged.csv", "1,2\n3,4\n5\n");
    write_text("text.csv", "a,b\n1,2\n3,x\n");
    write_text("kept.npy", "old");
    expect_refusals(OJA "--inputs x.npy --neurons 2 --output kept.npy", rows, LENGTH(rows));
    assert_string_equal(read_bytes("kept.npy", NULL), "old");
}

RUN_TESTS(TEST(the_cpu_matches_a_plain_loop), TEST(the_gpus_match_a_plain_loop),
          TEST(neurons_converge_on_the_components), TEST(patches_are_squares_of_the_pictures),
          TEST(the_command_saves_weights_and_their_picture), TEST(the_command_explains_bad_input))
