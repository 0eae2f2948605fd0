/* The inside of optimizers and schedules. */
#ifndef NN_OPTIMIZER_H
#define NN_OPTIMIZER_H

#include "graph/node.h"
#include "nn/call.h"

#include <graft/optimizer.h>

typedef struct optimizer_kind {
    signature signature;
    /* What to subtract from now->weights. */
    graft_node *(*change)(const call *settings, graft_update *now);
    const char *state_names[GRAFT_MAX_OPTIMIZER_STATES];
    bool (*check)(const call *settings, graft_error *error); /* may be NULL */
} optimizer_kind;

extern const call_table optimizer_table, schedule_table;

/* The rule of every row in the table. `settings` is its call. */
graft_node *optimizer_listed_rule(void *settings, graft_update *now);

bool schedule_check(const char *schedule, graft_error *error);

#endif
