/* Convolutions, pooling and their gradients to nests. */
#include "common/lower.h"

#include <math.h>

static void add_guard(lowering *work, int tensor, int axis, int64_t limit)
{
    graft_view coordinate = {.array = GRAFT_NO_ARRAY, .type = GRAFT_INT32};
    coordinate.strides[axis] = 1;
    guard check = {.access = add_access(work, tensor, &coordinate), .limit = limit};
    for (int i = 0; tensor == LEFT && i < work->command->operand_count; i++)
        check.operand_strides[i] = work->command->operands[i].strides[axis];
    work->loops.guards[work->loops.guard_count++] = check;
}

static void guard_left(lowering *work)
{
    for (int axis = SPACE; axis < SPACE + GRAFT_WINDOW_RANK; axis++)
        add_guard(work, LEFT, axis, work->command->operands[0].shape.sizes[axis]);
}

static void finish_conv(lowering *work)
{
    add_product(work, 0);
    guard_left(work);
    finish_product(work);
}

/* Output positions and taps, as the left operand sees them. One kind makes rows, the other the
 * sum; the rows also move the output, and the sum the right operand. */
static void add_window_loops(lowering *work, const graft_shape *positions, bool taps_are_rows)
{
    const graft_window *window = &work->command->window;
    for (int i = 0; i < GRAFT_WINDOW_RANK; i++) {
        const int64_t sizes[] = {positions->sizes[SPACE + i], window->size[i]};
        const int64_t steps[] = {window->stride[i], window->dilation[i]};
        move next = ALONG(SPACE + i, 1);
        work->starts[LEFT][SPACE + i] = -window->pad[i];
        add_loop(work, AXIS_ROW, sizes[taps_are_rows], next, ALONG(SPACE + i, steps[taps_are_rows]),
                 STILL);
        add_loop(work, AXIS_SUM, sizes[!taps_are_rows], STILL,
                 ALONG(SPACE + i, steps[!taps_are_rows]), next);
    }
}

static void add_conv_loops(lowering *work, const graft_shape *outputs)
{
    const graft_command *command = work->command;
    int64_t in = command->operands[1].shape.sizes[1];
    int64_t out = outputs->sizes[1] / command->window.groups;
    add_loop(work, AXIS_BATCH, command->window.groups, ALONG(1, out), ALONG(1, in), ALONG(0, out));
    add_loop(work, AXIS_ROW, outputs->sizes[0], ALONG(0, 1), ALONG(0, 1), STILL);
    add_loop(work, AXIS_COLUMN, out, ALONG(1, 1), STILL, ALONG(0, 1));
    add_window_loops(work, outputs, false);
    add_loop(work, AXIS_SUM, in, STILL, ALONG(1, 1), ALONG(1, 1));
}

void lower_conv(lowering *work)
{
    add_conv_loops(work, &work->command->output.shape);
    finish_conv(work);
}

/* The pooled positions step twice as far, and the window's two axes end the rows, in its order. */
bool lower_pooled_conv(lowering work, const graft_command *pool)
{
    nest *loops = &work.loops;
    add_conv_loops(&work, &pool->output.shape);
    for (int axis = 0; axis < loops->rank; axis++)
        if (loops->roles[axis] == AXIS_ROW && work.moves[LEFT][axis].axis > SPACE)
            work.moves[LEFT][axis].by *= 2;
    for (int i = 1; i < GRAFT_WINDOW_RANK; i++)
        add_loop(&work, AXIS_ROW, 2, STILL, ALONG(SPACE + i, work.command->window.stride[i]),
                 STILL);
    add_product(&work, 0);
    guard_left(&work);
    add_formula(&work, OUTPUT, &pool->output, &loops->output);
    nest_access order = {.array = GRAFT_NO_ARRAY};
    order.strides[loops->rank - 2] = 2;
    order.strides[loops->rank - 1] = 1;
    const int index = LIST_ADD(work.list->memory, loops->accesses, order);
    nest_tidy(loops);
    const int64_t *places = loops->accesses.items[index].strides;
    for (int64_t place = 2; place; place--)
        for (int axis = loops->first[AXIS_ROW]; axis < nest_last(loops, AXIS_ROW); axis++)
            if (places[axis] == place)
                nest_swap_axes(loops, axis, axis + 1);
    loops->pools = true;
    loops->label = arena_format(work.list->memory, "%s > %s", loops->label, pool->label);
    if (!work.taker.takes_pooled(work.taker.user, work.list, loops))
        return false;
    hand_over(&work);
    return true;
}

