/* Keeps a picture's edges, by removing the low frequencies from its Fourier transform. */
#include "device.h"
#include "filter.h"

#include <graft/picture.h>

#include <math.h>
#include <stdlib.h>

/* A radius that is NaN stands for the default. */
static bool filter_picture(const graft_tensor *picture, double radius, const char *path,
                           graft_error *error)
{
    const int64_t height = picture->shape.sizes[1];
    const int64_t width = picture->shape.sizes[2];
    radius = isnan(radius) ? fmin((double)height, (double)width) / 8 : radius;
    uint8_t *pixels = malloc((size_t)(height * width));
    *error = (graft_error){GRAFT_OUT_OF_MEMORY, "out of host memory"};
    graft_device *device = pixels ? open_configured_device(error) : NULL;
    filter edges = {0};
    const bool done =
        device && filter_create(&edges, device, height, width, radius, error) &&
        filter_run(&edges, picture->values, pixels, error) &&
        graft_picture_save(&(graft_tensor){picture->shape, GRAFT_UINT8, pixels}, path, error);
    filter_free(&edges);
    graft_device_free(device);
    free(pixels);
    return done;
}

int main(int count, char **words)
{
    char *end = NULL;
    const double radius = count > 3 ? strtod(words[3], &end) : (double)NAN;
    if (count < 3 || count > 4 || (end && (*end || end == words[3] || !(radius >= 0)))) {
        fprintf(stderr,
                "usage: highpass IN OUT [RADIUS]\nOUT is .png or .pgm. RADIUS is 0 or more, "
                "in bins (an eighth of the shorter side).\n");
        return 2;
    }
    graft_error error = {0};
    graft_tensor *picture =
        graft_file_check_output(words[2], (const char *[]){words[1]}, 1, &error)
            ? graft_picture_load(words[1], &(graft_picture_params){.channels = 1}, &error)
            : NULL;
    const bool done = picture && filter_picture(picture, radius, words[2], &error);
    if (!done)
        fprintf(stderr, "highpass: %s\n", error.message);
    graft_picture_free(picture);
    return !done;
}
