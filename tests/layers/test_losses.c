/* Each loss against its formula in double precision. */
#include "modules.h"

#include <math.h>

enum { ROWS = 6, WIDTH = 5, COUNT = ROWS * WIDTH };

static const char *const names[] = {"cross_entropy",
                                    "cross_entropy(label_smoothing=0.2)",
                                    "binary_cross_entropy(pos_weight=3)",
                                    "mse",
                                    "sse",
                                    "mae",
                                    "huber(2)"};

static double log_sum(const double *x, int count)
{
    double largest = x[0], sum = 0;
    for (int i = 0; i < count; i++)
        largest = fmax(largest, x[i]);
    for (int i = 0; i < count; i++)
        sum += exp(x[i] - largest);
    return largest + log(sum);
}

static double formula(size_t which, const double *x, const float *targets, int batch)
{
    double sum = 0;
    for (int i = 0; i < COUNT; i++) {
        double t = (double)targets[i], miss = fabs(x[i] - t);
        double surprise = log_sum(x + i - i % WIDTH, WIDTH) - x[i];
        const double terms[LENGTH(names)] = {t * surprise * WIDTH,
                                             (0.8 * t + 0.2 / WIDTH) * surprise * WIDTH,
                                             3 * t * log_sum((double[]){0, -x[i]}, 2) +
                                                 (1 - t) * log_sum((double[]){0, x[i]}, 2),
                                             miss * miss,
                                             miss * miss / 2 * COUNT / batch,
                                             miss,
                                             miss < 2 ? miss * miss / 2 : 2 * (miss - 1)};
        sum += terms[which];
    }
    return sum / COUNT;
}

static graft_array *class_array(graft_device *device, graft_shape shape, const int32_t *classes)
{
    return graft_array_create(device, &(graft_array_params){shape, GRAFT_INT32, .values = classes},
                              NULL);
}

static void check_loss(graft_device *device, size_t which, floats x, graft_array *targets,
                       const float *numbers)
{
    graft_module *module = make_module(device, (graft_module_params){"identity", GRAFT_SHAPE(1)});
    run_forward(device, module, x, GRAFT_TRAINING);
    double value, exact[COUNT];
    floats gradient =
        read_floats(graft_module_backward_loss(module, names[which], targets, &value, &last_error));
    for (int i = 0; i < COUNT; i++)
        exact[i] = (double)x.values[i];
    int batch = (int)x.shape.sizes[0];
    double wanted = formula(which, exact, numbers, batch);
    assert_near(value, wanted, 1e-6 * wanted);
    for (int i = 0; i < COUNT; i++) {
        double step = 1e-5 * fmax(1, fabs(exact[i]));
        exact[i] += step;
        double above = formula(which, exact, numbers, batch);
        exact[i] -= 2 * step;
        double slope = (above - formula(which, exact, numbers, batch)) / (2 * step);
        exact[i] += step;
        assert_near(gradient.values[i], slope, 1e-6 * fmax(1, fabs(slope)));
    }
    graft_module_free(module);
}

/* With numbers, a class a sample, and a class a time step; on small and on huge outputs. */
static void losses_follow_their_formulas(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    const int32_t classes[ROWS] = {4, 0, 2, 2, 1, 3};
    float hot[COUNT], *shares = random_floats(COUNT);
    for (int i = 0; i < COUNT; i++) {
        hot[i] = (float)(classes[i / WIDTH] == i % WIDTH);
        shares[i] = fabsf(shares[i]);
    }
    const graft_shape rows = GRAFT_SHAPE(ROWS, WIDTH), steps = GRAFT_SHAPE(2, 3, WIDTH);
    graft_array *targets[] = {class_array(device, GRAFT_SHAPE(ROWS), classes),
                              class_array(device, GRAFT_SHAPE(2, 3), classes),
                              float_array(device, rows, shares),
                              float_array(device, steps, shares)};
    for (size_t round = 0; round < 2 * LENGTH(names) * LENGTH(targets); round++) {
        size_t form = round / 2 % LENGTH(targets);
        floats x = random_of(form % 2 ? steps : rows);
        for (int i = 0; i < COUNT; i++)
            x.values[i] *= round % 2 ? 10000 : 4;
        check_loss(device, round / 2 / LENGTH(targets), x, targets[form], form < 2 ? hot : shares);
    }
    for (size_t i = 0; i < LENGTH(targets); i++)
        graft_array_free(targets[i]);
    graft_device_free(device);
}

