/* The schedules. A rate is computed in the graph from the step count, so the host never sets it. */
#include "nn/optimizer.h"

#include <math.h>

/* Every schedule's last argument is its warm-up. */
typedef struct schedule_kind {
    signature signature;
    graft_node *(*rate)(const call *settings, const graft_step_params *now);
} schedule_kind;

static int warm_up_steps(const call *settings)
{
    int last = MOST_ARGUMENTS - 1;
    while (!settings->kind->arguments[last].name)
        last--;
    return call_whole(settings, last);
}

static double steps_in(double epochs, const graft_step_params *now)
{
    return fmin(fmax(round(epochs * (double)max64(now->epoch_steps, 1)), 1), 1 << 30);
}

static graft_node *at_most_one(graft_node *x)
{
    return graft_minimum(x, node_like(x, 1));
}

/* There is no integer division, so a float's quotient is corrected by its remainder. */
static graft_node *quotient(graft_node *count, double divisor)
{
    graft_node *guess =
        graft_cast(graft_scale(graft_cast(count, GRAFT_FLOAT32), 1 / divisor), GRAFT_INT32);
    graft_node *rest = graft_subtract(count, graft_scale(guess, divisor));
    return graft_add(graft_subtract(guess, graft_less(rest, node_like(rest, 0))),
                     graft_less(node_like(rest, divisor - 1), rest));
}

/* From 1 at the end of the warm-up to 0 after `epochs`, or after the whole run if that is 0. */
static graft_node *share_left(const call *settings, double epochs, const graft_step_params *now)
{
    if (epochs == 0 && now->total_steps < 1)
        return graph_fail(now->step->graph, "the schedule %s needs \"epochs\", or the run's length",
                          settings->text);
    double end = epochs != 0 ? steps_in(epochs, now) : fmin((double)now->total_steps, INT32_MAX);
    double warm_up = warm_up_steps(settings);
    end = fmax(end, warm_up + 1);
    graft_node *left =
        graft_cast(graft_subtract(node_like(now->step, end), now->step), GRAFT_FLOAT32);
    return at_most_one(graft_scale(graft_relu(left), 1 / (end - warm_up)));
}

static graft_node *constant(const call *settings, const graft_step_params *now)
{
    return now->rate;
}

static graft_node *stepped(const call *settings, const graft_step_params *now)
{
    enum { STEP_SIZE, GAMMA };
    graft_node *drops = graft_cast(
        quotient(now->step, steps_in(call_number(settings, STEP_SIZE), now)), GRAFT_FLOAT32);
    return graft_multiply(now->rate,
                          graft_exp(graft_scale(drops, log(call_number(settings, GAMMA)))));
}

static graft_node *linear(const call *settings, const graft_step_params *now)
{
    enum { END_FACTOR, EPOCHS };
    double end = call_number(settings, END_FACTOR);
    graft_node *left = share_left(settings, call_number(settings, EPOCHS), now);
    return graft_multiply(now->rate, graft_shift(graft_scale(left, 1 - end), end));
}

/* A squared sine keeps the small rates at the end accurate, where 1 + cos would cancel. */
static graft_node *cosine(const call *settings, const graft_step_params *now)
{
    enum { LOWEST, EPOCHS };
    double lowest = call_number(settings, LOWEST);
    graft_node *left = share_left(settings, call_number(settings, EPOCHS), now);
    graft_node *sine = graft_sin(graft_scale(left, M_PI / 2));
    return graft_shift(graft_multiply(graft_shift(now->rate, -lowest), graft_multiply(sine, sine)),
                       lowest);
}

#define WARM_UP TAKES_WHOLE("warmup", 0, 1 << 30, 0)

static const schedule_kind schedules[] = {
    {{"constant", {WARM_UP}}, constant},
    {{"step",
      {TAKES_NUMBER("step_size", 1e-9, 1e9, REQUIRED), TAKES_NUMBER("gamma", 1e-9, 1, 0.1),
       WARM_UP}},
     stepped},
    {{"linear", {TAKES_FRACTION("end_factor", 0), TAKES_AMOUNT("epochs", 0), WARM_UP}}, linear},
    {{"cosine", {TAKES_AMOUNT("eta_min", 0), TAKES_AMOUNT("epochs", 0), WARM_UP}}, cosine},
};

const call_table schedule_table = CALL_TABLE("schedule", schedules);

bool schedule_check(const char *schedule, graft_error *error)
{
    return !schedule || call_check(&schedule_table, schedule, error);
}

graft_node *graft_schedule_rate(const graft_step_params *params)
{
    PLAIN_FLOATS;
    if (!params || !params->rate || !params->step || params->step->graph->error.status)
        return NULL;
    graft_graph *graph = params->step->graph;
    if (params->step->type != GRAFT_INT32)
        return graph_fail(graph, "the step count must be int32, not %s",
                          type_name(params->step->type));
    if (!params->schedule)
        return params->rate;
    const call *settings =
        call_parse(&graph->memory, &schedule_table, params->schedule, &graph->error);
    if (!settings)
        return NULL;
    graft_node *rate = ((const schedule_kind *)settings->kind)->rate(settings, params);
    if (!warm_up_steps(settings))
        return rate;
    graft_node *begun = graft_shift(graft_cast(params->step, GRAFT_FLOAT32), 1);
    return graft_multiply(rate, at_most_one(graft_scale(begun, 1.0 / warm_up_steps(settings))));
}
