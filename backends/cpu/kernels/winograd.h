/* Winograd's minimal filtering (Lavin and Gray, 2016): F(2, 3) down the picture, at the points 0,
 * 1, -1 and infinity, and F(4, 3) across it, at 0, +-NEAR, +-FAR and infinity. These round far less
 * than the usual 1 and 2, and their powers are exact. */
#ifndef CPU_KERNELS_WINOGRAD_H
#define CPU_KERNELS_WINOGRAD_H

#include "cpu/kernels/kernels.h"

#define NEAR 0.625f
#define FAR 1.5f
#define NEAR_SQUARED (NEAR * NEAR)
#define FAR_SQUARED (FAR * FAR)
/* The filters' side of the transform holds the divisions. */
#define ZERO_SCALE (1 / (NEAR_SQUARED * FAR_SQUARED))
#define NEAR_SCALE (0.5f / (NEAR_SQUARED * (NEAR_SQUARED - FAR_SQUARED)))
#define FAR_SCALE (0.5f / (FAR_SQUARED * (FAR_SQUARED - NEAR_SQUARED)))

#define EACH(index, count) UNROLLED for (int64_t index = 0; (index) < (count); (index)++)

/* A tile's first output pixel. */
typedef struct corner {
    int64_t sample, y, x;
} corner;

INLINE corner corner_of(const winograd *tiles, int64_t index)
{
    const int64_t line = index / tiles->tiles_across;
    return (corner){line / tiles->tiles_down, line % tiles->tiles_down * TILE_HEIGHT,
                    index % tiles->tiles_across * TILE_WIDTH};
}

INLINE corner next_corner(const winograd *tiles, corner at)
{
    if (at.x + TILE_WIDTH < tiles->out.width)
        return (corner){at.sample, at.y, at.x + TILE_WIDTH};
    return at.y + TILE_HEIGHT < tiles->out.height ? (corner){at.sample, at.y + TILE_HEIGHT, 0}
                                                  : (corner){at.sample + 1, 0, 0};
}

INLINE const float *pixel_at(const picture *shape, const float *start, int64_t sample, int64_t y,
                             int64_t x, const float *outside)
{
    return (uint64_t)y < (uint64_t)shape->height && (uint64_t)x < (uint64_t)shape->width
               ? start + sample * shape->sample_stride + y * shape->row_stride +
                     x * shape->pixel_stride
               : outside;
}

INLINE void find_patch(const winograd *tiles, const float *start, corner at, const float *zeros,
                       const float **pixels)
{
    EACH (y, PATCH_HEIGHT)
        EACH (x, PATCH_WIDTH)
            pixels[y * PATCH_WIDTH + x] = pixel_at(
                &tiles->in, start, at.sample, at.y + y - tiles->top, at.x + x - tiles->left, zeros);
}

INLINE floats vector_at(const float *address)
{
    return *(const floats *)address;
}

INLINE void spread_inputs(const floats *d, float *out, int64_t plane)
{
    const floats near_even = d[4] - FAR_SQUARED * d[2];
    const floats near_odd = d[3] - FAR_SQUARED * d[1];
    const floats far_even = d[4] - NEAR_SQUARED * d[2];
    const floats far_odd = d[3] - NEAR_SQUARED * d[1];
    const floats made[] = {near_even - NEAR_SQUARED * (d[2] - FAR_SQUARED * d[0]),
                           near_even + NEAR * near_odd,
                           near_even - NEAR * near_odd,
                           far_even + FAR * far_odd,
                           far_even - FAR * far_odd,
                           d[5] - FAR_SQUARED * d[3] - NEAR_SQUARED * near_odd};
    EACH (x, PATCH_WIDTH) {
        *(floats *)out = made[x];
        out += plane;
    }
}

/* Asks for the 2 x 4 pixels that lie a tile below these. */
INLINE void prefetch_below(const picture *shape, const float *const *pixels, int64_t width,
                           int64_t channel)
{
    EACH (i, TILE_PIXELS)
        __builtin_prefetch(pixels[i / TILE_WIDTH * width + i % TILE_WIDTH] + channel +
                               TILE_HEIGHT * shape->row_stride,
                           0, 2);
}

/* One vector of channels of a patch goes to the 24 planes. */
INLINE void transform_patch(const float *const *pixels, int64_t channel, float *out, int64_t plane)
{
    floats upper[PATCH_WIDTH];
    floats lower[PATCH_WIDTH];
    floats row[PATCH_WIDTH];
    EACH (x, PATCH_WIDTH) {
        upper[x] = vector_at(pixels[PATCH_WIDTH + x] + channel);
        lower[x] = vector_at(pixels[2 * (int64_t)PATCH_WIDTH + x] + channel);
    }
    EACH (y, PATCH_HEIGHT) {
        EACH (x, PATCH_WIDTH)
            row[x] = y == 0   ? vector_at(pixels[x] + channel) - lower[x]
                     : y == 1 ? upper[x] + lower[x]
                     : y == 2 ? lower[x] - upper[x]
                              : vector_at(pixels[y * PATCH_WIDTH + x] + channel) - upper[x];
        spread_inputs(row, out + y * PATCH_WIDTH * plane, plane);
    }
}

/* Zero in the lanes from `count` on. */
INLINE floats first_lanes(floats values, int64_t count)
{
    return choose(LANE_NUMBERS < (int32_t)min64(count, LANES), values, (floats){0});
}

INLINE float sum_of_lanes(floats values)
{
    EACH (turn, __builtin_ctz(LANES))
        values = __builtin_shufflevector(values, values, EVENS) +
                 __builtin_shufflevector(values, values, ODDS);
    return values[0];
}

#endif
