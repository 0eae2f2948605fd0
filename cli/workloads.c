#include "cli/workloads.h"

#include <stdlib.h>

enum { CLASSES = 10, DATA_VALUES = 48 << 20, MOST_SAMPLES = 60000 };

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
};

const workload *workload_at(size_t index)
{
    return index < sizeof workloads / sizeof workloads[0] ? &workloads[index] : NULL;
}

graft_data *workload_data(const workload *chosen, graft_error *error)
{
    graft_shape shape = chosen->batch;
    int64_t batches = DATA_VALUES / graft_shape_count(&shape);
    shape.sizes[0] *=
        batches * shape.sizes[0] > MOST_SAMPLES ? MOST_SAMPLES / shape.sizes[0] : batches;
    int64_t count = graft_shape_count(&shape);
    float *inputs = malloc((size_t)count * sizeof *inputs);
    uint8_t *labels = malloc((size_t)shape.sizes[0]);
    graft_data *data = NULL;
    *error = (graft_error){GRAFT_OUT_OF_MEMORY, "out of host memory"};
    if (inputs && labels) {
        unsigned short state[3] = {1, 2, 3};
        for (int64_t i = 0; i < count; i++)
            inputs[i] = (float)(nrand48(state) >> 7) * 0x1p-24f;
        for (int64_t i = 0; i < shape.sizes[0]; i++)
            labels[i] = (uint8_t)(nrand48(state) % CLASSES);
        data = graft_data_create(&(graft_tensor){shape, GRAFT_FLOAT32, inputs},
                                 &(graft_tensor){GRAFT_SHAPE(shape.sizes[0]), GRAFT_UINT8, labels},
                                 error);
    }
    free(inputs);
    free(labels);
    return data;
}
