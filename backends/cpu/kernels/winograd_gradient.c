/* Filter gradients by Winograd's method: the planes of the pictures times those of the output
 * gradient, summed over tiles and then transformed back to nine taps.
 *
 * A tap's rounding error follows the size of its neighbours. That is harmless where it sums many
 * terms like theirs, so channels whose size lies in too few values are summed directly instead. */
#include "cpu/kernels/winograd.h"

#include <math.h>

enum {
    FILTER_TAPS = TAPS * TAPS,
    FEWEST_TERMS = 4, /* of full size, that a pair of channels is expected to have */
    TAP_PART = 32,    /* the least part of the largest tap in any other */
};

/* One operand's block of channels. */
typedef struct side {
    const float *start;
    range channels;
    float *planes; /* [plane][tile][channel] */
    int64_t pitch, plane;
    floats sizes[GRADIENT_BLOCK / LANES], squares[GRADIENT_BLOCK / LANES];
} side;

typedef struct block {
    const winograd *tiles;
    range chosen; /* tiles */
    side in, out;
    float *sums; /* [plane, and later tap][in channel][out channel] */
    int64_t pitch, plane;
    float *zeros, *line;
} block;

INLINE void measure(side *operand, const float *const *pixels, const int64_t count, int64_t channel)
{
    floats sizes[2] = {0};
    floats squares[2] = {0};
    EACH (i, count) {
        const floats next = vector_at(pixels[i] + channel);
        sizes[i % 2] += magnitudes(next);
        squares[i % 2] += next * next;
    }
    operand->sizes[channel / LANES] += sizes[0] + sizes[1];
    operand->squares[channel / LANES] += squares[0] + squares[1];
}

INLINE void transform_gradient(const float *const *pixels, int64_t channel, float *out,
                               int64_t plane)
{
    EACH (y, PATCH_HEIGHT) {
        floats row[TILE_WIDTH];
        EACH (x, TILE_WIDTH) {
            const floats upper = vector_at(pixels[x] + channel);
            const floats lower = vector_at(pixels[TILE_WIDTH + x] + channel);
            const floats down[] = {upper, upper + lower, upper - lower, lower};
            row[x] = down[y];
        }
        const floats near_even = row[0] + NEAR_SQUARED * row[2];
        const floats near_odd = row[1] + NEAR_SQUARED * row[3];
        const floats far_even = row[0] + FAR_SQUARED * row[2];
        const floats far_odd = row[1] + FAR_SQUARED * row[3];
        const floats made[] = {row[0],
                               near_even + NEAR * near_odd,
                               near_even - NEAR * near_odd,
                               far_even + FAR * far_odd,
                               far_even - FAR * far_odd,
                               row[3]};
        EACH (x, PATCH_WIDTH) {
            *(floats *)out = made[x];
            out += plane;
        }
    }
}

static void transform_tiles(block *part, range chosen)
{
    const winograd *tiles = part->tiles;
    side *in = &part->in;
    side *out = &part->out;
    corner at = corner_of(tiles, chosen.first);
    for (int64_t index = 0; index < chosen.count; index++, at = next_corner(tiles, at)) {
        const float *pixels[PLANES];
        find_patch(tiles, in->start, at, part->zeros, pixels);
        for (int64_t channel = 0; channel < in->channels.count; channel += LANES) {
            measure(in, pixels, PLANES, channel);
            transform_patch(pixels, channel, in->planes + index * in->pitch + channel, in->plane);
        }
        EACH (i, TILE_PIXELS)
            pixels[i] = pixel_at(&tiles->out, out->start, at.sample, at.y + i / TILE_WIDTH,
                                 at.x + i % TILE_WIDTH, part->zeros);
        for (int64_t channel = 0; channel < out->channels.count; channel += LANES) {
            measure(out, pixels, TILE_PIXELS, channel);
            transform_gradient(pixels, channel, out->planes + index * out->pitch + channel,
                               out->plane);
        }
    }
}

