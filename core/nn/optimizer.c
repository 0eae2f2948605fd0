/* What all optimizers share: their state on the device, clipping, and the step. */
#include "nn/optimizer.h"

#include "plugin/device.h"

#include <math.h>
#include <stdlib.h>

enum { BUCKETS = 509 };

typedef struct weight_state {
    graft_array *weights;
    graft_array *arrays[GRAFT_MAX_OPTIMIZER_STATES]; /* NULL where the rule keeps nothing */
    struct weight_state *next;
} weight_state;

struct graft_optimizer {
    arena memory;
    graft_optimizer_rule *rule;
    void *user;
    const char *const *state_names;
    weight_state *states[BUCKETS]; /* by the weights' address */
};

graft_node *optimizer_listed_rule(void *settings, graft_update *now)
{
    const optimizer_kind *kind = (const optimizer_kind *)((const call *)settings)->kind;
    return graft_subtract(now->weights, kind->change(settings, now));
}

graft_optimizer *graft_optimizer_create(graft_optimizer_rule *rule, void *user, graft_error *error)
{
    static const char *const names[GRAFT_MAX_OPTIMIZER_STATES] = {"state0", "state1", "state2",
                                                                  "state3"};
    if (!rule) {
        error_set(error, GRAFT_INVALID, "an optimizer needs a rule");
        return NULL;
    }
    graft_optimizer *optimizer = allocate(1, sizeof *optimizer, error);
    if (optimizer)
        *optimizer = (graft_optimizer){.rule = rule, .user = user, .state_names = names};
    return optimizer;
}

graft_optimizer *graft_optimizer_parse(const char *description, graft_error *error)
{
    PLAIN_FLOATS;
    graft_optimizer *optimizer = graft_optimizer_create(optimizer_listed_rule, NULL, error);
    call *settings =
        optimizer ? call_parse(&optimizer->memory, &optimizer_table, description, error) : NULL;
    const optimizer_kind *kind = settings ? (const optimizer_kind *)settings->kind : NULL;
    if (!kind || (kind->check && !kind->check(settings, error))) {
        graft_optimizer_free(optimizer);
        return NULL;
    }
    optimizer->user = settings;
    optimizer->state_names = kind->state_names;
    return optimizer;
}

void graft_optimizer_free(graft_optimizer *optimizer)
{
    if (!optimizer)
        return;
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        for (weight_state *state = optimizer->states[bucket]; state; state = state->next) {
            graft_array_free(state->weights);
            for (int i = 0; i < GRAFT_MAX_OPTIMIZER_STATES; i++)
                graft_array_free(state->arrays[i]);
        }
    }
    arena_free(&optimizer->memory);
    free(optimizer);
}

static weight_state *find_state(const graft_optimizer *optimizer, const graft_array *weights)
{
    weight_state *state = optimizer ? optimizer->states[(uintptr_t)weights % BUCKETS] : NULL;
    while (state && state->weights != weights)
        state = state->next;
    return state;
}

graft_array *graft_optimizer_state(const graft_optimizer *optimizer, const graft_array *weights,
                                   size_t index, const char **name)
{
    const weight_state *state = find_state(optimizer, weights);
    for (int i = 0; state && i < GRAFT_MAX_OPTIMIZER_STATES; i++) {
        if (!state->arrays[i] || index--)
            continue;
        if (name)
            *name = optimizer->state_names[i];
        return state->arrays[i];
    }
    return NULL;
}

static weight_state *state_of(graft_optimizer *optimizer, graft_array *weights)
{
    weight_state *state = find_state(optimizer, weights);
    if (state)
        return state;
    state = ARENA_NEW(&optimizer->memory, weight_state, 1);
    if (state) {
        weight_state **bucket = &optimizer->states[(uintptr_t)weights % BUCKETS];
        *state = (weight_state){.weights = array_retain(weights), .next = *bucket};
        *bucket = state;
    }
    return state;
}

/* A trial of the rule shows which states it keeps. No assignment needs the trial's nodes. */
static void create_state(const graft_optimizer *optimizer, weight_state *state, graft_update trial)
{
    graft_error *error = &trial.gradient->graph->error;
    const graft_array *weights = state->weights;
    graft_node *before = graft_stop_gradient(trial.weights);
    for (int i = 0; i < GRAFT_MAX_OPTIMIZER_STATES; i++)
        trial.state[i] = before = graft_stop_gradient(before);
    graft_update after = trial;
    optimizer->rule(optimizer->user, &after);
    for (int i = 0; i < GRAFT_MAX_OPTIMIZER_STATES && !error->status; i++)
        if (after.state[i] != trial.state[i] && !state->arrays[i])
            state->arrays[i] = graft_array_create(
                weights->device,
                &(graft_array_params){.shape = weights->view.shape, .layout = weights->layout},
                error);
}

