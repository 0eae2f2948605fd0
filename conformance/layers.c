/* The layers, losses and optimizers. Those that no case names are taken from their tables, so a new
 * one is covered too. */
#include "conformance/suite.h"

#include "nn/network.h"
#include "nn/optimizer.h"

static const struct {
    const char *layers;
    graft_shape input;
    int indices; /* if not 0, the inputs are whole numbers below this */
} lists[] = {
    {"conv2d(4, 3, pad=1) max_pool(2) batch_norm deconv2d(2, 3, 2, output_pad=1) global_avg_pool",
     {4, {3, 2, 4, 6}}},
    {"conv1d(4, 2) avg_pool(3, 2, 1) lrn(3, alpha=1) scale bias transpose", {3, {2, 3, 8}}},
    {"embedding(5, 4) positional_embedding residual(layer_norm attention(2, causal=yes))",
     {2, {2, 3}},
     5},
    {"lstm(3) gru(2, last=yes)", {3, {2, 3, 4}}},
    {"flatten masked_dense(6) stochastic_depth(0.5, dropout(0.25)) reshape(2, 3) dense(2)",
     {3, {8, 2, 2}}},
};

static graft_node *between(trial *test, graft_shape shape, graft_layout layout, double lowest,
                           double highest)
{
    return given(test, GRAFT_FLOAT32, shape, layout, uniform_values(test, shape, lowest, highest));
}

static graft_node *whole_numbers(trial *test, graft_shape shape, int below)
{
    int32_t *values = ARENA_NEW(test->memory, int32_t, graft_shape_count(&shape));
    for (int64_t i = 0; i < graft_shape_count(&shape); i++)
        values[i] = (int32_t)trial_random(test, (uint32_t)below);
    return given(test, GRAFT_INT32, shape, GRAFT_ROW_MAJOR, values);
}

/* As in training, but for the running statistics: a case may not change its inputs. */
static void layer_list(trial *test, const int *settings)
{
    graft_graph *graph = test->graph;
    graft_shape shape = lists[settings[0]].input;
    int indices = lists[settings[0]].indices;
    const call *calls =
        calls_parse(test->memory, &layer_table, lists[settings[0]].layers, &graph->error);
    graft_node *x = indices ? graft_cast(whole_numbers(test, shape, indices), GRAFT_FLOAT32)
                            : uniform(test, shape, GRAFT_ROW_MAJOR);
    network dry = {.graph = graph, .memory = test->memory};
    network_apply(&dry, calls, x);

    graft_array **arrays = ARENA_NEW(test->memory, graft_array *, dry.parameters.count);
    graft_node **sources = ARENA_NEW(test->memory, graft_node *, dry.parameters.count + 1);
    size_t count = 0;
    for (int i = 0; i < dry.parameters.count; i++) {
        const parameter *next = &dry.parameters.items[i];
        graft_node *node = uniform(test, next->host.tensor.shape, next->layout);
        if (!node)
            return;
        arrays[i] = node->attributes.array;
        sources[count] = node;
        count += next->trained;
    }
    sources[count] = x;
    network net = {.graph = graph,
                   .arrays = arrays,
                   .seed = random_words(test, GRAFT_UINT32, GRAFT_SHAPE(2)),
                   .step = graft_constant(graph, GRAFT_INT32, 3),
                   .replays = true};
    expect_gradients(test, network_apply(&net, calls, x), count + !indices, sources);
}

static bool names(const call *calls, const signature *kind)
{
    return calls && (calls->kind == kind || names(calls->body, kind) || names(calls->next, kind));
}

/* The results lie side by side in one array, so that they take few kernels. */
typedef LIST(graft_node *) node_row;

static void expect_row(trial *test, const char *name, node_row row)
{
    expect(test, name, graft_concat((size_t)row.count, row.items, 0), GRAFT_ROW_MAJOR);
}

static void add_with_gradient(trial *test, node_row *row, graft_node *y, graft_node *x)
{
    graft_node *gradient;
    graft_gradients(graft_multiply(y, uniform(test, graft_node_shape(y), GRAFT_ROW_MAJOR)), 1, &x,
                    &gradient);
    LIST_ADD(test->memory, *row, y);
    LIST_ADD(test->memory, *row, gradient);
}

/* Every layer that no list names: the activations. One that needs arguments or weights fails the
 * case until it is put in a list. */
