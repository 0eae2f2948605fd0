/* The plans of 3 x 3 convolutions and their gradients by Winograd's method. */
#include "cpu/plan.h"

enum {
    FEWEST_CHANNELS = 32,
    LONGEST_RUN = 64,
    FEWEST_TILES = 48,    /* that pay for transforming the filters */
    SHORTEST_PIECE = 384, /* in tiles */
    LONGEST_PIECE = 4096,
};

static picture picture_of(const graft_view *view)
{
    return (picture){view->shape.sizes[DOWN],     view->shape.sizes[ACROSS],
                     view->shape.sizes[CHANNELS], view->strides[0],
                     view->strides[DOWN],         view->strides[ACROSS]};
}

static winograd tiles_of(const graft_command *command)
{
    const bool backward = command->opcode == GRAFT_COMMAND_CONV_INPUT_GRADIENT;
    const graft_view *right = &command->operands[RIGHT];
    const int32_t *pad = &command->window.pad[DOWN - DEPTH];
    const int64_t turn = backward ? -1 : 1;
    winograd tiles = {
        .in = picture_of(&command->operands[LEFT]),
        .out = picture_of(command->opcode == GRAFT_COMMAND_CONV_FILTER_GRADIENT
                              ? right
                              : &(graft_view){.shape = command->output.shape}),
        .top = backward ? TAPS - 1 - pad[0] : pad[0],
        .left = backward ? TAPS - 1 - pad[1] : pad[1],
        .first_tap = backward ? (TAPS - 1) * (right->strides[DOWN] + right->strides[ACROSS]) : 0,
        .tap_strides = {turn * right->strides[DOWN], turn * right->strides[ACROSS]},
        .channel_stride = right->strides[!backward],
        .column_stride = right->strides[backward],
    };
    tiles.tiles_down = divide_up(tiles.out.height, TILE_HEIGHT);
    tiles.tiles_across = divide_up(tiles.out.width, TILE_WIDTH);
    return tiles;
}

/* The nest's axes follow the left operand's strides, and the kernels count on their order. */
static bool is_channels_last(const graft_view *view)
{
    const int64_t *strides = view->strides;
    return strides[CHANNELS] == 1 && strides[ACROSS] > 1 && strides[DOWN] > strides[ACROSS] &&
           (view->shape.sizes[0] == 1 || strides[0] > strides[DOWN]) &&
           view->shape.sizes[DEPTH] == 1;
}

bool suits_winograd(const machine *cpu, const graft_command *command)
{
    const graft_window *window = &command->window;
    if (!cpu->kernels->fuses || command->opcode < GRAFT_COMMAND_CONV ||
        command->opcode > GRAFT_COMMAND_CONV_FILTER_GRADIENT || window->groups != 1 ||
        window->size[0] != 1 || window->pad[0] || !is_channels_last(&command->operands[LEFT]))
        return false;
    if (command->opcode == GRAFT_COMMAND_CONV_FILTER_GRADIENT
            ? !is_channels_last(&command->operands[RIGHT])
            : command->output.shape.sizes[DEPTH] != 1)
        return false;
    for (int i = 1; i < GRAFT_WINDOW_RANK; i++)
        if (window->size[i] != TAPS || window->stride[i] != 1 || window->dilation[i] != 1 ||
            window->pad[i] >= TAPS || window->pad[i] < 0)
            return false;
    const winograd tiles = tiles_of(command);
    const int64_t count = tiles.tiles_down * tiles.tiles_across;
    const int64_t in = tiles.in.channels;
    const int64_t out = tiles.out.channels;
    /* In cycles for a tile, times twice the lanes. A transform takes about four a vector. */
    const int64_t direct = tiles.out.height * tiles.out.width * FILTER_TAPS * in * out / count;
    const int64_t own = PLANES * (in * out + 8 * (in + out));
    return min64(in, out) >= FEWEST_CHANNELS && in <= DEEPEST && 5 * own < 4 * direct &&
           min64(min64(tiles.out.height, tiles.out.width), min64(tiles.in.height, tiles.in.width)) >
               1 &&
           count * command->operands[LEFT].shape.sizes[0] >= FEWEST_TILES;
}

static bool stays_in_cache(const winograd *tiles)
{
    return PLANES * tiles->in.channels * tiles->out.channels <= RIGHT_WORDS;
}

/* Filters that do not stay in L2 need more tiles at a time, to hide their way from memory. */
static int64_t tiles_at_a_time(const winograd *tiles)
{
    return stays_in_cache(tiles) ? 24 : 48;
}

void cut_winograd(const machine *cpu, job *work, int threads)
{
    const winograd *tiles = work->tiles;
    const int64_t panel = cpu->kernels->panel_columns;
    const int64_t count = count_tiles(work);
    const int64_t most = tiles_at_a_time(tiles);
    work->rows =
        even_part(count, count < 4 * most ? most + most / 2 : most, count < 4 * most ? 1 : 6);
    work->row_units = divide_up(count, work->rows);
    int64_t parts = 1;
    while (work->row_units * parts < 8 * (int64_t)threads && work->row_units * parts % threads &&
           parts * panel < tiles->out.channels)
        parts++;
    work->columns = round_up(divide_up(tiles->out.channels, parts), panel);
    work->column_units = divide_up(tiles->out.channels, work->columns);
    work->units = work->row_units * work->column_units;
    const int64_t pitch = round_up(tiles->in.channels, WIDEST_VECTOR);
    work->block_words = PLANES * (spread_out(work->rows * pitch) + spread_out(work->rows * panel)) +
                        TILE_PIXELS * work->rows * panel + pitch * (1 + panel);
}