static void a_final_squashing_is_not_applied_twice(void **state)
{
    static const char *const cases[][2] = {{"softmax", "cross_entropy"},
                                           {"sigmoid", "binary_cross_entropy"}};
    graft_device *device = open_device("cpu", NULL);
    floats x = random_of(GRAFT_SHAPE(2, 3));
    graft_array *targets = class_array(device, GRAFT_SHAPE(2), (int32_t[]){2, 0});
    for (size_t i = 0; i < LENGTH(cases); i++) {
        double values[3];
        const char *layers[] = {"identity", cases[i][0], "tanh"};
        for (size_t j = 0; j < LENGTH(layers); j++) {
            graft_module *module =
                make_module(device, (graft_module_params){layers[j], GRAFT_SHAPE(3)});
            run_forward(device, module, x, GRAFT_TRAINING);
            assert_done(
                graft_module_backward_loss(module, cases[i][1], targets, &values[j], &last_error));
            graft_module_free(module);
        }
        assert_true(values[0] == values[1] && values[0] != values[2]);

        graft_graph *graph = graft_graph_create(NULL);
        graft_array *array = float_array(device, x.shape, x.values);
        graft_node *logits = graft_input(graph, array);
        graft_node *loss =
            graft_loss(cases[i][1], i ? graft_sigmoid(logits) : graft_softmax(logits, 1),
                       graft_input(graph, targets));
        assert_near(*evaluate(device, graph, loss), values[0], 1e-6);
        graft_array_free(array);
        graft_graph_free(graph);
    }
    graft_array_free(targets);
    graft_device_free(device);
}

static void bad_targets_give_no_loss(void **state)
{
    graft_device *device = open_device("cpu", NULL);
    graft_module *module = make_module(device, (graft_module_params){"relu", GRAFT_SHAPE(3)});
    graft_array *past = class_array(device, GRAFT_SHAPE(2), (int32_t[]){0, 3});
    graft_array *column = float_array(device, GRAFT_SHAPE(2, 1), NULL);
    graft_array *x = float_array(device, GRAFT_SHAPE(2, 3), NULL);
    assert_done(graft_module_forward(module, x, GRAFT_TRAINING, &last_error));
    assert_refused(graft_module_backward_loss(module, NULL, past, NULL, &last_error),
                   "sample 1 has the class 3, but there are 3 outputs");
    assert_refused(graft_module_backward_loss(module, "mse", column, NULL, &last_error),
                   "targets of shape [2, 1] do not fit outputs of shape [2, 3]");
    assert_refused(graft_module_backward_loss(module, "hubert", x, NULL, &last_error),
                   "did you mean \"huber\"");
    assert_done(graft_module_forward(module, column, GRAFT_TRAINING, &last_error));
    assert_refused(graft_module_backward_loss(module, "cross_entropy", past, NULL, &last_error),
                   "there is binary_cross_entropy");

    graft_graph *graph = graft_graph_create(NULL);
    graft_node *loss = graft_loss("auto", graft_input(graph, x), graft_input(graph, past));
    assert_true(isnan(*evaluate(device, graph, loss)));
    graft_graph_free(graph);
    graft_array_free(past);
    graft_array_free(column);
    graft_array_free(x);
    graft_module_free(module);
    graft_device_free(device);
}

RUN_TESTS(TEST(losses_follow_their_formulas), TEST(a_final_squashing_is_not_applied_twice),
          TEST(bad_targets_give_no_loss))
