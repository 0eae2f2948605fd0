/* Commands as text, for the debug log. */
#include "compile/compile.h"

#include <inttypes.h>

static void describe_view(text *out, const graft_view *view)
{
    graft_shape strides = {.rank = view->shape.rank};
    memcpy(strides.sizes, view->strides, sizeof strides.sizes);
    if (view->array != GRAFT_NO_ARRAY)
        text_add(out, " array %d", view->array);
    text_add(out, " from %" PRId64 " by %s", view->offset, shape_phrase(strides).chars);
    if (view->step)
        text_add(out, ", %" PRId64 " a step", view->step);
}

static void describe_expression(text *out, const char *name, const graft_expression *expression)
{
    text_add(out, "\n  %s over %s", name, shape_phrase(expression->shape).chars);
    for (int index = 0; index < expression->term_count; index++) {
        const graft_term *term = &expression->terms[index];
        text_add(out, "\n    t%d %s = %s", index, type_name(term->type), op_name(term->op));
        for (int i = 0; i < term->input_count; i++)
            text_add(out, " t%d", term->inputs[i]);
        if (term->op == GRAFT_OP_CONSTANT)
            text_add(out, " %.9g",
                     term->type == GRAFT_FLOAT32 ? (double)bits_float(term->bits)
                     : term->type == GRAFT_INT32 ? (double)(int32_t)term->bits
                                                 : (double)term->bits);
        else if (term->op <= GRAFT_OP_INDEX)
            describe_view(out, &expression->views[term->slot]);
        else if (term->op == GRAFT_OP_RESULT || term->op == GRAFT_OP_PHILOX)
            text_add(out, " #%d", term->slot);
    }
    for (int i = 0; i < expression->store_count; i++) {
        text_add(out, "\n    store t%d in", expression->stores[i].term);
        describe_view(out, &expression->views[expression->stores[i].view]);
    }
}

void describe_command(text *out, const graft_command *command)
{
    text_add(out, "command %s", command->label);
    for (int i = 0; i < command->operand_count; i++) {
        text_add(out, "\n  operand %s in", shape_phrase(command->operands[i].shape).chars);
        describe_view(out, &command->operands[i]);
    }
    if (command->input.term_count)
        describe_expression(out, "input", &command->input);
    if (!command->body_count)
        describe_expression(out, "output", &command->output);
    for (int i = 0; i < command->body_count; i++) {
        text_add(out, "\nrepeated ");
        describe_command(out, command->body[i]);
    }
}
