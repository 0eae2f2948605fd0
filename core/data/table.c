#include "data/table.h"

#include "base/words.h"
#include "data/columns.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { MOST_WORDS = 1 << 20 };

static bool name_columns(table *sheet)
{
    const csv_record *header = sheet->layout.header;
    const int width = sheet->layout.width;
    graft_column *items = ARENA_NEW(&sheet->memory, graft_column, width);
    vocabulary seen = {.memory = &sheet->memory};
    sheet->columns = (graft_columns){(size_t)width, items, header, width};
    for (int i = 0; i < width; i++) {
        const char *name = header ? word_compose(&sheet->memory, header->cells[i]) : "";
        /* NumPy writes its header as a comment. */
        name += !i && !strncmp(name, "# ", 2) ? 2 : 0;
        items[i] = (graft_column){*name ? name : arena_format(&sheet->memory, "%d", i + 1), i};
        int earlier = seen.words.count;
        if (header && *name && vocabulary_add(&seen, name) < earlier)
            return FAIL(sheet->error, GRAFT_INVALID,
                        "%s:%" PRId64 ": two columns are named \"%s\"; rename one, or if this is "
                        "not the header, remove the line or give --header no",
                        sheet->path, header->line, name);
    }
    return true;
}

bool table_open(table *sheet, const arena *outer, reader *in, const char *encoding,
                graft_header header, word_list expected, graft_error *error)
{
    *sheet = (table){.memory.escape = outer->escape, .path = in->path, .error = error};
    vocabulary keys = {.memory = &sheet->memory};
    for (int i = 0; i < expected.count; i++)
        vocabulary_add(&keys, word_key(&sheet->memory, expected.items[i]));
    if (!csv_open(&sheet->file, in, encoding, error) ||
        !layout_find(&sheet->memory, &sheet->file, header, &keys, &sheet->layout))
        return false;
    sheet->readings = ARENA_NEW(&sheet->memory, column_reading, sheet->layout.width);
    sheet->row = ARENA_NEW(&sheet->memory, double, sheet->layout.width);
    return name_columns(sheet);
}

void table_close(table *sheet)
{
    csv_close(&sheet->file);
    arena_free(&sheet->memory);
}

bool table_find(table *sheet, const char *list, place_list *places)
{
    const column_index index = columns_index(&sheet->memory, &sheet->columns);
    word_list names = list && columns_find(&index, list) >= 0 ? (word_list){&list, 1}
                                                              : words_split(&sheet->memory, list);
    *places = (place_list){0};
    for (int i = 0; i < names.count; i++) {
        int64_t place = columns_find(&index, names.items[i]);
        if (place < 0 && parse_integer(names.items[i], 1, sheet->layout.width, &place, NULL))
            place--;
        else if (columns_find(&index, names.items[i]) < 0)
            return fail_column(sheet->path, &sheet->columns, names.items[i], sheet->error);
        LIST_ADD(&sheet->memory, *places, (int)place);
    }
    return true;
}

static witness testify(table *sheet, csv_cell cell, int64_t line)
{
    return (witness){line, words_phrase(&sheet->memory, &cell.chars, 1)};
}

static bool fail_cell(const table *sheet, int column, witness cell, const char *problem)
{
    return FAIL(sheet->error, GRAFT_INVALID, "%s:%" PRId64 ": column \"%s\": \"%s\" %s",
                sheet->path, cell.line, sheet->columns.items[column].name, cell.chars, problem);
}

static bool fail_stray(const table *sheet, int column, witness cell)
{
    bool first = !sheet->layout.header && cell.line == sheet->layout.first->line;
    return fail_cell(sheet, column, cell,
                     sheet->readings[column].chosen ? "is not a number"
                     : first ? "is not a number; correct it, or give --header yes if this line "
                               "names the columns"
                             : "is not a number; correct or empty the cell, or name the column in "
                               "--ignore or --categorical");
}

static bool take_word(table *sheet, int column, csv_cell cell, int64_t line)
{
    column_reading *reading = &sheet->readings[column];
    int spelling = vocabulary_add(&reading->spellings, cell.chars);
    if (spelling == reading->word_of_spelling.count || strlen(cell.chars) != cell.length) {
        const char *word = word_compose(&sheet->memory, cell);
        if (!word)
            return fail_encoding(&sheet->file, line);
        if (spelling == MOST_WORDS)
            return fail_cell(sheet, column, testify(sheet, cell, line),
                             "is past the limit of 2^20 different values; leave the column out "
                             "with --ignore");
        int index = vocabulary_add(&reading->words, word);
        LIST_ADD(&sheet->memory, reading->word_of_spelling, index);
    }
    sheet->row[column] = reading->word_of_spelling.items[spelling];
    return true;
}

static bool take_cell(table *sheet, int column, csv_cell cell, int64_t line)
{
    column_reading *reading = &sheet->readings[column];
    const cell_value value = cell_read(cell);
    sheet->row[column] = value.number;
    if (value.kind == CELL_MISSING)
        return true;
    if (reading->kind == COLUMN_EITHER)
        reading->kind = value.kind == CELL_WORD ? COLUMN_TEXT : COLUMN_NUMBERS;
    if (reading->kind == COLUMN_TEXT) {
        reading->numbers += value.kind != CELL_WORD;
        if (value.kind == CELL_WORD && !reading->word.line)
            reading->word = testify(sheet, cell, line);
        return take_word(sheet, column, cell, line);
    }
    if (value.kind != CELL_NUMBER)
        return word_compose(&sheet->memory, cell)
                   ? fail_stray(sheet, column, testify(sheet, cell, line))
                   : fail_encoding(&sheet->file, line);
    witness *mark = &reading->marks[value.mark][value.maybe_thousands];
    if (!mark->line)
        *mark = testify(sheet, cell, line);
    return fabs(value.number) <= (double)FLT_MAX ||
           fail_cell(sheet, column, testify(sheet, cell, line), "is too large for float32");
}

