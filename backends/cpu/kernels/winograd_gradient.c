/* Filter gradients by Winograd's method: the planes of the pictures times those of the output
 * gradient, summed over tiles and then transformed back to nine taps.
 *
 * A tap's rounding error follows the size of its neighbours. That is harmless where it sums many
 * terms like theirs, so channels whose size lies in too few values are summed directly instead. */
#include "cpu/kernels/winograd.h"

#include <math.h>

enum {
    FEWEST_TERMS = 4, /* of full size, that a pair of channels is expected to have */
    TAP_PART = 32,    /* the least part of the largest tap in any other */
};

/* One operand's block of channels. */
typedef struct side {
    const float *start;
    range channels;
    float *planes; /* [plane][tile][channel] */
    int64_t pitch, plane;
    uint32_t *present; /* for each tile and vector, the lanes that are not all zero; its end */
    floats sizes[GRADIENT_BLOCK / LANES], squares[GRADIENT_BLOCK / LANES];
} side;

typedef struct block {
    const winograd *tiles;
    range chosen; /* tiles */
    side in, out;
    float *sums; /* [plane, and later tap][in channel][out channel] */
    int64_t pitch, plane;
    float *zeros;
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
    *operand->present++ = lane_bits(sizes[0] + sizes[1] != 0);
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

INLINE void find_gradients(const block *part, corner at, const float *outside, const float **pixels)
{
    EACH (i, TILE_PIXELS)
        pixels[i] = pixel_at(&part->tiles->out, part->out.start, at.sample, at.y + i / TILE_WIDTH,
                             at.x + i % TILE_WIDTH, outside);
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
            prefetch_below(&tiles->in, pixels + PATCH_WIDTH + 1, PATCH_WIDTH,
                           channel + tiles->in.row_stride);
            measure(in, pixels, PLANES, channel);
            transform_patch(pixels, channel, in->planes + index * in->pitch + channel, in->plane);
        }
        find_gradients(part, at, part->zeros, pixels);
        for (int64_t channel = 0; channel < out->channels.count; channel += LANES) {
            prefetch_below(&tiles->out, pixels, TILE_WIDTH, channel);
            measure(out, pixels, TILE_PIXELS, channel);
            transform_gradient(pixels, channel, out->planes + index * out->pitch + channel,
                               out->plane);
        }
    }
}

