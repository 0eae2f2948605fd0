/* Every gradient rule against central differences, on the reference plugin. */
#include "support.h"

#include <math.h>

enum { SIZE = 24 };
static const float STEP = 1.0f / 256;

static graft_node *shaped(graft_node *x, int64_t a, int64_t b, int64_t c, int64_t d)
{
    return graft_reshape(x, GRAFT_SHAPE(a, b, c, d));
}

static graft_node *gradient_of(graft_node *y, graft_node *x)
{
    graft_node *gradient;
    graft_gradients(y, 1, &x, &gradient);
    return gradient;
}

static graft_node *second_order_conv(graft_node *a, graft_node *b, bool of_filters)
{
    graft_node *x = shaped(a, 2, 2, 3, 2);
    graft_node *filters = shaped(b, 3, 2, 2, 2);
    return gradient_of(graft_tanh(graft_conv(x, filters, &(graft_window_params){.pad = {1, 0}})),
                       of_filters ? filters : x);
}

static void recurrent_step(void *weights, graft_node *const *states, graft_node *const *items,
                           graft_node **next)
{
    graft_node *scaled = graft_multiply(states[1], graft_slice(weights, 0, 0, 1, 1));
    next[0] = graft_tanh(graft_add(graft_matmul(states[0], weights), graft_add(items[0], scaled)));
    next[1] = graft_multiply(states[0], items[0]);
}

static void reshaping_step(void *weights, graft_node *const *states, graft_node *const *items,
                           graft_node **next)
{
    recurrent_step(weights, states, items, next);
    next[0] = graft_reshape(graft_sin(graft_reshape(next[0], GRAFT_SHAPE(6))), GRAFT_SHAPE(2, 3));
}

static graft_node *recurrence(graft_node *a, graft_node *b, bool reverse)
{
    graft_node *initial[2];
    graft_node *weights = graft_slice(graft_slice(b, 0, 0, 3, 1), 1, 0, 3, 1);
    graft_split(graft_slice(b, 1, 3, 6, 1), 0, 2, NULL, initial);
    graft_node *items = graft_reshape(a, GRAFT_SHAPE(4, 2, 3));
    graft_node *last[2];
    graft_node *history[2];
    graft_scan(&(graft_scan_params){2, 1, initial, &items, 0, reverse,
                                    reverse ? reshaping_step : recurrent_step, weights},
               last, history);
    return graft_add(history[0], last[1]);
}

static graft_node *sum_of(graft_node *x, size_t count,
                          graft_node *(*const *functions)(graft_node *))
{
    graft_node *sum = functions[0](x);
    for (size_t i = 1; i < count; i++)
        sum = graft_add(sum, graft_scale(functions[i](x), 1 / (1 + (double)i)));
    return sum;
}

static graft_node *(*const functions[])(graft_node *) = {
    graft_abs,  graft_log1p, graft_erf,  graft_sin,  graft_cos,   graft_tan,  graft_asin,
    graft_acos, graft_atan,  graft_sinh, graft_cosh, graft_asinh, graft_atanh};

