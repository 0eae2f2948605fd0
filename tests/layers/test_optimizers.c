/* Optimizers, schedules and initialisers against their formulas in double precision. */
#include "modules.h"

#include <math.h>

enum { STEPS = 30, COUNT = 12 };
static const double RATE = 0.01;

/* One weight and its state, at step t from 1, under the gradient g. */
typedef struct weight {
    double w, m, v, extra, g, t;
} weight;

static double sgd(weight *at)
{
    double g = at->g + 0.1 * at->w;
    return at->m = at->t == 1 ? g : 0.9 * at->m + 0.7 * g;
}

static double nesterov(weight *at)
{
    at->m = 0.8 * at->m + at->g;
    return at->g + 0.8 * at->m;
}

static double adagrad(weight *at)
{
    at->v += at->g * at->g;
    return at->g / (1 + 0.1 * (at->t - 1)) / (sqrt(at->v + 1e-4) + 1e-10);
}

static double adadelta(weight *at)
{
    at->v = 0.9 * at->v + 0.1 * at->g * at->g;
    double delta = sqrt(at->extra + 0.01) / sqrt(at->v + 0.01) * at->g;
    at->extra = 0.9 * at->extra + 0.1 * delta * delta;
    return delta;
}

static double rmsprop(weight *at)
{
    at->v = 0.99 * at->v + 0.01 * at->g * at->g;
    at->extra = 0.99 * at->extra + 0.01 * at->g;
    return at->m = 0.5 * at->m + at->g / (sqrt(at->v - at->extra * at->extra) + 1e-8);
}

/* Adam's own rate for this weight, over RATE. */
static double adaptive(weight *at, bool largest, bool corrects_epsilon)
{
    at->m = 0.9 * at->m + 0.1 * at->g;
    at->v = 0.7 * at->v + 0.3 * at->g * at->g;
    at->extra = largest ? fmax(at->extra, at->v) : at->v;
    double root = sqrt(1 - pow(0.7, at->t));
    return root / (1 - pow(0.9, at->t)) / (sqrt(at->extra) + 1e-8 * (corrects_epsilon ? root : 1));
}

static double adam(weight *at)
{
    at->g += 0.1 * at->w;
    double rate = adaptive(at, false, true);
    return rate * at->m;
}

static double adamw(weight *at)
{
    double rate = adaptive(at, false, true);
    return rate * at->m + 0.01 * at->w;
}

static double amsgrad(weight *at)
{
    double rate = adaptive(at, true, true);
    return rate * at->m;
}

static double bounded(weight *at, bool largest)
{
    double rate = RATE * adaptive(at, largest, false);
    double lower = 0.1 - 0.1 / (0.05 * at->t + 1), upper = 0.1 + 0.1 / (0.05 * at->t);
    return fmin(fmax(rate, lower), upper) * at->m / RATE;
}

static double adabound(weight *at)
{
    return bounded(at, false);
}

static double amsbound(weight *at)
{
    return bounded(at, true);
}

static graft_module *vector_module(graft_device *device, graft_module_params params)
{
    params.layers = params.layers ? params.layers : "scale";
    params.input = GRAFT_SHAPE(COUNT);
    params.lr = RATE;
    return make_module(device, params);
}

static void step_down(graft_module *module, const char *name, const float *gradient)
{
    write_floats(graft_module_gradient(module, name, &last_error), gradient);
    assert_done(graft_module_step(module, &last_error));
}

