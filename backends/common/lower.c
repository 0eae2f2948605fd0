/* Commands to nests. */
#include "common/nest.h"

#include <math.h>

/* A loop moves along one axis of each tensor, `by` elements an iteration. */
typedef struct move {
    int axis;
    int64_t by;
} move;
#define STILL ((move){0, 0})
#define ALONG(axis, by) ((move){axis, by})

enum { OUTPUT = RIGHT + 1, TENSORS, SPACE = 2 /* the first spatial axis */ };

typedef struct lowering {
    nest_list *list;
    const graft_command *command;
    nest_taker taker;

    nest loops;
    move moves[TENSORS][NEST_RANK];
    int64_t starts[TENSORS][GRAFT_MAX_RANK];
} lowering;

static void add_loop(lowering *work, axis_role role, int64_t size, move output, move left,
                     move right)
{
    int axis = work->loops.rank++;
    work->loops.roles[axis] = role;
    work->loops.sizes[axis] = size;
    work->moves[OUTPUT][axis] = output;
    work->moves[LEFT][axis] = left;
    work->moves[RIGHT][axis] = right;
}

static int add_access(lowering *work, int tensor, const graft_view *view)
{
    nest_access access = {.array = view->array,
                          .type = view->type,
                          .offset = view->offset,
                          .choices = view->choices,
                          .choice_stride = view->choice_stride,
                          .step = view->step};
    for (int axis = 0; axis < GRAFT_MAX_RANK; axis++)
        access.offset += work->starts[tensor][axis] * view->strides[axis];
    for (int axis = 0; axis < work->loops.rank; axis++)
        access.strides[axis] =
            view->strides[work->moves[tensor][axis].axis] * work->moves[tensor][axis].by;
    return LIST_ADD(work->list->memory, work->loops.accesses, access);
}

static void add_formula(lowering *work, int tensor, const graft_expression *expression,
                        formula *code)
{
    arena *memory = work->list->memory;
    int first = work->loops.accesses.count;
    for (int i = 0; i < expression->view_count; i++)
        add_access(work, tensor, &expression->views[i]);
    for (int i = 0; i < expression->term_count; i++) {
        graft_term term = expression->terms[i];
        term.slot += names_access(term.op) ? first : 0;
        LIST_ADD(memory, code->terms, term);
    }
    for (int i = 0; i < expression->store_count; i++) {
        graft_store store = {expression->stores[i].term, expression->stores[i].view + first};
        work->loops.accesses.items[store.view].written = true;
        LIST_ADD(memory, code->stores, store);
    }
}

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

static void hand_over(lowering *work)
{
    work->taker.choose(work->taker.user, work->list,
                       arena_copy(work->list->memory, &work->loops, sizeof work->loops));
}

/* `left` says which operand takes the left side. */
static void make_product(lowering *work, int left, const graft_expression *output)
{
    work->loops.product = true;
    work->loops.flops = 2;
    for (int axis = 0; axis < work->loops.rank; axis++)
        work->loops.flops *= (double)work->loops.sizes[axis];
    add_access(work, LEFT, &work->command->operands[left]);
    add_access(work, RIGHT, &work->command->operands[1 - left]);
    if (work->command->opcode != GRAFT_COMMAND_MATMUL)
        guard_left(work);
    add_formula(work, OUTPUT, output, &work->loops.output);
}

static void finish_product(lowering *work, int left)
{
    make_product(work, left, &work->command->output);
    nest_tidy(&work->loops);
    hand_over(work);
}

static void finish_folds(lowering *work)
{
    nest_settle(work->list->memory, &work->loops);
    hand_over(work);
}

/* The row-major position among the axes that `sizes` does not leave at 1, as a term. */
static int add_position(lowering *work, const int64_t *sizes, int rank)
{
    graft_view positions = {.array = GRAFT_NO_ARRAY, .type = GRAFT_INT32};
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        positions.strides[axis] = sizes[axis] > 1 ? stride : 0;
        stride *= sizes[axis];
    }
    return formula_leaf(work->list->memory, &work->loops.input, GRAFT_OP_INDEX, GRAFT_INT32,
                        add_access(work, RIGHT, &positions), 0);
}

