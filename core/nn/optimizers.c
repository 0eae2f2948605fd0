/* The optimizers. Each is an expression, which fuses with the command that makes the gradient. */
#include "nn/optimizer.h"

#include <float.h>
#include <math.h>

/* Keeps and returns decay * moment + gain * value. */
static graft_node *moment(graft_update *now, int index, double decay, double gain,
                          graft_node *value)
{
    return now->state[index] =
               graft_add(graft_scale(now->state[index], decay), graft_scale(value, gain));
}

static graft_node *mean_square(graft_update *now, int index, double decay, graft_node *value)
{
    return moment(now, index, decay, 1 - decay, node_squared(value));
}

static graft_node *decayed_gradient(const graft_update *now, double weight_decay)
{
    return weight_decay != 0 ? graft_add(now->gradient, graft_scale(now->weights, weight_decay))
                             : now->gradient;
}

static graft_node *steps_taken(const graft_update *now)
{
    return graft_cast(now->step, GRAFT_FLOAT32);
}

enum { SGD_MOMENTUM, SGD_WEIGHT_DECAY, SGD_NESTEROV, SGD_DAMPENING };

static graft_node *sgd(const call *settings, graft_update *now)
{
    double momentum = call_number(settings, SGD_MOMENTUM);
    double dampening = call_number(settings, SGD_DAMPENING);
    graft_node *direction = decayed_gradient(now, call_number(settings, SGD_WEIGHT_DECAY));
    if (momentum == 0)
        return graft_multiply(direction, now->rate);
    graft_node *push = direction;
    if (dampening != 0) /* the first step is not damped */
        push = graft_select(now->step, graft_scale(direction, 1 - dampening), direction);
    graft_node *velocity = moment(now, 0, momentum, 1, push);
    return graft_multiply(call_whole(settings, SGD_NESTEROV)
                              ? graft_add(direction, graft_scale(velocity, momentum))
                              : velocity,
                          now->rate);
}

static bool check_sgd(const call *settings, graft_error *error)
{
    return !call_whole(settings, SGD_NESTEROV) ||
           (call_number(settings, SGD_MOMENTUM) > 0 && call_number(settings, SGD_DAMPENING) == 0) ||
           FAIL(error, GRAFT_INVALID, "sgd: nesterov needs a momentum, and no dampening");
}

static graft_node *adagrad(const call *settings, graft_update *now)
{
    enum { LR_DECAY, WEIGHT_DECAY, INITIAL_SUM, EPSILON };
    graft_node *gradient = decayed_gradient(now, call_number(settings, WEIGHT_DECAY));
    graft_node *sum = graft_shift(moment(now, 0, 1, 1, node_squared(gradient)),
                                  call_number(settings, INITIAL_SUM));
    graft_node *rate = graft_divide(
        now->rate, graft_shift(graft_scale(steps_taken(now), call_number(settings, LR_DECAY)), 1));
    return graft_divide(graft_multiply(gradient, rate),
                        graft_shift(graft_sqrt(sum), call_number(settings, EPSILON)));
}

static graft_node *adadelta(const call *settings, graft_update *now)
{
    enum { RHO, EPSILON, WEIGHT_DECAY };
    double rho = call_number(settings, RHO);
    double epsilon = call_number(settings, EPSILON);
    graft_node *gradient = decayed_gradient(now, call_number(settings, WEIGHT_DECAY));
    graft_node *ratio = graft_divide(graft_shift(now->state[1], epsilon),
                                     graft_shift(mean_square(now, 0, rho, gradient), epsilon));
    graft_node *delta = graft_multiply(graft_sqrt(ratio), gradient);
    mean_square(now, 1, rho, delta);
    return graft_multiply(delta, now->rate);
}

static graft_node *rmsprop(const call *settings, graft_update *now)
{
    enum { ALPHA, EPSILON, WEIGHT_DECAY, MOMENTUM, CENTERED };
    double alpha = call_number(settings, ALPHA);
    graft_node *gradient = decayed_gradient(now, call_number(settings, WEIGHT_DECAY));
    graft_node *square = mean_square(now, 0, alpha, gradient);
    if (call_whole(settings, CENTERED)) {
        graft_node *mean = moment(now, 2, alpha, 1 - alpha, gradient);
        /* Under a steady gradient, rounding can leave the difference below zero. */
        square = graft_relu(graft_subtract(square, graft_multiply(mean, mean)));
    }
    graft_node *direction =
        graft_divide(gradient, graft_shift(graft_sqrt(square), call_number(settings, EPSILON)));
    if (call_number(settings, MOMENTUM) != 0)
        direction = moment(now, 1, call_number(settings, MOMENTUM), 1, direction);
    return graft_multiply(direction, now->rate);
}

/* 1 - beta^t, without the cancellation that float32 would suffer at small t. */
static graft_node *bias_correction(const graft_update *now, double beta)
{
    graft_node *exponent = graft_scale(graft_shift(steps_taken(now), 1), fmax(log(beta), -100));
    return graft_negate(graft_expm1(exponent));
}

enum { ADAM_BETAS, ADAM_EPSILON, ADAM_WEIGHT_DECAY, ADAM_KEEPS_LARGEST, ADAM_OWN_ARGUMENTS };

