/* Finds the pooling that a convolution can do as it goes. */
#include "common/nest.h"

#include "base/shape.h"

enum { FARTHEST_POOL = 16 };

/* Whether the pooling has windows of 2 x 2 side by side, over just what the convolution stores. */
static bool pools_squares_of(const graft_command *pool, const graft_command *conv)
{
    static const graft_window squares = {{1, 2, 2}, {1, 2, 2}, {0, 0, 0}, {1, 1, 1}, 1};
    const graft_expression *stored = &conv->output;
    const graft_view *read = &pool->operands[0];
    if (pool->opcode != GRAFT_COMMAND_MAX_POOL || conv->opcode != GRAFT_COMMAND_CONV ||
        memcmp(&pool->window, &squares, sizeof squares) != 0 || stored->term_count != 1 ||
        stored->view_count != 1 || !shape_equal(read->shape, stored->shape))
        return false;
    for (int axis = 0; axis < read->shape.rank; axis++)
        if (read->strides[axis] != stored->views->strides[axis] ||
            (axis > SPACE && 2 * pool->output.shape.sizes[axis] > read->shape.sizes[axis]))
            return false;
    return read->array == stored->views->array && read->offset == stored->views->offset;
}

static int count_uses(const graft_command *const *commands, int count, int array)
{
    int uses = 0;
    for (int index = 0; index < count; index++) {
        const graft_command *command = commands[index];
        for (int i = 0; i < command->operand_count; i++)
            uses += command->operands[i].array == array;
        for (int i = 0; i < command->input.view_count; i++)
            uses += command->input.views[i].array == array;
        for (int i = 0; i < command->output.view_count; i++)
            uses += command->output.views[i].array == array;
        uses += count_uses(command->body, command->body_count, array);
    }
    return uses;
}

/* Whether the pooling can take its convolution along: nothing else reads that one's result, and
 * nothing from there to the pooling replaces its operands. */
static bool can_join(int binding_count, const graft_command *const *commands, int count, int conv,
                     int pool)
{
    if (!pools_squares_of(commands[pool], commands[conv]))
        return false;
    const int array = commands[pool]->operands[0].array;
    for (int i = 0; i < commands[conv]->operand_count; i++)
        if (count_uses(commands + conv + 1, pool - conv, commands[conv]->operands[i].array))
            return false;
    return array >= binding_count && count_uses(commands, count, array) == 2;
}

int find_own_pool(int binding_count, const graft_command *const *commands, int count, int conv)
{
    for (int pool = conv + 1; pool < min64(count, conv + FARTHEST_POOL); pool++)
        if (can_join(binding_count, commands, count, conv, pool))
            return pool;
    return 0;
}
