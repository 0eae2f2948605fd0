#include "io/picture.h"

#include "base/shape.h"
#include "base/words.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_FILE_BYTES = 1 << 30 };

bool pixels_allocate(pixels *out, int channels, int64_t height, int64_t width, graft_error *error)
{
    if (min64(height, width) < 1 || max64(height, width) > LONGEST_SIDE ||
        height * width > MOST_PIXELS)
        return FAIL(error, GRAFT_INVALID,
                    "a picture of %" PRId64 "x%" PRId64
                    " is empty, or over the limits of %d pixels a side and %d in all",
                    height, width, LONGEST_SIDE, MOST_PIXELS);
    out->channels = channels;
    out->height = (int)height;
    out->width = (int)width;
    out->values = allocate((size_t)(height * width), (size_t)channels, error);
    return out->values;
}

static picture_decoder *find_decoder(const uint8_t *magic)
{
    if (magic[0] == 'P' && magic[1] && strchr("2356", magic[1]) && magic[2] &&
        strchr(" \r\n#", magic[2]))
        return pnm_decode;
    return !memcmp(magic, "\x89PNG", 4)        ? png_decode
           : !memcmp(magic, "\xff\xd8\xff", 3) ? jpeg_decode
                                               : NULL;
}

bool picture_recognise(const uint8_t *magic)
{
    return find_decoder(magic);
}

/* Where the pixels of the upright picture lie, as [channels, height, width]. */
static graft_view upright_view(const pixels *stored)
{
    graft_view view = {.type = GRAFT_UINT8,
                       .shape = GRAFT_SHAPE(stored->channels, stored->height, stored->width),
                       .strides = {1, (int64_t)stored->width * stored->channels, stored->channels}};
    static const bool mirrored[9][2] = {
        [2] = {false, true}, [3] = {true, true}, [4] = {true, false},
        [6] = {true, false}, [7] = {true, true}, [8] = {false, true}};
    for (int axis = 1; axis < 3; axis++) {
        if (mirrored[stored->orientation][axis - 1]) {
            view.offset += (view.shape.sizes[axis] - 1) * view.strides[axis];
            view.strides[axis] *= -1;
        }
    }
    if (stored->orientation > 4) {
        swap_at(view.shape.sizes, 1, 2);
        swap_at(view.strides, 1, 2);
    }
    return view;
}

/* Grey is the luma of ITU-R BT.601, in 16-bit fixed point. */
static bool separate_channels(const pixels *stored, int channels, graft_tensor *picture,
                              graft_error *error)
{
    const graft_view view = upright_view(stored);
    const int64_t height = view.shape.sizes[1];
    const int64_t width = view.shape.sizes[2];
    uint8_t *to = allocate((size_t)(height * width), (size_t)channels, error);
    *picture = (graft_tensor){GRAFT_SHAPE(channels, height, width), GRAFT_UINT8, to};
    for (int64_t line = 0; to && line < channels * height; line++) {
        const uint8_t *from = stored->values + view.offset + line % height * view.strides[1] +
                              line / height % stored->channels;
        for (int64_t x = 0; x < width; x++) {
            const uint8_t *at = from + x * view.strides[2];
            *to++ = channels >= stored->channels
                        ? *at
                        : (uint8_t)((19595 * at[0] + 38470 * at[1] + 7471 * at[2] + 32768) >> 16);
        }
    }
    return to;
}

static bool resize(graft_tensor *picture, int height, int width, graft_error *error)
{
    graft_shape shape = GRAFT_SHAPE(picture->shape.sizes[0], height, width);
    if (!height || shape_equal(shape, picture->shape))
        return true;
    pixels resized = {0};
    bool done = pixels_allocate(&resized, (int)shape.sizes[0], height, width, error) &&
                pictures_resize(picture, height, width, resized.values, error);
    free((void *)picture->values);
    *picture = (graft_tensor){shape, GRAFT_UINT8, resized.values};
    return done;
}

