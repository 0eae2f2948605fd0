/* A scan as plain commands, for a plugin that refuses it. */
#include "compile/compile.h"

static void move_view(graft_view *view, int64_t step)
{
    view->offset += step * view->step;
    view->step = 0;
}

static void move_expression(arena *memory, graft_expression *expression, int64_t step)
{
    graft_view *views =
        arena_copy(memory, expression->views, (size_t)expression->view_count * sizeof *views);
    for (int i = 0; i < expression->view_count; i++)
        move_view(&views[i], step);
    expression->views = views;
}

void unroll(arena *memory, const graft_command *scan, command_list *out)
{
    for (int step = 0; step < scan->steps; step++) {
        for (int index = 0; index < scan->body_count; index++) {
            graft_command *command = arena_copy(memory, scan->body[index], sizeof *command);
            for (int i = 0; i < command->operand_count; i++)
                move_view(&command->operands[i], step);
            move_expression(memory, &command->input, step);
            move_expression(memory, &command->output, step);
            LIST_ADD(memory, *out, command);
        }
    }
}
