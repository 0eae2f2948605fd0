/* What `graft eval` and `graft predict` share. */
#ifndef CLI_INFERENCE_H
#define CLI_INFERENCE_H

#include "cli/cli.h"

// clang-format off
#define INPUT_FLAGS \
    {"inputs", "FILE", "a table, a picture or a folder of them, IDX, .npy, .npz or CIFAR"}, \
    {"encoding", "NAME", "a table's text encoding (UTF-8)"}, \
    {"header", "auto|yes|no", "whether a table names its columns (auto)"}, \
    {"ignore", "COLUMNS", "columns to leave out, for a model that was not trained on a table"}
// clang-format on

typedef struct inference {
    graft_model *model;
    const graft_model_info *info;
    graft_data *data;
    graft_device *device;
    int64_t samples, outputs;
} inference;

/* Reads the model and the data, opens the device, and calls `work`. Returns the exit status. */
int with_inference(const invocation *given,
                   int (*work)(const invocation *given, const inference *loaded));

#endif
