/* Each layer against its differences or its formula, and against bad input. */
#include "modules.h"

#include "base/shape.h"

#include <math.h>
#include <stdlib.h>

static const float STEP = 1.0f / 128;

typedef struct probe {
    graft_device *device;
    graft_module *module;
    floats x, upstream;
} probe;

static double weighted_sum(const probe *at)
{
    floats y = run_forward(at->device, at->module, at->x, GRAFT_TRAINING);
    double sum = 0;
    for (int64_t i = 0; i < count_of(y); i++)
        sum += (double)y.values[i] * (double)at->upstream.values[i];
    return sum;
}

/* Moves a few of the values, which are those of `array` or else the input's. */
static void check_slopes(const probe *at, const char *what, graft_array *array, floats values,
                         floats gradient)
{
    for (int64_t i = 0; i < count_of(values); i += count_of(values) / 7 + 1) {
        const float middle = values.values[i];
        double sides[3];
        for (int side = 0; side < 3; side++) {
            values.values[i] = middle + (float[]){-STEP, STEP, 0}[side];
            if (array)
                write_floats(array, values.values);
            sides[side] = weighted_sum(at);
        }
        double slope = (sides[1] - sides[0]) / (2 * (double)STEP);
        require(fabs(slope - (double)gradient.values[i]) < 1e-3 * (1 + fabs(slope)),
                "%s, element %d: %g, but the slope is %g", what, (int)i, (double)gradient.values[i],
                slope);
    }
}

static void gradients_match_their_differences(void **state)
{
    const graft_shape sequences = GRAFT_SHAPE(2, 5, 6), pictures = GRAFT_SHAPE(2, 4, 5, 6);
    const struct {
        const char *layers;
        graft_shape input, output;
    } cases[] = {
        {"dense(3) masked_dense(4, 0.6) bias scale(axis=-1)", sequences, GRAFT_SHAPE(2, 5, 4)},
        {"conv1d(4, 3, stride=2, pad=2) avg_pool(2) transpose", sequences, GRAFT_SHAPE(2, 2, 4)},
        {"conv2d(6, 3x2, 2, 1, 1x2, groups=2) batch_norm", pictures, GRAFT_SHAPE(2, 6, 3, 3)},
        {"deconv2d(2, 3, 2x3, 1, groups=2, output_pad=1)", pictures, GRAFT_SHAPE(2, 2, 10, 17)},
        {"avg_pool(3, 2, 1, ceil=yes) global_avg_pool", pictures, GRAFT_SHAPE(2, 4)},
        {"lrn(2, alpha=2) layer_norm(axes=2) reshape(-1, 8)", pictures, GRAFT_SHAPE(2, 15, 8)},
        {"positional_embedding(9) residual(layer_norm attention(2, causal=yes))", sequences,
         sequences},
        {"attention(3, bias=no) softmax", sequences, sequences},
        {"lstm(3) gru(4, last=yes)", sequences, GRAFT_SHAPE(2, 4)},
        {"gru(3, bias=no) lstm(4, last=yes, bias=no)", sequences, GRAFT_SHAPE(2, 4)},
        {"embedding(4, 3) tanh", GRAFT_SHAPE(2, 5), GRAFT_SHAPE(2, 5, 3)},
    };
    graft_device *device = open_device("reference", NULL);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *layers = cases[i].layers;
        probe at = {device,
                    make_module(device, (graft_module_params){layers, shape_rest(cases[i].input)}),
                    random_of(cases[i].input), random_of(cases[i].output)};
        bool takes_indices = cases[i].input.rank == 2;
        for (int64_t j = 0; takes_indices && j < count_of(at.x); j++)
            at.x.values[j] = (float)(j * j % 3);
        weighted_sum(&at);
        floats input_gradient = run_backward(device, at.module, at.upstream);
        if (!takes_indices)
            check_slopes(&at, layers, NULL, at.x, input_gradient);
        for (size_t j = 0; graft_module_name(at.module, j); j++) {
            const char *name = graft_module_name(at.module, j);
            if (graft_module_gradient(at.module, name, NULL))
                check_slopes(&at, FORMAT("%s: %s", layers, name),
                             graft_module_parameter(at.module, name, NULL),
                             weights_named(at.module, name), gradient_named(at.module, name));
        }
        graft_module_free(at.module);
    }
    graft_device_free(device);
}

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

static double soft(double x)
{
    return x > 50 ? x : log1p(exp(x));
}

static const char *const activations[] = {
    "sigmoid",  "tanh", "relu",       "leaky_relu(0.2)", "relu6", "clipped_relu(2)",
    "elu(0.5)", "gelu", "gelu(tanh)", "softplus(2)",     "swish", "mish"};

