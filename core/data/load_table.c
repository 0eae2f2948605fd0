/* A table as inputs, targets or both: which columns are which, and what was found in them. */
#include "data/columns.h"
#include "data/load.h"

#include <inttypes.h>
#include <math.h>

enum { INPUTS, TARGETS, SIDES, MOST_DESCRIBED = 12, MANY_CATEGORIES = 20 };

typedef struct division {
    loader *load;
    table *sheet;
    place_list places[SIDES];
    bool *taken;
} division;

static void take_column(division *parts, int side, int place, column_kind kind)
{
    LIST_ADD(&parts->sheet->memory, parts->places[side], place);
    parts->sheet->readings[place].kind = kind;
    parts->taken[place] = true;
}

/* pandas and R write the row numbers as a first column with no name. */
static bool has_row_numbers(const table *sheet)
{
    return sheet->layout.header && !sheet->layout.header->cells[0].length;
}

static graft_columns columns_left(const division *parts)
{
    graft_columns left = parts->sheet->columns;
    graft_column *items = ARENA_NEW(&parts->sheet->memory, graft_column, left.count);
    left.count = 0;
    for (int place = 0; place < left.table_width; place++)
        if (!parts->taken[place])
            items[left.count++] = parts->sheet->columns.items[place];
    left.items = items;
    return left;
}

/* Classes that are all numbers match by value, so that 3 and 3.0 are one. */
static column_kind kind_like(const graft_column *known, int side)
{
    if (!known->category_count)
        return COLUMN_NUMBERS;
    return side == TARGETS && categories_are_numbers(known) ? COLUMN_NUMBERS : COLUMN_TEXT;
}

static bool take_known(division *parts, int side, const graft_columns *known)
{
    table *sheet = parts->sheet;
    const graft_columns left = columns_left(parts);
    const int *found = (side == TARGETS ? targets_match : columns_match)(
        &sheet->memory, known, sheet->path, &left, sheet->error);
    for (size_t i = 0; found && i < known->count; i++)
        take_column(parts, side, (int)left.items[found[i]].place,
                    kind_like(&known->items[i], side));
    return found;
}

static bool take_rest(division *parts, int side)
{
    const loader *load = parts->load;
    const bool numbers = side == INPUTS && (load->params->numbers_only || load->pattern);
    for (int place = 0; place < parts->sheet->layout.width; place++)
        if (!parts->taken[place])
            take_column(parts, side, place, numbers ? COLUMN_NUMBERS : COLUMN_EITHER);
    return parts->places[side].count ||
           FAIL(load->error, GRAFT_INVALID, "%s: no column is left for the %s", parts->sheet->path,
                side == INPUTS ? "inputs" : "targets");
}

static bool take_targets(division *parts, bool whole_table)
{
    const loader *load = parts->load;
    const graft_columns *known =
        load->pattern && load->pattern->targets.count ? &load->pattern->targets : NULL;
    place_list named;
    if (!table_find(parts->sheet, load->params->target, &named))
        return false;
    for (int i = 0; i < named.count; i++)
        if (!parts->taken[named.items[i]])
            take_column(parts, TARGETS, named.items[i],
                        known ? kind_like(known->items, TARGETS) : COLUMN_EITHER);
    if (named.count)
        return parts->places[TARGETS].count == named.count ||
               FAIL(load->error, GRAFT_INVALID, "%s: a target column is ignored, or named twice",
                    parts->sheet->path);
    if (known &&
        (whole_table || (load->params->labelled && known->table_width > (int64_t)known->count)))
        return take_known(parts, TARGETS, known);
    return !whole_table || take_rest(parts, TARGETS);
}

/* With two tables, a name need only be in one of them; the inputs' turn comes first. */
static bool mark_categorical(division *parts, bool is_targets)
{
    const loader *load = parts->load;
    const word_list names = words_split(load->memory, load->params->categorical);
    const column_index inputs = columns_index(&parts->sheet->memory, &load->data->inputs.columns);
    for (int i = 0; i < names.count; i++) {
        place_list found = {0};
        if (is_targets && columns_find(&inputs, names.items[i]) >= 0)
            continue;
        if (!table_find(parts->sheet, names.items[i], &found) &&
            (is_targets || !load->params->targets))
            return false;
        if (found.count && parts->sheet->readings[found.items[0]].kind == COLUMN_EITHER)
            parts->sheet->readings[found.items[0]].kind = COLUMN_TEXT;
    }
    return true;
}

