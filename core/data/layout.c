#include "data/layout.h"

#include "data/cell.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_ROWS = 2000, FEWEST_ROWS = 32, ENOUGH_CELLS = 100000, SHORTEST_COUNT = 3 };

typedef struct head {
    arena *memory;
    char separator;
    LIST(csv_record) rows;
    int64_t cells;
    int64_t foreign_line; /* the first that is not UTF-8 */
    /* The commonest count of cells, how many rows have it, and the same without empty ends. */
    int count, agreeing, filled;
} head;

bool fail_encoding(const csv_file *file, int64_t line)
{
    return FAIL(
        file->error, GRAFT_INVALID,
        "%s:%" PRId64
        ": this is not %s text, or holds a zero byte; if it is a table, name its encoding, as in "
        "--encoding windows-1252 or --encoding utf-16",
        file->in->path, line, file->encoding ? file->encoding : "UTF-8");
}

static bool keep_row(void *user, const csv_record *record)
{
    head *top = user;
    csv_record copy = *record;
    csv_cell *cells = ARENA_NEW(top->memory, csv_cell, record->count);
    const csv_cell *last = &record->cells[record->count - 1];
    const char *start = record->cells[0].chars;
    const char *chars =
        arena_copy(top->memory, start, (size_t)(last->chars - start) + last->length + CELL_PADDING);
    for (int i = 0; i < record->count; i++) {
        cells[i] = (csv_cell){chars + (record->cells[i].chars - start), record->cells[i].length};
        if (!top->foreign_line && !word_compose(top->memory, cells[i]))
            top->foreign_line = record->line;
    }
    copy.cells = cells;
    LIST_ADD(top->memory, top->rows, copy);
    top->cells += record->count;
    return !top->foreign_line && top->rows.count < MOST_ROWS &&
           (top->rows.count < FEWEST_ROWS || top->cells < ENOUGH_CELLS);
}

/* Among the rows that have a separator, if any does. A tie goes to the wider. */
static int commonest_width(const head *top, bool filled, int *agreeing)
{
    int widest = 1;
    for (int i = 0; i < top->rows.count; i++)
        widest = (int)max64(widest, top->rows.items[i].count);
    int *tally = ARENA_NEW(top->memory, int, widest + 1);
    for (int i = 0; i < top->rows.count; i++) {
        const csv_record *row = &top->rows.items[i];
        tally[filled ? row->filled : row->count] += row->count > 1;
    }
    int best = 1;
    for (int width = 2; width <= widest; width++)
        best = tally[width] && tally[width] >= tally[best] ? width : best;
    *agreeing = tally[best];
    return best;
}

static head read_head(arena *memory, csv_file *file, char separator)
{
    head top = {.memory = memory, .separator = separator};
    csv_scan_head(file, separator, keep_row, &top);
    top.filled = commonest_width(&top, true, &top.agreeing);
    top.count = commonest_width(&top, false, &top.agreeing);
    if (top.agreeing && top.agreeing * 2 <= top.rows.count &&
        top.rows.items[top.rows.count - 1].count == 1) {
        top.agreeing = 0;
        top.count = top.filled = 1;
    }
    return top;
}

/* The one under which most rows agree. A comma loses a tie, since it may be a decimal mark. */
static head choose_separator(arena *memory, csv_file *file)
{
    head best = read_head(memory, file, ',');
    for (const char *other = ";\t"; *other && !best.foreign_line; other++) {
        if (!memchr(file->block.data, *other, file->block.bytes))
            continue;
        head top = read_head(memory, file, *other);
        if (top.agreeing && top.agreeing >= best.agreeing)
            best = top;
    }
    return best;
}

/* It begins with a word, and is shorter or much emptier than the rows of data. */
static bool looks_like_title(const head *top, const csv_record *row)
{
    int first = -1;
    int present = 0;
    for (int i = row->filled - 1; i >= 0; i--) {
        first = row->cells[i].length ? i : first;
        present += row->cells[i].length > 0;
    }
    const cell_value start = cell_read(row->cells[first]);
    return start.kind == CELL_WORD &&
           (row->filled < top->filled || (top->filled > 2 && present * 2 <= top->filled));
}

/* With no header below it, only a line that cannot be a row is skipped. One word above pairs of
 * numbers may be the header of a single column with decimal commas. */
static bool cannot_be_data(const head *top, const csv_record *row)
{
    const char *chars = row->cells[0].chars;
    return looks_like_title(top, row) &&
           (!strncmp(chars, "sep=", 4) ||
            (row->count == 1 && (*chars == '#' || top->filled > 2 || top->separator != ',')));
}

