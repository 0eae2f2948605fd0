/* Commands to nests. */
#include "common/lower.h"

void add_loop(lowering *work, axis_role role, int64_t size, move output, move left, move right)
{
    int axis = work->loops.rank++;
    work->loops.roles[axis] = role;
    work->loops.sizes[axis] = size;
    work->moves[OUTPUT][axis] = output;
    work->moves[LEFT][axis] = left;
    work->moves[RIGHT][axis] = right;
}

int add_access(lowering *work, int tensor, const graft_view *view)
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

void add_formula(lowering *work, int tensor, const graft_expression *expression, formula *code)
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

void hand_over(lowering *work)
{
    work->taker.choose(work->taker.user, work->list,
                       arena_copy(work->list->memory, &work->loops, sizeof work->loops));
}

void add_product(lowering *work, int left)
{
    work->loops.product = true;
    work->loops.flops = 2;
    for (int axis = 0; axis < work->loops.rank; axis++)
        work->loops.flops *= (double)work->loops.sizes[axis];
    add_access(work, LEFT, &work->command->operands[left]);
    add_access(work, RIGHT, &work->command->operands[1 - left]);
}

void finish_product(lowering *work)
{
    add_formula(work, OUTPUT, &work->command->output, &work->loops.output);
    nest_tidy(&work->loops);
    hand_over(work);
}

void finish_folds(lowering *work)
{
    nest_settle(work->list->memory, &work->loops);
    hand_over(work);
}

int add_position(lowering *work, const int64_t *sizes, int rank)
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
    int64_t summed[GRAFT_MAX_RANK] = {0};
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

bool matmul_is_flipped(const graft_command *command)
{
    const graft_expression *output = &command->output;
    return output->views[output->stores[0].view].strides[output->shape.rank - 2] == 1;
}

static void lower_matmul(lowering *work)
{
    const graft_expression *output = &work->command->output;
    int row = output->shape.rank - 2;
    int column = row + 1;
    for (int axis = 0; axis < row; axis++)
        add_loop(work, AXIS_BATCH, output->shape.sizes[axis], ALONG(axis, 1), ALONG(axis, 1),
                 ALONG(axis, 1));
    int64_t depth = work->command->operands[0].shape.sizes[column];
    bool flipped = matmul_is_flipped(work->command);
    if (flipped) {
        row++;
        column--;
    }
    add_loop(work, AXIS_ROW, output->shape.sizes[row], ALONG(row, 1), ALONG(row, 1), STILL);
    add_loop(work, AXIS_COLUMN, output->shape.sizes[column], ALONG(column, 1), STILL,
             ALONG(column, 1));
    add_loop(work, AXIS_SUM, depth, STILL, ALONG(column, 1), ALONG(row, 1));
    add_product(work, flipped);
    finish_product(work);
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
