/* Losses, schedules and optimizers, as additions to a graph, which also gets any error. */
#ifndef GRAFT_OPTIMIZER_H
#define GRAFT_OPTIMIZER_H

#include <graft/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The mean of a loss such as "mse" or "huber(delta=2)" over a batch, as a scalar. The targets are
 * float32 in the shape of the outputs, or integer classes in that shape less its last axis. The
 * cross-entropies take logits; given a sigmoid, or a softmax along the last axis, they use its
 * input, and the gradient passes it by. */
GRAFT_API graft_node *graft_loss(const char *loss, graft_node *outputs, graft_node *targets);

typedef struct graft_optimizer graft_optimizer;

/* "adam", "sgd(momentum=0.9)": names, arguments and defaults as in PyTorch. */
GRAFT_API graft_optimizer *graft_optimizer_parse(const char *description, graft_error *error);
GRAFT_API void graft_optimizer_free(graft_optimizer *optimizer);

#define GRAFT_MAX_OPTIMIZER_STATES 4

/* One step of one array of weights. */
typedef struct graft_update {
    graft_node *weights, *gradient;
    graft_node *rate, *base_rate; /* after and before the schedule */
    graft_node *step;
    /* In the shape of the weights, and zero at first. Those that a rule replaces are kept. */
    graft_node *state[GRAFT_MAX_OPTIMIZER_STATES];
} graft_update;

/* Returns the new weights. It may be called more than once for an array, and must do the same. */
typedef graft_node *graft_optimizer_rule(void *user, graft_update *update);
/* An optimizer of your own. */
GRAFT_API graft_optimizer *graft_optimizer_create(graft_optimizer_rule *rule, void *user,
                                                  graft_error *error);

typedef struct graft_step_params {
    graft_node *rate;     /* a float32 scalar */
    graft_node *step;     /* an int32 scalar that counts from 0; the caller advances it */
    const char *schedule; /* "step(10)", "cosine(warmup=100)"; default "constant" */
    int64_t epoch_steps;  /* the unit of a schedule's lengths; default 1 */
    int64_t total_steps;  /* how long "linear" and "cosine" last, unless they say */
    double clip;          /* the largest norm of all the gradients together; default no limit */
} graft_step_params;

/* The rate of this step, after the schedule. */
GRAFT_API graft_node *graft_schedule_rate(const graft_step_params *params);

/* Adds the assignments of one step. Weights that are left out stay as they are. The optimizer keeps
 * its state for each array, so several programs can share it. */
GRAFT_API void graft_optimizer_step(graft_optimizer *optimizer, size_t count,
                                    graft_array *const *weights, graft_node *const *gradients,
                                    const graft_step_params *params);
/* The same, with the gradients of the sum of `loss`. */
GRAFT_API void graft_optimizer_minimize(graft_optimizer *optimizer, graft_node *loss, size_t count,
                                        graft_array *const *weights,
                                        const graft_step_params *params);

/* The arrays that the optimizer keeps for these weights, once a step is in a graph: index 0, 1, ...
 * until NULL. `name`, if not NULL, receives one such as "exp_avg". The optimizer owns both. */
GRAFT_API graft_array *graft_optimizer_state(const graft_optimizer *optimizer,
                                             const graft_array *weights, size_t index,
                                             const char **name);

#ifdef __cplusplus
}
#endif

#endif
