/* The threading contract: threads with a device each, and objects that they share. Each must get
 * the bits that it gets alone. CI also runs this under ThreadSanitizer. */
#include "cpu/pool.h"
#include "support.h"

enum { SAMPLES = 64, CLASSES = 3, CHUNKS = 20, THREADS = 2 };

#define POOLED_LAYERS "conv2d(8, 3, pad=1) batch_norm relu flatten dropout(0.2) dense(96) dense(3)"

#ifdef __SANITIZE_THREAD__
/* The drivers are not instrumented, so their atomics go unseen. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "race:libLLVM\nrace:libclang\nrace:libpocl\nrace:libvulkan_lvp\n";
}
#endif

typedef struct results {
    float trained[SAMPLES * CLASSES], loaded[SAMPLES * CLASSES], imported[SAMPLES * CLASSES];
    float streamed[CHUNKS];
} results;

typedef struct task {
    const char *name, *layers;
    const graft_data *data;
    const graft_model *model;
    const graft_onnx *onnx;
    graft_device *device; /* it outlives the thread, and another frees it */
    results found;
    graft_error error;
    bool done;
} task;

static bool predict(task *work, graft_model *model, float *outputs)
{
    const bool done = model && graft_predict(work->device, model, work->data,
                                             &(graft_predictions){outputs}, &work->error);
    graft_model_free(model);
    return done;
}

static bool train(task *work)
{
    graft_model *model = graft_model_parse(work->layers, &work->error);
    if (model && graft_train(work->device, model, work->data,
                             &(graft_train_params){.epochs = 2, .batch = SAMPLES}, &work->error))
        return predict(work, model, work->found.trained);
    graft_model_free(model);
    return false;
}

/* Both threads write the same file, and then read it. */
static bool use_shared_model(task *work)
{
    graft_data *read =
        graft_data_load(&(graft_data_params){"x.npy", .model = work->model}, &work->error);
    graft_data_free(read);
    double seconds;
    return read && graft_model_tensor(work->model, "1.weight") &&
           graft_train_bench(work->device, work->model, work->data,
                             &(graft_train_params){.batch = SAMPLES},
                             &(graft_bench_params){.seconds = 1e-3}, &seconds, &work->error) &&
           graft_model_save(work->model, "both.onnx", &work->error) &&
           graft_model_save(work->model, "both", &work->error) &&
           predict(work, graft_model_load("both", &work->error), work->found.loaded);
}

static bool use_shared_onnx(task *work)
{
    const graft_tensor *inputs = graft_data_inputs(work->data);
    graft_array *x = graft_array_create(
        work->device, &(graft_array_params){inputs->shape, inputs->type, .values = inputs->values},
        &work->error);
    graft_array *y = graft_array_create(
        work->device, &(graft_array_params){GRAFT_SHAPE(SAMPLES, CLASSES)}, &work->error);
    graft_graph *graph = graft_graph_create(&work->error);
    graft_node *output;
    graft_onnx_apply(work->onnx, work->device, graph,
                     &(graft_onnx_input){graft_cast(graft_input(graph, x), GRAFT_FLOAT32)},
                     &output);
    graft_assign(y, output);
    graft_program *program = graft_program_create(work->device, graph, NULL, &work->error);
    const bool done =
        program && graft_program_run(program, 1, &work->error) &&
        graft_array_read(y, work->found.imported, sizeof work->found.imported, &work->error);
    graft_program_free(program);
    graft_graph_free(graph);
    graft_array_free(x);
    graft_array_free(y);
    return done;
}

static bool fill(void *user, graft_chunk *chunk, graft_error *error)
{
    *(float *)chunk->inputs[0] = (float)chunk->index;
    chunk->size = chunk->index < CHUNKS;
    return true;
}

static bool drain(void *user, graft_chunk *chunk, graft_error *error)
{
    ((results *)user)->streamed[chunk->index] = *(const float *)chunk->outputs[0];
    return true;
}

static bool stream(task *work)
{
    graft_stream_params params = {.fill = fill, .drain = drain, .user = &work->found};
    const graft_array_params one = {GRAFT_SHAPE(1)};
    graft_graph *graph = graft_graph_create(&work->error);
    *params.inputs = graft_array_create(work->device, &one, &work->error);
    *params.outputs = graft_array_create(work->device, &one, &work->error);
    graft_assign(*params.outputs, graft_shift(graft_input(graph, *params.inputs), 1));
    *params.programs = graft_program_create(work->device, graph, NULL, &work->error);
    const bool done = *params.programs && graft_stream_run(&params, &work->error);
    graft_program_free(*params.programs);
    graft_graph_free(graph);
    graft_array_free(*params.inputs);
    graft_array_free(*params.outputs);
    return done;
}

