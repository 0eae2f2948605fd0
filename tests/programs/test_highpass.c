/* The highpass example, against the whole filter in double precision. */
#include "dft.h"
#include "refusals.h"

#define HIGHPASS "$BUILD/examples/programs/highpass"

typedef struct task {
    int64_t height, width;
    double radius; /* under 0 for the default */
} task;

static double complex *transform(const double complex *values, task size, int sign)
{
    const int64_t count = size.height * size.width;
    double complex *rows = ARENA_NEW(&test_memory, double complex, count);
    double complex *both = ARENA_NEW(&test_memory, double complex, count);
    for (int64_t i = 0; i < count; i++)
        rows[i] = dft_bin(values + i - i % size.width, size.width, 1, i % size.width, sign);
    for (int64_t i = 0; i < count; i++)
        both[i] = dft_bin(rows + i % size.width, size.height, size.width, i / size.width, sign);
    return both;
}

static const double complex *filtered(const uint8_t *pixels, task size)
{
    const double radius =
        size.radius < 0 ? (double)min64(size.height, size.width) / 8 : size.radius;
    double complex *values = ARENA_NEW(&test_memory, double complex, size.height *size.width);
    for (int64_t i = 0; i < size.height * size.width; i++)
        values[i] = pixels[i];
    values = transform(values, size, -1);
    for (int64_t i = 0; i < size.height * size.width; i++) {
        const int64_t y = min64(i / size.width, size.height - i / size.width);
        const int64_t x = min64(i % size.width, size.width - i % size.width);
        values[i] *= (double)(y * y + x * x) >= radius * radius;
    }
    return transform(values, size, 1);
}

static const uint8_t *run(const char *device, task size, const uint8_t *pixels, const char *input,
                          const char *output)
{
    const graft_tensor picture = {GRAFT_SHAPE(size.height, size.width), GRAFT_UINT8, pixels};
    assert_done(graft_picture_save(&picture, input, &last_error));
    shell_done("GRAFT_DEVICE=%s " HIGHPASS " %s %s %s", device, input, output,
               size.radius < 0 ? "" : FORMAT("%g", size.radius));
    graft_tensor *result = graft_picture_load(output, NULL, &last_error);
    assert_done(result);
    assert_memory_equal(result->shape.sizes + 1, picture.shape.sizes, 2 * sizeof(int64_t));
    pixels = arena_copy(&test_memory, result->values, (size_t)(size.height * size.width));
    graft_picture_free(result);
    return pixels;
}

static void check(const char *device, task size, const char *input, const char *output)
{
    const int64_t count = size.height * size.width;
    const float *noise = random_floats(count);
    uint8_t *pixels = ARENA_NEW(&test_memory, uint8_t, count);
    for (int64_t i = 0; i < count; i++)
        pixels[i] = (uint8_t)(50 + 50 * noise[i] + (float)(i * 150) / (float)count);
    const uint8_t *found = run(device, size, pixels, input, output);
    const double complex *expected = filtered(pixels, size);
    double peak = 0;
    for (int64_t i = 0; i < count; i++)
        peak = fmax(peak, cabs(expected[i]));
    for (int64_t i = 0; i < count; i++)
        assert_near(found[i], cabs(expected[i]) / peak * UINT8_MAX, 0.51);
}

static void any_size_and_radius_is_right_to_the_rounding(void **state)
{
    static const task tasks[] = {{64, 48, -1}, {75, 101, -1}, {37, 50, 30}, {20, 20, 10},
                                 {20, 20, 11}, {40, 30, 5},   {24, 9, 0},   {1, 9, 2},
                                 {7, 1, 1.5},  {66, 13, 3},   {2, 2100, 40}};
    for (size_t i = 0; i < LENGTH(tasks); i++)
        check("cpu", tasks[i], i % 2 ? "in.png" : "in.pgm", i % 3 ? "out.png" : "out.pgm");
    check("vulkan", (task){24, 15, -1}, "in.png", "out.png");
}

static void nothing_left_is_black(void **state)
{
    enum { HEIGHT = 33, WIDTH = 21 };
    static const uint8_t black[HEIGHT * WIDTH];
    uint8_t pixels[HEIGHT * WIDTH];
    memset(pixels, 251, sizeof pixels);
    assert_memory_equal(run("cpu", (task){HEIGHT, WIDTH, -1}, pixels, "flat.png", "out.png"), black,
                        sizeof black);
    pixels[7] = 0;
    assert_memory_equal(run("cpu", (task){HEIGHT, WIDTH, 1e9}, pixels, "dot.png", "out.png"), black,
                        sizeof black);
}

static void it_explains_bad_input(void **state)
{
    static const refusal rows[] = {{"empty.pgm kept.png", 1, "empty.pgm"},
                                   {"short.pgm kept.png", 1, "short.pgm"},
                                   {"none.pgm kept.png", 1, "none.pgm"},
                                   {"good.pgm good.pgm", 1, "would overwrite an input"},
                                   {"good.pgm out.gif", 1, "out.gif"},
                                   {"good.pgm kept.png -1", 2, "usage"},
                                   {"good.pgm kept.png wide", 2, "usage"},
                                   {"good.pgm", 2, "usage"}};
    write_text("empty.pgm", "");
    write_text("short.pgm", "P5 2 2 255\nabc");
    write_text("none.pgm", "P5 0 0 255\n");
    write_text("good.pgm", "P5 2 2 255\nabcd");
    write_text("kept.png", "old");
    expect_refusals("GRAFT_DEVICE=cpu " HIGHPASS, rows, LENGTH(rows));
    assert_string_equal(read_bytes("kept.png", NULL), "old");
}

RUN_TESTS(TEST(any_size_and_radius_is_right_to_the_rounding), TEST(nothing_left_is_black),
          TEST(it_explains_bad_input))
