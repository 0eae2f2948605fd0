/* The entry points for each parser, shared by libFuzzer and by the test that replays its findings.
 * They work in the current folder. */
#ifndef TESTS_FUZZ_TARGETS_H
#define TESTS_FUZZ_TARGETS_H

#include "support.h"

#include "io/file.h"

typedef struct fuzz_target {
    const char *name;
    /* Whether the input was accepted. A refusal without a cause stops the test. */
    bool (*run)(span input);
    /* Calls add_seed or add_seed_file for each. */
    void (*write_seeds)(void);
} fuzz_target;

/* Ends with an empty row. */
extern const fuzz_target fuzz_targets[];

/* What is accepted, and small, also runs on a shipped plugin: "reference" or "cpu". */
void fuzz_start(const char *plugin);
void fuzz_stop(void);

extern graft_device *fuzz_device;
/* What the seeds' models are trained on. */
extern graft_data *fuzz_pictures, *fuzz_table;
#define FUZZ_TABLE "x,hue,y\n1,red,a\n,blue,b\n3.5,red,a\n4,,b\n"

/* Into seeds/, as 0, 1, 2, ... Gives their count. */
int write_seeds(const fuzz_target *target);
void seed_layers(void), seed_config(void), seed_table(void), seed_idx(void), seed_npy(void),
    seed_pictures(void), seed_safetensors(void), seed_onnx(void);
void add_seed(const void *data, size_t size);
void add_seed_file(const char *path);

#endif