static bool divide(division *parts, bool is_targets)
{
    const loader *load = parts->load;
    const graft_columns *known = load->pattern ? &load->pattern->inputs : &(graft_columns){0};
    place_list ignored = {0};
    if (!is_targets && !known->count && !table_find(parts->sheet, load->params->ignore, &ignored))
        return false;
    parts->taken[0] = has_row_numbers(parts->sheet);
    for (int i = 0; i < ignored.count; i++)
        parts->taken[ignored.items[i]] = true;
    if ((is_targets || !load->params->targets) && !take_targets(parts, is_targets))
        return false;
    if (!is_targets &&
        !(known->count ? take_known(parts, INPUTS, known) : take_rest(parts, INPUTS)))
        return false;
    return load->pattern || mark_categorical(parts, is_targets);
}

static bool take_row(void *user, const double *row, int64_t line)
{
    const division *parts = user;
    loader *load = parts->load;
    for (int side = 0; side < SIDES; side++) {
        const place_list places = parts->places[side];
        if (!places.count)
            continue;
        float *values =
            buffer_extend(&load->values[side], (size_t)places.count * sizeof *values, load->error);
        int64_t *place =
            values ? buffer_extend(&load->lines[side], sizeof line, load->error) : NULL;
        if (!place)
            return false;
        *place = line;
        for (int i = 0; i < places.count; i++)
            values[i] = (float)row[places.items[i]];
    }
    return true;
}

/* Words were numbered as they came; now they get their sorted order. */
static void sort_categories(table *sheet, graft_column *column, float *values, int64_t stride)
{
    const vocabulary *words = &sheet->readings[column->place].words;
    const size_t count = (size_t)words->words.count;
    if (!count)
        return;
    const char **sorted = arena_copy(&sheet->memory, words->words.items, count * sizeof *sorted);
    float *ranks = ARENA_NEW(&sheet->memory, float, count);
    words_sort(sorted, count);
    for (size_t i = 0; i < count; i++)
        ranks[vocabulary_find(words, sorted[i])] = (float)i;
    for (float *at = values; at < values + sheet->rows * stride; at += stride)
        *at = isnan(*at) ? *at : ranks[(size_t)*at];
    column->category_count = count;
    column->categories = sorted;
}

static void hand_over(const division *parts, int side, data_part *out)
{
    loader *load = parts->load;
    table *sheet = parts->sheet;
    const place_list places = parts->places[side];
    graft_column *items = ARENA_NEW(&sheet->memory, graft_column, places.count);
    for (int i = 0; i < places.count; i++) {
        items[i] = sheet->columns.items[places.items[i]];
        sort_categories(sheet, &items[i], (float *)(void *)load->values[side].data + i,
                        places.count);
    }
    out->name = sheet->path;
    out->columns = columns_copy(load->memory,
                                &(graft_columns){(size_t)places.count, items, sheet->columns.named,
                                                 sheet->columns.table_width});
    part_adopt(out, &load->values[side], GRAFT_FLOAT32, GRAFT_SHAPE(sheet->rows, places.count));
    out->lines = (int64_t *)(void *)load->lines[side].data;
    load->lines[side] = (buffer){0};
}

static void describe_layout(const table *sheet, text *out)
{
    const table_layout *layout = &sheet->layout;
    text_add(out, "%s: %" PRId64 " row%s, %d column%s", sheet->path, sheet->rows,
             sheet->rows == 1 ? "" : "s", layout->width, layout->width == 1 ? "" : "s");
    if (layout->width > 1)
        text_add(out, " separated by %s",
                 layout->separator == ','   ? "commas"
                 : layout->separator == ';' ? "semicolons"
                                            : "tabs");
    text_add(out, "%s", sheet->decimal_commas ? ", decimal commas" : "");
    if (layout->header)
        text_add(out, ", the header on line %" PRId64, layout->header->line);
    else
        text_add(out, ", no header");
    if (layout->titles)
        text_add(out, "; title lines skipped: %d", layout->titles);
    if (sheet->file.empty_rows)
        text_add(out, "; empty rows skipped: %" PRId64, sheet->file.empty_rows);
    text_add(out, "\n");
}