static double activate(size_t which, double x)
{
    const double values[LENGTH(activations)] = {
        logistic(x),
        tanh(x),
        fmax(x, 0),
        x > 0 ? x : 0.2 * x,
        fmin(fmax(x, 0), 6),
        fmin(fmax(x, 0), 2),
        x > 0 ? x : 0.5 * expm1(x),
        x * erfc(-x / sqrt(2)) / 2,
        x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2,
        soft(2 * x) / 2,
        x * logistic(x),
        x * tanh(soft(x))};
    return values[which];
}

static void activations_follow_their_formulas_at_any_size(void **state)
{
    static const float large[] = {13, 44.5f, 89, 10000, 1e30f};
    graft_device *device = open_device("cpu", NULL);
    floats x = random_of(GRAFT_SHAPE(1, 200)), ones = random_of(x.shape);
    for (size_t i = 0; i < 200; i++) {
        x.values[i] = i < 2 * LENGTH(large) ? large[i / 2] * (i % 2 ? -1.0f : 1) : 8 * x.values[i];
        ones.values[i] = 1;
    }
    for (size_t which = 0; which < LENGTH(activations); which++) {
        graft_module *module =
            make_module(device, (graft_module_params){activations[which], GRAFT_SHAPE(200)});
        floats y = run_forward(device, module, x, GRAFT_TRAINING);
        floats slopes = run_backward(device, module, ones);
        for (int i = 0; i < 200; i++) {
            double at = (double)x.values[i], step = 1e-6 * fabs(at), value = activate(which, at);
            double slope = (activate(which, at + step) - activate(which, at - step)) / (2 * step);
            require(fabs((double)y.values[i] - value) <= 1e-6 * fmax(1, fabs(value)) &&
                        fabs((double)slopes.values[i] - slope) <= 2e-6,
                    "%s(%g) is %g with the slope %g, not %g with %g", activations[which], at,
                    (double)y.values[i], (double)slopes.values[i], value, slope);
        }
        graft_module_free(module);
    }
    graft_device_free(device);
}

static void step_passes_its_gradient_on(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *module = make_module(device, (graft_module_params){"step", GRAFT_SHAPE(4)});
    floats x = {GRAFT_SHAPE(1, 4), (float[]){-3, 0, 1e-9f, 1e4f}}, upstream = random_of(x.shape);
    floats y = run_forward(device, module, x, GRAFT_TRAINING);
    assert_near(distance(y, (floats){x.shape, (float[]){0, 0, 1, 1}}), 0, 0);
    assert_near(distance(run_backward(device, module, upstream), upstream), 0, 0);
    graft_module_free(module);
    graft_device_free(device);
}

/* One unit with one input, whose weights are numbered by gate. */
static void recurrent_layers_follow_their_formulas(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    floats x = random_of(GRAFT_SHAPE(1, 6, 1));
    for (int lstm = 0; lstm < 2; lstm++) {
        graft_module *module = make_module(
            device, (graft_module_params){lstm ? "lstm(1)" : "gru(1)", GRAFT_SHAPE(6, 1)});
        const float *in = weights_named(module, "0.weight_ih_l0").values;
        const float *own = weights_named(module, "0.weight_hh_l0").values;
        const float *in_bias = weights_named(module, "0.bias_ih_l0").values;
        const float *own_bias = weights_named(module, "0.bias_hh_l0").values;
        floats y = run_forward(device, module, x, GRAFT_INFERENCE);
        double h = 0, c = 0, a[4], b[4];
        for (int t = 0; t < 6; t++) {
            for (int gate = 0; gate < 3 + lstm; gate++) {
                a[gate] = (double)in[gate] * (double)x.values[t] + (double)in_bias[gate];
                b[gate] = (double)own[gate] * h + (double)own_bias[gate];
            }
            double first = logistic(a[0] + b[0]), second = logistic(a[1] + b[1]);
            c = second * c + first * tanh(a[2] + b[2]);
            h = lstm ? logistic(a[3] + b[3]) * tanh(c)
                     : (1 - second) * tanh(a[2] + first * b[2]) + second * h;
            assert_near(y.values[t], h, 1e-6);
        }
        graft_module_free(module);
    }
    graft_device_free(device);
}

static void causal_attention_ignores_what_follows(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    for (int causal = 0; causal < 2; causal++) {
        graft_module *module = make_module(
            device, (graft_module_params){FORMAT("attention(2, %d)", causal), GRAFT_SHAPE(7, 4)});
        floats x = random_of(GRAFT_SHAPE(1, 7, 4));
        floats whole = run_forward(device, module, x, GRAFT_INFERENCE);
        x.shape = whole.shape = GRAFT_SHAPE(1, 3, 4);
        double change = distance(run_forward(device, module, x, GRAFT_INFERENCE), whole);
        assert_true(causal ? change < 1e-6 : change > 1e-2);
        graft_module_free(module);
    }
    graft_device_free(device);
}

