/* Ranks as threads, over a transport that checks that they stay in step. */
#ifndef TESTS_RANKS_THREADS_H
#define TESTS_RANKS_THREADS_H

#include "support.h"

enum { MOST_RANKS = 5 };

typedef struct member {
    graft_device *device; /* default: a cpu device for this run */
    const char *layers;
    const graft_data *data;
    graft_train_params params;
    void (*enter)(void); /* if set, runs on the rank's thread just before graft_train */
    float skew;          /* added, on this rank alone, to the first sum of a single value */

    bool done;
    graft_error error;
    graft_train_result result;
    graft_model *model;
} member;

/* Trains them together. The transport breaks at its call number `breaks_at`, unless that is 0.
 * The test fails if the ranks make different calls, or one is left waiting. */
void train_together(member *members, int count, long breaks_at);
/* Requires that all are done and have the same bits, saves them, and frees the models. */
void save_together(member *members, int count, const char *path);
/* Requires that all have failed with this in their message and no weights, and frees the models. */
void assert_all_failed(member *members, int count, graft_status status, const char *part);
/* `count` copies. They live until the next call. */
member *members_like(member model, int count);
graft_device *open_cpu(void);

#endif
