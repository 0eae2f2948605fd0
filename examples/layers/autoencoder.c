/* A convolutional autoencoder squeezes grey pictures into an eighth of their values, and draws some
 * beside what it makes of them. */
#include <graft/graft.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define PICTURES "/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz"
#define LAYERS                                                                                     \
    "conv2d(16, 3, stride=2, pad=1) relu conv2d(32, 3, stride=2, pad=1) relu conv2d(2, 3, pad=1) " \
    "conv2d(32, 3, pad=1) relu deconv2d(16, 4, stride=2, pad=1) relu "                             \
    "deconv2d(1, 4, stride=2, pad=1) sigmoid"

enum { SHOWN = 3 };

static graft_error error;

/* The pictures in [0, 1], as their own targets. */
static graft_data *load(const char *path)
{
    graft_data *file = graft_data_load(&(graft_data_params){.inputs = path}, &error);
    if (!file)
        return NULL;
    const graft_tensor *bytes = graft_data_inputs(file);
    size_t count = (size_t)graft_shape_count(&bytes->shape);
    bool grey = bytes->type == GRAFT_UINT8 && bytes->shape.rank == 4 && bytes->shape.sizes[1] == 1;
    float *values = grey ? malloc(count * sizeof *values) : NULL;
    for (size_t i = 0; values && i < count; i++)
        values[i] = (float)((const uint8_t *)bytes->values)[i] / 255;
    const graft_tensor pictures = {bytes->shape, GRAFT_FLOAT32, values};
    graft_data *data = values ? graft_data_create(&pictures, &pictures, &error) : NULL;
    if (!values)
        snprintf(error.message, sizeof error.message, "%s: %s", path,
                 grey ? "out of memory" : "it must hold bytes of N x 1 x H x W");
    free(values);
    graft_data_free(file);
    return data;
}

static bool report(void *user, const graft_progress *now)
{
    if (now->epoch_ended)
        printf("epoch %d: squared error %.4f\n", (int)now->epoch, now->loss);
    return true;
}

static void draw_row(const float *pixels, int64_t width, char end)
{
    for (int64_t x = 0; x < width; x++)
        putchar(" .:-=+*#%@"[lroundf(pixels[x] * 9)]);
    putchar(end);
}

static bool show(graft_device *device, graft_model *model, graft_tensor first)
{
    int64_t *sizes = first.shape.sizes;
    sizes[0] = sizes[0] < SHOWN ? sizes[0] : SHOWN;
    graft_data *data = graft_data_create(&first, NULL, &error);
    float *made = malloc((size_t)graft_shape_count(&first.shape) * sizeof *made);
    bool done = data && made &&
                graft_predict(device, model, data, &(graft_predictions){.outputs = made}, &error);
    /* A character is twice as high as it is wide. */
    for (int64_t row = 0; done && row < sizes[0] * sizes[2]; row += 2) {
        draw_row((const float *)first.values + row * sizes[3], sizes[3], '|');
        draw_row(made + row * sizes[3], sizes[3], '\n');
    }
    free(made);
    graft_data_free(data);
    return done;
}

int main(int count, char **arguments)
{
    if (count > 2) {
        fprintf(stderr, "usage: autoencoder [PICTURES, with sides that 4 divides]\n");
        return 2;
    }
    const graft_train_params params = {
        .loss = "mse", .lr = 0.005, .batch = 32, .epochs = 5, .progress = report};
    graft_data *data = load(count == 2 ? arguments[1] : PICTURES);
    graft_device *device = data ? graft_device_open(NULL, &error) : NULL;
    graft_model *model = device ? graft_model_parse(LAYERS, &error) : NULL;
    bool done = model && graft_train(device, model, data, &params, &error) &&
                show(device, model, *graft_data_inputs(data));
    if (!done)
        fprintf(stderr, "autoencoder: %s\n", error.message);
    graft_model_free(model);
    graft_device_free(device);
    graft_data_free(data);
    return !done;
}
