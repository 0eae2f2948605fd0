/* Convolutions and their input gradients by Winograd's method.
 *
 * Its rounding errors follow the size of a whole patch and a whole filter, and not of the terms
 * that one output sums. So where an output's terms may be far smaller than its neighbours', or
 * anything is not finite, the tile is summed directly instead. */
#include "cpu/kernels/winograd.h"

enum {
    MOST_TILES = 128,
    DIRECT_RUN = 256,
    /* The least parts of a patch in one window, and of a filter in one tap; and the greatest part
     * of a filter in one weight. */
    WINDOW_PART = 32,
    TAP_PART = 16 * FILTER_TAPS,
    WEIGHT_PART = 8,
};

static int64_t tap_offset(const winograd *tiles, int64_t tap)
{
    return tiles->first_tap + tap / TAPS * tiles->tap_strides[0] +
           tap % TAPS * tiles->tap_strides[1];
}

INLINE void transform_filter(const floats *g, float *out, int64_t plane)
{
    EACH (y, PATCH_HEIGHT) {
        floats row[TAPS];
        EACH (x, TAPS) {
            const floats ends = g[x] + g[2 * (int64_t)TAPS + x];
            const floats down[] = {g[x], (ends + g[TAPS + x]) * 0.5f, (ends - g[TAPS + x]) * 0.5f,
                                   g[2 * (int64_t)TAPS + x]};
            row[x] = down[y];
        }
        const floats near = row[0] + NEAR_SQUARED * row[2];
        const floats far = row[0] + FAR_SQUARED * row[2];
        const floats made[] = {row[0] * ZERO_SCALE,
                               (near + NEAR * row[1]) * NEAR_SCALE,
                               (near - NEAR * row[1]) * NEAR_SCALE,
                               (far + FAR * row[1]) * FAR_SCALE,
                               (far - FAR * row[1]) * FAR_SCALE,
                               row[2]};
        EACH (x, PATCH_WIDTH) {
            *(floats *)out = made[x];
            out += plane;
        }
    }
}

INLINE const float *packed_at(const strip *packed, int64_t term, int64_t column)
{
    return packed->right + column / PANEL_COLUMNS * packed->panel_step + term * PANEL_COLUMNS +
           column % PANEL_COLUMNS;
}

/* A channel's weight is the sum of its filters' magnitudes. The measures count each channel as if
 * that were 1. */
static void weigh_channels(const strip *packed, int64_t count, float *weights, float *scales)
{
    for (int64_t channel = 0; channel < CHANNEL_GROUP; channel++) {
        floats sum = {0};
        for (int64_t column = 0; channel < count && column < packed->columns; column += LANES) {
            floats taps = {0};
            EACH (tap, FILTER_TAPS)
                taps += magnitudes(vector_at(packed_at(packed, tap * count + channel, column)));
            sum += first_lanes(taps, packed->columns - column);
        }
        weights[channel] = sum_of_lanes(sum);
        scales[channel] = weights[channel] == 0 ? 0 : 1 / weights[channel];
    }
}

void winograd_filters_unit(const job *work, workspace *space, int64_t unit)
{
    const winograd *tiles = work->tiles;
    const range group = part_of(unit, CHANNEL_GROUP, tiles->in.channels);
    const int64_t plane = tiles->in.channels * PANEL_COLUMNS;
    int64_t *offsets = (*space->terms)[RIGHT];
    space->listed = NULL;
    for (int64_t tap = 0; tap < FILTER_TAPS; tap++)
        count_up(offsets + tap * group.count,
                 tap_offset(tiles, tap) + group.first * tiles->channel_stride,
                 tiles->channel_stride, group.count);
    strip packed = {.right = floats_at(work, space, RIGHT, NULL),
                    .columns = tiles->out.channels,
                    .depth = FILTER_TAPS * group.count};
    pack_right(&packed, offsets, tiles->column_stride, space->blocks);
    float *prepared = floats_at(work, space, LEFT, NULL);
    float scales[CHANNEL_GROUP];
    weigh_channels(&packed, group.count, prepared + tiles->weights_place + group.first, scales);
    for (int64_t column = 0; column < packed.columns; column += LANES) {
        floats measures[FILTER_MEASURES] = {0};
        for (int64_t channel = 0; channel < group.count; channel++) {
            floats g[FILTER_TAPS];
            EACH (tap, FILTER_TAPS) {
                g[tap] = vector_at(packed_at(&packed, tap * group.count + channel, column));
                const floats size = magnitudes(g[tap]) * scales[channel];
                measures[tap] += size;
                measures[FILTER_TAPS] =
                    choose(size > measures[FILTER_TAPS], size, measures[FILTER_TAPS]);
            }
            transform_filter(g,
                             prepared + column / PANEL_COLUMNS * PLANES * plane +
                                 (group.first + channel) * PANEL_COLUMNS + column % PANEL_COLUMNS,
                             plane);
        }
        EACH (i, FILTER_MEASURES)
            *(floats *)(prepared + tiles->measures_place +
                        (unit * FILTER_MEASURES + i) * tiles->padded_columns + column) =
                measures[i];
    }
}