/* Formulas of two 4 x 6 arrays; NULL after the last. */
static graft_node *formula(int which, graft_graph *graph, graft_node *a, graft_node *b)
{
    switch (which) {
    case 0: return graft_subtract(graft_multiply(a, b), graft_add(a, graft_slice(b, 0, 1, 2, 1)));
    case 1: return graft_divide(a, graft_shift(b, 3));
    case 2:
        return graft_add(graft_apply(GRAFT_OP_MAXIMUM, a, b, NULL),
                         graft_scale(graft_apply(GRAFT_OP_MINIMUM, a, b, NULL), 3));
    case 3:
        return graft_select(graft_less(a, b), graft_exp(a),
                            graft_apply(GRAFT_OP_EXPM1, b, NULL, NULL));
    case 4: return graft_multiply(graft_log(graft_shift(a, 2)), graft_sqrt(graft_shift(b, 2)));
    case 5: return graft_add(graft_multiply(graft_tanh(a), graft_sigmoid(b)), graft_relu(b));
    case 6: return graft_multiply(graft_reshape(graft_transpose(a, 0, 1), GRAFT_SHAPE(4, 6)), b);
    case 7: return graft_multiply(graft_slice(a, 1, 1, 6, 2), graft_slice(b, 1, 0, 3, 1));
    case 8:
        return graft_gather(graft_multiply(a, b), 1,
                            graft_shift(graft_range(graph, GRAFT_SHAPE(4, 2)), -1));
    case 9:
        return graft_add(graft_reduce(a, GRAFT_REDUCE_MAX, 2),
                         graft_reduce(b, GRAFT_REDUCE_MIN, 1));
    case 10: return graft_multiply(graft_softmax(a, 1), graft_mean(b, 1));
    case 11: return graft_matmul(a, graft_transpose(b, 0, 1));
    case 12: return graft_matmul(shaped(a, 2, 1, 3, 4), shaped(b, 1, 3, 4, 2));
    case 13:
        return graft_conv(shaped(a, 1, 2, 4, 3), shaped(b, 6, 1, 2, 2),
                          &(graft_window_params){
                              .stride = {2, 1}, .pad = {1, 1}, .dilation = {1, 2}, .groups = 2});
    case 14:
        return graft_max_pool(
            shaped(graft_add(a, graft_scale(b, 0.001)), 1, 2, 4, 3),
            &(graft_window_params){.size = {3, 2}, .stride = {2, 1}, .pad = {1, 0}, .ceil = true});
    case 15: return second_order_conv(a, b, false);
    case 16: return second_order_conv(a, b, true);
    case 17:
        return graft_add(sum_of(graft_scale(a, 0.7), LENGTH(functions), functions),
                         graft_acosh(graft_shift(b, 2.5)));
    case 18:
        return graft_add(graft_pow(graft_shift(a, 2), b),
                         graft_pow(a, graft_constant(graph, GRAFT_FLOAT32, 3)));
    case 19:
        return graft_concat(5, (graft_node *[]){a, graft_pad(b, 1, 2, 1, 7), b, a, graft_exp(a)},
                            1);
    case 20:
        return graft_deconv(
            shaped(a, 1, 4, 2, 3), shaped(b, 4, 1, 3, 2),
            &(graft_window_params){
                .stride = {2, 1}, .pad = {1, 0}, .groups = 2, .output_pad = {1, 0}});
    case 21:
        return graft_avg_pool(
            graft_permute(shaped(graft_multiply(a, b), 3, 1, 2, 4), (int[]){1, 2, 3, 0}),
            &(graft_window_params){{3, 2}, {2, 2}, {1, 0}, .ceil = true});
    case 22:
    case 23:
        return graft_gather(graft_pad(graft_multiply(a, b), 0, 0, which == 22 ? 0 : 300, 0), 0,
                            graft_apply(GRAFT_OP_AND, graft_range(graph, GRAFT_SHAPE(11, 1)),
                                        graft_constant(graph, GRAFT_INT32, 2), NULL));
    case 24: return recurrence(a, b, false);
    case 25: return recurrence(a, b, true);
    case 26: return graft_scale(gradient_of(recurrence(a, b, false), b), 0.25);
    default: return NULL;
    }
}

/* The formula's weighted sum, or its gradient by a and then b. */
static float *run_formula(graft_device *device, int which, const float *values,
                          const float *weights, bool differentiate)
{
    graft_graph *graph = graft_graph_create(NULL);
    graft_array *arrays[] = {float_array(device, GRAFT_SHAPE(8, 6), values), NULL};
    graft_node *both = graft_input(graph, arrays[0]);
    graft_node *y =
        formula(which, graph, graft_slice(both, 0, 0, 4, 1), graft_slice(both, 0, 4, 8, 1));
    assert_done(graft_graph_check(graph, &last_error));
    graft_shape shape = graft_node_shape(y);
    arrays[1] = float_array(device, shape, weights);
    graft_node *sum = graft_reduce(graft_multiply(y, graft_input(graph, arrays[1])),
                                   GRAFT_REDUCE_SUM, (1u << shape.rank) - 1);
    float *result =
        y ? evaluate(device, graph, differentiate ? gradient_of(sum, both) : sum) : NULL;
    graft_array_free(arrays[0]);
    graft_array_free(arrays[1]);
    graft_graph_free(graph);
    return result;
}

