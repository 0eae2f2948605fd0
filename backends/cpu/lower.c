/* Commands to jobs. An operand that the kernels would read badly is copied first: with its padding,
 * so that no kernel checks a bound, or in another order. */
#include "cpu/plan.h"

#include <math.h>

typedef struct planner {
    const machine *cpu;
    arena *memory;
    nest_list *list;
    const graft_command *scan; /* the one whose body `list` is, or NULL */
    nest_list *outer;          /* where that scan will stand */
    const graft_command *command;
} planner;

/* A view that is the same in every step can be prepared before the scan. */
static bool is_steady(const planner *work, const graft_view *view)
{
    if (!work->scan || view->step)
        return false;
    for (int index = 0; index < work->scan->body_count; index++) {
        const graft_expression *output = &work->scan->body[index]->output;
        for (int i = 0; i < output->store_count; i++)
            if (output->views[output->stores[i].view].array == view->array)
                return false;
    }
    return true;
}

static void take_nest(void *user, nest_list *unused, nest *loops)
{
    const planner *work = user;
    loops->steps = work->scan ? work->scan->steps : 0;
    if (suits_winograd(work->cpu, work->command))
        plan_winograd(work->cpu, work->list,
                      is_steady(work, &work->command->operands[RIGHT]) ? work->outer : work->list,
                      loops, work->command);
    else
        (loops->guard_count  ? plan_without_padding
         : loops->product    ? plan_product
         : loops->transforms ? plan_transform
                             : plan_folds)(work->cpu, work->list, loops);
}

static void lower(planner work, const graft_command *command)
{
    nest_list unused;
    work.command = command;
    nest_lower_for(&unused, work.memory,
                   &(graft_command_list){.command_count = 1, .commands = &command},
                   (nest_taker){take_nest, &work, .exact_taps = true});
}

/* With no source, it fills the target with `bits`. */
static void add_copy(planner work, const char *label, const graft_view *source, uint32_t bits,
                     graft_view target)
{
    if (!graft_shape_count(&target.shape))
        return;
    const graft_view views[] = {target, source ? *source : target};
    const graft_term term = {source ? GRAFT_OP_LOAD : GRAFT_OP_CONSTANT, target.type, .slot = 1,
                             .bits = bits};
    lower(work,
          &(graft_command){.opcode = GRAFT_COMMAND_MAP,
                           .label = label,
                           .output = {target.shape, 1, 2, 1, &term, views, &(graft_store){0}}});
}

typedef struct arrangement {
    int innermost; /* the other axes keep their order */
    bool aligned;  /* each run of the innermost axis starts a cache line */
    int64_t before[GRAFT_MAX_RANK], after[GRAFT_MAX_RANK];
    float filler;
} arrangement;

static graft_view lay_out(nest_list *list, const graft_view *source, const arrangement *wanted)
{
    graft_view whole = {list->array_bytes.count, source->type, source->shape};
    int64_t stride = 1;
    for (int turn = whole.shape.rank; turn >= 0; turn--) {
        const int axis = turn == whole.shape.rank ? wanted->innermost : turn;
        if (turn == wanted->innermost)
            continue;
        whole.shape.sizes[axis] += wanted->before[axis] + wanted->after[axis];
        whole.strides[axis] = stride;
        stride *= whole.shape.sizes[axis];
        if (wanted->aligned && axis == wanted->innermost && stride > WIDEST_VECTOR)
            stride = spread_out(stride);
    }
    LIST_ADD(list->memory, list->array_bytes, (uint64_t)stride * sizeof(float));
    return whole;
}

/* Points the operand at a copy. */
static void rearrange(planner work, graft_command *command, int operand, const arrangement *wanted)
{
    graft_view *source = &command->operands[operand];
    const graft_view whole = lay_out(work.list, source, wanted);
    const char *label = arena_format(work.memory, "%s, copy", command->label);
    if (is_steady(&work, source))
        work = (planner){work.cpu, work.memory, work.outer};
    graft_view inside = whole;
    for (int axis = 0; axis < whole.shape.rank; axis++)
        inside.offset += wanted->before[axis] * whole.strides[axis];
    inside.shape = source->shape;
    add_copy(work, label, source, 0, inside);
    inside = whole;
    for (int axis = 0; axis < whole.shape.rank; axis++) {
        graft_view margin = inside;
        margin.shape.sizes[axis] = wanted->before[axis];
        add_copy(work, label, NULL, float_bits(wanted->filler), margin);
        inside.shape.sizes[axis] = source->shape.sizes[axis];
        inside.offset += wanted->before[axis] * whole.strides[axis];
        margin.shape.sizes[axis] = wanted->after[axis];
        margin.offset = inside.offset + source->shape.sizes[axis] * whole.strides[axis];
        add_copy(work, label, NULL, float_bits(wanted->filler), margin);
    }
    *source = whole;
}