/* A run of tiles, and its memory. */
typedef struct batch {
    const job *work;
    workspace *space;
    const float *pictures, *prepared;
    corner corners[MOST_TILES];
    int64_t count;
    int64_t pitch, input_plane, sum_plane;
    float *inputs, *sums; /* [plane][tile][channel or column] */
    float *outputs;       /* [row][tile][pixel][column] */
    float *zeros, *panel;
    bool uneven[MOST_TILES];
    int64_t even_count;
} batch;

static bool filters_are_even(const batch *run, range columns)
{
    const winograd *tiles = run->work->tiles;
    for (int64_t column = 0; column < columns.count; column += LANES) {
        floats taps[FILTER_TAPS] = {0};
        floats peak = {0};
        floats total = {0};
        const float *from = run->prepared + tiles->measures_place + columns.first + column;
        for (int64_t first = 0; first < tiles->in.channels; first += CHANNEL_GROUP) {
            EACH (tap, FILTER_TAPS) {
                taps[tap] += vector_at(from);
                from += tiles->padded_columns;
            }
            peak = choose(vector_at(from) > peak, vector_at(from), peak);
            from += tiles->padded_columns;
        }
        EACH (tap, FILTER_TAPS)
            total += taps[tap];
        ints even = peak * (float)WEIGHT_PART <= total;
        EACH (tap, FILTER_TAPS)
            even &= taps[tap] * (float)TAP_PART >= total;
        if (lane_bits(~even & (LANE_NUMBERS < (int32_t)(columns.count - column))))
            return false;
    }
    return true;
}

/* Each pixel counts as the sum of its channels' magnitudes, by their weights. */
static bool patch_is_even(const batch *run, const float *const *pixels, corner at)
{
    const winograd *tiles = run->work->tiles;
    const int64_t channels = tiles->in.channels;
    const float *weights = run->prepared + tiles->weights_place;
    floats sizes[PLANES] = {0};
    int64_t channel = 0;
    for (; channel + LANES <= channels; channel += LANES)
        EACH (i, PLANES)
            sizes[i] += magnitudes(vector_at(pixels[i] + channel)) * vector_at(weights + channel);
    if (channel < channels)
        EACH (i, PLANES)
            sizes[i] +=
                magnitudes(first_lanes(vector_at(pixels[i] + channel), channels - channel)) *
                vector_at(weights + channel);
    floats total = {0};
    floats windows[TILE_PIXELS];
    floats columns[TILE_HEIGHT][PATCH_WIDTH];
    EACH (x, PATCH_WIDTH) {
        const floats middle = sizes[PATCH_WIDTH + x] + sizes[2 * (int64_t)PATCH_WIDTH + x];
        columns[0][x] = middle + sizes[x];
        columns[1][x] = middle + sizes[3 * (int64_t)PATCH_WIDTH + x];
        total += columns[1][x] + sizes[x];
    }
    EACH (y, TILE_HEIGHT)
        EACH (x, TILE_WIDTH) {
            windows[y * TILE_WIDTH + x] = total;
            if (at.y + y < tiles->out.height && at.x + x < tiles->out.width)
                windows[y * TILE_WIDTH + x] =
                    (columns[y][x] + columns[y][x + 1] + columns[y][x + 2]) * (float)WINDOW_PART -
                    total;
        }
    /* Sums the lanes of all windows at once. */
    int64_t count = TILE_PIXELS;
    EACH (turn, __builtin_ctz(LANES)) {
        EACH (i, (count + 1) / 2) {
            const floats other = windows[min64(2 * i + 1, count - 1)];
            windows[i] = __builtin_shufflevector(windows[2 * i], other, EVENS) +
                         __builtin_shufflevector(windows[2 * i], other, ODDS);
        }
        count = (count + 1) / 2;
    }
    return !lane_bits(~((windows[0] >= 0) & (windows[count - 1] >= 0)));
}