void lower_filter_gradient(lowering *work)
{
    const graft_command *command = work->command;
    const graft_shape *outputs = &command->operands[1].shape;
    int64_t in = command->output.shape.sizes[1];
    int64_t out = outputs->sizes[1] / command->window.groups;
    add_loop(work, AXIS_BATCH, command->window.groups, ALONG(0, out), ALONG(1, in), ALONG(1, out));
    add_loop(work, AXIS_SUM, outputs->sizes[0], STILL, ALONG(0, 1), ALONG(0, 1));
    add_loop(work, AXIS_COLUMN, out, ALONG(0, 1), STILL, ALONG(1, 1));
    add_window_loops(work, outputs, true);
    add_loop(work, AXIS_ROW, in, ALONG(1, 1), ALONG(1, 1), STILL);
    finish_conv(work);
}

/* Where no tap reaches, the result is zero. */
static void finish_zeros(lowering *work)
{
    add_formula(work, OUTPUT, &work->command->output, &work->loops.output);
    nest_sum_nothing(work->list->memory, &work->loops);
    finish_folds(work);
}

/* Picture positions that are equal modulo the stride meet the same, evenly spaced taps. Each such
 * phase is a convolution of its own, with a stride of 1. */
static void lower_phases(const lowering *outer, int i)
{
    const graft_window *window = &outer->command->window;
    int axis = SPACE + i;
    int64_t length = outer->command->output.shape.sizes[axis];
    int64_t stride = window->stride[i];
    int64_t dilation = window->dilation[i];
    int64_t tap_step = 1;
    while (tap_step * dilation % stride)
        tap_step++;
    for (int64_t phase = 0; phase < min64(stride, length); phase++) {
        lowering work = *outer;
        int64_t tap = 0;
        while (tap < window->size[i] && (phase + window->pad[i] - tap * dilation) % stride)
            tap++;
        work.starts[OUTPUT][axis] = phase;
        work.starts[LEFT][axis] = (phase + window->pad[i] - tap * dilation) / stride;
        work.starts[RIGHT][axis] = tap;
        add_loop(&work, AXIS_ROW, divide_up(length - phase, stride), ALONG(axis, stride),
                 ALONG(axis, 1), STILL);
        add_loop(&work, AXIS_SUM, divide_up(window->size[i] - tap, tap_step), STILL,
                 ALONG(axis, -tap_step * dilation / stride), ALONG(axis, tap_step));
        if (i + 1 < GRAFT_WINDOW_RANK)
            lower_phases(&work, i + 1);
        else if (nest_count(&work.loops, AXIS_SUM))
            finish_conv(&work);
        else
            finish_zeros(&work);
    }
}

void lower_input_gradient(lowering *work)
{
    const graft_command *command = work->command;
    int64_t in = command->operands[1].shape.sizes[1];
    int64_t out = command->operands[1].shape.sizes[0] / command->window.groups;
    add_loop(work, AXIS_BATCH, command->window.groups, ALONG(1, in), ALONG(1, out), ALONG(0, out));
    add_loop(work, AXIS_ROW, command->output.shape.sizes[0], ALONG(0, 1), ALONG(0, 1), STILL);
    add_loop(work, AXIS_COLUMN, in, ALONG(1, 1), STILL, ALONG(1, 1));
    add_loop(work, AXIS_SUM, out, STILL, ALONG(1, 1), ALONG(0, 1));
    lower_phases(work, 0);
}

/* In pooling, both operands move as the left one; the right side stands for the window's taps. */
static void add_sample_loops(lowering *work)
{
    for (int axis = 0; axis < SPACE; axis++)
        add_loop(work, AXIS_ROW, work->command->output.shape.sizes[axis], ALONG(axis, 1),
                 ALONG(axis, 1), STILL);
}

static int begin_pool(lowering *work)
{
    const graft_command *command = work->command;
    for (int i = 0; i < command->operand_count; i++)
        add_access(work, LEFT, &command->operands[i]);
    guard_left(work);
    for (int i = 0; i < GRAFT_WINDOW_RANK; i++)
        add_guard(work, RIGHT, SPACE + i, command->window.size[i]);
    add_formula(work, OUTPUT, &command->output, &work->loops.output);
    const int64_t taps[] = {1, 1, command->window.size[0], command->window.size[1],
                            command->window.size[2]};
    int position = add_position(work, taps, LENGTH(taps));
    nest_tidy(&work->loops);
    return position;
}

