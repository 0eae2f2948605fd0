/* Ranks compare their jobs before the first step. */
#include "base/guest.h"
#include "train/job_keys.h"
#include "train/parallel.h"
#include "train/settings.h"

#include <inttypes.h>
#include <stdlib.h>

/* Fixed, so that other versions of Graft get as far as comparing theirs. */
enum { MOST_FACTS = 64, SHOWN = 120 };

typedef struct fact {
    uint64_t hash;
    char shown[SHOWN];
} fact;

typedef struct dossier {
    fact facts[MOST_FACTS];
    char names[MOST_FACTS][32];
    int count;
    bool incomplete;
} dossier;

/* Blanks make no difference. A value that is not worth reading is shown as its hash. */
static void note(dossier *job, const char *name, const char *value, bool readable)
{
    fact *next = &job->facts[job->count];
    print_to(job->names[job->count++], sizeof *job->names, "%s", name);
    next->hash = HASH_START;
    for (const char *at = value; *(at += strspn(at, " \t\r\n")); at++)
        next->hash = hash_bytes(next->hash, at, 1);
    if (readable)
        print_to(next->shown, SHOWN, "%.*s%s", SHOWN - 4, value,
                 strlen(value) > SHOWN - 4 ? "..." : "");
    else
        print_to(next->shown, SHOWN, "checksum %08" PRIx32, (uint32_t)next->hash);
}

static void note_json(dossier *job, const char *name, json_t *value, bool readable)
{
    char *words = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    job->incomplete |= !words;
    if (json_is_null(value))
        note(job, name, "none", true);
    else if (words)
        note(job, name, json_is_string(value) ? json_string_value(value) : words, readable);
    free(words);
    json_decref(value);
}

static void note_samples(dossier *job, const char *name, int64_t count, uint32_t checksum)
{
    char words[SHOWN];
    print_to(words, sizeof words, "%" PRId64 " samples with checksum %08" PRIx32, count, checksum);
    note(job, name, count ? words : "none", true);
}

static void note_weights(dossier *job, const model_state *start)
{
    uLong sum = 0;
    for (int i = 0; start && i < start->parameters.count; i++) {
        const graft_tensor *tensor = &start->parameters.items[i].host.tensor;
        sum = crc32_z(sum, tensor->values, tensor_bytes(tensor));
    }
    char words[SHOWN];
    print_to(words, sizeof words, "checksum %08lx", sum);
    note(job, "the starting weights", start ? words : "fresh ones", true);
}

/* Paths may differ between machines, and only rank 0 writes. What they hold is compared. */
static void gather(dossier *job, trainer *run, const model_state *start)
{
    note(job, "the version of Graft", graft_version(), true);
    note_json(job, "the checkpoint", run->resumed.run ? json_incref(run->resumed.run) : json_null(),
              false);
    note(job, "\"layers\"", run->state->info.layers, true);
    note_samples(job, "the training data", run->all.count, trainer_fingerprint(run));
    note_samples(job, "the test data", run->test.set.count, samples_checksum(&run->test.set));
    for (job_key key = 0; key < KEYS; key++) {
        const key_row *row = &job_keys[key];
        char name[sizeof *job->names];
        print_to(name, sizeof name, "\"%s\"", row->key.name);
        if (row->type && row->offset < sizeof run->params && !key_is_path(key))
            note_json(job, name, setting_to_json(row, &run->params), true);
    }
    json_t *description = state_describe(run->state);
    json_object_del(description, "layers");
    note_json(job, "the model or its preprocessing", description, false);
    note_weights(job, start);
}

bool parallel_compare(trainer *run, const model_state *start, graft_error *error)
{
    _Static_assert(KEYS + 8 <= MOST_FACTS, "every key may be a fact");
    dossier own = {0};
    fact first[MOST_FACTS];
    gather(&own, run, start);
    if (own.incomplete)
        return FAIL_MEMORY(error);
    if (!team_meet(&run->group, NULL, error) ||
        !team_broadcast(&run->group, memcpy(first, own.facts, sizeof first), sizeof first, 0,
                        error))
        return false;
    for (int i = 0; i < own.count; i++)
        if (own.facts[i].hash != first[i].hash)
            return FAIL(error, GRAFT_INVALID,
                        "it differs from rank 0 in %s: %s, against %.*s; every rank needs the same "
                        "job and the whole data",
                        own.names[i], own.facts[i].shown, SHOWN - 1, first[i].shown);
    return true;
}