static void transform_inputs(batch *run)
{
    const winograd *tiles = run->work->tiles;
    run->even_count = 0;
    for (int64_t index = 0; index < run->count; index++) {
        const float *pixels[PLANES];
        find_patch(tiles, run->pictures, run->corners[index], run->zeros, pixels);
        run->uneven[index] = !patch_is_even(run, pixels, run->corners[index]);
        run->even_count += !run->uneven[index];
        for (int64_t channel = 0; channel < tiles->in.channels; channel += LANES) {
            prefetch_below(&tiles->in, pixels + PATCH_WIDTH + 1, PATCH_WIDTH,
                           channel + tiles->in.row_stride);
            transform_patch(pixels, channel, run->inputs + index * run->pitch + channel,
                            run->input_plane);
        }
    }
}

static void multiply_planes(const batch *run, range columns)
{
    const int64_t channels = run->work->tiles->in.channels;
    const int64_t plane_words = channels * PANEL_COLUMNS;
    int64_t row_offsets[MOST_TILES];
    count_up(row_offsets, 0, run->pitch, run->count);
    count_up((*run->space->terms)[LEFT], 0, 1, channels);
    count_up((*run->space->terms)[RIGHT], 0, PANEL_COLUMNS, channels);
    strip at = {
        run->inputs,       run->prepared + columns.first / PANEL_COLUMNS * PLANES * plane_words,
        row_offsets,       (*run->space->terms)[LEFT],
        run->count,        columns.count,
        channels,          run->work->run,
        .sums = run->sums, .pitch = PANEL_COLUMNS};
    for (int plane = 0; plane < PLANES; plane++) {
        if (run->work->prefetches) {
            wish_for(run->space, at.right + plane_words, plane_words, 1, 0, WISH_READ);
            wish_for(run->space, plane + 1 < PLANES ? at.left + run->input_plane : run->inputs,
                     run->input_plane, 1, 0, WISH_READ);
            wish_for(run->space, at.sums + run->sum_plane, run->sum_plane, 1, 0, WISH_READ);
        }
        multiply_strip(&at, run->space);
        at.left += run->input_plane;
        at.right += plane_words;
        at.sums += run->sum_plane;
    }
}

INLINE float *output_at(const batch *run, int64_t index, int64_t y, int64_t x)
{
    return run->outputs + ((y * run->count + index) * TILE_WIDTH + x) * PANEL_COLUMNS;
}

/* Says whether all of the tile's results are finite. */
INLINE bool transform_outputs(const batch *run, int64_t index, int64_t columns)
{
    const int64_t plane = run->sum_plane;
    float *const rows[] = {output_at(run, index, 0, 0), output_at(run, index, 1, 0)};
    floats all = {0};
    for (int64_t column = 0; column < columns; column += LANES) {
        const float *from = run->sums + index * PANEL_COLUMNS + column;
        floats m[TILE_HEIGHT][PATCH_WIDTH];
        EACH (x, PATCH_WIDTH) {
            const floats upper = vector_at(from + PATCH_WIDTH * plane);
            const floats lower = vector_at(from + 2 * (PATCH_WIDTH * plane));
            m[0][x] = upper + lower + vector_at(from);
            m[1][x] = upper - lower + vector_at(from + 3 * (PATCH_WIDTH * plane));
            from += plane;
        }
        EACH (y, TILE_HEIGHT) {
            const floats near_even = m[y][1] + m[y][2];
            const floats near_odd = m[y][1] - m[y][2];
            const floats far_even = m[y][3] + m[y][4];
            const floats far_odd = m[y][3] - m[y][4];
            const floats made[] = {near_even + far_even + m[y][0], NEAR * near_odd + FAR * far_odd,
                                   NEAR_SQUARED * near_even + FAR_SQUARED * far_even,
                                   NEAR * NEAR_SQUARED * near_odd +
                                       (FAR * FAR_SQUARED * far_odd + m[y][5])};
            EACH (x, TILE_WIDTH)
                *(floats *)(rows[y] + x * PANEL_COLUMNS + column) = made[x];
            all += first_lanes((made[0] + made[1]) + (made[2] + made[3]), columns - column);
        }
    }
    all *= 0;
    return !lane_bits(nan_lanes(all));
}