/* The result is linear in the shares, so dropping them keeps its mean. */
static void attention_dropout_is_unbiased(void **state)
{
    enum { COPIES = 4000, VALUES = 6 };
    graft_device *device = open_device("cpu", NULL);
    graft_module *module =
        make_module(device, (graft_module_params){"attention(1, dropout=0.4)", GRAFT_SHAPE(3, 2)});
    floats x = random_of(GRAFT_SHAPE(COPIES, 3, 2));
    for (int i = 0; i < COPIES * VALUES; i++)
        x.values[i] = (float)(1 + i % VALUES) / 2;
    floats plain = run_forward(device, module, x, GRAFT_INFERENCE);
    floats noisy = run_forward(device, module, x, GRAFT_TRAINING);
    double spread = distance(plain, noisy), means[VALUES] = {0};
    assert_true(spread > 0.05);
    for (int i = 0; i < COPIES * VALUES; i++)
        means[i % VALUES] += (double)noisy.values[i] / COPIES;
    for (int i = 0; i < VALUES; i++)
        assert_near(means[i], plain.values[i], 0.05 * spread);
    graft_module_free(module);
    graft_device_free(device);
}

static void stochastic_depth_skips_whole_samples(void **state)
{
    enum { SAMPLES = 2000 };
    graft_device *device = open_device("cpu", NULL);
    graft_module *module = make_module(
        device, (graft_module_params){"stochastic_depth(0.2, identity)", GRAFT_SHAPE(3)});
    floats x = random_of(GRAFT_SHAPE(SAMPLES, 3));
    floats y = run_forward(device, module, x, GRAFT_TRAINING);
    /* The layer is linear, so with the same mask the gradient of x is y. */
    assert_near(distance(run_backward(device, module, x), y), 0, 1e-6);
    assert_true(distance(run_forward(device, module, x, GRAFT_TRAINING), y) > 1);
    floats whole = run_forward(device, module, x, GRAFT_INFERENCE);
    double skipped = 0;
    for (int i = 0; i < 3 * SAMPLES; i++) {
        bool skips = y.values[i - i % 3] == x.values[i - i % 3];
        assert_near(y.values[i], x.values[i] * (skips ? 1 : 2.25f), 1e-6);
        assert_near(whole.values[i], 2 * x.values[i], 0);
        skipped += skips;
    }
    assert_near(skipped / (3 * SAMPLES), 0.2, 0.04);
    graft_module_free(module);
    graft_device_free(device);
}

static void impossible_layers_are_named_with_both_sizes(void **state)
{
    static const char *const cases[][2] = {
        {"relu conv2d(2, 9)", "layer 1, conv2d(2, 9), on samples of shape [6, 5, 8]: the kernel "
                              "spans 9 but its input, padded, only 5"},
        {"deconv2d(8, 3, groups=4)", "4 groups must divide both 6 input and 8 output channels"},
        {"deconv2d(8, 3, 2, output_pad=2)", "layer 0, deconv2d(8, 3, 2, output_pad=2), on"},
        {"deconv2d(8, 1, pad=3)", "layer 0, deconv2d(8, 1, pad=3), on"},
        {"avg_pool(6)", "the kernel spans 6 but its input, padded, only 5"},
        {"conv1d(2, 3)", "it needs signals"},
        {"reshape(6, 40) conv1d(2, 3) max_pool(2x3)", "\"kernel\" is one number"},
        {"reshape(7, 5)", "it needs 35 values, but a sample has 240"},
        {"reshape(7, -1)", "it needs a multiple of 7 values, but a sample has 240"},
        {"reshape(-1, -1)", "only one can be -1"},
        {"reshape(2147483647, 2147483647, 2147483647, -1)", "but a sample has 240"},
        {"reshape(30, 8) attention(3)", "layer 1, attention(3), on samples of shape [30, 8]: 3 "
                                        "heads must divide 8 features"},
        {"reshape(30, 8) positional_embedding(20)", "it has 20 positions, too few for 30 steps"},
        {"lstm(4)", "it needs sequences"},
        {"flatten gru(4)", "it needs sequences"},
        {"flatten global_avg_pool", "it needs channels"},
        {"flatten transpose", "it needs two axes"},
        {"layer_norm(axes=4)", "it normalises 4 axes, but a sample has 3"},
        {"bias(axis=0)", "axis 0 is the batch"},
        {"scale(axis=4)", "has no axis 4"},
        {"stochastic_depth(0.1, relu dense(3))", "must keep that shape, but give [6, 5, 3]"},
        {"stochastic_depth(relu)", "\"p\" is missing"},
        {"stochastic_depth(0.5)", "expected the name of the layer"},
        {"stochastic_depth(p=2, relu)", "\"p\" must be a number from 0 to 1, not 2"},
        {"residual relu", "expected \"(\""},
        {"gelu(approximate=tan)", "did you mean \"tanh\""},
        {"dense(3 ×3 ×3 ×3 ×3 ...×3)", "at \"×3 ×3 ×3 ×3 ...×\""},
        {"lsmt(4)", "did you mean \"lstm\""},
        {"nothing", "mish, softmax"},
    };
    graft_device *device = open_device("reference", NULL);
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_refused(
            graft_module_create(device, &(graft_module_params){cases[i][0], GRAFT_SHAPE(6, 5, 8)},
                                &last_error),
            cases[i][1]);
    graft_device_free(device);
}