/* Takes the padding out of the window, and says whether there was any. */
static bool take_padding(graft_command *command, arrangement *wanted)
{
    graft_window *window = &command->window;
    const graft_opcode opcode = command->opcode;
    const graft_shape *outputs = opcode == GRAFT_COMMAND_CONV_FILTER_GRADIENT
                                     ? &command->operands[RIGHT].shape
                                     : &command->output.shape;
    bool any = false;
    for (int i = 0; i < GRAFT_WINDOW_RANK; i++) {
        const int64_t stride = window->stride[i];
        const int64_t reach = (int64_t)(window->size[i] - 1) * window->dilation[i];
        const int64_t last = outputs->sizes[SPACE + i] - 1;
        int64_t before = window->pad[i];
        int64_t end = last * stride + reach - window->pad[i];
        int64_t moved = -1;
        if (opcode == GRAFT_COMMAND_CONV_INPUT_GRADIENT ||
            opcode == GRAFT_COMMAND_MAX_POOL_GRADIENT) {
            before = opcode == GRAFT_COMMAND_MAX_POOL_GRADIENT ? reach / stride - before / stride
                                                               : (reach - before) / stride;
            end = (last + window->pad[i]) / stride;
            moved = stride;
        }
        wanted->before[SPACE + i] = max64(before, 0);
        wanted->after[SPACE + i] =
            max64(end + 1 - command->operands[LEFT].shape.sizes[SPACE + i], 0);
        window->pad[i] += (int32_t)(wanted->before[SPACE + i] * moved);
        any |= wanted->before[SPACE + i] || wanted->after[SPACE + i];
    }
    return any;
}

/* A convolution that makes few channels runs its vectors along the picture, and so needs planes. */
static bool wants_planes(const planner *work, const graft_command *command)
{
    const int32_t *strides = command->window.stride;
    const int64_t stride = strides[GRAFT_WINDOW_RANK - 1];
    const int64_t *made = command->output.shape.sizes;
    if (command->window.groups > 1 || (command->opcode != GRAFT_COMMAND_CONV_INPUT_GRADIENT &&
                                       (command->opcode != GRAFT_COMMAND_CONV || stride > 1)))
        return false;
    int64_t depth = graft_shape_count(&command->operands[RIGHT].shape) / made[CHANNELS];
    for (int i = 0; command->opcode != GRAFT_COMMAND_CONV && i < GRAFT_WINDOW_RANK; i++)
        depth /= strides[i];
    return gains_by_turning(work->cpu, made[ACROSS] / stride, made[CHANNELS], depth);
}

static bool goes_without_padding(const graft_command *command)
{
    enum { MOST_TAPS = 49 }; /* each may add a kind of border */
    const graft_view *pictures = &command->operands[LEFT];
    const int32_t *size = command->window.size;
    return command->window.groups > 1 &&
           command->window.groups == pictures->shape.sizes[CHANNELS] &&
           pictures->strides[CHANNELS] == 1 && (int64_t)size[0] * size[1] <= MOST_TAPS / size[2];
}

static void arrange_pictures(planner work, graft_command *command)
{
    const graft_view *filters = &command->operands[RIGHT];
    if (goes_without_padding(command)) {
        if (command->opcode != GRAFT_COMMAND_CONV_FILTER_GRADIENT && filters->strides[0] > 1)
            rearrange(work, command, RIGHT, &(arrangement){0});
        return;
    }
    const int64_t *strides = command->operands[LEFT].strides;
    const bool planes = wants_planes(&work, command);
    arrangement wanted = {planes || strides[ACROSS] == 1 ? ACROSS : CHANNELS,
                          .filler = command->opcode == GRAFT_COMMAND_MAX_POOL ? -INFINITY : 0};
    if (!take_padding(command, &wanted) && (!planes || strides[ACROSS] == 1))
        return;
    rearrange(work, command, LEFT, &wanted);
    if (command->opcode == GRAFT_COMMAND_MAX_POOL_GRADIENT)
        rearrange(work, command, RIGHT, &wanted);
}