static void sum_planes(const job *work, block *part, workspace *space)
{
    term_offsets *terms = space->terms;
    space->listed = NULL;
    int64_t row_offsets[GRADIENT_BLOCK];
    count_up(row_offsets, 0, 1, part->in.channels.count);
    count_up((*terms)[LEFT], 0, part->in.pitch, GRADIENT_TILES);
    count_up((*terms)[RIGHT], 0, part->out.pitch, GRADIENT_TILES);
    const int64_t most =
        divide_up(part->chosen.count, max64(2, divide_up(part->chosen.count, work->depth)));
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
            if (work->prefetches) {
                wish_for(space, at.left + part->in.plane, part->in.plane, 1, 0, WISH_READ);
                wish_for(space, at.right + part->out.plane, part->out.plane, 1, 0, WISH_READ);
                wish_for(space, at.sums + part->plane, part->plane, 1, 0, WISH_READ);
            }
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

/* Some channels of one operand, whose every product is summed directly. They are mostly zeros. */
typedef struct repair {
    bool of_input, skips_zeros;
    uint32_t chosen[GRADIENT_BLOCK / LANES]; /* a bit a lane */
    int64_t other_channels;
    float *lines; /* [channel][tap][other channel] */
} repair;

INLINE float *line_of(const repair *wanted, int64_t channel, int64_t tap)
{
    return wanted->lines + (channel * FILTER_TAPS + tap) * round_up(wanted->other_channels, LANES);
}

INLINE bool is_chosen(const repair *wanted, int64_t channel)
{
    return wanted->chosen[channel / LANES] >> channel % LANES & 1;
}

/* Adds what one value at (y, x), of the patch or else of the tile, gives to each tap. */
INLINE void add_value(const repair *wanted, const bool of_input, const float *const *others,
                      int64_t y, int64_t x, int64_t channel, float factor)
{
    EACH (tap, FILTER_TAPS) {
        const int64_t down = of_input ? y - tap / TAPS : y + tap / TAPS;
        const int64_t across = of_input ? x - tap % TAPS : x + tap % TAPS;
        if (of_input && ((uint64_t)down >= TILE_HEIGHT || (uint64_t)across >= TILE_WIDTH))
            continue;
        const float *other = others[down * (of_input ? TILE_WIDTH : PATCH_WIDTH) + across];
        if (other)
            add_scaled(line_of(wanted, channel, tap), factor, other, wanted->other_channels);
    }
}

static void repair_lanes(const block *part, const repair *wanted, corner at, int64_t first,
                         uint32_t lanes)
{
    const float *patch[PLANES];
    const float *gradients[TILE_PIXELS];
    find_patch(part->tiles, part->in.start, at, NULL, patch);
    find_gradients(part, at, NULL, gradients);
    const float *const *own = wanted->of_input ? patch : gradients;
    for (int i = 0; i < (wanted->of_input ? PLANES : TILE_PIXELS); i++) {
        uint32_t bits = own[i] ? lanes : 0;
        if (bits && wanted->skips_zeros)
            bits &= lane_bits(vector_at(own[i] + first) != 0);
        for (; bits; bits &= bits - 1) {
            const int64_t channel = first + __builtin_ctz(bits);
            if (wanted->of_input)
                add_value(wanted, true, gradients, i / PATCH_WIDTH, i % PATCH_WIDTH, channel,
                          own[i][channel]);
            else
                add_value(wanted, false, patch, i / TILE_WIDTH, i % TILE_WIDTH, channel,
                          own[i][channel]);
        }
    }
}

static void repair_tiles(const block *part, const repair *wanted, const side *operand)
{
    const int64_t vectors = divide_up(operand->channels.count, LANES);
    const uint32_t *present = operand->present - part->chosen.count * vectors;
    corner at = corner_of(part->tiles, part->chosen.first);
    for (int64_t index = 0; index < part->chosen.count;
         index++, at = next_corner(part->tiles, at)) {
        for (int64_t i = 0; i < vectors; i++, present++) {
            const uint32_t lanes =
                wanted->chosen[i] & (wanted->skips_zeros ? *present : UINT32_MAX);
            if (lanes)
                repair_lanes(part, wanted, at, i * LANES, lanes);
        }
    }
}

static void sum_directly(const block *part, repair *wanted)
{
    const int64_t channels = (wanted->of_input ? &part->in : &part->out)->channels.count;
    wanted->other_channels = (wanted->of_input ? &part->out : &part->in)->channels.count;
    wanted->lines = part->in.planes;
    bool any = false;
    for (int64_t channel = 0; channel < channels; channel++) {
        any |= is_chosen(wanted, channel);
        if (is_chosen(wanted, channel))
            fill_words(line_of(wanted, channel, 0), 0,
                       FILTER_TAPS * round_up(wanted->other_channels, LANES));
    }
    if (any)
        repair_tiles(part, wanted, wanted->of_input ? &part->in : &part->out);
    for (int64_t channel = 0; channel < channels; channel++) {
        float *first = part->sums + channel * (wanted->of_input ? part->pitch : 1);
        for (int64_t tap = 0; is_chosen(wanted, channel) && tap < FILTER_TAPS; tap++)
            for (int64_t i = 0; i < wanted->other_channels; i++)
                first[tap * part->plane + i * (wanted->of_input ? 1 : part->pitch)] =
                    line_of(wanted, channel, tap)[i];
    }
}

/* How many equal values would have the channel's sum and sum of squares. A channel of zeros makes
 * no error, and counts as full. */
static float count_values(const side *operand, int64_t channel)
{
    const float size = operand->sizes[channel / LANES][channel % LANES];
    const float squares = operand->squares[channel / LANES][channel % LANES];
    return size == 0 ? INFINITY : isnormal(squares) ? size / squares * size : 0;
}

/* Chooses the gradient's channels with fewer than `least` values, and the input's that are too
 * sparse to meet the others often. Returns the work of summing them. */
static float choose_repairs(const block *part, float least, repair *inputs, repair *gradients)
{
    const float seen = (float)(PLANES * part->chosen.count);
    float fewest = seen;
    float work = 0;
    for (int64_t channel = 0; channel < part->out.channels.count; channel++) {
        const float count = count_values(&part->out, channel);
        gradients->chosen[channel / LANES] |= (uint32_t)(count < least) << channel % LANES;
        work += count < least ? count * (float)part->in.channels.count : 0;
        fewest = count >= least && count < fewest ? count : fewest;
    }
    for (int64_t channel = 0; channel < part->in.channels.count; channel++) {
        const float count = count_values(&part->in, channel);
        const bool sparse = count / seen * fewest < FEWEST_TERMS;
        inputs->chosen[channel / LANES] |= (uint32_t)sparse << channel % LANES;
        work += sparse ? count * TILE_PIXELS / (float)PLANES * (float)part->out.channels.count : 0;
    }
    return work;
}

static void repair_taps(const block *part, verdict found)
{
    repair inputs = {true, found != NOT_FINITE};
    repair gradients = {false, true};
    for (int64_t channel = 0; found != EVEN && channel < part->in.channels.count; channel++)
        inputs.chosen[channel / LANES] |= 1u << channel % LANES;
    float best = found == EVEN ? INFINITY : 0;
    for (int64_t least = FEWEST_TERMS; best > 0 && least < TILE_PIXELS * part->chosen.count;
         least *= 2) {
        repair tried[] = {{true, true}, {false, true}};
        const float work = choose_repairs(part, (float)least, &tried[0], &tried[1]);
        if (work < best) {
            best = work;
            inputs = tried[0];
            gradients = tried[1];
        }
    }
    sum_directly(part, &gradients);
    sum_directly(part, &inputs);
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
    clear_tile(&at);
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
    part.in.present = (uint32_t *)part.zeros + GRADIENT_BLOCK;
    part.out.present = part.in.present + part.chosen.count * divide_up(work->rows, LANES);
    fill_words(part.zeros, 0, GRADIENT_BLOCK);

    sum_planes(work, &part, space);
    repair_taps(&part, find_taps(&part));
    for (int64_t tap = 0; tap < FILTER_TAPS; tap++)
        finish_rows(
            work, space, &at,
            (range){tap * tiles->in.channels + part.in.channels.first, part.in.channels.count},
            part.out.channels, part.sums + tap * part.plane, part.pitch);
}
