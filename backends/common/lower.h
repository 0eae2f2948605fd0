/* A nest in the making, for the files that lower commands. */
#ifndef COMMON_LOWER_H
#define COMMON_LOWER_H

#include "common/nest.h"

/* A loop moves along one axis of each tensor, `by` elements an iteration. */
typedef struct move {
    int axis;
    int64_t by;
} move;
#define STILL ((move){0, 0})
#define ALONG(axis, by) ((move){axis, by})

enum { OUTPUT = RIGHT + 1, TENSORS };

typedef struct lowering {
    nest_list *list;
    const graft_command *command;
    nest_taker taker;

    nest loops;
    move moves[TENSORS][NEST_RANK];
    int64_t starts[TENSORS][GRAFT_MAX_RANK];
} lowering;

/* A nest takes its loops first, then its accesses and formulas. */
void add_loop(lowering *work, axis_role role, int64_t size, move output, move left, move right);
int add_access(lowering *work, int tensor, const graft_view *view);
void add_formula(lowering *work, int tensor, const graft_expression *expression, formula *code);
/* `left` says which operand takes the left side. */
void add_product(lowering *work, int left);
/* The row-major position among the axes that `sizes` does not leave at 1, as a term. */
int add_position(lowering *work, const int64_t *sizes, int rank);

/* Each gives the nest to the taker; the first, just as it is. */
void hand_over(lowering *work);
void finish_product(lowering *work);
void finish_folds(lowering *work);

void lower_conv(lowering *work);
void lower_input_gradient(lowering *work);
void lower_filter_gradient(lowering *work);
void lower_max_pool(lowering *work);
void lower_pool_gradient(lowering *work);
/* False, with nothing handed over, if the taker will not have the two as one nest. */
bool lower_pooled_conv(lowering work, const graft_command *pool);

#endif