static bool check_width(const table *sheet, const csv_record *record, graft_error *error)
{
    const table_layout *layout = &sheet->layout;
    /* Where rows end in a separator, a short one seems to end in an empty cell. */
    int count = record->count - (layout->trailing_separator && record->filled < record->count);
    if (count >= layout->width && record->filled <= layout->width)
        return true;
    count = count < layout->width ? count : record->filled;
    return FAIL(error, GRAFT_INVALID, "%s:%" PRId64 ": this row has %d cell%s, but %s %d",
                sheet->path, record->line, count, count == 1 ? "" : "s",
                layout->header ? "the header has" : "the other rows have", layout->width);
}

static bool take_row(void *user, const double *row, int64_t line)
{
    table *sheet = user;
    for (int column = 0; column < sheet->layout.width; column++)
        if (isnan(row[column]))
            sheet->readings[column].missing++;
    return (++sheet->rows <= INT32_MAX ||
            FAIL(sheet->error, GRAFT_INVALID, "%s: it has over 2^31 rows", sheet->path)) &&
           sheet->take(sheet->user, row, line);
}

static bool take_record(void *user, const csv_record *record)
{
    table *sheet = user;
    if (record->line < sheet->layout.first->line)
        return true;
    if (!check_width(sheet, record, sheet->error))
        return false;
    for (int column = 0; column < sheet->layout.width; column++)
        if (sheet->readings[column].kind &&
            !take_cell(sheet, column, record->cells[column], record->line))
            return false;
    return take_row(sheet, sheet->row, record->line);
}

/* What take_cell would give, if it would note nothing. */
static bool convert_cell(const column_reading *reading, csv_cell cell, double *number)
{
    const cell_value value = cell_read(cell);
    *number = value.number;
    if (value.kind == CELL_MISSING)
        return true;
    if (reading->kind != COLUMN_TEXT)
        return value.kind == CELL_NUMBER &&
               reading->marks[value.mark][value.maybe_thousands].line &&
               fabs(value.number) <= (double)FLT_MAX;
    const int spelling = vocabulary_find(&reading->spellings, cell.chars);
    if (spelling < 0 || strlen(cell.chars) != cell.length)
        return false;
    *number = reading->word_of_spelling.items[spelling];
    return value.kind == CELL_WORD || reading->chosen;
}

static bool convert_record(const void *user, const csv_record *record, double *row)
{
    const table *sheet = user;
    if (!check_width(sheet, record, NULL))
        return false;
    for (int column = 0; column < sheet->layout.width; column++) {
        row[column] = 0;
        if (sheet->readings[column].kind &&
            !convert_cell(&sheet->readings[column], record->cells[column], &row[column]))
            return false;
    }
    return true;
}

static witness earliest(const witness pair[2])
{
    return pair[!pair[0].line || (pair[1].line && pair[1].line < pair[0].line)];
}

/* 1,234 and 1.234 are read as decimals only where nothing in the table speaks against it. */
static bool check_marks(table *sheet)
{
    bool sure[MARKS] = {false};
    for (int column = 0; column < sheet->layout.width; column++)
        for (int mark = MARK_POINT; mark < MARKS; mark++)
            sure[mark] |= sheet->readings[column].marks[mark][false].line > 0;
    const bool doubted[MARKS] = {
        [MARK_POINT] = sure[MARK_COMMA],
        [MARK_COMMA] = sure[MARK_POINT] || (!sure[MARK_COMMA] && sheet->layout.separator != ';')};
    for (int column = 0; column < sheet->layout.width; column++) {
        const column_reading *reading = &sheet->readings[column];
        const witness point = earliest(reading->marks[MARK_POINT]);
        const witness comma = earliest(reading->marks[MARK_COMMA]);
        if (point.line && comma.line)
            return fail_cell(sheet, column, point.line > comma.line ? point : comma,
                             "has another decimal mark than the rows above; use one mark, and no "
                             "thousands separators");
        const int mark = comma.line ? MARK_COMMA : MARK_POINT;
        if (doubted[mark] && reading->marks[mark][true].line && !reading->marks[mark][false].line)
            return fail_cell(sheet, column, reading->marks[mark][true],
                             "may hold a decimal mark or a thousands separator; save the table "
                             "with decimal points and no thousands separators");
        sheet->decimal_commas |= comma.line > 0;
    }
    return true;
}

bool table_read(table *sheet, row_taker *take, void *user)
{
    for (int column = 0; column < sheet->layout.width; column++) {
        column_reading *reading = &sheet->readings[column];
        const column_census *census = &sheet->layout.census[column];
        reading->spellings.memory = reading->words.memory = &sheet->memory;
        reading->chosen = reading->kind != COLUMN_EITHER;
        if (!reading->chosen && census->numbers + census->words)
            reading->kind = census->numbers >= census->words ? COLUMN_NUMBERS : COLUMN_TEXT;
    }
    sheet->take = take;
    sheet->user = user;
    if (!csv_scan(&sheet->file, sheet->layout.separator, take_record,
                  (csv_shortcut){sheet->layout.width, convert_record, take_row}, sheet))
        return false;
    for (int column = 0; column < sheet->layout.width; column++) {
        const column_reading *reading = &sheet->readings[column];
        if (!reading->chosen && reading->word.line &&
            reading->numbers * 2 >= sheet->rows - reading->missing)
            return fail_stray(sheet, column, reading->word);
    }
    return check_marks(sheet);
}