static void plan_filters(const machine *cpu, nest_list *list, nest_list *early, nest *loops,
                         winograd *tiles)
{
    const int64_t in = tiles->in.channels;
    const int64_t groups = divide_up(in, CHANNEL_GROUP);
    tiles->padded_columns = round_up(tiles->out.channels, cpu->kernels->panel_columns);
    tiles->weights_place = PLANES * in * tiles->padded_columns;
    tiles->measures_place = tiles->weights_place + groups * CHANNEL_GROUP;
    const int64_t words = tiles->measures_place + groups * FILTER_MEASURES * tiles->padded_columns;
    nest_access prepared = {.type = GRAFT_FLOAT32, .choices = words, .choice_stride = 1};
    prepared.array = LIST_ADD(list->memory, list->array_bytes, (uint64_t)words * sizeof(float));
    tiles->prepared = LIST_ADD(list->memory, loops->accesses, prepared);

    nest *filters = ARENA_NEW(list->memory, nest, 1);
    *filters =
        (nest){arena_format(list->memory, "%s, filters", loops->label), .steps = loops->steps};
    prepared.written = true;
    const nest_access *source = &loops->accesses.items[RIGHT];
    LIST_ADD(list->memory, filters->accesses, prepared);
    LIST_ADD(
        list->memory, filters->accesses,
        (nest_access){source->array, source->type, .offset = source->offset, .step = source->step});
    nest_tidy(filters);
    job *work = ARENA_NEW(list->memory, job, 1);
    *work = (job){JOB_WINOGRAD_FILTERS, .units = groups, .tiles = tiles,
                  .block_words = (int64_t)FILTER_TAPS * CHANNEL_GROUP * tiles->padded_columns};
    add_job(cpu, early, filters, work, 0);
    work->work = 4.0 * (double)words / cpu->kernels->lanes;
}

static nest *plan_gradient(nest_list *list, nest *loops, job *work, winograd *tiles)
{
    work->rows =
        min64(tiles->in.channels, even_part(tiles->in.channels, GRADIENT_BLOCK, WIDEST_VECTOR));
    work->columns = even_part(tiles->out.channels, GRADIENT_BLOCK, WIDEST_VECTOR);
    work->row_units = divide_up(tiles->in.channels, work->rows);
    work->column_units = divide_up(tiles->out.channels, work->columns);
    work->units = work->row_units * work->column_units;
    const int64_t count = count_tiles(work);
    int64_t pieces = 1;
    while (count / pieces > LONGEST_PIECE || (2 * pieces * work->units <= ENOUGH_UNITS &&
                                              count / pieces >= 2 * (int64_t)SHORTEST_PIECE))
        pieces *= 2;
    tiles->piece_tiles = divide_up(count, pieces);
    pieces = divide_up(count, tiles->piece_tiles);
    nest *finish =
        pieces > 1 ? nest_split(list, loops, divide_up(loops->piece_length, pieces)) : NULL;
    tiles->piece_tiles = divide_up(count, loops->sizes[0]);
    work->units *= loops->sizes[0];
    work->depth = GRADIENT_TILES / (stays_in_cache(tiles) ? 2 : 1);
    work->block_words = PLANES * (spread_out(GRADIENT_TILES * spread_out(work->rows)) +
                                  spread_out(GRADIENT_TILES * spread_out(work->columns)) +
                                  spread_out(work->rows * work->columns)) +
                        tiles->piece_tiles * divide_up(work->rows + work->columns + 3, 4) +
                        GRADIENT_BLOCK;
    return finish;
}

/* For the chains, the left operand reads all of one sample and nothing of the others. */
static void widen_left(nest *loops, const picture *in, int64_t samples)
{
    nest_access *left = &loops->accesses.items[LEFT];
    memset(left->strides, 0, sizeof left->strides);
    left->strides[loops->first[AXIS_ROW]] = samples > 1 ? in->sample_stride : 0;
    left->choices =
        (in->height - 1) * in->row_stride + (in->width - 1) * in->pixel_stride + in->channels;
    left->choice_stride = 1;
}

/* The transforms magnify the rounding of the sums between them. Summed in runs this short, the
 * error is still no more than that of a plain sum over all taps. */
static int64_t run_for(int64_t channels)
{
    return divide_up(channels, max64(divide_up(channels, LONGEST_RUN), channels < 48 ? 3 : 2));
}

void plan_winograd(const machine *cpu, nest_list *list, nest_list *early, nest *loops,
                   const graft_command *command)
{
    const int64_t samples = command->operands[LEFT].shape.sizes[0];
    winograd *tiles = ARENA_NEW(list->memory, winograd, 1);
    *tiles = tiles_of(command);
    job *work = ARENA_NEW(list->memory, job, 1);
    *work = (job){JOB_WINOGRAD, loops, .tiles = tiles, .run = run_for(tiles->in.channels)};
    work->prefetches = !stays_in_cache(tiles);
    for (int i = LEFT; i <= RIGHT; i++)
        loops->accesses.items[i].offset = command->operands[i].offset;
    nest *finish = NULL;
    if (command->opcode == GRAFT_COMMAND_CONV_FILTER_GRADIENT) {
        work->kind = JOB_WINOGRAD_GRADIENT;
        finish = plan_gradient(list, loops, work, tiles);
    } else {
        widen_left(loops, &tiles->in, samples);
        plan_filters(cpu, list, early, loops, tiles);
    }
    add_job(cpu, list, loops, work, 0.25);
    if (work->kind == JOB_WINOGRAD && samples > 1 && work->lead == loops->first[AXIS_ROW])
        work->least_slice =
            divide_up(tiles_at_a_time(tiles), tiles->tiles_down * tiles->tiles_across);
    if (finish)
        plan_folds(cpu, list, finish);
}
