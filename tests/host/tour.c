#include "tour.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* After stdio.h, which it needs. */
#include <jpeglib.h>

enum { SAMPLES = 16, SIDE = 8 };

static const char *outputs;
static const float *noise;

static const char *output(const char *name)
{
    return FORMAT("%s/%s", outputs, name);
}

static void keep(const char *name, const void *values, size_t bytes)
{
    assert_done(graft_file_save(output(name), values, bytes, &last_error));
}

static void keep_array(const char *name, graft_array *array)
{
    assert_done(array);
    const graft_shape shape = graft_array_shape(array);
    const size_t bytes = (size_t)graft_shape_count(&shape) * sizeof(float);
    void *values = arena_allocate(&test_memory, bytes, 1);
    assert_done(graft_array_read(array, values, bytes, &last_error));
    keep(name, values, bytes);
}

static void keep_predictions(const char *name, graft_device *device, graft_model *model,
                             const graft_data *data)
{
    const int64_t count = graft_data_inputs(data)->shape.sizes[0] *
                          graft_shape_count(&graft_model_describe(model)->output);
    keep(name, predict_outputs(device, model, data), (size_t)count * sizeof(float));
}

static void write_jpeg(const char *path, const uint8_t *pixels)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    unsigned char *bytes = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_height = jpeg.image_width = SIDE;
    jpeg.input_components = 1;
    jpeg.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    for (size_t row = 0; row < SIDE; row++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){(uint8_t *)pixels + row * SIDE}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    write_bytes(path, bytes, size);
    free(bytes);
}

void tour_prepare(void)
{
    noise = random_floats(1024);
    const uint8_t *pixels = (const uint8_t *)noise;
    save_toy_data(SAMPLES);
    write_bytes("idx", "\0\0\x0e\x01\0\0\0\x01\x3f\xb9\x99\x99\x99\x99\x99\x9a", 16);
    write_bytes("data_batch_1.bin", arena_allocate(&test_memory, 3073, 1), 3073);
    write_text("table.csv", "size,kind,price\n0.1,a,1.7\n0.7,b,2.3\n,a,1e-3\n1e-40,b,0.3\n");
    write_text("states.csv", "x,y,z,w\n1,2,3,4\n");
    write_text("job.ini", "layers = dense(3) leaky_relu(0.1) dense(1)\ninputs = table.csv.gz\n"
                          "target = price\nlr = 0.03\nepochs = 3\nclip = 0.7\n"
                          "optimizer = adam(eps=0.1)\nschedule = cosine\n");
    write_jpeg("pets/cat/1.jpg", pixels);
    shell_done("gzip -f table.csv; mkdir -p pets/dog");
    static const char *const pictures[] = {"pets/cat/2.png", "pets/dog/3.pgm", "pets/dog/4.ppm"};
    for (size_t i = 0; i < LENGTH(pictures); i++)
        assert_done(graft_picture_save(
            &(graft_tensor){GRAFT_SHAPE(i == 1 ? 1 : 3, SIDE, SIDE), GRAFT_UINT8, pixels + 200 * i},
            pictures[i], &last_error));
}

static graft_data *load(graft_data_params params)
{
    graft_data *data = graft_data_load(&params, &last_error);
    assert_done(data);
    return data;
}

static bool fill(void *user, graft_chunk *chunk, graft_error *error)
{
    chunk->size = chunk->index < 4;
    memcpy(chunk->inputs[0], noise + chunk->index, sizeof *noise);
    return true;
}

static void stream(graft_device *device)
{
    graft_array *input = float_array(device, GRAFT_SHAPE(1), NULL);
    graft_array *total = float_array(device, GRAFT_SHAPE(1), NULL);
    graft_graph *graph = graft_graph_create(&last_error);
    graft_assign(total,
                 graft_add(graft_input(graph, total), graft_scale(graft_input(graph, input), 0.7)));
    graft_program *program = graft_program_create(device, graph, NULL, &last_error);
    assert_done(
        program &&
        graft_stream_run(&(graft_stream_params){{program}, {input}, .fill = fill}, &last_error));
    keep_array("streamed", total);
    graft_program_free(program);
    graft_graph_free(graph);
    graft_array_free(input);
    graft_array_free(total);
}