static void update(graft_optimizer *optimizer, graft_array *weights, graft_update now)
{
    graft_graph *graph = now.gradient->graph;
    weight_state *state = state_of(optimizer, weights);
    if (!state) {
        graph_fail_memory(graph);
        return;
    }
    now.weights = graft_input(graph, weights);
    create_state(optimizer, state, now);
    for (int i = 0; i < GRAFT_MAX_OPTIMIZER_STATES; i++)
        now.state[i] =
            state->arrays[i] ? graft_input(graph, state->arrays[i]) : node_like(now.weights, 0);
    graft_node *moved = optimizer->rule(optimizer->user, &now);
    for (int i = 0; i < GRAFT_MAX_OPTIMIZER_STATES; i++)
        if (state->arrays[i])
            graft_assign(state->arrays[i], now.state[i]);
    if (!moved)
        graph_fail(graph, "the optimizer's rule gave no weights");
    graft_assign(weights, moved);
}

/* What to multiply the gradients by, as in torch.nn.utils.clip_grad_norm_. */
static graft_node *clip_factor(size_t count, graft_node *const *gradients, double largest)
{
    graft_node *total = NULL;
    for (size_t i = 0; i < count; i++) {
        graft_node *sum = node_sum_to(node_squared(gradients[i]), (graft_shape){0});
        total = i ? graft_add(total, sum) : sum;
    }
    graft_node *norm = graft_shift(graft_sqrt(total), 1e-6);
    return graft_minimum(graft_divide(node_like(norm, largest), norm), node_like(norm, 1));
}

static bool check_step(graft_graph *graph, size_t count, graft_array *const *weights,
                       graft_node *const *gradients, const graft_step_params *params)
{
    if (!params || !params->rate || !params->step || !weights)
        return graph_fail(graph, "an optimizer's step needs weights, a rate and a step count");
    if (!(params->clip >= 0))
        return graph_fail(graph, "the norm to clip to must be positive, not %g", params->clip);
    for (size_t i = 0; i < count; i++)
        if (!weights[i] || !gradients[i] ||
            !shape_equal(weights[i]->view.shape, gradients[i]->shape))
            return graph_fail(graph, "weights of shape %s have a gradient of shape %s",
                              shape_phrase(graft_array_shape(weights[i])).chars,
                              shape_phrase(graft_node_shape(gradients[i])).chars);
    return true;
}

void graft_optimizer_step(graft_optimizer *optimizer, size_t count, graft_array *const *weights,
                          graft_node *const *gradients, const graft_step_params *params)
{
    PLAIN_FLOATS;
    graft_graph *graph = count && gradients && gradients[0] ? gradients[0]->graph : NULL;
    if (graph && !optimizer)
        graph_fail(graph, "there is no optimizer");
    if (!graph || !optimizer || !check_step(graph, count, weights, gradients, params))
        return;
    const char *label = graph->label;
    graph->label = "optimizer";
    graft_update now = {
        .rate = graft_schedule_rate(params), .base_rate = params->rate, .step = params->step};
    bool clips = params->clip > 0 && isfinite((float)params->clip);
    graft_node *factor = clips ? clip_factor(count, gradients, params->clip) : NULL;
    for (size_t i = 0; i < count && !graph->error.status; i++) {
        now.gradient = clips ? graft_multiply(gradients[i], factor) : gradients[i];
        if (now.gradient)
            update(optimizer, weights[i], now);
    }
    graph->label = label;
}

void graft_optimizer_minimize(graft_optimizer *optimizer, graft_node *loss, size_t count,
                              graft_array *const *weights, const graft_step_params *params)
{
    PLAIN_FLOATS;
    if (!loss)
        return;
    graft_graph *graph = loss->graph;
    if (!count || !weights) {
        graph_fail(graph, "there are no weights to train");
        return;
    }
    graft_node **sources = ARENA_NEW(&graph->memory, graft_node *, count * 2);
    if (!sources) {
        graph_fail_memory(graph);
        return;
    }
    for (size_t i = 0; i < count; i++)
        sources[i] = graft_input(graph, weights[i]);
    graft_gradients(loss, count, sources, sources + count);
    graft_optimizer_step(optimizer, count, weights, sources + count, params);
}