static void every_operation_matches_its_differences(void **state)
{
    graft_device *device = open_device("reference", NULL);
    /* All differ from each other and from 0 by more than a step, so no kink is crossed. */
    float values[2 * SIZE];
    for (int i = 0; i < 2 * SIZE; i++)
        values[i] = ((float)(i * 29 % (2 * SIZE)) - 23.5f) / SIZE;
    const float *weights = random_floats(200);
    int which = 0;
    for (const float *gradient; (gradient = run_formula(device, which, values, weights, true));
         which++) {
        for (int i = 0; i < 2 * SIZE; i++) {
            const float middle = values[i];
            double sides[2];
            for (int side = 0; side < 2; side++) {
                values[i] = middle + (side ? STEP : -STEP);
                sides[side] = (double)*run_formula(device, which, values, weights, false);
            }
            values[i] = middle;
            double slope = (sides[1] - sides[0]) / (2 * (double)STEP);
            require(fabs(slope - (double)gradient[i]) < 5e-4,
                    "formula %d, element %d: %g, but the slope is %g", which, i,
                    (double)gradient[i], slope);
        }
    }
    assert_int_equal(which, 27);
    graft_device_free(device);
}

/* The composed functions against libm, over their whole range. */
static void functions_match_libm(void **state)
{
    static const struct {
        graft_node *(*graph)(graft_node *);
        double (*host)(double);
    } pairs[] = {{graft_abs, fabs},    {graft_ceil, ceil},  {graft_round, rint},
                 {graft_tan, tan},     {graft_asin, asin},  {graft_acos, acos},
                 {graft_sinh, sinh},   {graft_cosh, cosh},  {graft_asinh, asinh},
                 {graft_acosh, acosh}, {graft_atanh, atanh}};
    static const float sizes[] = {0, 1e-20f, 1e-4f, 0.3f, 0.5f,  0.99999f, 1,     1.00001f,
                                  2, 2.5f,   3,     7.5f, 89.2f, 20000,    1e25f, INFINITY};
    enum { COUNT = 2 * LENGTH(sizes) };
    float values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = i % 2 ? -sizes[i / 2] : sizes[i / 2];
    graft_device *device = open_device("cpu", NULL);
    graft_graph *graph = graft_graph_create(NULL);
    graft_array *array = float_array(device, GRAFT_SHAPE(COUNT), values);
    graft_node *x = graft_input(graph, array);
    for (size_t f = 0; f < LENGTH(pairs) + 3; f++) {
        static const double exponents[] = {17, -0.25, 19};
        const size_t functions_count = LENGTH(pairs);
        const bool power = f >= functions_count;
        const double exponent = power ? exponents[f - functions_count] : 0;
        const float *results =
            evaluate(device, graph,
                     power ? graft_pow(x, graft_constant(graph, GRAFT_FLOAT32, exponent))
                           : pairs[f].graph(x));
        for (int i = 0; i < COUNT - 2 * power; i++) {
            double wanted = (double)(float)(power ? pow((double)values[i], exponent)
                                                  : pairs[f].host((double)values[i]));
            double got = (double)results[i];
            double room = 6e-7 + (power ? 2e-7 * fabs(log(fabs(wanted))) : 0);
            require(got == wanted || (isnan(got) && isnan(wanted)) ||
                        (isfinite(room * wanted) && fabs(got - wanted) <= room * fabs(wanted)),
                    "function %zu of %g is %.9g, not %.9g", f, (double)values[i], got, wanted);
        }
    }
    graft_array_free(array);
    graft_graph_free(graph);
    graft_device_free(device);
}

/* The loss of one whole batch, before a step of sgd at this rate. */
static double step(graft_device *device, graft_model *model, const graft_data *data,
                   const char *loss, double rate)
{
    graft_train_result result;
    graft_train_params params = {.loss = loss,
                                 .optimizer = "sgd",
                                 .lr = rate,
                                 .epochs = 1,
                                 .no_shuffle = true,
                                 .result = &result};
    assert_done(graft_train(device, model, data, &params, &last_error));
    return result.loss;
}