/* Both bias corrections move into two scalars, out of the work on each weight. */
typedef struct adam_parts {
    graft_node *mean, *deviation;
    graft_node *rate, *deviation_correction;
} adam_parts;

static adam_parts adam_moments(const call *settings, graft_update *now, double weight_decay)
{
    const double *betas = settings->arguments[ADAM_BETAS];
    graft_node *gradient = decayed_gradient(now, weight_decay);
    graft_node *mean = moment(now, 0, betas[0], 1 - betas[0], gradient);
    graft_node *square = mean_square(now, 1, betas[1], gradient);
    if (call_whole(settings, ADAM_KEEPS_LARGEST))
        square = now->state[2] = graft_maximum(now->state[2], square);
    graft_node *root = graft_sqrt(bias_correction(now, betas[1]));
    graft_node *rate =
        graft_divide(graft_multiply(now->rate, root), bias_correction(now, betas[0]));
    return (adam_parts){mean, graft_sqrt(square), rate, root};
}

static graft_node *adam(const call *settings, graft_update *now)
{
    enum { DECOUPLED = ADAM_OWN_ARGUMENTS };
    double decay = call_number(settings, ADAM_WEIGHT_DECAY);
    bool decoupled = call_whole(settings, DECOUPLED) && decay != 0;
    adam_parts parts = adam_moments(settings, now, decoupled ? 0 : decay);
    graft_node *epsilon =
        graft_scale(parts.deviation_correction, call_number(settings, ADAM_EPSILON));
    graft_node *change =
        graft_divide(graft_multiply(parts.mean, parts.rate), graft_add(parts.deviation, epsilon));
    return decoupled
               ? graft_add(change, graft_multiply(now->weights, graft_scale(now->rate, decay)))
               : change;
}

/* Luo, Xiong, Liu and Sun (2019): Adam, with each weight's rate between two bounds that close in on
 * final_lr. A schedule moves the bounds too. */
static graft_node *adabound(const call *settings, graft_update *now)
{
    enum { FINAL_LR = ADAM_OWN_ARGUMENTS, GAMMA };
    adam_parts parts = adam_moments(settings, now, call_number(settings, ADAM_WEIGHT_DECAY));
    graft_node *base = graft_maximum(now->base_rate, node_like(now->base_rate, (double)FLT_MIN));
    graft_node *final = graft_scale(graft_divide(now->rate, base), call_number(settings, FINAL_LR));
    graft_node *age = graft_scale(graft_shift(steps_taken(now), 1), call_number(settings, GAMMA));
    graft_node *margin = graft_divide(graft_shift(age, 1), age);
    graft_node *rate =
        graft_divide(parts.rate, graft_shift(parts.deviation, call_number(settings, ADAM_EPSILON)));
    rate = graft_maximum(rate, graft_divide(final, margin));
    rate = graft_minimum(rate, graft_multiply(final, margin));
    return graft_multiply(parts.mean, rate);
}

// clang-format off
#define DECAY TAKES_AMOUNT("weight_decay", 0)
#define MOMENTS(weight_decay) {"betas", ARGUMENT_PAIR, 0, 0.9999999, {0.9, 0.999}}, \
    TAKES_AMOUNT("eps", 1e-8), TAKES_AMOUNT("weight_decay", weight_decay)
#define MOMENT_NAMES {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}
#define ADAM(name, weight_decay, amsgrad, decoupled) \
    {{name, {MOMENTS(weight_decay), TAKES_FLAG("amsgrad", amsgrad), \
             TAKES_FLAG("decoupled_weight_decay", decoupled)}}, adam, MOMENT_NAMES}
#define ADABOUND(name, amsbound) \
    {{name, {MOMENTS(0), TAKES_FLAG("amsbound", amsbound), TAKES_AMOUNT("final_lr", 0.1), \
             TAKES_NUMBER("gamma", 1e-12, 1, 1e-3)}}, adabound, MOMENT_NAMES}
// clang-format on

static const optimizer_kind optimizers[] = {
    {{"sgd",
      {TAKES_FRACTION("momentum", 0), DECAY, TAKES_FLAG("nesterov", false),
       TAKES_FRACTION("dampening", 0)}},
     sgd,
     {"momentum_buffer"},
     check_sgd},
    {{"adagrad",
      {TAKES_AMOUNT("lr_decay", 0), DECAY, TAKES_AMOUNT("initial_accumulator_value", 0),
       TAKES_AMOUNT("eps", 1e-10)}},
     adagrad,
     {"sum"}},
    {{"adadelta", {TAKES_FRACTION("rho", 0.9), TAKES_AMOUNT("eps", 1e-6), DECAY}},
     adadelta,
     {"square_avg", "acc_delta"}},
    {{"rmsprop",
      {TAKES_FRACTION("alpha", 0.99), TAKES_AMOUNT("eps", 1e-8), DECAY,
       TAKES_FRACTION("momentum", 0), TAKES_FLAG("centered", false)}},
     rmsprop,
     {"square_avg", "momentum_buffer", "grad_avg"}},
    ADAM("adam", 0, false, false),
    ADAM("adamw", 0.01, false, true),
    ADAM("amsgrad", 0, true, false),
    ADABOUND("adabound", false),
    ADABOUND("amsbound", true),
};

const call_table optimizer_table = CALL_TABLE("optimizer", optimizers);
