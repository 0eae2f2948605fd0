/* Single pictures in files. */
#ifndef GRAFT_PICTURE_H
#define GRAFT_PICTURE_H

#include <graft/data.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_picture_params {
    int channels;      /* 1 for grey, 3 for RGB; default: whichever the file holds */
    int height, width; /* to resize to; default: the file's */
} graft_picture_params;

/* Reads PNG, JPEG, PGM or PPM as uint8 [channels, height, width], upright and with transparency
 * over white. `params` may be NULL. The result is for graft_picture_free. */
GRAFT_API graft_tensor *graft_picture_load(const char *path, const graft_picture_params *params,
                                           graft_error *error);
GRAFT_API void graft_picture_free(graft_tensor *picture);

/* Writes uint8 [1 or 3, height, width], or [height, width], as .png, .pgm (grey) or .ppm (RGB),
 * by the path's extension. An existing file is replaced whole or not at all. */
GRAFT_API bool graft_picture_save(const graft_tensor *picture, const char *path,
                                  graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