static void lower_reduce(lowering *work)
{
    const graft_command *command = work->command;
    const graft_shape *kept = &command->output.shape;
    int64_t summed[GRAFT_MAX_RANK];
    for (int axis = 0; axis < kept->rank; axis++) {
        summed[axis] =
            command->reduction_count ? command->input.shape.sizes[axis] / kept->sizes[axis] : 1;
        add_loop(work, summed[axis] > 1 ? AXIS_SUM : AXIS_ROW, summed[axis] * kept->sizes[axis],
                 summed[axis] > 1 ? STILL : ALONG(axis, 1), ALONG(axis, 1), ALONG(axis, 1));
    }
    add_formula(work, LEFT, &command->input, &work->loops.input);
    add_formula(work, OUTPUT, &command->output, &work->loops.output);
    for (int i = 0; i < command->reduction_count; i++) {
        graft_reduction reduction = command->reductions[i];
        int position =
            reduction.reducer == GRAFT_REDUCE_ARGMAX ? add_position(work, summed, kept->rank) : 0;
        work->loops.folds[work->loops.fold_count++] =
            (fold){reduction.reducer, reduction.term, position};
    }
    finish_folds(work);
}

/* The columns are the axis along which the output is contiguous. */
static void lower_matmul(lowering *work)
{
    const graft_expression *output = &work->command->output;
    int row = output->shape.rank - 2;
    int column = row + 1;
    for (int axis = 0; axis < row; axis++)
        add_loop(work, AXIS_BATCH, output->shape.sizes[axis], ALONG(axis, 1), ALONG(axis, 1),
                 ALONG(axis, 1));
    int64_t depth = work->command->operands[0].shape.sizes[column];
    bool flipped = output->views[output->stores[0].view].strides[row] == 1;
    if (flipped) {
        row++;
        column--;
    }
    add_loop(work, AXIS_ROW, output->shape.sizes[row], ALONG(row, 1), ALONG(row, 1), STILL);
    add_loop(work, AXIS_COLUMN, output->shape.sizes[column], ALONG(column, 1), STILL,
             ALONG(column, 1));
    add_loop(work, AXIS_SUM, depth, STILL, ALONG(column, 1), ALONG(row, 1));
    finish_product(work, flipped);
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

static void lower_conv(lowering *work)
{
    add_conv_loops(work, &work->command->output.shape);
    finish_product(work, 0);
}

/* The pooled positions step twice as far, and the window's two axes end the rows, in its order. */
static bool lower_pooled_conv(lowering work, const graft_command *pool)
{
    nest *loops = &work.loops;
    add_conv_loops(&work, &pool->output.shape);
    for (int axis = 0; axis < loops->rank; axis++)
        if (loops->roles[axis] == AXIS_ROW && work.moves[LEFT][axis].axis > SPACE)
            work.moves[LEFT][axis].by *= 2;
    for (int i = 1; i < GRAFT_WINDOW_RANK; i++)
        add_loop(&work, AXIS_ROW, 2, STILL, ALONG(SPACE + i, work.command->window.stride[i]),
                 STILL);
    make_product(&work, 0, &pool->output);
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

static void lower_filter_gradient(lowering *work)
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
    finish_product(work, 0);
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
            finish_product(&work, 0);
        else
            finish_zeros(&work);
    }
}

static void lower_input_gradient(lowering *work)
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

static void lower_max_pool(lowering *work)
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

static void lower_pool_gradient(lowering *work)
{
    add_sample_loops(work);
    lower_pool_rectangles(work, 0);
}

