/* Scans, forward and backward. */
#include "conformance/suite.h"

static void gated_step(void *weights, graft_node *const *states, graft_node *const *items,
                       graft_node **next)
{
    graft_node *gates[2];
    graft_node *sums = graft_scale(graft_matmul(states[0], graft_transpose(weights, 0, 1)), 0.125);
    graft_split(graft_add(items[0], sums), 1, LENGTH(gates), NULL, gates);
    next[1] = graft_add(graft_multiply(graft_sigmoid(gates[0]), states[1]), gates[1]);
    next[0] = graft_tanh(next[1]);
}

/* settings: the steps, the batch, the width, and whether it runs from the end. */
static void recurrent(trial *test, const int *settings)
{
    const graft_shape state = GRAFT_SHAPE(settings[1], settings[2]);
    const int64_t gates = (int64_t)2 * settings[2];
    graft_node *sources[3];
    sources[0] = uniform(test, GRAFT_SHAPE(settings[1], settings[0], gates), GRAFT_ROW_MAJOR);
    sources[1] = uniform(test, GRAFT_SHAPE(gates, settings[2]), GRAFT_OUTPUTS_LAST);
    sources[2] = uniform(test, state, GRAFT_ROW_MAJOR);
    graft_node *last[2];
    graft_node *history[2];
    graft_scan(&(graft_scan_params){2, 1, (graft_node *[]){sources[2], node_like(sources[2], 0)},
                                    (graft_node *[]){graft_transpose(sources[0], 0, 1)},
                                    .reverse = settings[3], .step = gated_step, .user = sources[1]},
               last, history);
    expect_gradients(test, graft_add(history[0], last[1]), LENGTH(sources), sources);
}

static void hebbian_step(void *user, graft_node *const *states, graft_node *const *items,
                         graft_node **next)
{
    graft_node *y = graft_reduce(graft_multiply(states[0], items[0]), GRAFT_REDUCE_SUM, 1 << 1);
    graft_node *pull = graft_subtract(items[0], graft_multiply(y, states[0]));
    next[0] = graft_add(states[0], graft_multiply(graft_scale(y, 1e-4), pull));
    next[1] = graft_maximum(states[1], y);
}

/* settings: the steps, the rows and their length. */
static void rows(trial *test, const int *settings)
{
    graft_node *initial[2];
    initial[0] = uniform(test, GRAFT_SHAPE(settings[1], settings[2]), GRAFT_ROW_MAJOR);
    initial[1] = uniform(test, GRAFT_SHAPE(settings[1], 1), GRAFT_ROW_MAJOR);
    graft_node *samples = uniform(test, GRAFT_SHAPE(settings[0], settings[2]), GRAFT_ROW_MAJOR);
    graft_node *last[2];
    graft_node *history[2];
    graft_scan(&(graft_scan_params){2, 1, initial, &samples, .step = hebbian_step}, last, history);
    expect(test, "the rows", last[0], GRAFT_ROW_MAJOR);
    expect(test, "the largest sum so far", history[1], GRAFT_ROW_MAJOR);
}

static void trading_step(void *user, graft_node *const *states, graft_node *const *items,
                         graft_node **next)
{
    next[0] = graft_transpose(states[1], 0, 1);
    next[1] = graft_add(graft_add(states[0], graft_transpose(states[0], 0, 1)), items[0]);
}

/* Neither state can be replaced where it lies, and no row is independent. */
static void trading(trial *test, const int *settings)
{
    graft_node *initial[2];
    for (int i = 0; i < 2; i++)
        initial[i] = random_words(test, GRAFT_INT32, GRAFT_SHAPE(settings[1], settings[1]));
    graft_node *steps = graft_range(test->graph, GRAFT_SHAPE(settings[0]));
    graft_node *last[2];
    graft_node *history[2];
    graft_scan(&(graft_scan_params){2, 1, initial, &steps, .step = trading_step}, last, history);
    expect(test, "a last state", last[0], GRAFT_ROW_MAJOR);
    expect(test, "a history", history[1], GRAFT_ROW_MAJOR);
}

static void counting_step(void *user, graft_node *const *states, graft_node *const *items,
                          graft_node **next)
{
    next[0] = graft_shift(states[0], 1);
}

/* More steps than lavapipe lets one invocation loop. */
static void counting(trial *test, const int *settings)
{
    graft_node *zero = graft_constant(test->graph, GRAFT_INT32, 0);
    graft_node *last;
    graft_scan(&(graft_scan_params){1, 0, &zero, .steps = settings[0], .step = counting_step},
               &last, NULL);
    expect_known(test, "the count", last, settings);
}

const conform_case loop_cases[] = {
    {"scan/recurrent", recurrent, {4, 3, 8, false}},
    {"scan/recurrent-reversed", recurrent, {3, 5, 7, true}, run_fused_and_unfused},
    {"scan/recurrent-wide", recurrent, {2, 2, 300, false}},
    {"scan/short-rows", rows, {9, 131, 5}},
    {"scan/long-rows", rows, {5, 7, 1032}},
    {"scan/trading", trading, {5, 70}},
    {"scan/long", counting, {70001}},
    {0},
};