static void sum_planes(block *part, workspace *space)
{
    term_offsets *terms = space->terms;
    int64_t row_offsets[GRADIENT_BLOCK];
    count_up(row_offsets, 0, 1, part->in.channels.count);
    count_up((*terms)[LEFT], 0, part->in.pitch, GRADIENT_TILES);
    count_up((*terms)[RIGHT], 0, part->out.pitch, GRADIENT_TILES);
    const int64_t most =
        divide_up(part->chosen.count, divide_up(part->chosen.count, GRADIENT_TILES));
    for (int64_t done = 0; done < part->chosen.count; done += most) {
        const int64_t count = min64(most, part->chosen.count - done);
        transform_tiles(part, (range){part->chosen.first + done, count});
        strip at = {part->in.planes,
                    part->out.planes,
                    row_offsets,
                    (*terms)[LEFT],
                    part->in.channels.count,
                    part->out.channels.count,
                    count,
                    count,
                    PANEL_COLUMNS,
                    part->sums,
                    part->pitch,
                    done > 0};
        for (int plane = 0; plane < PLANES; plane++) {
            wish_for(space, at.left + part->in.plane, part->in.plane, 1, 0, WISH_READ);
            wish_for(space, at.right + part->out.plane, part->out.plane, 1, 0, WISH_READ);
            wish_for(space, at.sums + part->plane, part->plane, 1, 0, WISH_READ);
            multiply_strip(&at, space);
            at.left += part->in.plane;
            at.right += part->out.plane;
            at.sums += part->plane;
        }
    }
}

INLINE void transform_to_taps(float *sums, int64_t plane, floats *taps)
{
    floats rows[PATCH_HEIGHT][TAPS];
    EACH (y, PATCH_HEIGHT) {
        floats m[PATCH_WIDTH];
        EACH (x, PATCH_WIDTH)
            m[x] = vector_at(sums + (y * PATCH_WIDTH + x) * plane);
        const floats near = (m[1] + m[2]) * NEAR_SCALE;
        const floats far = (m[3] + m[4]) * FAR_SCALE;
        rows[y][0] = near + far + ZERO_SCALE * m[0];
        rows[y][1] = NEAR * NEAR_SCALE * (m[1] - m[2]) + FAR * FAR_SCALE * (m[3] - m[4]);
        rows[y][2] = NEAR_SQUARED * near + (FAR_SQUARED * far + m[5]);
    }
    EACH (x, TAPS) {
        taps[x] = 0.5f * (rows[1][x] + rows[2][x]) + rows[0][x];
        taps[TAPS + x] = 0.5f * (rows[1][x] - rows[2][x]);
        taps[2 * (int64_t)TAPS + x] = 0.5f * (rows[1][x] + rows[2][x]) + rows[3][x];
    }
    EACH (tap, FILTER_TAPS)
        *(floats *)(sums + tap * plane) = taps[tap];
}

typedef enum verdict { EVEN, UNEVEN, NOT_FINITE } verdict;

/* A tap is small throughout if the two operands are large in different places. */
static verdict find_taps(const block *part)
{
    floats sizes[FILTER_TAPS] = {0};
    for (int64_t row = 0; row < part->in.channels.count; row++) {
        for (int64_t column = 0; column < part->out.channels.count; column += LANES) {
            floats taps[FILTER_TAPS];
            transform_to_taps(part->sums + row * part->pitch + column, part->plane, taps);
            EACH (tap, FILTER_TAPS)
                sizes[tap] += first_lanes(magnitudes(taps[tap]), part->out.channels.count - column);
        }
    }
    float least = INFINITY;
    float greatest = 0;
    for (int tap = 0; tap < FILTER_TAPS; tap++) {
        const float size = sum_of_lanes(sizes[tap]);
        if (!isfinite(size))
            return NOT_FINITE;
        least = size < least ? size : least;
        greatest = size > greatest ? size : greatest;
    }
    return least * (float)TAP_PART >= greatest ? EVEN : UNEVEN;
}

INLINE void add_scaled(float *sums, float factor, const float *values, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES)
        *(floats *)(sums + i) += factor * vector_at(values + i);
}

