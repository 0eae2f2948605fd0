/* What `graft oja` and `graft rbm` share. */
#ifndef CLI_LEARNING_H
#define CLI_LEARNING_H

#include "cli/cli.h"

#define LEARNING_FLAGS                                                                             \
    {"inputs", "FILE", "the samples: IDX, .npy, .npz, a table of numbers, or pictures"},           \
        {"ignore", "COLUMNS", "a table's columns to leave out"},                                   \
        {"header", "auto|yes|no", "whether a table names its columns (auto)"},                     \
        {"encoding", "NAME", "a table's text encoding (UTF-8)"},                                   \
        {"resize", "HxW", "the size to bring pictures to"},                                        \
        {"plot", "FILE", "a .png of the weights"}, {"epochs", "N", "(10)"},                        \
    {                                                                                              \
        "seed", "N", "(0)"                                                                         \
    }

typedef struct learning {
    graft_data *data;
    graft_device *device;
    int64_t epochs;
    double lr; /* 0 if it was not given */
    uint64_t seed;
    const char *output, *plot;
} learning;

/* Checks the flags and the outputs, reads the data and opens the device. Returns the exit status.
 * Close it even after a failure. */
int learning_open(learning *run, const invocation *given);
void learning_close(learning *run);
/* Adds the device, the epochs and the files to the result, which it releases, or names the files.
 */
int learning_report(const learning *run, const invocation *given, json_t *result);

#endif
