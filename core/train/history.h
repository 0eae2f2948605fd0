/* What each epoch of a run came to, and the files that show it. */
#ifndef TRAIN_HISTORY_H
#define TRAIN_HISTORY_H

#include "io/file.h"

#include <graft/train.h>

typedef struct epoch_record {
    double seconds, loss;
    graft_evaluation validation; /* NaN where there is none */
} epoch_record;

typedef struct history {
    buffer records;
    int64_t epochs;
    int64_t best; /* the epoch, from 1, with the lowest validation loss; or the last */
} history;

bool history_add(history *past, epoch_record record, graft_error *error);

/* From 1. */
static inline const epoch_record *history_at(const history *past, int64_t epoch)
{
    return (const epoch_record *)(const void *)past->records.data + epoch - 1;
}

/* Writes whichever of `history` and `plot` the parameters name. */
bool history_save(const history *past, const graft_train_params *params, graft_error *error);
/* The SVG. For use under arena_guard, in the C locale. */
void plot_draw(const history *past, text *out);

#endif