static graft_device *set_out(const char *name, const char *config, const char *folder)
{
    outputs = folder;
    mkdir(folder, 0777);
    return open_device(name, config);
}

void tour_briefly(const char *name, const char *config, const char *folder)
{
    graft_device *device = set_out(name, config, folder);
    graft_data *data = load((graft_data_params){"x.npy", "y.npy"});
    graft_model *model =
        train_model(device, "flatten dense(3)", data, (graft_train_params){.epochs = 2});
    assert_done(graft_model_save(model, output("model"), &last_error));
    keep_predictions("predictions", device, model, data);
    stream(device);
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static void tour_model_files(graft_device *device, const graft_model *model, const graft_data *data)
{
    static const char *const names[] = {"model.safetensors", "model.onnx"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        assert_done(graft_model_save(model, output(names[i]), &last_error));
        graft_model *loaded = graft_model_load(output(names[i]), &last_error);
        assert_done(loaded);
        keep_predictions(FORMAT("%s.out", names[i]), device, loaded, data);
        graft_evaluation evaluation;
        assert_done(graft_evaluate(device, loaded, data, &evaluation, NULL, &last_error));
        keep(FORMAT("%s.loss", names[i]), &evaluation.loss, sizeof evaluation.loss);
        graft_model_free(loaded);
    }
}

static void tour_pictures(graft_device *device)
{
    const char *layers = "conv2d(2, 3) batch_norm avg_pool(3) flatten dropout(0.3) dense(2)";
    graft_data *data = load((graft_data_params){"pets", .height = 7, .width = 5});
    graft_train_params params = {.epochs = 2,
                                 .scale = "0.1:200.3",
                                 .augment = "flip crop(1)",
                                 .initializer = "he",
                                 .checkpoint = "checkpoint"};
    graft_model *model = train_model(device, layers, data, params);
    tour_model_files(device, model, data);
    assert_done(graft_model_save(model, "weights.npz", &last_error));
    graft_model_free(model);

    const graft_train_params sequels[] = {{.epochs = 3, .resume = "checkpoint"},
                                          {.epochs = 1, .init = "weights.npz"}};
    for (size_t i = 0; i < LENGTH(sequels); i++) {
        model = train_model(device, layers, data, sequels[i]);
        keep_predictions(FORMAT("sequel-%zu", i), device, model, data);
        graft_model_free(model);
    }
    graft_data_free(data);
    graft_tensor *picture =
        graft_picture_load("pets/cat/2.png", &(graft_picture_params){1, 5, 11}, &last_error);
    assert_done(picture && graft_picture_save(picture, output("resized.png"), &last_error));
    graft_picture_free(picture);
}

static void tour_tables(graft_device *device)
{
    graft_job *job = graft_job_create("job.ini", &last_error);
    assert_done(job && graft_job_set(job, "output", output("table-model"), &last_error) &&
                graft_job_set(job, "history", "history.csv", &last_error) &&
                graft_job_set(job, "plot", output("plot.svg"), &last_error) &&
                graft_job_run(job, device, &last_error));
    shell_done("cut -d, -f1,3- history.csv >%s", output("history.csv"));
    const char *summary = graft_data_summary(graft_job_data(job));
    keep("summary", summary, strlen(summary));
    graft_job_free(job);

    static const char *const arrays[] = {"idx", "data_batch_1.bin", "weights.npz:0.weight"};
    for (size_t i = 0; i < LENGTH(arrays); i++) {
        graft_data *data = load((graft_data_params){arrays[i]});
        assert_done(
            graft_tensor_save(graft_data_inputs(data), output(FORMAT("%zu.npy", i)), &last_error));
        graft_data_free(data);
    }
}

static void tour_graphs(graft_device *device)
{
    graft_array *array = float_array(device, GRAFT_SHAPE(1, 2, 11), noise);
    graft_random *random = graft_random_create(
        device, &(graft_random_params){GRAFT_XORSHIFT128, .state_file = "states.csv"}, &last_error);
    graft_graph *graph = graft_graph_create(&last_error);
    graft_node *x = graft_input(graph, array);
    graft_node *y =
        graft_add(x, graft_random_draw(random, graph, (graft_distribution){GRAFT_BERNOULLI, 0.3},
                                       GRAFT_SHAPE(11)));
    y = graft_ifft(graft_fft((graft_complex){graft_pow(graft_shift(graft_abs(y), 0.1),
                                                       graft_constant(graph, GRAFT_FLOAT32, 0.7))},
                             2),
                   2)
            .real;
    y = graft_avg_pool(graft_pad(graft_asinh(graft_acos(graft_tanh(y))), 2, 1, 0, 0.1),
                       &(graft_window_params){{3}});
    graft_node *gradient;
    graft_gradients(graft_mean(graft_multiply(y, graft_round(graft_scale(y, 7.3))), 7), 1, &x,
                    &gradient);
    keep("gradient", evaluate(device, graph, gradient), 22 * sizeof(float));
    assert_done(graft_random_fill(random, array, (graft_distribution){GRAFT_NORMAL}, &last_error));
    keep_array("normal", array);

    assert_null(graft_constant(graph, GRAFT_INT32, 0.5));
    assert_refused(graft_graph_check(graph, &last_error), "0.5 is not a value");
    graft_graph_free(graph);
    graft_random_free(random);
    graft_array_free(array);
}

static void tour_modules(graft_device *device)
{
    graft_array *x = float_array(device, GRAFT_SHAPE(3, 5), noise);
    graft_module *net = graft_module_create(
        device,
        &(graft_module_params){"dense(5) layer_norm gelu", GRAFT_SHAPE(5), .optimizer = "adamw"},
        &last_error);
    double loss;
    assert_done(net && graft_module_set_rate(net, 0.07, &last_error) &&
                graft_module_forward(net, x, GRAFT_TRAINING, &last_error) &&
                graft_module_backward_loss(net, "huber(delta=0.3)", x, &loss, &last_error) &&
                graft_module_step(net, &last_error) &&
                graft_module_save(net, output("module"), &last_error) &&
                graft_module_load(net, output("module"), &last_error));
    keep("module.loss", &loss, sizeof loss);
    graft_module_free(net);
    graft_array_free(x);
}

static void tour_learning(graft_device *device)
{
    graft_data *data = load((graft_data_params){"x.npy"});
    graft_oja *oja = graft_oja_create(device, data, &(graft_oja_params){2}, &last_error);
    assert_done(oja && graft_oja_train(oja, 1, &last_error));
    const graft_tensor *weights = graft_oja_weights(oja, &last_error);
    assert_done(weights && graft_tensor_save(weights, output("oja.npy"), &last_error) &&
                graft_filters_save(weights, GRAFT_SHAPE(1, 6, 6), output("oja.pgm"), &last_error));
    graft_model *rbm =
        graft_rbm_train(device, data, &(graft_rbm_params){3, .epochs = 1}, &last_error);
    assert_done(rbm && graft_model_save(rbm, output("rbm"), &last_error));
    graft_model_free(rbm);
    graft_oja_free(oja);
    graft_data_free(data);
}

void tour_everything(const char *folder)
{
    graft_device *device = set_out("cpu", "[cpu]\nthreads = 3", folder);
    tour_pictures(device);
    tour_tables(device);
    tour_graphs(device);
    tour_modules(device);
    tour_learning(device);
    graft_device_free(device);
}