void lower_max_pool(lowering *work)
{
    arena *memory = work->list->memory;
    nest *loops = &work->loops;
    add_sample_loops(work);
    add_window_loops(work, &work->command->output.shape, false);
    int position = begin_pool(work);
    int value = nest_guarded(memory, loops, nest_load_operand(memory, loops, LEFT), -INFINITY);
    loops->folds[loops->fold_count++] = (fold){GRAFT_REDUCE_MAX, value, 0};
    for (int i = 0; i < loops->output.terms.count; i++) {
        const graft_term *term = &loops->output.terms.items[i];
        if (term->op == GRAFT_OP_RESULT && term->slot == 1 && loops->fold_count == 1)
            loops->folds[loops->fold_count++] = (fold){GRAFT_REDUCE_ARGMAX, value, position};
    }
    finish_folds(work);
}

static void finish_pool_gradient(lowering *work)
{
    arena *memory = work->list->memory;
    nest *loops = &work->loops;
    int position = begin_pool(work);
    int winner = nest_load_operand(memory, loops, RIGHT);
    int gradient = nest_load_operand(memory, loops, LEFT);
    int won = formula_add(memory, &loops->input, GRAFT_OP_EQUAL, GRAFT_INT32, winner, position, -1);
    int zero = formula_leaf(memory, &loops->input, GRAFT_OP_CONSTANT, GRAFT_FLOAT32, 0, 0);
    int share =
        formula_add(memory, &loops->input, GRAFT_OP_SELECT, GRAFT_FLOAT32, won, gradient, zero);
    share = nest_guarded(memory, loops, share, 0);
    loops->folds[loops->fold_count++] = (fold){GRAFT_REDUCE_SUM, share, 0};
    finish_folds(work);
}

static void lower_pool_rectangles(const lowering *outer, int i);

static void lower_pool_rectangle(lowering work, int i, int64_t start, int64_t windows,
                                 int64_t phases, int64_t taps)
{
    int axis = SPACE + i;
    int64_t stride = work.command->window.stride[i];
    work.starts[OUTPUT][axis] = start - work.command->window.pad[i];
    work.starts[LEFT][axis] = start / stride;
    work.starts[RIGHT][axis] = start % stride;
    add_loop(&work, AXIS_ROW, windows, ALONG(axis, stride), ALONG(axis, 1), STILL);
    add_loop(&work, AXIS_ROW, phases, ALONG(axis, 1), STILL, ALONG(axis, 1));
    add_loop(&work, AXIS_SUM, taps, STILL, ALONG(axis, -1), ALONG(axis, stride));
    if (i + 1 < GRAFT_WINDOW_RANK)
        lower_pool_rectangles(&work, i + 1);
    else
        finish_pool_gradient(&work);
}

/* A padded position is window * stride + phase. The picture covers at most three rectangles of
 * (window, phase): a partial stride, whole strides, and another partial one. */
static void lower_pool_rectangles(const lowering *outer, int i)
{
    const graft_window *window = &outer->command->window;
    int64_t stride = window->stride[i];
    int64_t end = outer->command->output.shape.sizes[SPACE + i] + window->pad[i];
    for (int64_t start = window->pad[i]; start < end;) {
        int64_t phases = min64(stride - start % stride, end - start);
        int64_t windows = phases == stride ? (end - start) / stride : 1;
        /* The phases from this one on have a tap fewer. */
        int64_t fewer =
            outer->taker.exact_taps && window->size[i] > stride ? window->size[i] % stride : 0;
        int64_t leading = max64(0, min64(phases, fewer - start % stride));
        if (leading)
            lower_pool_rectangle(*outer, i, start, windows, leading,
                                 divide_up(window->size[i], stride));
        if (leading < phases)
            lower_pool_rectangle(*outer, i, start + leading, windows, phases - leading,
                                 divide_up(window->size[i] - fewer, stride));
        start += windows * phases;
    }
}

void lower_pool_gradient(lowering *work)
{
    add_sample_loops(work);
    lower_pool_rectangles(work, 0);
}
