/* The ranks of one run, and how they stay in step when one of them fails.
 *
 * Every exchange begins with a meeting, and no rank leaves an exchange half done. A rank that fails
 * therefore has only to go to one more meeting, whichever the others hold next. They all hear of
 * the failure there, and nothing more is sent. */
#ifndef TRAIN_TEAM_H
#define TRAIN_TEAM_H

#include "base/base.h"

#include <graft/ranks.h>

typedef struct team {
    const graft_ranks *ranks; /* NULL for a process on its own: then nothing is sent */
    int rank, count;
    bool ended; /* a failure is known to all, or cannot be told */
} team;

/* `ranks` may be NULL. */
bool team_form(team *group, const graft_ranks *ranks, graft_error *error);

/* What a rank brings to a meeting, and leaves with the totals of. */
typedef struct tidings {
    float wishes; /* for what the meeting is to decide: a report, or a stop */
    float loss;
} tidings;

/* Fails if any rank has. `news` may be NULL. Here `error` may not. */
bool team_meet(team *group, tidings *news, graft_error *error);
/* The last meeting. A rank that is not `done` brings its error. */
bool team_part(team *group, bool done, graft_error *error);

/* These three follow a meeting. */
bool team_sum(team *group, const float *values, float *sums, size_t count, graft_error *error);
bool team_broadcast(team *group, void *data, size_t bytes, int from, graft_error *error);
/* In the ranks' order, so that all get the same bits and take the same decisions. */
enum { TOTALS = 3 };
bool team_total(team *group, double numbers[TOTALS], graft_error *error);

/* A rank's part of a batch. An idle rank repeats rank 0's part, which then counts for nothing. */
typedef struct share {
    int64_t batch, first, count;
    bool idle;
} share;

typedef struct dealer {
    int rank, ranks;
    int64_t fewest; /* samples in a share, unless the batch has fewer */
} dealer;

share deal(dealer rule, int64_t batch);

#endif