bool picture_read(reader *in, graft_picture_params wanted, graft_tensor *picture,
                  graft_error *error)
{
    *picture = (graft_tensor){0};
    uint8_t magic[MAGIC_BYTES];
    if (!reader_peek(in, magic, error))
        return false;
    picture_decoder *decode = find_decoder(magic);
    if (!decode)
        return FAIL(error, GRAFT_INVALID, "%s: not a PNG, JPEG, PGM or PPM picture", in->path);
    span file;
    file.data = reader_take_rest(in, MOST_FILE_BYTES, &file.bytes, error);
    if (!file.data)
        return false;
    pixels stored = {0};
    /* With four times the size left to filter, a decoder's cruder shrinking hardly shows. */
    bool done = decode(file, 4 * (int)max64(wanted.height, wanted.width), &stored, error) &&
                separate_channels(&stored, wanted.channels ? wanted.channels : stored.channels,
                                  picture, error) &&
                resize(picture, wanted.height, wanted.width, error);
    free((void *)file.data);
    free(stored.values);
    if (done)
        return true;
    free((void *)picture->values);
    picture->values = NULL;
    return FAIL_AT(error, "%s", in->path);
}

graft_tensor *graft_picture_load(const char *path, const graft_picture_params *params,
                                 graft_error *error)
{
    PLAIN_FLOATS;
    graft_picture_params wanted = params ? *params : (graft_picture_params){0};
    if (!path || (wanted.channels && wanted.channels != 1 && wanted.channels != 3) ||
        !wanted.height != !wanted.width || min64(wanted.height, wanted.width) < 0 ||
        max64(wanted.height, wanted.width) > LONGEST_SIDE) {
        error_set(error, GRAFT_INVALID,
                  "a picture needs a path, 1 or 3 channels, and both sizes or neither, up to %d",
                  LONGEST_SIDE);
        return NULL;
    }
    graft_tensor *picture = allocate(1, sizeof *picture, error);
    reader in = {0};
    bool done =
        picture && reader_open(&in, path, error) && picture_read(&in, wanted, picture, error);
    reader_close(&in);
    if (done)
        return picture;
    free(picture);
    return NULL;
}

void graft_picture_free(graft_tensor *picture)
{
    if (picture)
        free((void *)picture->values);
    free(picture);
}

static bool write_pixels(const pixels *picture, const char *path, graft_error *error)
{
    const char *plain = picture->channels == 1 ? ".pgm" : ".ppm";
    if (path_ends_with(path, plain)) {
        char header[32];
        snprintf(header, sizeof header, "P%d\n%d %d\n255\n", picture->channels == 1 ? 5 : 6,
                 picture->width, picture->height);
        size_t bytes = (size_t)picture->height * (size_t)(picture->width * picture->channels);
        return file_replace(path, (span[]){{header, strlen(header)}, {picture->values, bytes}}, 2,
                            true, error);
    }
    if (!path_ends_with(path, ".png"))
        return FAIL(error, GRAFT_INVALID, "%s: end this picture's name in .png or %s", path, plain);
    buffer file = {0};
    bool done = (png_encode(picture, &file, error) || FAIL_AT(error, "%s", path)) &&
                graft_file_save(path, file.data, file.bytes, error);
    free(file.data);
    return done;
}

bool graft_picture_save(const graft_tensor *picture, const char *path, graft_error *error)
{
    PLAIN_FLOATS;
    graft_tensor given;
    if (!tensor_accept(picture, &given, error))
        return false;
    graft_shape shape = given.shape.rank == 2 ? shape_prepend(1, given.shape) : given.shape;
    if (!path || given.type != GRAFT_UINT8 || shape.rank != 3 ||
        (shape.sizes[0] != 1 && shape.sizes[0] != 3))
        return FAIL(error, GRAFT_INVALID,
                    "saving a picture needs a path and uint8 [1 or 3, height, width], not %s %s",
                    type_name(given.type), shape_phrase(given.shape).chars);
    pixels mixed = {0};
    if (!pixels_allocate(&mixed, (int)shape.sizes[0], shape.sizes[1], shape.sizes[2], error))
        return FAIL_AT(error, "%s", path);
    const int64_t area = shape.sizes[1] * shape.sizes[2];
    for (int channel = 0; channel < mixed.channels; channel++)
        for (int64_t i = 0; i < area; i++)
            mixed.values[i * mixed.channels + channel] =
                ((const uint8_t *)given.values)[channel * area + i];
    bool done = write_pixels(&mixed, path, error);
    free(mixed.values);
    return done;
}