static void an_index_past_the_embedding_is_never_a_row(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *module =
        make_module(device, (graft_module_params){"embedding(5, 1)", GRAFT_SHAPE(2)});
    static const float strange[] = {5, -1, 0.5f, NAN};
    for (size_t i = 0; i < LENGTH(strange); i++) {
        graft_array *x = float_array(device, GRAFT_SHAPE(2, 2), (float[]){0, 4, strange[i], 1});
        assert_refused(graft_module_forward(module, x, GRAFT_INFERENCE, &last_error),
                       FORMAT("layer 0, embedding(5, 1): sample 1 holds the index %g, but the "
                              "table has 5 rows",
                              (double)strange[i]));
        graft_graph *graph = graft_graph_create(NULL);
        const float *rows = evaluate(
            device, graph, graft_module_apply(module, graft_input(graph, x), GRAFT_INFERENCE));
        assert_near(rows[1], weights_named(module, "0.weight").values[4], 0);
        assert_true(isnan(rows[2]));
        graft_graph_free(graph);
        graft_array_free(x);
    }
    graft_module_free(module);
    graft_device_free(device);
}

/* Whatever sizes a list accepts, it runs both ways, and the cpu agrees with the reference. */
static void random_lists_run_or_say_why_not(void **state)
{
    static const char *const pieces[] = {"dense(%d)",
                                         "masked_dense(%d, 0.5)",
                                         "conv1d(3, %d)",
                                         "conv2d(4, %d, pad=1)",
                                         "deconv2d(2, %d, 2)",
                                         "avg_pool(%d, ceil=1)",
                                         "global_avg_pool",
                                         "lstm(%d)",
                                         "gru(%d, last=yes)",
                                         "attention(%d, yes)",
                                         "layer_norm(0.1)",
                                         "lrn(%d, 0.5)",
                                         "batch_norm(0.1)",
                                         "dropout(0.%d)",
                                         "reshape(%d, -1)",
                                         "reshape(2, %d, -1)",
                                         "transpose",
                                         "residual(bias mish)",
                                         "positional_embedding",
                                         "softmax"};
    graft_device *devices[] = {open_device("cpu", NULL), open_device("reference", NULL)};
    unsigned short seed[3] = {6};
    int ran = 0;
    for (int round = 0; round < 400; round++) {
        const char *layers = "";
        for (int i = 0; i < 4; i++) {
            char *piece = FORMAT("%s", pieces[(size_t)nrand48(seed) % LENGTH(pieces)]);
            char *blank = strstr(piece, "%d");
            if (blank)
                memcpy(blank, (char[]){'0', (char)('1' + nrand48(seed) % 4)}, 2);
            layers = FORMAT("%s %s", layers, piece);
        }
        floats x = random_of(round % 2 ? GRAFT_SHAPE(3, 4, 6) : GRAFT_SHAPE(3, 4, 3, 4));
        floats y[2], back[2], upstream = {0};
        int made = 0;
        for (graft_module *module;
             made < 2 &&
             (module = graft_module_create(
                  devices[made], &(graft_module_params){layers, shape_rest(x.shape)}, &last_error));
             made++) {
            y[made] = run_forward(devices[made], module, x, GRAFT_TRAINING);
            upstream = made ? upstream : random_of(y[0].shape);
            back[made] = run_backward(devices[made], module, upstream);
            graft_module_free(module);
        }
        if (made < 2)
            assert_contains(last_error.message, "on samples of shape");
        else
            require(distance(y[0], y[1]) < 1e-4 && distance(back[0], back[1]) < 1e-4, "%s", layers);
        ran += made == 2;
    }
    assert_true(ran > 100);
    graft_device_free(devices[0]);
    graft_device_free(devices[1]);
}

RUN_TESTS(TEST(gradients_match_their_differences),
          TEST(activations_follow_their_formulas_at_any_size), TEST(step_passes_its_gradient_on),
          TEST(recurrent_layers_follow_their_formulas), TEST(causal_attention_ignores_what_follows),
          TEST(attention_dropout_is_unbiased), TEST(stochastic_depth_skips_whole_samples),
          TEST(impossible_layers_are_named_with_both_sizes),
          TEST(an_index_past_the_embedding_is_never_a_row), TEST(random_lists_run_or_say_why_not))