static void optimizers_follow_their_formulas(void **state)
{
    static const struct {
        const char *text;
        double (*direction)(weight *at);
    } cases[] = {
        {"sgd(momentum=0.9, dampening=0.3, weight_decay=0.1)", sgd},
        {"sgd(momentum=0.8, nesterov=True)", nesterov},
        {"adagrad(lr_decay=0.1, initial_accumulator_value=1e-4)", adagrad},
        {"adadelta(eps=0.01)", adadelta},
        {"rmsprop(momentum=0.5, centered=yes)", rmsprop},
        {"adam(betas=(0.9, 0.7), weight_decay=0.1)", adam},
        {"adamw(betas=(0.9, 0.7))", adamw},
        {"amsgrad(betas=(0.9, 0.7))", amsgrad},
        {"adabound(betas=(0.9, 0.7), gamma=0.05)", adabound},
        {"amsbound(betas=(0.9, 0.7), gamma=0.05)", amsbound},
    };
    graft_device *device = open_device("cpu", NULL);
    for (size_t which = 0; which < LENGTH(cases); which++) {
        graft_module *module =
            vector_module(device, (graft_module_params){.optimizer = cases[which].text});
        weight exact[COUNT];
        for (int t = 1; t <= STEPS; t++) {
            float *gradient = random_floats(COUNT);
            for (int i = 0; i < COUNT; i++) {
                gradient[i] *= powf(0.3f, (float)i - 1);
                exact[i] = t == 1 ? (weight){.w = 1} : exact[i];
                exact[i].g = (double)gradient[i];
                exact[i].t = t;
                double direction = cases[which].direction(&exact[i]);
                exact[i].w -= RATE * direction;
            }
            step_down(module, "0.weight", gradient);
        }
        assert_done(graft_module_set_rate(module, 0, &last_error));
        step_down(module, "0.weight", random_floats(COUNT));
        const float *weights = weights_named(module, "0.weight").values;
        for (int i = 0; i < COUNT; i++)
            require(fabs((double)weights[i] - exact[i].w) < 1e-6, "%s: weight %d is %.9g, not %.9g",
                    cases[which].text, i, (double)weights[i], exact[i].w);
        graft_module_free(module);
    }
    graft_device_free(device);
}

static void clipping_scales_all_gradients_by_their_joint_norm(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    for (int clips = 0; clips < 2; clips++) {
        graft_module *module =
            vector_module(device, (graft_module_params){"bias bias", .optimizer = "sgd",
                                                        .clip = clips ? 1.25 : 5.5});
        write_floats(graft_module_gradient(module, "0.bias", &last_error), (float[COUNT]){3});
        step_down(module, "1.bias", (float[COUNT]){0, -4});
        assert_near(weights_named(module, "0.bias").values[0], -RATE * (clips ? 0.75 : 3), 1e-8);
        assert_near(weights_named(module, "1.bias").values[1], RATE * (clips ? 1 : 4), 1e-8);
        graft_module_free(module);
    }
    graft_device_free(device);
}

/* The rates of 60 steps from `first`, in a run of 50 steps and epochs of `epoch_steps`. */
static float *rates(const char *schedule, int64_t epoch_steps, double first)
{
    graft_device *device = open_device("cpu", NULL);
    graft_graph *graph = graft_graph_create(NULL);
    graft_step_params params = {graft_constant(graph, GRAFT_FLOAT32, 2),
                                graft_shift(graft_range(graph, GRAFT_SHAPE(60)), first), schedule,
                                epoch_steps, 50};
    float *values = evaluate(device, graph, graft_schedule_rate(&params));
    graft_graph_free(graph);
    graft_device_free(device);
    return values;
}

static void schedules_follow_their_formulas(void **state)
{
    const float *warm = rates("constant(warmup=8)", 7, 0), *step = rates("step(2, 0.5, 8)", 7, 0);
    const float *linear = rates("linear(0.25, epochs=4)", 7, 0);
    const float *cosine = rates("cosine(eta_min=0.1, warmup=8)", 7, 0);
    /* Past 2^24, where float32 cannot count the steps. */
    const float *late = rates("step(1, gamma=0.5)", 100000007, 300000021 - 30);
    for (int t = 0; t < 60; t++) {
        double rise = fmin((t + 1) / 8.0, 1), done = fmin(fmax(t - 8, 0) / 42, 1);
        assert_near(warm[t], 2 * rise, 1e-6);
        assert_near(step[t], 2 * rise * pow(0.5, floor(t / 14.0)), 1e-6);
        assert_near(linear[t], 2 * (1 - 0.75 * fmin(t / 28.0, 1)), 1e-6);
        assert_near(cosine[t], rise * (0.1 + 1.9 * (1 + cos(M_PI * done)) / 2), 1e-6);
        assert_near(late[t], t < 30 ? 0.5 : 0.25, 1e-6);
    }
}

static floats starting(const char *device_name, const char *layers, const char *initializer,
                       const char *name)
{
    graft_device *device = open_device(device_name, NULL);
    graft_module *module =
        make_module(device, (graft_module_params){layers, GRAFT_SHAPE(50), initializer, 7});
    floats values = weights_named(module, name);
    graft_module_free(module);
    graft_device_free(device);
    return values;
}

