/* PNG, through libpng. Values are taken as stored, with no gamma correction. */
#include "io/picture.h"

#include <png.h>

enum { MOST_PIXELS_A_BYTE = 8 * MOST_DEFLATE_RATIO };

static void stop(png_structp png, const char *message)
{
    error_set(png_get_error_ptr(png), GRAFT_INVALID, "the PNG is damaged: %s", message);
    png_longjmp(png, 1);
}

static void stay_silent(png_structp png, const char *message)
{
}

static void take(png_structp png, png_bytep data, size_t bytes)
{
    span *rest = png_get_io_ptr(png);
    if (bytes > rest->bytes)
        png_error(png, "the file is truncated");
    memcpy(data, rest->data, bytes);
    *rest = (span){(const char *)rest->data + bytes, rest->bytes - bytes};
}

static void lay_over_white(pixels *picture)
{
    const int colours = --picture->channels;
    const uint8_t *from = picture->values;
    uint8_t *to = picture->values;
    for (int64_t i = 0; i < (int64_t)picture->height * picture->width; i++, from += colours + 1) {
        const int alpha = from[colours];
        for (int channel = 0; channel < colours; channel++)
            *to++ = (uint8_t)((from[channel] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
}

static bool read_rows(png_structp png, png_infop info, span *file, pixels *out, graft_error *error)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_read_fn(png, file, take);
    png_read_info(png, info);
    int64_t height = png_get_image_height(png, info);
    int64_t width = png_get_image_width(png, info);
    if ((uint64_t)(height * width) / MOST_PIXELS_A_BYTE > file->bytes)
        png_error(png, "the file is too short for the size that it claims");
    png_set_expand(png);
    png_set_scale_16(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (!pixels_allocate(out, png_get_channels(png, info), height, width, error))
        return false;
    for (int64_t row = 0; row < passes * height; row++)
        png_read_row(png, out->values + row % height * width * out->channels, NULL);
    png_read_end(png, NULL);
    if (out->channels % 2 == 0)
        lay_over_white(out);
    return true;
}

bool png_decode(span file, int least_side, pixels *out, graft_error *error)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, stop, stay_silent);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    bool done = info ? read_rows(png, info, &file, out, error) : FAIL_MEMORY(error);
    png_destroy_read_struct(&png, &info, NULL);
    return done;
}

bool png_encode(const pixels *picture, buffer *out, graft_error *error)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)picture->width,
                       .height = (png_uint_32)picture->height,
                       .format = picture->channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
    png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
    if (!buffer_extend(out, bytes, error))
        return false;
    if (!png_image_write_to_memory(&image, out->data, &bytes, 0, picture->values, 0, NULL))
        return FAIL(error, GRAFT_FAILED, "libpng failed: %s", image.message);
    out->bytes = bytes;
    return true;
}
