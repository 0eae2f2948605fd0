/* Random scans, and their first and second derivatives, against the same steps written out. */
#include "support.h"

#include <math.h>
#include <stdlib.h>

enum { STATES = 2, STEPS = 3, SIDE = 2, OPERATIONS = 5, ROUNDS = 300 };
enum { FIRST_STATE, SECOND_STATE, SEQUENCE, WEIGHTS, SOURCES };

typedef struct recipe {
    graft_graph *graph;
    graft_node *weights;
    unsigned short seed;
} recipe;

/* Each takes and gives [SIDE, SIDE]. */
static graft_node *operate(const recipe *plan, long which, graft_node *a, graft_node *b)
{
    const graft_shape square = GRAFT_SHAPE(SIDE, SIDE);
    switch (which % 13) {
    case 0: return graft_add(a, b);
    case 1: return graft_multiply(a, b);
    case 2: return graft_tanh(a);
    case 3: return graft_matmul(a, b);
    case 4: return graft_matmul(a, plan->weights);
    case 5: return graft_transpose(a, 0, 1);
    case 6: return graft_reshape(graft_sin(graft_reshape(a, GRAFT_SHAPE(1, SIDE, SIDE))), square);
    case 7: return graft_reshape(graft_reshape(a, GRAFT_SHAPE((int64_t)SIDE * SIDE)), square);
    case 8: return graft_broadcast(graft_mean(a, 1 << 1), square);
    case 9:
        return graft_concat(
            2, (graft_node *[]){graft_slice(a, 0, 1, SIDE, 1), graft_slice(b, 0, 0, 1, 1)}, 0);
    case 10:
        return graft_gather(a, 1, graft_less(a, graft_constant(plan->graph, GRAFT_FLOAT32, 9)));
    case 11: return graft_softmax(a, 1);
    default: return graft_broadcast(graft_constant(plan->graph, GRAFT_FLOAT32, 0.5), square);
    }
}

/* A next state may be any node: a state, the item, or one that the loop does not change. */
static void random_step(void *user, graft_node *const *states, graft_node *const *items,
                        graft_node **next)
{
    const recipe *plan = user;
    unsigned short seed[3] = {1, plan->seed, plan->seed};
    graft_node *nodes[SOURCES + OPERATIONS] = {plan->weights, items[0], states[0], states[1]};
    for (int count = SOURCES; count < SOURCES + OPERATIONS; count++) {
        graft_node *a = nodes[count - 1 - nrand48(seed) % 3];
        graft_node *b = nodes[nrand48(seed) % count];
        nodes[count] = operate(plan, nrand48(seed), a, b);
    }
    next[0] = nodes[SOURCES + OPERATIONS - 1 - nrand48(seed) % 2];
    next[1] = nodes[nrand48(seed) % (SOURCES + OPERATIONS)];
}

typedef void looping(const graft_scan_params *params, graft_node **last, graft_node **history);

static void write_out(const graft_scan_params *params, graft_node **last, graft_node **history)
{
    graft_node *steps[STATES][STEPS];
    memcpy(last, params->initial, STATES * sizeof(graft_node *));
    for (int step = 0; step < STEPS; step++) {
        const int place = params->reverse ? STEPS - 1 - step : step;
        graft_node *item = graft_reshape(graft_slice(params->sequences[0], 0, place, place + 1, 1),
                                         GRAFT_SHAPE(SIDE, SIDE));
        params->step(params->user, (graft_node *[]){last[0], last[1]}, &item, last);
        for (int i = 0; i < STATES; i++)
            steps[i][place] = graft_reshape(last[i], GRAFT_SHAPE(1, SIDE, SIDE));
    }
    for (int i = 0; i < STATES; i++)
        history[i] = graft_concat(STEPS, steps[i], 0);
}

/* After one loop or two: the loss, its gradients, and the gradients of a function of those. */
static graft_node *results(graft_graph *graph, graft_array *const *arrays, int round, looping *loop)
{
    graft_node *sources[SOURCES];
    for (int i = 0; i < SOURCES; i++)
        sources[i] = graft_input(graph, arrays[i]);
    recipe plan = {graph, sources[WEIGHTS], (unsigned short)round};
    graft_node *last[STATES], *history[STATES];
    loop(&(graft_scan_params){STATES, 1, sources, sources + SEQUENCE, .reverse = round % 2,
                              random_step, &plan},
         last, history);
    if (round % 4 < 2) {
        graft_node *earlier[] = {last[0], last[1], history[1]};
        plan.seed += ROUNDS;
        loop(&(graft_scan_params){STATES, 1, earlier, earlier + STATES, .step = random_step, &plan},
             last, history);
    }
    graft_node *found[1 + 2 * SOURCES] = {
        graft_sin(graft_add(round % 3 ? history[0] : last[0], round % 5 ? last[1] : history[1]))};
    graft_gradients(found[0], SOURCES, sources, found + 1);
    graft_node *flat[LENGTH(found)];
    for (size_t i = 0; i < LENGTH(found); i++) {
        if (i == 1 + SOURCES)
            graft_gradients(graft_sin(graft_concat(SOURCES, flat + 1, 0)), SOURCES, sources,
                            found + i);
        const graft_shape shape = graft_node_shape(found[i]);
        flat[i] = graft_reshape(found[i], GRAFT_SHAPE(graft_shape_count(&shape)));
    }
    return graft_concat(LENGTH(flat), flat, 0);
}

static void scans_equal_their_steps_written_out(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_array *arrays[SOURCES];
    for (int i = 0; i < SOURCES; i++) {
        const graft_shape shape =
            i == SEQUENCE ? GRAFT_SHAPE(STEPS, SIDE, SIDE) : GRAFT_SHAPE(SIDE, SIDE);
        arrays[i] = float_array(device, shape, random_floats(graft_shape_count(&shape)));
    }
    int compared = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const float *values[2];
        int64_t count = 0;
        for (int scans = 0; scans < 2; scans++) {
            graft_graph *graph = graft_graph_create(NULL);
            graft_node *all = results(graph, arrays, round, scans ? graft_scan : write_out);
            count = graft_node_shape(all).sizes[0];
            values[scans] = evaluate(device, graph, all);
            graft_graph_free(graph);
        }
        float largest = 1;
        for (int64_t i = 0; i < count; i++)
            largest = fmaxf(largest, fabsf(values[0][i]));
        /* Repeated squaring leaves some too sensitive to compare. */
        compared += largest < 100;
        for (int64_t i = 0; largest < 100 && i < count; i++)
            require(fabsf(values[1][i] - values[0][i]) <= 1e-4f * largest,
                    "round %d, value %d: %g, not %g", round, (int)i, (double)values[1][i],
                    (double)values[0][i]);
    }
    assert_true(compared > ROUNDS * 3 / 4);
    for (int i = 0; i < SOURCES; i++)
        graft_array_free(arrays[i]);
    graft_device_free(device);
}

RUN_TESTS(TEST(scans_equal_their_steps_written_out))
