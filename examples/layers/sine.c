/* An LSTM learns to continue a sine, one call at a time. Then it runs on its own outputs. */
#include <graft/module.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { BATCH = 16, TIME = 32, STEPS = 600, PROMPT = 16, SHOWN = 50, COLUMNS = 61 };

static graft_error error;

static float wave(int time, int sample)
{
    return sinf(0.25f * (float)time + 2.4f * (float)sample);
}

static bool train(graft_module *lstm, graft_array *inputs, graft_array *targets)
{
    float now[BATCH * TIME], next[BATCH * TIME];
    for (int step = 1; step <= STEPS; step++) {
        for (int i = 0; i < BATCH * TIME; i++) {
            now[i] = wave(i % TIME, step * BATCH + i / TIME);
            next[i] = wave(i % TIME + 1, step * BATCH + i / TIME);
        }
        double loss;
        if (!graft_array_write(inputs, now, sizeof now, &error) ||
            !graft_array_write(targets, next, sizeof next, &error) ||
            !graft_module_reset(lstm, &error) ||
            !graft_module_forward(lstm, inputs, GRAFT_TRAINING, &error) ||
            !graft_module_backward_loss(lstm, "mse", targets, &loss, &error) ||
            !graft_module_step(lstm, &error))
            return false;
        if (step % 100 == 0)
            printf("step %d: loss %.5f\n", step, loss);
    }
    return true;
}

static int column(float value)
{
    return (int)lroundf((fminf(fmaxf(value, -1.2f), 1.2f) + 1.2f) / 2.4f * (COLUMNS - 1));
}

/* Each call takes one value; the module carries the state. */
static bool continue_wave(graft_module *lstm, graft_array *one)
{
    float value = 0, worst = 0;
    for (int time = 0; time < PROMPT + SHOWN; time++) {
        value = time < PROMPT ? wave(time, 0) : value;
        graft_array *guess = graft_array_write(one, &value, sizeof value, &error)
                                 ? graft_module_forward(lstm, one, GRAFT_INFERENCE, &error)
                                 : NULL;
        if (!guess || !graft_array_read(guess, &value, sizeof value, &error))
            return false;
        if (time < PROMPT)
            continue;
        char line[COLUMNS];
        memset(line, ' ', COLUMNS);
        line[column(wave(time + 1, 0))] = '.';
        line[column(value)] = '*';
        printf("%.*s\n", COLUMNS, line);
        worst = fmaxf(worst, fabsf(value - wave(time + 1, 0)));
    }
    printf("* is the LSTM on its own, . the sine; the largest miss is %.3f\n", (double)worst);
    return true;
}

int main(void)
{
    const graft_module_params params = {.layers = "lstm(32) dense(1)",
                                        .input = GRAFT_SHAPE(TIME, 1),
                                        .stateful = true,
                                        .lr = 0.02,
                                        .schedule = "cosine",
                                        .total_steps = STEPS};
    const graft_array_params batch = {.shape = GRAFT_SHAPE(BATCH, TIME, 1)};
    const graft_array_params single = {.shape = GRAFT_SHAPE(1, 1, 1)};
    graft_device *device = graft_device_open(NULL, &error);
    graft_module *lstm = device ? graft_module_create(device, &params, &error) : NULL;
    graft_array *inputs = lstm ? graft_array_create(device, &batch, &error) : NULL;
    graft_array *targets = inputs ? graft_array_create(device, &batch, &error) : NULL;
    graft_array *one = targets ? graft_array_create(device, &single, &error) : NULL;
    bool done = one && train(lstm, inputs, targets) && continue_wave(lstm, one);
    if (!done)
        fprintf(stderr, "sine: %s\n", error.message);
    graft_array_free(one);
    graft_array_free(targets);
    graft_array_free(inputs);
    graft_module_free(lstm);
    graft_device_free(device);
    return !done;
}
