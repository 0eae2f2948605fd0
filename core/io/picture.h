/* Pictures: the decoders, and what they share. Their messages leave the path to the caller. */
#ifndef IO_PICTURE_H
#define IO_PICTURE_H

#include "io/tensor.h"

#include <graft/picture.h>

enum { LONGEST_SIDE = 1 << 16, MOST_PIXELS = 1 << 28 };

/* As files hold them: row by row, each pixel's channels together. */
typedef struct pixels {
    int channels, height, width;
    uint8_t *values; /* for free(), even after a failure */
    int orientation; /* EXIF's 1 to 8, or 0 */
} pixels;

/* Checks a header's claims, and then takes the memory. */
bool pixels_allocate(pixels *out, int channels, int64_t height, int64_t width, graft_error *error);

/* A decoder may shrink the picture, but to no side under `least_side`, unless that is 0. */
typedef bool picture_decoder(span file, int least_side, pixels *out, graft_error *error);
picture_decoder png_decode, jpeg_decode, pnm_decode;
bool png_encode(const pixels *picture, buffer *out, graft_error *error);

bool picture_recognise(const uint8_t *magic);
/* The values are for free(). */
bool picture_read(reader *in, graft_picture_params wanted, graft_tensor *picture,
                  graft_error *error);

/* From uint8 [..., height, width] to the same with the given sizes; `to` has room for it. The
 * filter is bilinear, widened when shrinking so that every pixel counts. */
bool pictures_resize(const graft_tensor *from, int height, int width, uint8_t *to,
                     graft_error *error);

#endif