static void initialisers_have_their_moments(void **state)
{
    /* The kurtosis tells uniform, 1.8, from normal, 3. */
    static const struct {
        const char *layers, *initializer, *name;
        double mean, variance, kurtosis;
    } cases[] = {
        {"dense(750)", NULL, "0.weight", 0, 1 / 150.0, 1.8},
        {"dense(750)", "he", "0.weight", 0, 2 / 50.0, 1.8},
        {"dense(750)", "he(normal, slope=1, mode=fan_out)", "0.weight", 0, 1 / 750.0, 3},
        {"dense(750)", "xavier(gain=2)", "0.weight", 0, 8 / 800.0, 1.8},
        {"dense(750)", "xavier", "0.bias", 0, 0},
        {"dense(750)", "uniform(1, 4)", "0.weight", 2.5, 0.75, 1.8},
        {"dense(750)", "normal(-1, 0.5)", "0.weight", -1, 0.25, 3},
        {"dense(750)", "constant(0.5)", "0.bias", 0.5, 0},
        {"layer_norm", "constant(0.5)", "0.weight", 1, 0},
        {"embedding(375, 101)", NULL, "0.weight", 0, 1, 3},
        {"masked_dense(750, 0.25)", "he", "0.mask", 0.25, 0.1875, 7 / 3.0},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        floats drawn = starting("cpu", cases[i].layers, cases[i].initializer, cases[i].name);
        double moments[5] = {0};
        for (int64_t j = 0; j < count_of(drawn); j++)
            for (int power = 1; power < 5; power++)
                moments[power] +=
                    pow((double)drawn.values[j] - cases[i].mean, power) / (double)count_of(drawn);
        double variance = cases[i].variance;
        assert_near(moments[1], 0, 0.02 * sqrt(variance));
        assert_near(moments[2], variance, 0.03 * variance);
        assert_near(moments[4], cases[i].kurtosis * variance * variance, 0.2 * variance * variance);
    }
}

static void starting_weights_are_the_same_bits_on_every_backend(void **state)
{
    static const char *const devices[] = {"cpu", "vulkan", "opencl"};
    floats wanted = starting("reference", "dense(9, bias=no)", "uniform(-0.3, 0.7)", "0.weight");
    for (size_t i = 0; i < LENGTH(devices); i++)
        assert_memory_equal(
            starting(devices[i], "dense(9, bias=no)", "uniform(-0.3, 0.7)", "0.weight").values,
            wanted.values, (size_t)count_of(wanted) * sizeof(float));
}

static void bad_settings_are_refused(void **state)
{
    static const struct {
        graft_module_params params;
        const char *message;
    } cases[] = {
        {{.optimizer = "sgd(nesterov=yes)"}, "nesterov needs a momentum"},
        {{.optimizer = "adam sgd"}, "more than one optimizer"},
        {{.optimizer = "rmsprop(alpha=2)"}, "\"alpha\" must be a number from 0 to 1, not 2"},
        {{.optimizer = "adagard"}, "did you mean \"adagrad\""},
        {{.schedule = "step"}, "\"step_size\" is missing"},
        {{.schedule = "cosine(warmup=0.5)"}, "\"warmup\" must be a whole number"},
        {{.schedule = "cosine"}, "needs \"epochs\", or the run's length"},
        {{.initializer = "he(gaussian)"}, "choose from uniform, normal"},
        {{.lr = -1}, "the learning rate cannot be -1"},
        {{.clip = -1}, "the norm to clip to must be positive"},
    };
    graft_device *device = open_device("reference", NULL);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        graft_module_params params = cases[i].params;
        params.layers = "bias";
        params.input = GRAFT_SHAPE(2);
        graft_module *module = graft_module_create(device, &params, &last_error);
        assert_refused(module && graft_module_step(module, &last_error), cases[i].message);
        graft_module_free(module);
    }
    graft_device_free(device);
}

RUN_TESTS(TEST(optimizers_follow_their_formulas),
          TEST(clipping_scales_all_gradients_by_their_joint_norm),
          TEST(schedules_follow_their_formulas), TEST(initialisers_have_their_moments),
          TEST(starting_weights_are_the_same_bits_on_every_backend), TEST(bad_settings_are_refused))
