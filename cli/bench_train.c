/* graft bench train: its networks, and made-up data for them. */
#include "cli/bench.h"

#include <stdlib.h>

enum { CLASSES = 10, DATA_VALUES = 48 << 20, MOST_SAMPLES = 60000 };

typedef struct workload {
    const char *name;
    graft_shape batch; /* the batch size, then a sample's shape */
    const char *layers, *loss, *optimizer;
    double lr;
    int tokens;        /* if not 0, the inputs are integers below this, each with such a class */
    bool reconstructs; /* the inputs are their own targets */
} workload;

#define ATTEND                                                                                     \
    "residual(layer_norm attention(4, causal=yes)) residual(layer_norm dense(512) gelu "           \
    "dense(128)) "
#define BLOCK(channels) "conv2d(" #channels ", 3, pad=1, bias=no) batch_norm relu "

static const workload workloads[] = {
    {"online", {2, {1, 784}}, "dense(128) sigmoid dense(10) sigmoid", "mse", "sgd", 0.1},
    {"mlp",
     {2, {128, 784}},
     "dense(256) relu dense(128) relu dense(100) relu dense(10)",
     "cross_entropy",
     "adam",
     0.001},
    {"cnn",
     {4, {128, 1, 28, 28}},
     "conv2d(32, 3, pad=1) relu max_pool(2) conv2d(64, 3, pad=1) relu max_pool(2) flatten "
     "dropout(0.25) dense(128) relu dense(10)",
     "cross_entropy",
     "adam",
     0.001},
    {"wide",
     {2, {2048, 2048}},
     "dense(2048) relu dense(2048) relu dense(2048) relu dense(10)",
     "cross_entropy",
     "adam",
     0.001},
    {"resnet9",
     {4, {128, 3, 32, 32}},
     BLOCK(64) BLOCK(128) "max_pool(2) residual(" BLOCK(128)
         BLOCK(128) ") " BLOCK(256) "max_pool(2) " BLOCK(512) "max_pool(2) residual(" BLOCK(512)
             BLOCK(512) ") max_pool(4) flatten dense(10)",
     "cross_entropy",
     "sgd(momentum=0.9)",
     0.001},
    {"lstm", {3, {64, 64, 32}}, "lstm(128, last=yes) dense(10)", "cross_entropy", "adam", 0.001},
    {"transformer",
     {2, {32, 64}},
     "embedding(96, 128) positional_embedding " ATTEND ATTEND "layer_norm dense(96)",
     "cross_entropy",
     "adam",
     0.001,
     .tokens = 96},
    {"autoencoder",
     {4, {128, 1, 28, 28}},
     "conv2d(16, 3, stride=2, pad=1) relu conv2d(32, 3, stride=2, pad=1) relu conv2d(8, 3, pad=1) "
     "conv2d(32, 3, pad=1) relu deconv2d(16, 4, stride=2, pad=1) relu "
     "deconv2d(1, 4, stride=2, pad=1) sigmoid",
     "mse",
     "adam",
     0.001,
     .reconstructs = true},
};

static uint8_t *random_classes(int64_t count, int classes, unsigned short seed, graft_error *error)
{
    uint8_t *values = bench_allocate(count, 1, error);
    unsigned short state[3] = {seed, 5, 7};
    for (int64_t i = 0; values && i < count; i++)
        values[i] = (uint8_t)(nrand48(state) % classes);
    return values;
}

static graft_data *make_data(const workload *chosen, graft_error *error)
{
    graft_shape shape = chosen->batch;
    int64_t batches = DATA_VALUES / graft_shape_count(&shape);
    shape.sizes[0] *=
        batches * shape.sizes[0] > MOST_SAMPLES ? MOST_SAMPLES / shape.sizes[0] : batches;
    const int64_t count = graft_shape_count(&shape);
    void *values = chosen->tokens ? (void *)random_classes(count, chosen->tokens, 1, error)
                                  : (void *)bench_uniforms(count, 1, error);
    const graft_tensor inputs = {shape, chosen->tokens ? GRAFT_UINT8 : GRAFT_FLOAT32, values};
    graft_tensor labels = {chosen->tokens ? shape : GRAFT_SHAPE(shape.sizes[0]), GRAFT_UINT8};
    labels.values = random_classes(graft_shape_count(&labels.shape),
                                   chosen->tokens ? chosen->tokens : CLASSES, 2, error);
    graft_data *data =
        values && labels.values
            ? graft_data_create(&inputs, chosen->reconstructs ? &inputs : &labels, error)
            : NULL;
    free(values);
    free((void *)labels.values);
    return data;
}

static json_t *record_step(bench *run, const char *name, const graft_model *model,
                           const graft_data *data, const graft_train_params *params,
                           graft_error *error)
{
    json_t *step = measure_step(run->current->device, model, data, params, run->seconds,
                                flag_value(run->given, "profile"), error);
    json_t *row = step ? bench_record(run, name, 0) : NULL;
    json_object_update_new(row, step);
    return row;
}

bool bench_job(bench *run, graft_job *job, graft_error *error)
{
    return record_step(run, "job", graft_job_model(job), graft_job_data(job), graft_job_params(job),
                       error);
}

static bool measure(bench *run, size_t index, graft_error *error)
{
    const workload *chosen = &workloads[index];
    graft_model *model = graft_model_parse(chosen->layers, error);
    graft_data *data = model ? make_data(chosen, error) : NULL;
    const graft_train_params params = {.loss = chosen->loss,
                                       .optimizer = chosen->optimizer,
                                       .lr = chosen->lr,
                                       .batch = chosen->batch.sizes[0]};
    json_t *row = data ? record_step(run, chosen->name, model, data, &params, error) : NULL;
    /* With these, a script can give another framework the same work. */
    json_object_update_new(row, json_pack("{s:o, s:s, s:s, s:s, s:f, s:i, s:b}", "shape",
                                          json_shape(chosen->batch), "layers", chosen->layers,
                                          "loss", chosen->loss, "optimizer", chosen->optimizer,
                                          "lr", chosen->lr, "tokens", chosen->tokens,
                                          "reconstructs", chosen->reconstructs));
    graft_data_free(data);
    graft_model_free(model);
    return row;
}

static const char *name_at(size_t index)
{
    return index < LENGTH(workloads) ? workloads[index].name : NULL;
}

const benchmark train_benchmark = {"train", "us a step", 1, name_at, measure};