static void *perform(void *user)
{
    task *work = user;
    work->device =
        graft_device_open(&(graft_device_params){"threads.conf", work->name}, &work->error);
    /* Sharing involves no plugin, and the GPU drivers compile slowly. */
    work->done = work->device && train(work) &&
                 (graft_device_describe(work->device)->kind != GRAFT_DEVICE_CPU ||
                  (use_shared_model(work) && use_shared_onnx(work))) &&
                 stream(work);
    return NULL;
}

static void save_shared_model(const graft_data *data)
{
    graft_device *device = open_device("reference", NULL);
    graft_model *model =
        train_model(device, "flatten dense(3)", data, (graft_train_params){.epochs = 1});
    assert_done(graft_model_save(model, "shared", &last_error) &&
                graft_model_save(model, "shared.onnx", &last_error));
    graft_model_free(model);
    graft_device_free(device);
}

/* The threads go first, so that they meet a plugin that has never been started. */
static void side_by_side(const char *first, const char *second, const char *layers,
                         const char *config)
{
    write_text("threads.conf", config);
    save_toy_data(SAMPLES);
    graft_data *data = toy_data(SAMPLES);
    save_shared_model(data);
    graft_model *model = graft_model_load("shared", &last_error);
    graft_onnx *onnx = graft_onnx_load("shared.onnx", &last_error);
    assert_done(model && onnx);
    task together[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        together[i] =
            (task){i ? second : first, layers, .data = data, .model = model, .onnx = onnx};
        assert_true(thread_start(&threads[i], perform, &together[i]));
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) {
        task alone = {together[i].name, layers, .data = data, .model = model, .onnx = onnx};
        require(together[i].done, "%s", together[i].error.message);
        graft_device_free(together[i].device);
        perform(&alone);
        graft_device_free(alone.device);
        require(alone.done, "%s", alone.error.message);
        assert_memory_equal(&together[i].found, &alone.found, sizeof alone.found);
        assert_true(alone.found.streamed[CHUNKS - 1] == CHUNKS);
    }
    graft_onnx_free(onnx);
    graft_model_free(model);
    graft_data_free(data);
}

static void two_cpu_devices_have_a_pool_each(void **state)
{
    side_by_side("cpu", "cpu", POOLED_LAYERS, "[cpu]\nthreads = 3");
}

static void two_plugins_run_side_by_side(void **state)
{
    side_by_side("cpu", "reference", TOY_LAYERS, "[cpu]\nthreads = 2\nblas = yes");
}

static void two_vulkan_devices_do(void **state)
{
    side_by_side("vulkan", "vulkan", "flatten dense(3)", "");
}

static void two_opencl_devices_do(void **state)
{
    side_by_side("opencl", "opencl", "flatten dense(3)", "");
}

enum { TASKS = 23, ROUNDS = 300 };

static void pass_on(void *user, int64_t index, int thread)
{
    int **rows = user;
    rows[1][index] = rows[0][(index + 7) % TASKS] + 1;
    sched_yield();
}

/* The vector kernels read past their own slice and drop what they find, so they are not
 * instrumented. These tasks are, and each reads what another wrote in the job before. */
static void a_pool_job_sees_all_of_the_one_before(void **state)
{
    int counts[2][TASKS] = {0};
    pool *workers = pool_create(4, &last_error);
    assert_done(workers);
    for (int round = 0; round < ROUNDS; round++) {
        pool_run(workers, TASKS, pass_on, (int *[]){counts[round % 2], counts[1 - round % 2]});
        /* Long enough for the workers to fall asleep. */
        if (round % 50 == 0)
            nanosleep(&(struct timespec){0, 2000000}, NULL);
    }
    for (int i = 0; i < TASKS; i++)
        assert_int_equal(counts[ROUNDS % 2][i], ROUNDS);
    pool_free(workers);
}

RUN_TESTS(TEST(a_pool_job_sees_all_of_the_one_before), TEST(two_cpu_devices_have_a_pool_each),
          TEST(two_plugins_run_side_by_side), TEST(two_vulkan_devices_do),
          TEST(two_opencl_devices_do))
