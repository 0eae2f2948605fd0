#include "data/columns.h"

#include "base/words.h"
#include "data/cell.h"

#include <inttypes.h>

static const char *form_of(arena *memory, const char *name, bool exact)
{
    return arena_format(memory, "%c%s", exact ? '=' : '~', exact ? name : word_key(memory, name));
}

column_index columns_index(arena *memory, const graft_columns *columns)
{
    column_index index = {.forms.memory = memory};
    for (size_t i = 0; i < 2 * columns->count; i++) {
        int form = vocabulary_add(&index.forms, form_of(memory, columns->items[i / 2].name, i % 2));
        if (form == index.columns.count)
            LIST_ADD(memory, index.columns, (int)(i / 2));
        else if (i % 2 == 0)
            index.columns.items[form] = -1; /* "x" and "X": only the very name will do */
    }
    return index;
}

int columns_find(const column_index *index, const char *name)
{
    int form = vocabulary_find(&index->forms, form_of(index->forms.memory, name, true));
    if (form < 0)
        form = vocabulary_find(&index->forms, form_of(index->forms.memory, name, false));
    return form < 0 || !index->columns.items ? -1 : index->columns.items[form];
}

bool fail_column(const char *path, const graft_columns *columns, const char *name,
                 graft_error *error)
{
    if (!columns->named)
        return FAIL(error, GRAFT_INVALID,
                    "%s: there is no column \"%s\", since no header was found; give a number from "
                    "1 to %" PRId64 ", or --header yes",
                    path, name, columns->table_width);
    if (find_name("column", name, columns->items, columns->count, sizeof(graft_column), error) >= 0)
        error_set(error, GRAFT_INVALID, "several columns are named \"%s\" but for their case",
                  name);
    return FAIL_AT(error, "%s", path);
}

static int *match_places(arena *memory, const graft_columns *wanted, const graft_columns *given)
{
    const bool just_these = given->count == wanted->count;
    if (!just_these && given->table_width != wanted->table_width)
        return NULL;
    int *at_place = ARENA_NEW(memory, int, given->table_width);
    for (size_t i = 0; i < given->count; i++)
        at_place[given->items[i].place] = (int)i + 1;
    int *found = ARENA_NEW(memory, int, wanted->count);
    for (size_t i = 0; i < wanted->count; i++) {
        found[i] = just_these ? (int)i : at_place[wanted->items[i].place] - 1;
        if (found[i] < 0)
            return NULL;
    }
    return found;
}

int *columns_match(arena *memory, const graft_columns *wanted, const char *path,
                   const graft_columns *given, graft_error *error)
{
    if (!wanted->named || !given->named) {
        int *found = match_places(memory, wanted, given);
        if (!found)
            error_set(error, GRAFT_INVALID,
                      "%s: it has %zu columns, but the model takes %zu; without a header they "
                      "cannot be matched by name",
                      path, given->count, wanted->count);
        return found;
    }
    const column_index index = columns_index(memory, given);
    int *found = ARENA_NEW(memory, int, wanted->count);
    for (size_t i = 0; i < wanted->count; i++) {
        found[i] = columns_find(&index, wanted->items[i].name);
        if (found[i] < 0) {
            error_set(error, GRAFT_INVALID, "%s: the column \"%s\" is missing; the model needs it",
                      path, wanted->items[i].name);
            return NULL;
        }
    }
    return found;
}

int *targets_match(arena *memory, const graft_columns *wanted, const char *path,
                   const graft_columns *given, graft_error *error)
{
    return wanted->count == 1 && given->count == 1
               ? ARENA_NEW(memory, int, 1)
               : columns_match(memory, wanted, path, given, error);
}

static graft_column column_copy(arena *memory, const graft_column *column)
{
    graft_column copy = *column;
    const char **categories = ARENA_NEW(memory, const char *, column->category_count);
    for (size_t i = 0; i < column->category_count; i++)
        categories[i] = arena_format(memory, "%s", column->categories[i]);
    copy.name = arena_format(memory, "%s", column->name);
    copy.categories = categories;
    return copy;
}

graft_columns columns_copy(arena *memory, const graft_columns *columns)
{
    graft_column *items = ARENA_NEW(memory, graft_column, columns->count);
    for (size_t i = 0; i < columns->count; i++)
        items[i] = column_copy(memory, &columns->items[i]);
    return (graft_columns){columns->count, items, columns->named, columns->table_width};
}

bool categories_are_numbers(const graft_column *column)
{
    for (size_t i = 0; i < column->category_count; i++)
        if (!word_is_number(column->categories[i], &(double){0}))
            return false;
    return true;
}
