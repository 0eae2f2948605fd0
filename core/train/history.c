#include "train/history.h"

#include <inttypes.h>
#include <math.h>

bool history_add(history *past, epoch_record record, graft_error *error)
{
    epoch_record *room = buffer_extend(&past->records, sizeof record, error);
    if (!room)
        return false;
    *room = record;
    past->epochs++;
    if (!past->best || !(record.validation.loss >= history_at(past, past->best)->validation.loss))
        past->best = past->epochs;
    return true;
}

static void write_csv(const history *past, text *out)
{
    const bool validated = past->epochs && !isnan(history_at(past, 1)->validation.loss);
    const bool classified = validated && !isnan(history_at(past, 1)->validation.accuracy);
    text_add(out, "epoch,seconds,loss%s%s\n", validated ? ",validation_loss" : "",
             classified ? ",validation_accuracy" : "");
    for (int64_t epoch = 1; epoch <= past->epochs; epoch++) {
        const epoch_record *record = history_at(past, epoch);
        text_add(out, "%" PRId64 ",%.6f,%.9g", epoch, record->seconds, record->loss);
        if (validated)
            text_add(out, ",%.9g", record->validation.loss);
        if (classified)
            text_add(out, ",%.9g", record->validation.accuracy);
        text_add(out, "\n");
    }
}

typedef struct document {
    const history *past;
    void (*write)(const history *past, text *out);
    text content;
} document;

static bool compose(void *context)
{
    document *page = context;
    page->write(page->past, &page->content);
    return true;
}

static bool save(const history *past, void (*write)(const history *past, text *out),
                 const char *path, graft_error *error)
{
    arena memory = {0};
    document page = {past, write, {&memory}};
    bool done = arena_guard(&memory, compose, &page, error);
    done = done &&
           file_replace(path, &(span){page.content.chars, page.content.length}, 1, false, error);
    arena_free(&memory);
    return done;
}

bool history_save(const history *past, const graft_train_params *params, graft_error *error)
{
    return !past->epochs || ((!params->history || save(past, write_csv, params->history, error)) &&
                             (!params->plot || save(past, plot_draw, params->plot, error)));
}
