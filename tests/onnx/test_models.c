/* ONNX files as models: the batch axis, training, Graft's own file, and export. */
#include "files.h"

#include <math.h>

static graft_model *loaded(const char *path)
{
    graft_model *model = graft_model_load(path, &last_error);
    assert_done(model);
    return model;
}

static int64_t output_count(const graft_model *model, const graft_data *data)
{
    return graft_data_inputs(data)->shape.sizes[0] *
           graft_shape_count(&graft_model_describe(model)->output);
}

static void assert_survives(graft_device *device, graft_model *model, const graft_data *data,
                            const char *path)
{
    assert_done(graft_model_save(model, path, &last_error));
    graft_model *again = loaded(path);
    assert_same_values(predict_outputs(device, again, data), predict_outputs(device, model, data),
                       output_count(model, data));
    graft_model_free(again);
}

static int64_t exported_batch(const graft_model *model)
{
    assert_done(graft_model_export(model, "out.onnx", &last_error));
    graft_onnx *onnx = graft_onnx_load("out.onnx", &last_error);
    assert_done(onnx);
    const int64_t batch = graft_onnx_describe(onnx)->inputs->shape.sizes[0];
    graft_onnx_free(onnx);
    return batch;
}

/* The graph takes samples of [2, 3], and gives each one's values in this order. */
static void assert_shuffles(int64_t batch, bytes graph, int64_t exported, const int *order)
{
    enum { SAMPLES = 7, WIDTH = 6 };
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = random_data(GRAFT_SHAPE(SAMPLES, 2, 3));
    graft_model *model =
        try_model(JOIN(input("x", FLOAT, GRAFT_SHAPE(batch, 2, 3)), graph, output("y")));
    assert_done(model);
    const float *x = graft_data_inputs(data)->values;
    const float *y = predict_outputs(device, model, data);
    for (int i = 0; i < SAMPLES * WIDTH; i++)
        assert_near(y[i], x[i - i % WIDTH + order[i % WIDTH]], 0);
    assert_int_equal(exported_batch(model), exported);
    assert_survives(device, model, data, "m.safetensors");
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static void a_fixed_batch_takes_any_number_of_samples(void **state)
{
    const int same[] = {0, 1, 2, 3, 4, 5};
    const int turned[] = {0, 3, 1, 4, 2, 5};
    for (int64_t batch = 1; batch <= 3; batch += 2) {
        assert_shuffles(batch, JOIN(LIST_OF("s", batch, -1), node("Reshape x s > y")), FREE, same);
        assert_shuffles(batch,
                        JOIN(LIST_OF("s", 3, batch * 2), LIST_OF("t", 3, batch, 2),
                             node("Transpose x > a perm=2,0,1"), node("Reshape a s > b"),
                             node("Reshape b t > c"), node("Transpose c > y perm=1,0,2")),
                        FREE, turned);
        /* A constant of the batch's size keeps it fixed. */
        assert_shuffles(batch,
                        JOIN(floats("c", GRAFT_SHAPE(batch, 1, 3), NULL),
                             node("Concat x c > a axis=1"),
                             node("Split a > y z axis=1 num_outputs=2")),
                        batch, same);
    }
    assert_shuffles(FREE,
                    JOIN(integers("zero", (graft_shape){0}, &(int64_t){0}),
                         integers("one", (graft_shape){0}, &(int64_t){1}), LIST_OF("flat", -1),
                         node("Size x > n"), node("Range zero n one > r"), node("Shape x > s"),
                         node("Reshape r s > i"), node("Reshape x flat > f"),
                         node("Gather f i > y")),
                    FREE, same);
    /* With one sample these change nothing, and with more they would mix them. */
    assert_shuffles(1, node("ReduceMax x > y axes=0,"), 1, same);
    assert_shuffles(
        1, JOIN(node("Shape x > n end=1"), node("Cast n > f to=1"), node("Div x f > y")), 1, same);
    assert_shuffles(FREE, JOIN(LIST_OF("s", 1, 6), node("Reshape x s > y")), FREE, same);
}

static void a_first_axis_that_is_no_batch_is_refused(void **state)
{
    assert_refused(try_model(JOIN(input("x", FLOAT, GRAFT_SHAPE(FREE, 3)),
                                  node("Softmax x > y axis=0"), output("y"))),
                   "Graft takes the first axis as the batch, but the node \"y Softmax\" mixes");
    assert_refused(try_model(JOIN(input("x", FLOAT, GRAFT_SHAPE(5, 1, 1)),
                                  floats("r", GRAFT_SHAPE(1, 1, 1), NULL), node("RNN x r r > y"),
                                  output("y"))),
                   "mixes its samples");
    assert_refused(
        try_model(JOIN(input("x", FLOAT, GRAFT_SHAPE(3, 3)), node("Transpose x > y"), output("y"))),
        "the output does not begin with it");
    assert_refused(try_model(JOIN(input("x", FLOAT, GRAFT_SHAPE(1, 3)),
                                  input("z", FLOAT, GRAFT_SHAPE(1, 3)), output("x"))),
                   "it has 2 inputs");
}

/* For the toy data. Its batch norm's four tensors are two, as an exporter would leave them. */
static bytes classifier(void)
{
    return JOIN(
        input("x", FLOAT, GRAFT_SHAPE(1, 1, 6, 6)), floats("w", GRAFT_SHAPE(4, 1, 3, 3), NULL),
        floats("gain", GRAFT_SHAPE(4), (float[]){1, 1, 1, 1}),
        floats("bias", GRAFT_SHAPE(4), (float[]){0, 0, 0, 0}),
        floats("v", GRAFT_SHAPE(3, 64), NULL), floats("half", (graft_shape){0}, &(float){0.5f}),
        floats("mean", GRAFT_SHAPE(1, 1, 1), &(float){100}), node("Sub x mean > c"),
        node("Conv c w > a"), node("Identity gain > variance"),
        node("BatchNormalization a gain bias bias variance > b"), node("Flatten b > f"),
        node("Dropout f half > d"), node("Gemm d v > l transB=1"), node("Softmax l > y"),
        output("y"));
}

static void an_imported_model_trains(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(60);
    graft_model *model = try_model(classifier());
    assert_done(model);
    assert_int_equal(graft_model_describe(model)->parameters, 36 + 4 + 4 + 192);
    assert_null(graft_model_tensor(model, "mean"));
    assert_done(graft_train(
        device, model, data,
        &(graft_train_params){.epochs = 30, .batch = 16, .lr = 0.02, .scale = "0:2"}, &last_error));
    graft_evaluation score;
    assert_done(graft_evaluate(device, model, data, &score, NULL, &last_error));
    /* A second softmax could not go under 0.55. */
    assert_true(score.accuracy == 1 && score.loss < 0.1);
    assert_true(*(const float *)graft_model_tensor(model, "variance")->values > 100);
    assert_true(fabsf(*(const float *)graft_model_tensor(model, "gain")->values) < 5);
    assert_survives(device, model, data, "m.safetensors");
    assert_survives(device, model, data, "again.onnx");
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

/* One batch of all the samples, so that only the masks depend on the seed. */
static void its_dropout_draws_masks(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(60);
    graft_train_result results[2];
    write_model("m.onnx", 20, classifier());
    for (uint64_t seed = 0; seed < 2; seed++) {
        graft_model *model = loaded("m.onnx");
        const graft_train_params params = {
            .epochs = 1, .batch = 60, .seed = seed, .result = &results[seed]};
        assert_done(graft_train(device, model, data, &params, &last_error));
        graft_model_free(model);
    }
    assert_true(fabs(results[0].loss - results[1].loss) > 1e-3 * results[0].loss);
    graft_data_free(data);
    graft_device_free(device);
}

static void free_axes_follow_the_data(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = random_data(GRAFT_SHAPE(3, 5, 2));
    graft_model *model = try_model(JOIN(input("x", FLOAT, GRAFT_SHAPE(FREE, FREE, 2)),
                                        floats("w", GRAFT_SHAPE(2, 1), (float[]){0, 1}),
                                        node("MatMul x w > y"), output("y")));
    assert_done(model && graft_model_fit_inputs(model, data, &last_error));
    const float *y = predict_outputs(device, model, data);
    assert_int_equal(output_count(model, data), 15);
    assert_near(y[14], ((const float *)graft_data_inputs(data)->values)[29], 0);
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static void indices_are_checked_on_the_host(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_model *model =
        try_model(JOIN(input("x", INT64, GRAFT_SHAPE(FREE, 1)),
                       floats("w", GRAFT_SHAPE(3, 1), NULL), node("Gather w x > y"), output("y")));
    graft_data *data = graft_data_create(
        &(graft_tensor){GRAFT_SHAPE(2, 1), GRAFT_INT32, (int32_t[]){2, 3}}, NULL, NULL);
    assert_refused(graft_predict(device, model, data, &(graft_predictions){0}, &last_error),
                   "sample 1 holds 3, but the input \"x\" takes whole numbers from -3 to 2");
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static void every_layer_comes_back_from_onnx(void **state)
{
    static const struct {
        const char *layers, *operators;
    } cases[] = {
        {"conv2d(4, 3, pad=1) batch_norm relu max_pool(3, stride=2, ceil=yes) residual(conv2d(4, "
         "1, groups=2) relu6)",
         "Conv BatchNormalization Relu MaxPool Clip"},
        {"deconv2d(2, 3, stride=2, pad=1, output_pad=1) lrn(3) lrn(2) avg_pool(3, stride=2, pad=1, "
         "ceil=yes) avg_pool(2, ceil=yes) scale bias global_avg_pool",
         "ConvTranspose LRN AveragePool GlobalAveragePool"},
        {"reshape(6, 6) conv1d(4, 2, dilation=2) max_pool(2) transpose lstm(3) gru(5, bias=no) "
         "layer_norm gru(2, last=yes)",
         "LSTM GRU LayerNormalization"},
        {"reshape(9, 4) positional_embedding attention(2, causal=yes) stochastic_depth(0.1, "
         "dense(4) gelu) dropout lstm(3, last=yes)",
         "Softmax MatMul"},
        {"flatten masked_dense(9, 0.5) leaky_relu elu softplus softplus(2) tanh swish mish "
         "gelu(approximate=tanh) clipped_relu(1) identity sigmoid residual(step) softmax",
         "Gemm LeakyRelu Elu Softplus Tanh Sigmoid"},
        {"flatten embedding(256, 2)", "Gather"},
    };
    graft_device *device = open_device("cpu", NULL);
    graft_data *data = toy_data(5);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        graft_model *model =
            train_model(device, FORMAT("%s flatten dense(3)", cases[i].layers), data,
                        (graft_train_params){.epochs = 2, .scale = i ? "auto" : "standard"});
        assert_int_equal(exported_batch(model), FREE);
        assert_survives(device, model, data, "m.onnx");
        shell_done("for type in %s; do grep -q /${type}_ m.onnx || exit 1; done",
                   cases[i].operators);
        graft_model_free(model);
    }
    graft_data_free(data);
    graft_device_free(device);
}

static void the_command_keeps_columns_classes_and_units(void **state)
{
    write_text("t.csv", "size,colour,kind,price\n1,red,cat,1000\n2,blue,dog,3000\n,red,cat,2000\n4,"
                        "green,dog,8000\n");
    for (int i = 0; i < 2; i++) {
        shell_done("graft train --device cpu --inputs t.csv --target %s --layers 'dense(4) tanh "
                   "dense(%d)' --output m.safetensors && "
                   "graft export m.safetensors m.onnx",
                   i ? "kind" : "price", i + 1);
        const char *command = "graft eval --device cpu --json --inputs t.csv";
        const double loss =
            json_field(parse_json(shell_done("%s m.safetensors", command).out), "loss");
        assert_near(json_field(parse_json(shell_done("%s m.onnx", command).out), "loss"), loss,
                    1e-5 * loss);
    }
    assert_contains(shell_done("graft predict m.onnx --device cpu --inputs t.csv").out,
                    "label,p_cat,p_dog");
    assert_contains(shell_done("graft info m.onnx").out, "Gemm");
    shell_done("graft train --device cpu --model m.onnx --inputs t.csv --epochs 1 --checkpoint "
               "c.safetensors && "
               "graft train --device cpu --model m.onnx --inputs t.csv --epochs 2 --resume "
               "c.safetensors --output n.onnx");
    assert_int_equal(shell("graft export m.onnx m.txt").status, 2);
    assert_contains(shell("graft export m.onnx ./m.onnx").err, "would overwrite an input");
}

static void info_lists_a_node_whatever_its_name(void **state)
{
    write_model("m.onnx", 20,
                JOIN(input("x", FLOAT, GRAFT_SHAPE(FREE, 2)), output("y"),
                     node_with("Relu x > y", text_field(3, "caf\xe9\033[2J"))));
    assert_contains(shell_done("graft info m.onnx --json").out, "\"layer\": \"Relu\"");
    assert_contains(shell_done("graft info m.onnx").out, "caf\xe9 [2J Relu");
}

RUN_TESTS(TEST(info_lists_a_node_whatever_its_name),
          TEST(a_fixed_batch_takes_any_number_of_samples),
          TEST(a_first_axis_that_is_no_batch_is_refused), TEST(an_imported_model_trains),
          TEST(its_dropout_draws_masks), TEST(free_axes_follow_the_data),
          TEST(indices_are_checked_on_the_host), TEST(every_layer_comes_back_from_onnx),
          TEST(the_command_keeps_columns_classes_and_units))
