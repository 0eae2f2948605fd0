/* Columns of exact 32-bit words, such as generators' states. */
#include "data/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct integer_reading {
    arena memory;
    const char *list;
    reader in;
    table sheet;
    place_list places;
    buffer values, lines;
    graft_error *error;
} integer_reading;

static bool take_row(void *user, const double *row, int64_t line)
{
    integer_reading *run = user;
    uint32_t *values =
        buffer_extend(&run->values, (size_t)run->places.count * sizeof *values, run->error);
    int64_t *place = values ? buffer_extend(&run->lines, sizeof line, run->error) : NULL;
    if (!place)
        return false;
    *place = line;
    for (int i = 0; i < run->places.count; i++) {
        double value = row[run->places.items[i]];
        if (!(value >= 0 && value <= UINT32_MAX && value == floor(value)))
            return FAIL(run->error, GRAFT_INVALID,
                        "%s:%" PRId64 ": column \"%s\" needs a whole number from 0 to %" PRIu32,
                        run->in.path, line, run->sheet.columns.items[run->places.items[i]].name,
                        UINT32_MAX);
        values[i] = (uint32_t)value;
    }
    return true;
}

static bool read_rows(void *context)
{
    integer_reading *run = context;
    table *sheet = &run->sheet;
    const word_list names = words_split(&run->memory, run->list);
    if (!table_open(sheet, &run->memory, &run->in, NULL, GRAFT_HEADER_AUTO, names, run->error))
        return false;
    if (!sheet->layout.header && sheet->layout.width == names.count)
        for (int i = 0; i < names.count; i++)
            LIST_ADD(&run->memory, run->places, i);
    else if (!sheet->layout.header)
        return FAIL(run->error, GRAFT_INVALID, "%s: it has %d columns and no header; it needs %s",
                    sheet->path, sheet->layout.width, run->list);
    else if (!table_find(sheet, run->list, &run->places))
        return false;
    for (int i = 0; i < run->places.count; i++)
        sheet->readings[run->places.items[i]].kind = COLUMN_NUMBERS;
    return table_read(sheet, take_row, run);
}

graft_integer_table *graft_integer_table_load(const char *path, const char *columns,
                                              graft_error *error)
{
    PLAIN_FLOATS;
    integer_reading run = {.list = columns, .error = error};
    bool done =
        ((path && columns) || FAIL(error, GRAFT_INVALID, "a table needs a path and columns")) &&
        reader_open(&run.in, path, error) && arena_guard(&run.memory, read_rows, &run, error);
    graft_integer_table *result = done ? allocate(1, sizeof *result, error) : NULL;
    if (result) {
        *result = (graft_integer_table){run.sheet.rows, run.places.count, (void *)run.values.data,
                                        (void *)run.lines.data};
    } else {
        free(run.values.data);
        free(run.lines.data);
    }
    table_close(&run.sheet);
    reader_close(&run.in);
    arena_free(&run.memory);
    return result;
}

void graft_integer_table_free(graft_integer_table *integers)
{
    if (!integers)
        return;
    free((void *)integers->values);
    free((void *)integers->lines);
    free(integers);
}