static void describe_categories(table *sheet, const graft_column *column, const char *role,
                                text *out)
{
    arena *memory = &sheet->memory;
    text_add(out, "  %s \"%s\": %zu categor%s (%s)", role, words_phrase(memory, &column->name, 1),
             column->category_count, column->category_count == 1 ? "y" : "ies",
             words_phrase(memory, column->categories, column->category_count));
    if (column->category_count > MANY_CATEGORIES &&
        (int64_t)column->category_count * 2 > sheet->rows)
        text_add(out, "; most rows differ, so consider --ignore");
    text_add(out, "\n");
}

static void describe_names(table *sheet, const char *what, word_list names, text *out)
{
    if (names.count)
        text_add(out, "  %s: %s\n", what,
                 words_phrase(&sheet->memory, names.items, (size_t)names.count));
}

static void describe_side(const division *parts, int side, const graft_columns *columns, text *out)
{
    table *sheet = parts->sheet;
    arena *memory = &sheet->memory;
    word_list numbers = {0};
    word_list empty = {0};
    word_list gaps = {0};
    int64_t missing = 0;
    int described = 0;
    FOR_EACH (next, *columns) {
        const int64_t count = sheet->readings[next->place].missing;
        if (count == sheet->rows && !parts->load->pattern) {
            LIST_ADD(memory, empty, next->name);
            continue;
        }
        const char *gap = count ? arena_format(memory, "%s %" PRId64, next->name, count) : NULL;
        if (gap && side == INPUTS)
            LIST_ADD(memory, gaps, gap);
        missing += count;
        if (!next->category_count)
            LIST_ADD(memory, numbers, next->name);
        else if (described++ < MOST_DESCRIBED)
            describe_categories(sheet, next, side == INPUTS ? "input" : "target", out);
    }
    if (described > MOST_DESCRIBED)
        text_add(out, "  and %d more columns of categories\n", described - MOST_DESCRIBED);
    describe_names(sheet, side == INPUTS ? "input numbers" : "target numbers", numbers, out);
    describe_names(sheet, "left out for having no values", empty, out);
    describe_names(sheet,
                   arena_format(memory,
                                "%" PRId64 " missing input%s, filled from the training rows",
                                missing, missing == 1 ? "" : "s"),
                   gaps, out);
}

static void describe(const division *parts)
{
    table *sheet = parts->sheet;
    graft_data *data = parts->load->data;
    describe_layout(sheet, &data->summary);
    for (int side = 0; side < SIDES; side++)
        if (parts->places[side].count)
            describe_side(parts, side, side ? &data->targets.columns : &data->inputs.columns,
                          &data->summary);
    word_list skipped = {0};
    for (int place = 0; place < sheet->layout.width; place++)
        if (!sheet->readings[place].kind)
            LIST_ADD(&sheet->memory, skipped,
                     !place && has_row_numbers(sheet) ? "the unnamed first column"
                                                      : sheet->columns.items[place].name);
    describe_names(sheet, "left out", skipped, &data->summary);
}

static word_list expected_names(const loader *load)
{
    word_list names = words_split(load->memory, load->params->target);
    for (int side = 0; load->pattern && side < SIDES; side++) {
        const graft_columns *known = side ? &load->pattern->targets : &load->pattern->inputs;
        for (size_t i = 0; i < known->count; i++)
            LIST_ADD(load->memory, names, known->items[i].name);
    }
    return names;
}

bool load_table(loader *load, data_part *out)
{
    const graft_data_params *params = load->params;
    table *sheet = &load->sheet;
    table_close(sheet);
    if (!table_open(sheet, load->memory, &load->in, params->encoding, params->header,
                    expected_names(load), load->error))
        return false;
    division parts = {load, sheet, .taken = ARENA_NEW(&sheet->memory, bool, sheet->layout.width)};
    if (!divide(&parts, out == &load->data->targets) || !table_read(sheet, take_row, &parts))
        return false;
    for (int side = 0; side < SIDES; side++)
        if (parts.places[side].count)
            hand_over(&parts, side, side ? &load->data->targets : &load->data->inputs);
    describe(&parts);
    return !params->numbers_only || out != &load->data->inputs ||
           part_check_complete(out, load->error);
}