/* Blocks can pack the right operand for themselves, but many would each pack all of a small one. */
static void arrange_right(planner work, graft_command *command, int operand, int column_axis,
                          int64_t rows)
{
    const graft_view *view = &command->operands[operand];
    const bool hoisted = is_steady(&work, view);
    if (view->strides[column_axis] > 1 && view->shape.sizes[column_axis] > 1 &&
        (hoisted ? rows > 1 : rows >= 512 && graft_shape_count(&view->shape) <= RIGHT_WORDS))
        rearrange(work, command, operand, &(arrangement){column_axis, true});
}

/* A large left operand is read once for every few columns, and so must lie along the sum. */
static void arrange_matrices(planner work, graft_command *command)
{
    const graft_expression *output = &command->output;
    const int last = output->shape.rank - 1;
    const bool flipped = matmul_is_flipped(command);
    const graft_view *left = &command->operands[flipped];
    const int sum_axis = last - flipped;
    const int64_t rows = output->shape.sizes[last - !flipped];
    if (work.cpu->blas || graft_shape_count(&output->shape) != rows * output->shape.sizes[sum_axis])
        return;
    arrange_right(work, command, !flipped, sum_axis, rows);
    if (left->strides[sum_axis] > 1 && output->shape.sizes[sum_axis] >= 512 &&
        graft_shape_count(&left->shape) > 2 * (int64_t)RIGHT_WORDS)
        rearrange(work, command, flipped, &(arrangement){sum_axis, true});
}

static void plan_command(planner work, graft_command command);

static void plan_scan(planner work, const graft_command *command)
{
    nest_list *list = work.list;
    nest_list *body = ARENA_NEW(list->memory, nest_list, 1);
    *body = (nest_list){list->memory, .array_bytes = list->array_bytes, list->binding_count};
    for (int i = 0; i < command->body_count; i++)
        plan_command((planner){work.cpu, work.memory, body, command, list}, *command->body[i]);
    nest *scan = ARENA_NEW(list->memory, nest, 1);
    *scan = (nest){command->label, .steps = command->steps, .body = body};
    nest_close_scan(list, scan);
    LIST_ADD(list->memory, list->nests, scan);
}

static void plan_map(planner work, const char *label, const graft_expression *map)
{
    const region_list parts = cut_into_regions(work.memory, map);
    for (int i = 0; map->store_count && i < parts.count; i++)
        lower(work, &(graft_command){
                        .opcode = GRAFT_COMMAND_MAP, .label = label, .output = parts.items[i]});
}

static void plan_command(planner work, graft_command command)
{
    const graft_opcode opcode = command.opcode;
    if (opcode == GRAFT_COMMAND_SCATTER)
        command.output =
            plan_scatter(work.cpu, work.list, &command, work.scan ? work.scan->steps : 0);
    if (opcode == GRAFT_COMMAND_SCATTER || opcode == GRAFT_COMMAND_MAP) {
        plan_map(work, command.label, &command.output);
        return;
    }
    if (opcode == GRAFT_COMMAND_SCAN) {
        plan_scan(work, &command);
        return;
    }
    if (opcode == GRAFT_COMMAND_MATMUL)
        arrange_matrices(work, &command);
    else if (command.operand_count && !suits_winograd(work.cpu, &command)) {
        arrange_pictures(work, &command);
        const graft_shape *made = &command.output.shape;
        if ((opcode == GRAFT_COMMAND_CONV || opcode == GRAFT_COMMAND_CONV_INPUT_GRADIENT) &&
            command.window.groups == 1)
            arrange_right(work, &command, RIGHT, opcode != GRAFT_COMMAND_CONV,
                          graft_shape_count(made) / made->sizes[CHANNELS]);
    }
    lower(work, &command);
}

void plan_commands(const machine *cpu, nest_list *out, arena *memory,
                   const graft_command_list *list)
{
    graft_command_list arrays = *list;
    arrays.command_count = 0;
    nest_lower(out, memory, &arrays, NULL, NULL);
    for (int i = 0; i < list->command_count; i++)
        plan_command((planner){cpu, memory, out}, *list->commands[i]);
}