/* A step at rate 1 subtracts the gradient itself. */
static void check_layers(graft_device *device, const graft_data *data, const char *layers,
                         const char *loss, const char *name)
{
    graft_model *model = train_model(device, layers, data,
                                     (graft_train_params){.loss = loss, .lr = 1e-30, .epochs = 1});
    assert_done(graft_model_save(model, "start.safetensors", &last_error));
    graft_model *moved = graft_model_load("start.safetensors", &last_error);
    step(device, moved, data, loss, 1);
    double largest = 0;
    for (int64_t i = 0; i < min64(12, graft_shape_count(&graft_model_tensor(model, name)->shape));
         i++) {
        const float middle = ((const float *)graft_model_tensor(model, name)->values)[i];
        double sides[3];
        for (int side = 0; side < 3; side++) {
            ((float *)graft_model_tensor(model, name)->values)[i] = middle + (side == 2 ? 0
                                                                              : side    ? STEP
                                                                                        : -STEP);
            sides[side] = step(device, model, data, loss, 1e-30);
        }
        double gradient =
            (double)middle - (double)((const float *)graft_model_tensor(moved, name)->values)[i];
        assert_near(gradient, (sides[1] - sides[0]) / (2 * (double)STEP), 1e-4);
        largest = fmax(largest, fabs(gradient));
    }
    assert_true(largest > 2e-3);
    graft_model_free(model);
    graft_model_free(moved);
}

static void layers_and_losses_match_their_differences(void **state)
{
    graft_device *device = open_device("reference", NULL);
    graft_data *data = toy_data(5);
    const char *normalised =
        "conv2d(3, 3) batch_norm tanh residual(conv2d(3, 1) sigmoid) flatten dropout(0.3) dense(3)";
    check_layers(device, data, normalised, "cross_entropy", "0.weight");
    check_layers(device, data, normalised, "cross_entropy", "1.weight");
    check_layers(device, data, normalised, "mse", "3.0.bias");
    check_layers(device, data, "flatten dense(4) batch_norm dense(3) softmax", "sse", "1.weight");
    check_layers(device, data, "conv2d(4, 3) max_pool(2) flatten dense(3) sigmoid", "sse",
                 "0.bias");
    graft_data_free(data);
    graft_device_free(device);
}

static void doubling_step(void *user, graft_node *const *states, graft_node *const *items,
                          graft_node **next)
{
    next[0] = graft_scale(states[0], 2);
}

/* A node that y is computed from, through x of [1, 1, 2, 2]. */
static graft_node *inner_node(int which, graft_module *pool, graft_node *x, graft_node **y)
{
    graft_node *inner = NULL;
    const graft_scan_params doubling = {1, 0, &x, .steps = 1, .step = doubling_step};
    switch (which) {
    case 0: graft_scan(&doubling, &inner, NULL); break;
    case 1: graft_scan(&doubling, NULL, &inner); break;
    case 2: inner = graft_transpose(x, 2, 3); break;
    case 3: inner = graft_relu(x); break;
    }
    *y = which == 3 ? graft_module_apply(pool, inner, GRAFT_INFERENCE)
                    : graft_transpose(inner, -2, -1);
    return inner;
}

static void inner_nodes_are_sources_too(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *pool = graft_module_create(
        device, &(graft_module_params){"max_pool(1)", GRAFT_SHAPE(1, 2, 2)}, NULL);
    graft_array *array = float_array(device, GRAFT_SHAPE(1, 1, 2, 2), (float[]){1, 2, 3, 4});
    graft_graph *graph = graft_graph_create(NULL);
    for (int which = 0; which < 4; which++) {
        graft_node *y;
        graft_node *inner = inner_node(which, pool, graft_input(graph, array), &y);
        assert_memory_equal(evaluate(device, graph, gradient_of(graft_multiply(y, y), inner)),
                            evaluate(device, graph, graft_scale(inner, 2)), 4 * sizeof(float));
    }
    graft_node *three = graft_constant(graph, GRAFT_FLOAT32, 3);
    assert_null(gradient_of(graft_multiply(three, graft_input(graph, array)), three));
    assert_refused(graft_graph_check(graph, &last_error), "source 0 is a constant");
    graft_graph_free(graph);
    graft_array_free(array);
    graft_module_free(pool);
    graft_device_free(device);
}

RUN_TESTS(TEST(functions_match_libm), TEST(every_operation_matches_its_differences),
          TEST(layers_and_losses_match_their_differences), TEST(inner_nodes_are_sources_too))