/* Sums all that one channel of either operand takes part in. Such a channel is mostly zeros. */
static void sum_directly(const block *part, bool of_input, int64_t channel, bool skips_zeros)
{
    const winograd *tiles = part->tiles;
    const int64_t count = (of_input ? part->out : part->in).channels.count;
    fill_words(part->line, 0, (int64_t)FILTER_TAPS * GRADIENT_BLOCK);
    corner at = corner_of(tiles, part->chosen.first);
    for (int64_t index = 0; index < part->chosen.count; index++, at = next_corner(tiles, at)) {
        for (int64_t y = at.y; y < min64(at.y + TILE_HEIGHT, tiles->out.height); y++) {
            for (int64_t x = at.x; x < min64(at.x + TILE_WIDTH, tiles->out.width); x++) {
                const float *gradient =
                    pixel_at(&tiles->out, part->out.start, at.sample, y, x, part->zeros);
                if (!of_input && skips_zeros && gradient[channel] == 0)
                    continue;
                EACH (tap, FILTER_TAPS) {
                    const float *pixel =
                        pixel_at(&tiles->in, part->in.start, at.sample, y + tap / TAPS - tiles->top,
                                 x + tap % TAPS - tiles->left, part->zeros);
                    const float factor = (of_input ? pixel : gradient)[channel];
                    if (factor != 0 || !skips_zeros)
                        add_scaled(part->line + tap * GRADIENT_BLOCK, factor,
                                   of_input ? gradient : pixel, count);
                }
            }
        }
    }
    float *first = part->sums + channel * (of_input ? part->pitch : 1);
    for (int64_t tap = 0; tap < FILTER_TAPS; tap++)
        for (int64_t i = 0; i < count; i++)
            first[tap * part->plane + i * (of_input ? 1 : part->pitch)] =
                part->line[tap * GRADIENT_BLOCK + i];
}

/* How many equal values would have the channel's sum and sum of squares. A channel of zeros makes
 * no error, and counts as full. */
static float count_values(const side *operand, int64_t channel, float full)
{
    const float size = operand->sizes[channel / LANES][channel % LANES];
    const float squares = operand->squares[channel / LANES][channel % LANES];
    return size == 0 ? full : isnormal(squares) ? size / squares * size : 0;
}

static void repair_sparse_channels(const block *part)
{
    const float seen = (float)(PLANES * part->chosen.count);
    float density = 0;
    for (int64_t channel = 0; channel < part->in.channels.count; channel++)
        density += count_values(&part->in, channel, seen) / seen / (float)part->in.channels.count;
    float fewest = seen;
    for (int64_t channel = 0; channel < part->out.channels.count; channel++) {
        const float count = count_values(&part->out, channel, seen);
        if (count * density < 2 * FEWEST_TERMS)
            sum_directly(part, false, channel, true);
        else if (count < fewest)
            fewest = count;
    }
    for (int64_t channel = 0; channel < part->in.channels.count; channel++)
        if (count_values(&part->in, channel, seen) / seen * fewest < FEWEST_TERMS)
            sum_directly(part, true, channel, true);
}

static side open_side(const float *start, range channels, float *planes)
{
    const int64_t pitch = spread_out(channels.count);
    return (side){start + channels.first, channels, planes, pitch,
                  spread_out(GRADIENT_TILES * pitch)};
}

void winograd_gradient_unit(const job *work, workspace *space, int64_t unit)
{
    const winograd *tiles = work->tiles;
    tile at;
    clear_point(at.point);
    at.point[0] = unit / (work->row_units * work->column_units);
    block part = {tiles, part_of(at.point[0], tiles->piece_tiles, count_tiles(work))};
    part.in = open_side(
        floats_at(work, space, LEFT, NULL),
        part_of(unit / work->column_units % work->row_units, work->rows, tiles->in.channels),
        space->blocks);
    part.out = open_side(floats_at(work, space, RIGHT, NULL),
                         part_of(unit % work->column_units, work->columns, tiles->out.channels),
                         part.in.planes + PLANES * part.in.plane);
    part.sums = part.out.planes + PLANES * part.out.plane;
    part.pitch = round_up(part.out.channels.count, LANES);
    part.plane = spread_out(part.in.channels.count * part.pitch);
    part.zeros = part.sums + PLANES * part.plane;
    part.line = part.zeros + GRADIENT_BLOCK;
    fill_words(part.zeros, 0, GRADIENT_BLOCK);

    sum_planes(&part, space);
    const verdict found = find_taps(&part);
    if (found == EVEN)
        repair_sparse_channels(&part);
    for (int64_t channel = 0; found != EVEN && channel < part.in.channels.count; channel++)
        sum_directly(&part, true, channel, found != NOT_FINITE);
    for (int64_t tap = 0; tap < FILTER_TAPS; tap++)
        finish_rows(
            work, space, &at,
            (range){tap * tiles->in.channels + part.in.channels.first, part.in.channels.count},
            part.out.channels, part.sums + tap * part.plane, part.pitch);
}