static void lower_transform(lowering *work)
{
    const graft_command *command = work->command;
    for (int axis = 0; axis < command->output.shape.rank; axis++)
        add_loop(work, axis == command->axis ? AXIS_SUM : AXIS_ROW,
                 command->output.shape.sizes[axis], ALONG(axis, 1), ALONG(axis, 1), STILL);
    add_formula(work, LEFT, &command->input, &work->loops.input);
    add_formula(work, OUTPUT, &command->output, &work->loops.output);
    work->loops.transforms = true;
    memcpy(work->loops.parts, command->parts, sizeof command->parts);
    finish_folds(work);
}

static void lower_all(lowering model, const graft_command *const *commands, int count);

static void lower_scan(lowering *work)
{
    nest_list *list = work->list;
    nest_list *body = work->loops.body = ARENA_NEW(list->memory, nest_list, 1);
    *body = (nest_list){list->memory, .array_bytes = list->array_bytes, list->binding_count};
    work->loops.steps = work->command->steps;
    lower_all((lowering){body, NULL, work->taker, .loops.steps = work->loops.steps},
              work->command->body, work->command->body_count);
    nest_schedule(body);
    nest_close_scan(list, &work->loops);
    hand_over(work);
}

static void (*const lowerings[])(lowering *) = {
    [GRAFT_COMMAND_MAP] = lower_reduce,
    [GRAFT_COMMAND_REDUCE] = lower_reduce,
    [GRAFT_COMMAND_MATMUL] = lower_matmul,
    [GRAFT_COMMAND_CONV] = lower_conv,
    [GRAFT_COMMAND_CONV_INPUT_GRADIENT] = lower_input_gradient,
    [GRAFT_COMMAND_CONV_FILTER_GRADIENT] = lower_filter_gradient,
    [GRAFT_COMMAND_MAX_POOL] = lower_max_pool,
    [GRAFT_COMMAND_MAX_POOL_GRADIENT] = lower_pool_gradient,
    [GRAFT_COMMAND_SCAN] = lower_scan,
    [GRAFT_COMMAND_FFT] = lower_transform,
};

static lowering lowering_of(lowering model, const graft_command *command)
{
    model.command = command;
    model.loops.label = command->label;
    return model;
}

static void lower_command(lowering work)
{
    lowerings[work.command->opcode](&work);
}

static void lower_all(lowering model, const graft_command *const *commands, int count)
{

    const bool joins = model.taker.takes_pooled && !model.loops.steps;
    int *convs = ARENA_NEW(model.list->memory, int, count); /* for each pooling: 1 + its own */
    for (int index = 0; index < count; index++) {
        int pool = joins ? find_own_pool(model.list->binding_count, commands, count, index) : 0;
        if (pool) {
            convs[pool] = 1 + index;
            continue;
        }
        if (convs[index] &&
            lower_pooled_conv(lowering_of(model, commands[convs[index] - 1]), commands[index]))
            continue;
        if (convs[index])
            lower_command(lowering_of(model, commands[convs[index] - 1]));
        lower_command(lowering_of(model, commands[index]));
    }
}

/* Offsets within one picture are int32 terms. */
bool nest_supports(const graft_command *command)
{
    for (int i = 0; command->opcode >= GRAFT_COMMAND_CONV && i < command->operand_count; i++) {
        const graft_view *view = &command->operands[i];
        int64_t span = 0;
        for (int axis = SPACE; axis < view->shape.rank; axis++)
            span += (view->shape.sizes[axis] - 1) * view->strides[axis];
        if (span > INT32_MAX)
            return false;
    }
    return (size_t)command->opcode < LENGTH(lowerings) && lowerings[command->opcode];
}

void nest_lower_for(nest_list *out, arena *memory, const graft_command_list *list, nest_taker taker)
{
    *out = (nest_list){.memory = memory, .binding_count = list->binding_count};
    for (int i = 0; i < list->array_count; i++)
        LIST_ADD(memory, out->array_bytes, list->array_bytes[i]);
    lower_all((lowering){out, NULL, taker}, list->commands, list->command_count);
}
