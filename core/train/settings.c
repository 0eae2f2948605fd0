#include "train/settings.h"

#include <float.h>
#include <stdlib.h>

static bool is_amount(double number)
{
    return number >= 0 && number <= (double)FLT_MAX;
}

bool settings_complete(graft_train_params *params, graft_error *error)
{
    if (params->batch < 0 || params->epochs < 0 || params->patience < 0 || !is_amount(params->lr) ||
        !is_amount(params->clip) || !is_amount(params->target_error))
        return FAIL(error, GRAFT_INVALID,
                    "the batch, the epochs, the patience, the learning rate, the clip and the "
                    "target error must be positive");
    if (!(params->validation >= 0 && params->validation < 1))
        return FAIL(error, GRAFT_INVALID, "\"validation\" must be a fraction under 1");
    if (params->patience && params->validation == 0)
        return FAIL(error, GRAFT_INVALID, "\"patience\" needs \"validation\", such as 0.1");
    params->loss = params->loss ? params->loss : "auto";
    params->scale = params->scale ? params->scale : "auto";
    params->optimizer = params->optimizer ? params->optimizer : "adam";
    params->schedule = params->schedule ? params->schedule : "constant";
    params->lr = params->lr != 0 ? params->lr : 0.001;
    params->epochs = params->epochs ? params->epochs : 10;
    return true;
}

/* Ten epochs of a few hundred rows in batches of 128 are too few steps to learn anything. A single
 * row left over would stop batch_norm. */
int64_t default_batch(int64_t rows, bool is_table)
{
    enum { USUAL = 128, SMALLEST = 4, FEWEST_STEPS = 64 };
    int64_t batch = USUAL;
    while (is_table && batch > SMALLEST && rows / batch < FEWEST_STEPS)
        batch /= 2;
    while (batch < USUAL && rows > 1 && rows % batch == 1)
        batch++;
    return batch;
}

json_t *setting_to_json(const key_row *row, const graft_train_params *params)
{
    const void *field = (const char *)params + row->offset;
    switch (row->type) {
    case FIELD_NUMBER: return json_real(*(const double *)field);
    case FIELD_WHOLE: return json_integer(*(const int64_t *)field);
    case FIELD_NEGATED: return json_boolean(!*(const bool *)field);
    default:
        return *(const char *const *)field ? json_string(*(const char *const *)field) : json_null();
    }
}

json_t *settings_to_json(const graft_train_params *params)
{
    json_t *saved = json_object();
    for (const key_row *row = job_keys; row < job_keys + KEYS; row++) {
        if (row->on_resume &&
            json_object_set_new(saved, row->key.name, setting_to_json(row, params))) {
            json_decref(saved);
            return NULL;
        }
    }
    return saved;
}

bool same_text(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, " \t\r\n");
        b += strspn(b, " \t\r\n");
        if (!*a || *a != *b)
            return *a == *b;
    }
}

/* Whether the field then has the saved value. */
static bool inherit(const key_row *row, graft_train_params *params, const json_t *saved)
{
    void *field = (char *)params + row->offset;
    if (row->type == FIELD_NUMBER) {
        double *number = field;
        *number = *number != 0 ? *number : json_number_value(saved);
        return *number == json_number_value(saved);
    }
    if (row->type == FIELD_WHOLE) {
        int64_t *whole = field;
        *whole = *whole ? *whole : json_integer_value(saved);
        return *whole == json_integer_value(saved);
    }
    if (row->type == FIELD_NEGATED) {
        *(bool *)field |= json_is_false(saved);
        return *(bool *)field == json_is_false(saved);
    }
    const char **words = field;
    *words = *words ? *words : json_string_value(saved);
    return !*words || (json_is_string(saved) && same_text(*words, json_string_value(saved)));
}

bool settings_inherit(graft_train_params *params, const json_t *saved, graft_error *error)
{
    for (const key_row *row = job_keys; row < job_keys + KEYS; row++) {
        const json_t *value = json_object_get(saved, row->key.name);
        if (!row->on_resume || inherit(row, params, value) || row->on_resume == MAY_CHANGE)
            continue;
        char *old = json_is_null(value)
                        ? NULL
                        : json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
        error_set(error, GRAFT_INVALID,
                  "its run had \"%s\" %s%s; keep that to resume, or give the file as \"model\" to "
                  "train on afresh",
                  row->key.name, old ? "at " : "unset", old ? old : "");
        free(old);
        return false;
    }
    return true;
}
