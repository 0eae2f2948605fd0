/* Device faults in modules, streams, ONNX graphs, the generators and the learners. */
#include "sweep.h"

static graft_data *data;

static graft_array *zeros(graft_device *device, graft_shape shape, graft_type type)
{
    return graft_array_create(device, &(graft_array_params){shape, type}, &last_error);
}

static bool record_array(graft_array *array)
{
    float values[64];
    const graft_shape shape = graft_array_shape(array);
    const size_t bytes = (size_t)graft_shape_count(&shape) * sizeof *values;
    assert_true(bytes <= sizeof values);
    const bool done = array && graft_array_read(array, values, bytes, &last_error);
    record(values, done ? bytes : 0);
    return done;
}

static bool use_module(graft_device *device)
{
    graft_array *x = zeros(device, GRAFT_SHAPE(2, 2, 1), GRAFT_FLOAT32);
    graft_array *classes = x ? zeros(device, GRAFT_SHAPE(2), GRAFT_INT32) : NULL;
    const graft_module_params params = {"gru(2, last=yes) dropout", GRAFT_SHAPE(2, 1),
                                        .stateful = true, .optimizer = "sgd(momentum=0.5)"};
    graft_module *module = classes ? graft_module_create(device, &params, &last_error) : NULL;
    double loss = 0;
    const bool done =
        module && graft_module_forward(module, x, GRAFT_TRAINING, &last_error) &&
        graft_module_backward_loss(module, "cross_entropy", classes, &loss, &last_error) &&
        graft_module_set_rate(module, 0.5, &last_error) && graft_module_step(module, &last_error) &&
        graft_module_move(module, device, &last_error) &&
        graft_module_save(module, "weights", &last_error) &&
        graft_module_load(module, "weights", &last_error) &&
        record_array(graft_module_forward(module, x, GRAFT_INFERENCE, &last_error)) &&
        graft_module_reset(module, &last_error);
    record(&loss, sizeof loss);
    graft_module_free(module);
    graft_array_free(classes);
    graft_array_free(x);
    return done;
}

static void modules_fail_cleanly(void **state)
{
    sweep(&(scenario){use_module});
}

static bool fill(void *user, graft_chunk *chunk, graft_error *error)
{
    *(float *)chunk->inputs[0] = (float)chunk->index;
    chunk->size = chunk->index < 5;
    return true;
}

static bool drain(void *user, graft_chunk *chunk, graft_error *error)
{
    record(chunk->outputs[0], sizeof(float));
    return true;
}

static bool run_stream(graft_device *device)
{
    graft_array *in = zeros(device, GRAFT_SHAPE(1), GRAFT_FLOAT32);
    graft_array *out = in ? zeros(device, GRAFT_SHAPE(1), GRAFT_FLOAT32) : NULL;
    graft_graph *graph = graft_graph_create(NULL);
    graft_assign(out, graft_shift(graft_input(graph, in), 1));
    graft_program *program = out ? graft_program_create(device, graph, NULL, &last_error) : NULL;
    const bool done =
        program && graft_stream_run(
                       &(graft_stream_params){{program}, {in}, {out}, .fill = fill, .drain = drain},
                       &last_error);
    graft_program_free(program);
    graft_graph_free(graph);
    graft_array_free(in);
    graft_array_free(out);
    return done;
}

static void streams_fail_cleanly(void **state)
{
    sweep(&(scenario){run_stream});
    sweep(&(scenario){run_stream, .lanes = true});
}

static bool draw_with(graft_device *device, graft_generator generator)
{
    graft_array *array = zeros(device, GRAFT_SHAPE(5), GRAFT_FLOAT32);
    graft_random *random =
        array ? graft_random_create(device, &(graft_random_params){generator, 1, 2}, &last_error)
              : NULL;
    /* The second kind of draw frees the first one's program, which may still be running. */
    const bool done =
        random && graft_random_fill(random, array, (graft_distribution){0}, &last_error) &&
        graft_random_fill(random, array, (graft_distribution){GRAFT_NORMAL}, &last_error) &&
        record_array(array);
    graft_random_free(random);
    graft_array_free(array);
    return done;
}

static bool draw(graft_device *device)
{
    return draw_with(device, GRAFT_PHILOX) && draw_with(device, GRAFT_XORSHIFT128);
}

static void generators_fail_cleanly(void **state)
{
    sweep(&(scenario){draw});
}

static bool run_oja(graft_device *device)
{
    graft_oja *oja =
        graft_oja_create(device, data, &(graft_oja_params){.patch = 2, .patches = 3}, &last_error);
    const graft_tensor *weights =
        oja && graft_oja_train(oja, 2, &last_error) ? graft_oja_weights(oja, &last_error) : NULL;
    if (weights)
        record(weights->values, 4 * sizeof(float));
    graft_oja_free(oja);
    return weights;
}

static bool run_rbm(graft_device *device)
{
    graft_model *model =
        graft_rbm_train(device, data, &(graft_rbm_params){2, .batch = 2, .epochs = 2}, &last_error);
    const bool done = model;
    if (done)
        record_model(model);
    graft_model_free(model);
    return done;
}

static void learners_fail_cleanly(void **state)
{
    data = toy_data(3);
    sweep(&(scenario){run_oja});
    sweep(&(scenario){run_rbm});
    graft_data_free(data);
}

static bool apply_onnx(graft_device *device)
{
    graft_onnx *onnx = graft_onnx_load("model.onnx", &last_error);
    graft_graph *graph = graft_graph_create(NULL);
    graft_array *x = zeros(device, GRAFT_SHAPE(1, 1, 6, 6), GRAFT_FLOAT32);
    graft_array *y = x ? zeros(device, GRAFT_SHAPE(1, 3), GRAFT_FLOAT32) : NULL;
    graft_node *outputs[4] = {0};
    graft_onnx_apply(onnx, device, graph, &(graft_onnx_input){graft_input(graph, x)}, outputs);
    graft_assign(y, outputs[0]);
    graft_program *program = y ? graft_program_create(device, graph, NULL, &last_error) : NULL;
    const bool done = program && graft_program_run(program, 1, &last_error) && record_array(y);
    graft_program_free(program);
    graft_array_free(x);
    graft_array_free(y);
    graft_graph_free(graph);
    graft_onnx_free(onnx);
    return done;
}

static void onnx_graphs_fail_cleanly(void **state)
{
    graft_device *device = open_device("reference", NULL);
    data = toy_data(3);
    graft_model *model = train_model(device, TOY_LAYERS, data, (graft_train_params){.epochs = 1});
    assert_done(graft_model_export(model, "model.onnx", &last_error));
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
    sweep(&(scenario){apply_onnx});
}

RUN_TESTS(TEST(modules_fail_cleanly), TEST(streams_fail_cleanly), TEST(generators_fail_cleanly),
          TEST(learners_fail_cleanly), TEST(onnx_graphs_fail_cleanly))
