/* The inside of the conformance suite. Cases run under arena_guard. */
#ifndef CONFORMANCE_SUITE_H
#define CONFORMANCE_SUITE_H

#include "graph/node.h"
#include "plugin/device.h"

#include <graft/conform.h>
#include <graft/program.h>

/* An array under watch, between two margins. */
typedef struct watched {
    graft_array *array;
    const void *values;  /* an input's; an output's if they are known without the reference */
    const char *name;    /* outputs only */
    graft_array *bounds; /* on the reference: the largest error that float32 explains */
} watched;

/* One case on one device. The same seed builds the same graph and inputs on each. */
typedef struct trial {
    arena *memory;
    graft_device *device;
    graft_graph *graph;
    graft_program *program;
    uint64_t random;
    int64_t margin;
    bool is_reference;
    bool rounds_operands; /* the device under test works in bfloat16 */
    LIST(watched) arrays;
    LIST(graft_node *) error_bounds; /* by node id; NULL where a node is exact */
} trial;

enum { MOST_SETTINGS = 14, TRIALS = 3 };

typedef struct session {
    arena memory;
    graft_device *device, *reference;
    const struct conform_case *chosen;
    trial trials[TRIALS]; /* freed after the case */
    graft_error *error;
} session;

/* A case builds a graph, or else runs in a way of its own. */
typedef struct conform_case {
    const char *name;
    void (*build)(trial *test, const int *settings);
    int settings[MOST_SETTINGS];
    bool (*run)(session *work);
} conform_case;

/* Each ends with an empty row. */
extern const conform_case storage_cases[], elementwise_cases[], product_cases[], limit_cases[],
    graph_cases[], loop_cases[], layer_cases[], program_cases[];

/* Building */

uint32_t trial_random(trial *test, uint32_t below);
graft_node *given(trial *test, graft_type type, graft_shape shape, graft_layout layout,
                  const void *values);
/* Floats with full mantissas, evenly in [lowest, highest). */
float *uniform_values(trial *test, graft_shape shape, double lowest, double highest);
graft_node *uniform(trial *test, graft_shape shape, graft_layout layout);
graft_node *random_words(trial *test, graft_type type, graft_shape shape);
void expect(trial *test, const char *name, graft_node *node, graft_layout layout);
/* Exactly these values. If all of a case's outputs are known, the reference does not run. */
void expect_known(trial *test, const char *name, graft_node *node, const void *values);
/* y, and the gradients of a randomly weighted sum of it. */
void expect_gradients(trial *test, graft_node *y, size_t count, graft_node *const *sources);
graft_node *error_bound(trial *test, graft_node *node);
/* A scan's last state or history, computed without a scan. */
graft_node *unrolled(trial *test, graft_node *result);

/* Running */

/* Builds and compiles the session's case. */
bool trial_start(session *work, trial *test, graft_device *device, bool unfused);
void trial_free(trial *test);
/* Poisons the outputs, runs `count` times, and checks the margins. */
bool trial_run(trial *test, uint64_t count, graft_error *error);
void *trial_read(trial *test, graft_array *array, graft_error *error);
#define POISON 0xffdeadffu /* a NaN, and the same from either end */

/* Outputs must be within the reference's bounds or equal the known values, and inputs unchanged. */
bool compare_with_reference(trial *test, trial *reference, graft_error *error);
/* `difference` says how the second trial differs. */
bool compare_bits(trial *first, trial *second, const char *difference, graft_error *error);
/* The usual way to run a case: against the reference, and twice for the same bits. */
bool run_graph(session *work);
bool run_fused_and_unfused(session *work);

#endif