static column_census *take_census(const head *top, int first, int width)
{
    column_census *census = ARENA_NEW(top->memory, column_census, width);
    for (int i = first; i < top->rows.count; i++) {
        for (int column = 0; column < min64(width, top->rows.items[i].filled); column++) {
            cell_value value = cell_read(top->rows.items[i].cells[column]);
            census[column].numbers += value.kind == CELL_NUMBER || value.kind == CELL_GARBLED;
            census[column].words += value.kind == CELL_WORD;
            census[column].fractions |=
                value.kind == CELL_NUMBER && value.number != floor(value.number);
        }
    }
    return census;
}

static bool recurs(const head *top, int index, int column)
{
    const char *word = top->rows.items[index].cells[column].chars;
    for (const csv_record *row = top->rows.items + index + 1;
         row < top->rows.items + top->rows.count; row++)
        if (column < row->filled && !strcmp(row->cells[column].chars, word))
            return true;
    return false;
}

static bool looks_like_header(const head *top, int index, const vocabulary *expected)
{
    const csv_record *row = &top->rows.items[index];
    const column_census *below = take_census(top, index + 1, row->filled);
    int numbers = 0;
    int words = 0;
    int above_numbers = 0;
    bool repeated = false;
    bool counting = true; /* 0, 1, 2 as pandas names columns, or years */
    bool above_fractions = false;
    double last = 0;
    for (int column = 0; column < row->filled; column++) {
        cell_value value = cell_read(row->cells[column]);
        if (value.kind == CELL_WORD) {
            if (vocabulary_find(expected, word_key(top->memory, row->cells[column].chars)) >= 0)
                return true;
            words++;
            above_numbers += below[column].numbers > below[column].words;
            repeated |= below[column].words && recurs(top, index, column);
        } else if (value.kind != CELL_MISSING) {
            counting &= !value.mark && (!numbers || value.number == last + 1);
            numbers++;
            above_fractions |= below[column].fractions;
            last = value.number;
        }
    }
    if (!numbers)
        return above_numbers || (words && !repeated);
    return above_numbers > numbers ||
           (counting && numbers >= SHORTEST_COUNT && (above_numbers || above_fractions));
}

static bool is_spaced_numbers(const head *top)
{
    const char *chars = top->rows.items[top->rows.count - 1].cells[0].chars;
    return top->filled == 1 && strchr(chars, ' ') && !chars[strspn(chars, "0123456789+-.eE ")];
}

static bool check_head(const head *top, const csv_file *file)
{
    const char *path = file->in->path;
    if (top->foreign_line)
        return fail_encoding(file, top->foreign_line);
    if (!top->rows.count)
        return FAIL(file->error, GRAFT_INVALID,
                    "%s: the file is empty, or its first row is over %d MiB", path,
                    LONGEST_RECORD >> 20);
    return !is_spaced_numbers(top) ||
           FAIL(file->error, GRAFT_INVALID,
                "%s:%" PRId64 ": spaces separate the numbers; use commas, semicolons or tabs", path,
                top->rows.items[top->rows.count - 1].line);
}

static int measure_width(const head *top, int first)
{
    int width = top->filled;
    for (int i = first; i < top->rows.count; i++)
        if (top->rows.items[i].count == top->count)
            width = (int)max64(width, top->rows.items[i].filled);
    return width;
}

bool layout_find(arena *memory, csv_file *file, graft_header header, const vocabulary *expected,
                 table_layout *layout)
{
    const head top = choose_separator(memory, file);
    if (!check_head(&top, file))
        return false;
    const csv_record *rows = top.rows.items;
    int titles = 0;
    while (titles + 1 < top.rows.count && looks_like_title(&top, &rows[titles]))
        titles++;
    bool named = header ? header == GRAFT_HEADER_YES : looks_like_header(&top, titles, expected);
    if (!named)
        for (titles = 0; titles + 1 < top.rows.count && cannot_be_data(&top, &rows[titles]);)
            titles++;
    const int first = titles + named;
    if (first == top.rows.count)
        return FAIL(file->error, GRAFT_INVALID,
                    "%s: there are no rows below the header on line %" PRId64, file->in->path,
                    rows[titles].line);
    const int width = named ? rows[titles].filled : measure_width(&top, first);
    *layout = (table_layout){top.separator,
                             width,
                             top.count > width,
                             titles,
                             named ? &rows[titles] : NULL,
                             &rows[first],
                             take_census(&top, first, width)};
    return width <= MOST_COLUMNS ||
           FAIL(file->error, GRAFT_INVALID, "%s: it has %d columns; the limit is %d",
                file->in->path, width, MOST_COLUMNS);
}
