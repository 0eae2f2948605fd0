/* Fourier transforms of every kind of length, against the definition. */
#include "dft.h"
#include "support.h"

enum { CHECKED_BINS = 24 };

typedef struct lines {
    graft_device *device;
    graft_graph *graph;
    graft_shape shape; /* [before, length, after] */
} lines;

static graft_complex random_input(const lines *work, double complex **values)
{
    const int64_t count = graft_shape_count(&work->shape);
    const float *parts = random_floats(2 * count);
    *values = ARENA_NEW(&test_memory, double complex, count);
    for (int64_t i = 0; i < count; i++)
        (*values)[i] = (double)parts[i] + (double)parts[count + i] * (double complex)I;
    graft_node *nodes[2];
    for (int part = 0; part < 2; part++) {
        graft_array *array = float_array(work->device, work->shape, parts + part * count);
        nodes[part] = graft_input(work->graph, array);
        graft_array_free(array);
    }
    return (graft_complex){nodes[0], nodes[1]};
}

/* Some bins of every line, the last among them, within 4e-6 of a bin's usual size. */
static void expect_transform(const lines *work, graft_complex result, const double complex *values,
                             int sign, double scale)
{
    const int64_t length = work->shape.sizes[1];
    const int64_t after = work->shape.sizes[2];
    const int64_t count = graft_shape_count(&work->shape);
    graft_node *both = graft_concat(2, (graft_node *[]){result.real, result.imaginary}, 0);
    const float *found = evaluate(work->device, work->graph, both);
    const double tolerance = 4e-6 * scale * sqrt((double)length);
    for (int64_t line = 0; line < count / length; line++) {
        const int64_t first = line / after * length * after + line % after;
        for (int64_t i = 0; i < min64(length, CHECKED_BINS); i++) {
            const int64_t bin = length - 1 - i * 7919 % length;
            const double complex expected =
                scale * dft_bin(values + first, length, after, bin, sign);
            assert_near(found[first + bin * after], creal(expected), tolerance);
            assert_near(found[count + first + bin * after], cimag(expected), tolerance);
        }
    }
}

static void check_both_ways(graft_device *device, graft_shape shape)
{
    for (int sign = -1; sign <= 1; sign += 2) {
        const lines work = {device, graft_graph_create(NULL), shape};
        double complex *values;
        const graft_complex x = random_input(&work, &values);
        expect_transform(&work, (sign < 0 ? graft_fft : graft_ifft)(x, -2), values, sign,
                         sign < 0 ? 1 : 1 / (double)shape.sizes[1]);
        graft_graph_free(work.graph);
    }
}

static void every_short_length_is_right(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    for (int64_t length = 1; length <= 70; length++)
        check_both_ways(device, GRAFT_SHAPE(1 + length % 3, length, 1 + length % 4));
    graft_device_free(device);
}

static void long_and_prime_lengths_are_right(void **state)
{
    static const int64_t lengths[] = {1021, 1031, 2048, 2049, 2187, 2401, 4096, 6000, 10007};
    graft_device *device = open_device("cpu", NULL);
    for (size_t i = 0; i < LENGTH(lengths); i++)
        check_both_ways(device, GRAFT_SHAPE(1 + (int64_t)i % 2, lengths[i], 1 + (int64_t)i % 3));
    /* Here the chirp's squares overflow 32 bits. */
    check_both_ways(device, GRAFT_SHAPE(1, 100003, 1));
    graft_device_free(device);
}

static void a_gpu_takes_a_long_prime_length(void **state)
{
    const lines work = {open_device("vulkan", NULL), graft_graph_create(NULL),
                        GRAFT_SHAPE(2, 1031, 1)};
    double complex *values;
    const graft_complex x = random_input(&work, &values);
    expect_transform(&work, graft_fft(x, 1), values, -1, 1);
    graft_graph_free(work.graph);
    graft_device_free(work.device);
}

/* A transform's adjoint is the transform with the other sign. */
static void gradients_are_the_adjoint(void **state)
{
    static const int64_t lengths[] = {1, 12, 13, 2100, 1031};
    graft_device *device = open_device("cpu", NULL);
    for (size_t i = 0; i < 2 * LENGTH(lengths); i++) {
        const bool inverse = i % 2;
        const lines work = {device, graft_graph_create(NULL), GRAFT_SHAPE(2, lengths[i / 2], 3)};
        double complex *values;
        const graft_complex x = random_input(&work, &values);
        const graft_complex upstream = random_input(&work, &values);
        const graft_complex y = (inverse ? graft_ifft : graft_fft)(x, 1);
        graft_node *gradients[2];
        graft_gradients(graft_add(graft_multiply(y.real, upstream.real),
                                  graft_multiply(y.imaginary, upstream.imaginary)),
                        2, (graft_node *[]){x.real, x.imaginary}, gradients);
        expect_transform(&work, (graft_complex){gradients[0], gradients[1]}, values,
                         inverse ? -1 : 1, inverse ? 1 / (double)work.shape.sizes[1] : 1);
        graft_graph_free(work.graph);
    }
    graft_device_free(device);
}

static void bad_transforms_are_refused(void **state)
{
    static const struct {
        int64_t length;
        graft_type type;
        int axis;
        const char *message;
    } rows[] = {{8, GRAFT_INT32, 0, "fft needs float32"},
                {8, GRAFT_FLOAT32, 1, "has no axis 1"},
                {(1 << 22) + 1, GRAFT_FLOAT32, 0, "not 4194305"}};
    for (size_t i = 0; i < LENGTH(rows); i++) {
        graft_graph *graph = graft_graph_create(NULL);
        graft_node *x = graft_cast(graft_range(graph, GRAFT_SHAPE(rows[i].length)), rows[i].type);
        assert_null(graft_ifft((graft_complex){x}, rows[i].axis).real);
        assert_refused(graft_graph_check(graph, &last_error), rows[i].message);
        graft_graph_free(graph);
    }
}

RUN_TESTS(TEST(every_short_length_is_right), TEST(long_and_prime_lengths_are_right),
          TEST(a_gpu_takes_a_long_prime_length), TEST(gradients_are_the_adjoint),
          TEST(bad_transforms_are_refused))