/* The planes of sums are free by now. */
static void sum_directly(const batch *run, const int *chosen, int64_t count, range columns)
{
    const winograd *tiles = run->work->tiles;
    term_offsets *terms = run->space->terms;
    int64_t row_offsets[MOST_TILES * TILE_PIXELS];
    count_up((*terms)[LEFT], 0, 1, tiles->in.channels);
    for (int64_t tap = 0; tap < FILTER_TAPS; tap++) {
        for (int64_t row = 0; row < count * TILE_PIXELS; row++) {
            const corner at = run->corners[chosen[row / TILE_PIXELS]];
            const float *pixel =
                pixel_at(&tiles->in, run->pictures, at.sample,
                         at.y + row / TILE_WIDTH % TILE_HEIGHT + tap / TAPS - tiles->top,
                         at.x + row % TILE_WIDTH + tap % TAPS - tiles->left, run->zeros);
            row_offsets[row] = ((intptr_t)pixel - (intptr_t)run->zeros) / (intptr_t)sizeof(float);
        }
        strip at = {run->zeros,
                    floats_at(run->work, run->space, RIGHT, NULL) +
                        columns.first * tiles->column_stride,
                    row_offsets,
                    (*terms)[LEFT],
                    count * TILE_PIXELS,
                    columns.count,
                    tiles->in.channels,
                    DIRECT_RUN,
                    .sums = run->sums,
                    .pitch = PANEL_COLUMNS,
                    .adds = tap > 0};
        count_up((*terms)[RIGHT], tap_offset(tiles, tap), tiles->channel_stride, at.depth);
        if (tiles->column_stride != 1)
            pack_right(&at, (*terms)[RIGHT], tiles->column_stride, run->panel);
        multiply_strip(&at, run->space);
    }
    for (int64_t line = 0; line < count * TILE_HEIGHT; line++)
        copy_words(output_at(run, chosen[line / TILE_HEIGHT], line % TILE_HEIGHT, 0),
                   run->sums + line * TILE_WIDTH * PANEL_COLUMNS, TILE_WIDTH * PANEL_COLUMNS);
}

static void finish_tiles(const batch *run, range columns)
{
    const picture *out = &run->work->tiles->out;
    tile at;
    clear_tile(&at);
    for (int64_t index = 0; index < run->count;) {
        const corner first = run->corners[index];
        const int64_t pixels = min64(out->width - first.x, (run->count - index) * TILE_WIDTH);
        for (int64_t y = 0; y < min64(TILE_HEIGHT, out->height - first.y); y++)
            finish_rows(
                run->work, run->space, &at,
                (range){(first.sample * out->height + first.y + y) * out->width + first.x, pixels},
                columns, output_at(run, index, y, 0), PANEL_COLUMNS);
        index += divide_up(pixels, TILE_WIDTH);
    }
}

static void convolve_panel(const batch *run, range columns)
{
    const bool fast = run->even_count && filters_are_even(run, columns);
    int unsafe[MOST_TILES];
    int64_t count = 0;
    if (fast)
        multiply_planes(run, columns);
    for (int index = 0; index < run->count; index++)
        if (!fast || run->uneven[index] || !transform_outputs(run, index, columns.count))
            unsafe[count++] = index;
    if (count)
        sum_directly(run, unsafe, count, columns);
    finish_tiles(run, columns);
}

void winograd_unit(const job *work, workspace *space, int64_t unit)
{
    const winograd *tiles = work->tiles;
    const range chosen = part_of(unit % work->row_units, work->rows, count_tiles(work));
    const range columns = part_of(unit / work->row_units, work->columns, tiles->out.channels);
    batch run = {work,
                 space,
                 floats_at(work, space, LEFT, NULL),
                 floats_at(work, space, tiles->prepared, NULL),
                 {corner_of(tiles, chosen.first)},
                 chosen.count,
                 round_up(tiles->in.channels, WIDEST_VECTOR)};
    for (int64_t index = 1; index < run.count; index++)
        run.corners[index] = next_corner(tiles, run.corners[index - 1]);
    run.input_plane = spread_out(run.count * run.pitch);
    run.sum_plane = spread_out(run.count * PANEL_COLUMNS);
    run.inputs = space->blocks;
    run.sums = run.inputs + PLANES * run.input_plane;
    run.outputs = run.sums + PLANES * run.sum_plane;
    run.zeros = run.outputs + TILE_PIXELS * run.count * PANEL_COLUMNS;
    run.panel = run.zeros + run.pitch;
    fill_words(run.zeros, 0, run.pitch);
    space->listed = NULL;
    transform_inputs(&run);
    for (int64_t done = 0; done < columns.count; done += PANEL_COLUMNS)
        convolve_panel(&run,
                       (range){columns.first + done, min64(PANEL_COLUMNS, columns.count - done)});
}
