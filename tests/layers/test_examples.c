/* Each example runs, and learns. */
#include "support.h"

#include <stdlib.h>

static double number_after(const char *output, const char *words)
{
    assert_contains(output, words);
    return strtod(strstr(output, words) + strlen(words), NULL);
}

static const char *run_example(const char *command)
{
    return shell_done("GRAFT_DEVICE=cpu $BUILD/examples/layers/%s", command).out;
}

static void the_lstm_continues_the_sine(void **state)
{
    assert_near(number_after(run_example("sine"), "the largest miss is "), 0, 0.4);
}

static void the_transformer_recites_its_text(void **state)
{
    shell_done("yes 'graft up' | head -20 > text");
    assert_contains(run_example("transformer text 50"), "graft up\ngraft up\ngraft up\n");
    assert_contains(shell("$BUILD/examples/layers/transformer /dev/null").err, "over 64 bytes");
}

static void the_autoencoder_redraws_its_pictures(void **state)
{
    enum { PICTURES = 640, PIXELS = 64 };
    static uint8_t pixels[PICTURES * PIXELS];
    for (int i = 0; i < PICTURES * PIXELS; i++)
        pixels[i] = i % 8 / 2 == i / PIXELS % 4 ? 255 : 0;
    assert_done(
        graft_tensor_save(&(graft_tensor){GRAFT_SHAPE(PICTURES, 1, 8, 8), GRAFT_UINT8, pixels},
                          "bars.npy", &last_error));
    assert_near(number_after(run_example("autoencoder bars.npy"), "epoch 5: squared error "), 0,
                0.01);
}

RUN_TESTS(TEST(the_lstm_continues_the_sine), TEST(the_transformer_recites_its_text),
          TEST(the_autoencoder_redraws_its_pictures))
