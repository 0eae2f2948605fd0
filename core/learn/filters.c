/* A picture of weights: a grid with a tile for each neuron. */
#include "base/shape.h"
#include "base/words.h"
#include "io/tensor.h"

#include <graft/learn.h>
#include <graft/picture.h>

#include <math.h>
#include <stdlib.h>

enum { GAP = 2, SMALLEST_TILE = 48, WIDEST_ENLARGED = 2048, LONGEST_STRIP = 64 };

typedef struct grid {
    int64_t channels, height, width; /* of a filter; its last line may be short */
    int64_t zoom, columns;
    graft_shape picture;
} grid;

static void shape_tile(grid *tiles, graft_shape sample)
{
    const int64_t length = graft_shape_count(&sample);
    const int64_t side = (int64_t)ceil(sqrt((double)length));
    tiles->channels = sample.rank == 3 && sample.sizes[0] == 3 ? 3 : 1;
    tiles->width = sample.rank > 1                                   ? sample.sizes[sample.rank - 1]
                   : side * side == length || length > LONGEST_STRIP ? side
                                                                     : length;
    tiles->height = divide_up(length / tiles->channels, tiles->width);
}

static grid lay_out(int64_t count, graft_shape sample)
{
    grid tiles;
    shape_tile(&tiles, sample);
    const double area = (double)count * (double)tiles.height / (double)tiles.width;
    tiles.columns = min64(count, (int64_t)ceil(sqrt(area)));
    tiles.zoom = max64(1, min64(divide_up(SMALLEST_TILE, min64(tiles.height, tiles.width)),
                                WIDEST_ENLARGED / (tiles.columns * tiles.width)));
    tiles.picture = GRAFT_SHAPE(
        tiles.channels, divide_up(count, tiles.columns) * (tiles.height * tiles.zoom + GAP) + GAP,
        tiles.columns * (tiles.width * tiles.zoom + GAP) + GAP);
    return tiles;
}

static void draw_tile(const grid *tiles, const graft_tensor *filters, int64_t index,
                      uint8_t *pixels)
{
    const int64_t length = filters->shape.sizes[1];
    double lowest = HUGE_VAL;
    double highest = -HUGE_VAL;
    for (int64_t i = index * length; i < (index + 1) * length; i++) {
        lowest = fmin(lowest, tensor_at(filters, i));
        highest = fmax(highest, tensor_at(filters, i));
    }
    const int64_t top = GAP + index / tiles->columns * (tiles->height * tiles->zoom + GAP);
    const int64_t left = GAP + index % tiles->columns * (tiles->width * tiles->zoom + GAP);
    const int64_t pitch = tiles->picture.sizes[2];
    for (int64_t i = 0; i < length; i++) {
        const double value = tensor_at(filters, index * length + i);
        const double level = highest > lowest ? (value - lowest) / (highest - lowest) : 0.5;
        const int64_t line = i / tiles->width;
        const int64_t row = line / tiles->height * tiles->picture.sizes[1] + top +
                            line % tiles->height * tiles->zoom;
        for (int64_t down = 0; down < tiles->zoom; down++)
            memset(pixels + (row + down) * pitch + left + i % tiles->width * tiles->zoom,
                   (int)lround(level * UINT8_MAX), (size_t)tiles->zoom);
    }
}

bool graft_filters_save(const graft_tensor *given, graft_shape sample, const char *path,
                        graft_error *error)
{
    PLAIN_FLOATS;
    graft_tensor filters;
    if (!tensor_accept(given, &filters, error) || !shape_check(sample, error))
        return false;
    if (filters.shape.rank != 2 || !graft_shape_count(&filters.shape) ||
        filters.shape.sizes[1] != graft_shape_count(&sample))
        return FAIL(error, GRAFT_INVALID, "%s is not a list of filters for samples of %s",
                    shape_phrase(filters.shape).chars, shape_phrase(sample).chars);
    if (tensor_find_nonfinite(&filters) >= 0)
        return FAIL(error, GRAFT_INVALID, "a filter has a value that is not finite");
    const grid tiles = lay_out(filters.shape.sizes[0], sample);
    uint8_t *pixels = allocate((size_t)graft_shape_count(&tiles.picture), 1, error);
    for (int64_t i = 0; pixels && i < filters.shape.sizes[0]; i++)
        draw_tile(&tiles, &filters, i, pixels);
    const bool done =
        pixels &&
        graft_picture_save(&(graft_tensor){tiles.picture, GRAFT_UINT8, pixels}, path, error);
    free(pixels);
    return done;
}