static void other_layers(trial *test, const int *settings)
{
    static const float large[] = {13, -13, 44.5f, -44.5f, 89, -89, 10000, -10000};
    const graft_shape shape = GRAFT_SHAPE(5, LENGTH(large));
    float *values = uniform_values(test, shape, -7, 7);
    memcpy(values, large, sizeof large);
    graft_node *x = given(test, GRAFT_FLOAT32, shape, GRAFT_ROW_MAJOR, values);
    graft_error *error = &test->graph->error;
    node_row row = {0};
    const signature *kind;
    for (size_t i = 0; x && !error->status && (kind = call_table_row(&layer_table, i)); i++) {
        bool named = false;
        for (size_t j = 0; j < LENGTH(lists); j++)
            named |= names(calls_parse(test->memory, &layer_table, lists[j].layers, error), kind);
        if (named)
            continue;
        network net = {.graph = test->graph, .memory = test->memory};
        add_with_gradient(
            test, &row,
            network_apply(&net, calls_parse(test->memory, &layer_table, kind->name, error), x), x);
        if (net.parameters.count)
            graph_fail(test->graph, "no case gives %s its weights", kind->name);
    }
    expect_row(test, "each layer's values and gradients", row);
}

static void losses(trial *test, const int *settings)
{
    graft_node *x = between(test, GRAFT_SHAPE(4, 5), GRAFT_ROW_MAJOR, -4, 4);
    graft_node *classes = whole_numbers(test, GRAFT_SHAPE(4, 1), 5);
    node_row values = {0}, gradients = {0};
    const signature *kind;
    for (size_t i = 0; x && (kind = call_table_row(&loss_table, i)); i++) {
        const loss_kind *loss;
        if (!loss_parse(test->memory, kind->name, &loss, &test->graph->error) || !loss)
            continue;
        graft_node *gradient, *each = loss_apply(loss, x, classes);
        graft_gradients(each, 1, &x, &gradient);
        LIST_ADD(test->memory, values, each);
        LIST_ADD(test->memory, gradients, gradient);
    }
    expect_row(test, "each loss", values);
    expect_row(test, "each loss's gradient", gradients);
}

static const char *with_every_part(const signature *kind)
{
    return !strcmp(kind->name, "sgd")       ? "sgd(momentum=0.9, weight_decay=0.1, dampening=0.2)"
           : !strcmp(kind->name, "rmsprop") ? "rmsprop(momentum=0.5, centered=yes)"
           : !strcmp(kind->name, "step")    ? "step(3, warmup=10)"
                                            : kind->name;
}

/* One step of each, from a state in the middle of a run. */
static void optimizers(trial *test, const int *settings)
{
    const graft_shape shape = GRAFT_SHAPE(1, 9);
    graft_update start = {.step = whole_numbers(test, (graft_shape){0}, 100)};
    start.weights = uniform(test, shape, GRAFT_ROW_MAJOR);
    start.gradient = uniform(test, shape, GRAFT_ROW_MAJOR);
    start.rate = start.base_rate = between(test, (graft_shape){0}, GRAFT_ROW_MAJOR, 0.05, 0.1);
    for (int i = 0; i < GRAFT_MAX_OPTIMIZER_STATES; i++)
        start.state[i] = between(test, shape, GRAFT_ROW_MAJOR, 0.2, 0.4);
    node_row row = {0};
    const signature *kind;
    for (size_t i = 0; !test->graph->error.status && (kind = call_table_row(&optimizer_table, i));
         i++) {
        graft_update now = start;
        call *chosen =
            call_parse(test->memory, &optimizer_table, with_every_part(kind), &test->graph->error);
        LIST_ADD(test->memory, row, chosen ? optimizer_listed_rule(chosen, &now) : NULL);
    }
    expect_row(test, "each optimizer's new weights", row);
}

static void schedules(trial *test, const int *settings)
{
    graft_step_params params = {.step = graft_range(test->graph, GRAFT_SHAPE(24)),
                                .total_steps = 20};
    params.rate = between(test, GRAFT_SHAPE(24), GRAFT_ROW_MAJOR, 0.05, 0.1);
    node_row row = {0};
    const signature *kind;
    for (size_t i = 0; (kind = call_table_row(&schedule_table, i)); i++) {
        params.schedule = with_every_part(kind);
        LIST_ADD(test->memory, row, graft_schedule_rate(&params));
    }
    expect_row(test, "each schedule's rates", row);
}

const conform_case layer_cases[] = {
    {"layers/pictures", layer_list, {0}},
    {"layers/signals", layer_list, {1}},
    {"layers/attention", layer_list, {2}},
    {"layers/recurrent", layer_list, {3}},
    {"layers/noise", layer_list, {4}},
    {"layers/activations", other_layers},
    {"layers/losses", losses},
    {"layers/optimizers", optimizers},
    {"layers/schedules", schedules},
    {0},
};
