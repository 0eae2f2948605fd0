/* Resizing with a triangle filter, first down the columns and then along the rows. */
#include "io/picture.h"

#include <math.h>
#include <stdlib.h>

/* Output i is the sum of weights[i * taps + t] * input[starts[i] + t]. */
typedef struct filter {
    int64_t taps;
    int64_t *starts;
    float *weights;
} filter;

static bool filter_create(filter *out, int64_t from, int64_t to, graft_error *error)
{
    const double scale = (double)from / (double)to;
    const double radius = fmax(scale, 1);
    out->taps = min64(from, 2 * (int64_t)ceil(radius) + 1);
    out->starts = allocate((size_t)to, sizeof *out->starts, error);
    out->weights = allocate((size_t)(to * out->taps), sizeof *out->weights, error);
    for (int64_t i = 0; out->starts && out->weights && i < to; i++) {
        const double centre = ((double)i + 0.5) * scale - 0.5;
        out->starts[i] = min64(from - out->taps, max64(0, (int64_t)ceil(centre - radius)));
        float *weights = out->weights + i * out->taps;
        float total = 0;
        for (int64_t tap = 0; tap < out->taps; tap++) {
            weights[tap] = (float)fmax(0, radius - fabs((double)(out->starts[i] + tap) - centre));
            total += weights[tap];
        }
        for (int64_t tap = 0; tap < out->taps; tap++)
            weights[tap] /= total;
    }
    return out->starts && out->weights;
}

static void blend_rows(const filter *down, int64_t row, const uint8_t *plane, int64_t width,
                       float *restrict line)
{
    memset(line, 0, (size_t)width * sizeof *line);
    for (int64_t tap = 0; tap < down->taps; tap++) {
        const float weight = down->weights[row * down->taps + tap];
        const uint8_t *from = plane + (down->starts[row] + tap) * width;
        for (int64_t x = 0; x < width; x++)
            line[x] += weight * (float)from[x];
    }
}

static uint8_t blend_pixels(const filter *along, int64_t x, const float *line)
{
    float sum = 0.5f;
    for (int64_t tap = 0; tap < along->taps; tap++)
        sum += along->weights[x * along->taps + tap] * line[along->starts[x] + tap];
    return sum < UINT8_MAX ? (uint8_t)sum : UINT8_MAX;
}

bool pictures_resize(const graft_tensor *from, int height, int width, uint8_t *to,
                     graft_error *error)
{
    const int64_t *old = from->shape.sizes + from->shape.rank - 2;
    const int64_t planes = graft_shape_count(&from->shape) / (old[0] * old[1]);
    filter down = {0};
    filter along = {0};
    float *line = allocate((size_t)old[1], sizeof *line, error);
    bool done = line && filter_create(&down, old[0], height, error) &&
                filter_create(&along, old[1], width, error);
    for (int64_t row = 0; done && row < planes * height; row++) {
        blend_rows(&down, row % height,
                   (const uint8_t *)from->values + row / height * old[0] * old[1], old[1], line);
        for (int64_t x = 0; x < width; x++)
            *to++ = blend_pixels(&along, x, line);
    }
    free(line);
    free(down.starts);
    free(down.weights);
    free(along.starts);
    free(along.weights);
    return done;
}
