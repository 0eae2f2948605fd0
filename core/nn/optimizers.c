/* The optimizers. Each is an expression, which fuses with the command that makes the gradient. */
#include "graph/node.h"
#include "nn/call.h"
#include "plugin/device.h"

#include <graft/optimizer.h>

#include <math.h>
#include <stdlib.h>

enum { MOST_MOMENTS = 2 };

typedef struct weight_state {
    graft_array *weights;
    graft_array *moments[MOST_MOMENTS];
    struct weight_state *next;
} weight_state;

struct graft_optimizer {
    arena memory;
    const call *settings;
    weight_state *states;
};

typedef struct update {
    const double (*arguments)[2];
    weight_state *state;
    graft_node *weights, *gradient, *rate, *step;
} update;

typedef struct optimizer_kind {
    signature signature;
    graft_node *(*change)(const update *now); /* what to subtract from the weights */
} optimizer_kind;

/* Keeps and returns decay * moment + gain * value. A moment starts at zero. */
static graft_node *moment(const update *now, int index, double decay, double gain,
                          graft_node *value)
{
    graft_graph *graph = now->gradient->graph;
    const graft_array *weights = now->state->weights;
    graft_array **array = &now->state->moments[index];
    if (!*array && !graph->error.status)
        *array = graft_array_create(
            weights->device,
            &(graft_array_params){.shape = weights->view.shape, .layout = weights->layout},
            &graph->error);
    graft_node *fresh =
        graft_add(graft_scale(graft_input(graph, *array), decay), graft_scale(value, gain));
    graft_assign(*array, fresh);
    return fresh;
}

static graft_node *decayed_gradient(const update *now, double weight_decay)
{
    return weight_decay != 0 ? graft_add(now->gradient, graft_scale(now->weights, weight_decay))
                             : now->gradient;
}

static graft_node *sgd(const update *now)
{
    enum { MOMENTUM, WEIGHT_DECAY, NESTEROV };
    double momentum = now->arguments[MOMENTUM][0];
    graft_node *direction = decayed_gradient(now, now->arguments[WEIGHT_DECAY][0]);
    if (momentum != 0) {
        graft_node *velocity = moment(now, 0, momentum, 1, direction);
        direction = now->arguments[NESTEROV][0] != 0
                        ? graft_add(direction, graft_scale(velocity, momentum))
                        : velocity;
    }
    return graft_multiply(direction, now->rate);
}

/* 1 - beta^t, without the cancellation that float32 would suffer at small t. */
static graft_node *bias_correction(const update *now, double beta)
{
    graft_node *steps = graft_shift(graft_cast(now->step, GRAFT_FLOAT32), 1);
    return graft_scale(
        graft_apply(GRAFT_OP_EXPM1, graft_scale(steps, fmax(log(beta), -100)), NULL, NULL), -1);
}

static graft_node *adam(const update *now)
{
    enum { BETAS, EPSILON, WEIGHT_DECAY };
    const double *betas = now->arguments[BETAS];
    graft_node *gradient = decayed_gradient(now, now->arguments[WEIGHT_DECAY][0]);
    graft_node *mean = moment(now, 0, betas[0], 1 - betas[0], gradient);
    graft_node *square = moment(now, 1, betas[1], 1 - betas[1], graft_multiply(gradient, gradient));
    /* Both corrections move into the two scalars, out of the work on each weight. */
    graft_node *root = graft_sqrt(bias_correction(now, betas[1]));
    graft_node *rate =
        graft_divide(graft_multiply(now->rate, root), bias_correction(now, betas[0]));
    graft_node *epsilon = graft_scale(root, now->arguments[EPSILON][0]);
    return graft_divide(graft_multiply(mean, rate), graft_add(graft_sqrt(square), epsilon));
}

#define WEIGHT_DECAY                                                                               \
    {                                                                                              \
        "weight_decay", ARGUMENT_NUMBER, 0, 1e6,                                                   \
        {                                                                                          \
            0                                                                                      \
        }                                                                                          \
    }

static const optimizer_kind optimizers[] = {
    {{"sgd",
      {{"momentum", ARGUMENT_NUMBER, 0, 1, {0}},
       WEIGHT_DECAY,
       {"nesterov", ARGUMENT_FLAG, 0, 1, {0}}}},
     sgd},
    {{"adam",
      {{"betas", ARGUMENT_PAIR, 0, 0.9999999, {0.9, 0.999}},
       {"eps", ARGUMENT_NUMBER, 0, 1e6, {1e-8}},
       WEIGHT_DECAY}},
     adam},
};

graft_optimizer *graft_optimizer_parse(const char *description, graft_error *error)
{
    static const call_table table = {"optimizer", optimizers, LENGTH(optimizers),
                                     sizeof optimizers[0]};
    graft_optimizer *optimizer = allocate(1, sizeof *optimizer, error);
    if (!optimizer)
        return NULL;
    optimizer->settings = calls_parse(&optimizer->memory, &table, description, error);
    if (optimizer->settings && !optimizer->settings->next)
        return optimizer;
    if (optimizer->settings)
        error_set(error, GRAFT_INVALID, "\"%s\" names more than one optimizer", description);
    graft_optimizer_free(optimizer);
    return NULL;
}

void graft_optimizer_free(graft_optimizer *optimizer)
{
    if (!optimizer)
        return;
    for (weight_state *state = optimizer->states; state; state = state->next) {
        graft_array_free(state->weights);
        for (int i = 0; i < MOST_MOMENTS; i++)
            graft_array_free(state->moments[i]);
    }
    arena_free(&optimizer->memory);
    free(optimizer);
}

static weight_state *state_of(graft_optimizer *optimizer, graft_array *weights)
{
    for (weight_state *state = optimizer->states; state; state = state->next)
        if (state->weights == weights)
            return state;
    weight_state *state = ARENA_NEW(&optimizer->memory, weight_state, 1);
    if (state) {
        *state = (weight_state){.weights = array_retain(weights), .next = optimizer->states};
        optimizer->states = state;
    }
    return state;
}

void graft_optimizer_update(graft_optimizer *optimizer, graft_array *weights, graft_node *gradient,
                            graft_node *rate, graft_node *step)
{
    if (!gradient)
        return;
    graft_graph *graph = gradient->graph;
    if (!optimizer || !weights || !rate || !step ||
        !shape_equal(weights->view.shape, gradient->shape)) {
        graph_fail(
            graph,
            "an update needs an optimizer, a rate, a step, and weights of the gradient's shape");
        return;
    }
    update now = {optimizer->settings->arguments,
                  state_of(optimizer, weights),
                  graft_input(graph, weights),
                  gradient,
                  rate,
                  step};
    if (now.state)
        graft_assign(
            weights,
            graft_subtract(now.weights,
                           ((const optimizer_kind *)optimizer->settings->kind)->change(&now)));
    else
        graph_fail_memory(graph);
}
