/* Chains, blocks and slices follow the number of threads; the results must not. */
#include "support.h"

#include <math.h>

typedef struct network {
    graft_shape batch;
    const char *layers;
} network;

static const network networks[] = {
    {{2, {126, 300}}, "dense(200) relu dense(75) batch_norm tanh dropout(0.2) dense(3)"},
    {{2, {600, 520}}, "dense(530) gelu dense(3)"},
    {{4, {32, 3, 16, 16}},
     "conv2d(32, 3, pad=1) tanh residual(conv2d(32, 3, pad=1, bias=no) batch_norm tanh) "
     "max_pool(3, 2, 1) conv2d(32, 3, pad=1, groups=32) conv2d(20, 3, stride=2) flatten dense(3)"},
    {{4, {18, 2, 9, 20}},
     "conv2d(8, 5, pad=2) max_pool(2) deconv2d(2, 4, stride=2) flatten dense(3)"},
    {{3, {50, 6, 20}}, "lstm(72) layer_norm residual(attention(4)) gru(40) flatten dense(3)"},
};

static graft_data *random_data(graft_shape shape)
{
    uint8_t *labels = ARENA_NEW(&test_memory, uint8_t, shape.sizes[0]);
    for (int64_t i = 0; i < shape.sizes[0]; i++)
        labels[i] = (uint8_t)(i % 3);
    graft_data *data = graft_data_create(
        &(graft_tensor){shape, GRAFT_FLOAT32, random_floats(graft_shape_count(&shape))},
        &(graft_tensor){GRAFT_SHAPE(shape.sizes[0]), GRAFT_UINT8, labels}, &last_error);
    assert_done(data);
    return data;
}

/* The outputs after two steps of training. */
static float *train_on(const char *name, const char *config, const network *chosen,
                       const graft_data *data)
{
    graft_device *device = open_device(name, config);
    graft_model *model = train_model(device, chosen->layers, data,
                                     (graft_train_params){.optimizer = "sgd(momentum=0.9)",
                                                          .lr = 0.05,
                                                          .batch = chosen->batch.sizes[0],
                                                          .epochs = 2});
    float *outputs = predict_outputs(device, model, data);
    graft_model_free(model);
    graft_device_free(device);
    return outputs;
}

static void any_number_of_threads_gives_the_same_bits(void **state)
{
    static const int counts[] = {2, 3, 16};
    for (size_t i = 0; i < LENGTH(networks); i++) {
        graft_data *data = random_data(networks[i].batch);
        const float *alone = train_on("cpu", "[cpu]\nthreads = 1", &networks[i], data);
        for (size_t j = 0; j < LENGTH(counts); j++)
            require(!memcmp((const char *)alone,
                            train_on("cpu", FORMAT("[cpu]\nthreads = %d", counts[j]), &networks[i],
                                     data),
                            3 * (size_t)networks[i].batch.sizes[0] * sizeof(float)),
                    "%s differs on %d threads", networks[i].layers, counts[j]);
        graft_data_free(data);
    }
}

static void chains_train_as_the_reference_does(void **state)
{
    for (size_t i = 0; i < LENGTH(networks); i++) {
        graft_data *data = random_data(networks[i].batch);
        const float *own = train_on("cpu", "[cpu]\nthreads = 2", &networks[i], data);
        const float *wanted = train_on("reference", NULL, &networks[i], data);
        for (int64_t j = 0; j < 3 * networks[i].batch.sizes[0]; j++)
            assert_near(own[j], wanted[j], 2e-5 * (1 + fabs((double)wanted[j])));
        graft_data_free(data);
    }
}

static void check_huge_result(graft_device *device)
{
    enum { ROWS = 8200, COLUMNS = 1027 };
    graft_graph *graph = graft_graph_create(&last_error);
    const float *down = random_floats(ROWS);
    const float *across = random_floats(COLUMNS);
    graft_array *arrays[] = {float_array(device, GRAFT_SHAPE(ROWS, 1), down),
                             float_array(device, GRAFT_SHAPE(1, COLUMNS), across)};
    const float *sums = evaluate(
        device, graph, graft_add(graft_input(graph, arrays[0]), graft_input(graph, arrays[1])));
    for (int64_t i = 0; i < (int64_t)ROWS * COLUMNS; i++)
        assert_near(sums[i], down[i / COLUMNS] + across[i % COLUMNS], 0);
    graft_array_free(arrays[0]);
    graft_array_free(arrays[1]);
    graft_graph_free(graph);
    graft_device_free(device);
}

/* Results of 32 MiB are written past the cache, in whole lines where they can be. */
static void a_huge_result_has_ragged_rows(void **state)
{
    check_huge_result(open_device("cpu", NULL));
    graft_device *narrower = try_device("cpu", "[cpu]\ninstructions = avx2");
    if (narrower)
        check_huge_result(narrower);
}

/* Such a matrix is read in long streams, and its rows are wider than a tile. */
static void a_row_times_a_huge_matrix(void **state)
{
    enum { DEPTH = 515, COLUMNS = 8201 };
    graft_device *device = open_device("cpu", NULL);
    graft_graph *graph = graft_graph_create(&last_error);
    const float *row = random_floats(DEPTH);
    const float *matrix = random_floats((int64_t)DEPTH * COLUMNS);
    graft_array *arrays[] = {float_array(device, GRAFT_SHAPE(1, DEPTH), row),
                             float_array(device, GRAFT_SHAPE(DEPTH, COLUMNS), matrix)};
    const float *sums = evaluate(
        device, graph, graft_matmul(graft_input(graph, arrays[0]), graft_input(graph, arrays[1])));
    for (int64_t column = 0; column < COLUMNS; column++) {
        double exact = 0;
        for (int64_t k = 0; k < DEPTH; k++)
            exact += (double)row[k] * (double)matrix[k * COLUMNS + column];
        assert_near(sums[column], exact, 3e-5);
    }
    graft_array_free(arrays[0]);
    graft_array_free(arrays[1]);
    graft_graph_free(graph);
    graft_device_free(device);
}

RUN_TESTS(TEST(any_number_of_threads_gives_the_same_bits), TEST(chains_train_as_the_reference_does),
          TEST(a_huge_result_has_ragged_rows), TEST(a_row_times_a_huge_matrix))
