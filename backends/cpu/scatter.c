/* The plan of a scatter-add. Its sums go to an array, which a map then takes through the command's
 * formula. */
#include "cpu/plan.h"

/* The last axis, if whole rows along it move together; or else -1. */
static int column_axis(const graft_command *command)
{
    const int last = command->output.shape.rank - 1;
    return last != command->axis && command->operands[SCATTERED].strides[last] == 1 &&
                   !command->operands[INDICES].strides[last]
               ? last
               : -1;
}

/* Each line's results lie together, row after row. */
static graft_view lay_out_sums(const graft_command *command, int column)
{
    graft_view sums = {.type = GRAFT_FLOAT32, .shape = command->output.shape};
    int64_t stride = column < 0 ? 1 : sums.shape.sizes[column];
    sums.strides[command->axis] = stride;
    stride *= sums.shape.sizes[command->axis];
    for (int axis = sums.shape.rank - 1; axis >= 0; axis--) {
        if (axis != command->axis)
            sums.strides[axis] = axis == column ? 1 : stride;
        stride *= axis == command->axis || axis == column ? 1 : sums.shape.sizes[axis];
    }
    return sums;
}

static bool only_stores(const graft_expression *output, const graft_view *sums)
{
    bool same = output->term_count == 1 && output->store_count == 1 &&
                output->terms[0].op == GRAFT_OP_RESULT;
    for (int axis = 0; same && axis < sums->shape.rank; axis++)
        same = sums->shape.sizes[axis] == 1 ||
               sums->strides[axis] == output->views[output->stores[0].view].strides[axis];
    return same;
}

static graft_expression loading(arena *memory, graft_expression output, const graft_view *sums)
{
    graft_term *terms = arena_copy(memory, output.terms, (size_t)output.term_count * sizeof *terms);
    graft_view *views = ARENA_NEW(memory, graft_view, output.view_count + 1);
    memcpy(views, output.views, (size_t)output.view_count * sizeof *views);
    views[output.view_count] = *sums;
    for (int i = 0; i < output.term_count; i++)
        if (terms[i].op == GRAFT_OP_RESULT)
            terms[i] = (graft_term){GRAFT_OP_LOAD, GRAFT_FLOAT32, .slot = output.view_count};
    output.terms = terms;
    output.views = views;
    output.view_count++;
    return output;
}

/* `axis` is the command's, or -1 for an axis of size 1. */
static void add_axis(nest *loops, axis_role role, const graft_view *views, int axis)
{
    loops->roles[loops->rank] = role;
    loops->sizes[loops->rank] = axis < 0 ? 1 : views[SCATTERED].shape.sizes[axis];
    for (int i = 0; axis >= 0 && i < (role == AXIS_SUM ? SUMS : SUMS + 1); i++)
        loops->accesses.items[i].strides[loops->rank] = views[i].strides[axis];
    for (loops->rank++; role < AXIS_ROLES; role++)
        loops->first[role + 1] = loops->rank;
}

static nest *make_nest(arena *memory, const graft_command *command, const graft_view *sums,
                       int column)
{
    const graft_view views[] = {command->operands[SCATTERED], command->operands[INDICES], *sums};
    nest *loops = ARENA_NEW(memory, nest, 1);
    loops->label = command->label;
    for (int i = 0; i <= SUMS; i++)
        LIST_ADD(memory, loops->accesses,
                 (nest_access){views[i].array, views[i].type, i == SUMS, views[i].offset,
                               .step = views[i].step});
    loops->accesses.items[SUMS].choices = sums->shape.sizes[command->axis];
    loops->accesses.items[SUMS].choice_stride = sums->strides[command->axis];
    add_axis(loops, AXIS_PIECE, views, -1);
    for (int axis = 0; axis < sums->shape.rank; axis++)
        add_axis(loops, AXIS_ROW, views, axis == command->axis || axis == column ? -1 : axis);
    add_axis(loops, AXIS_COLUMN, views, column);
    add_axis(loops, AXIS_SUM, views, command->axis);
    return loops;
}

graft_expression plan_scatter(const machine *cpu, nest_list *list, const graft_command *command,
                              int64_t steps)
{
    const int column = column_axis(command);
    graft_view sums = lay_out_sums(command, column);
    const int64_t results = graft_shape_count(&sums.shape);
    const bool direct = only_stores(&command->output, &sums);
    const graft_view *stored = &command->output.views[command->output.stores[0].view];
    sums.offset = direct ? stored->offset : 0;
    sums.step = direct ? stored->step : 0;
    sums.array = direct
                     ? stored->array
                     : LIST_ADD(list->memory, list->array_bytes, (uint64_t)results * sizeof(float));
    nest *loops = make_nest(list->memory, command, &sums, column);
    loops->steps = steps;
    nest_count_bytes(loops);

    /* Every part of a line reads all its indices, so there are no more than keep threads busy. */
    const int64_t lines = nest_count(loops, AXIS_ROW);
    const int64_t choices = sums.shape.sizes[command->axis];
    const int64_t terms = graft_shape_count(&command->operands[SCATTERED].shape);
    job *work = ARENA_NEW(list->memory, job, 1);
    *work = (job){JOB_SCATTER, loops, .rows = divide_up(choices, divide_up(cpu->threads, lines)),
                  .work = (double)(terms * (column < 0 ? 32 : 2) + results) / WIDEST_VECTOR};
    work->row_units = divide_up(choices, work->rows);
    work->units = lines * work->row_units;
    loops->plan = work;
    LIST_ADD(list->memory, list->nests, loops);
    return direct ? (graft_expression){0} : loading(list->memory, command->output, &sums);
}
