/* How a table is laid out, judged from its first rows. For use under arena_guard. */
#ifndef DATA_LAYOUT_H
#define DATA_LAYOUT_H

#include "data/vocabulary.h"

#include <graft/data.h>

enum { MOST_COLUMNS = 1 << 18 };

typedef struct column_census {
    int numbers, words; /* a garbled number counts as a number */
    bool fractions;
} column_census;

typedef struct table_layout {
    char separator;
    int width;
    bool trailing_separator;
    int titles;
    const csv_record *header; /* or NULL */
    const csv_record *first;  /* the first row of data */
    const column_census *census;
} table_layout;

/* A row that holds one of the `expected` keys is the header. The layout lives in `memory`. */
bool layout_find(arena *memory, csv_file *file, graft_header header, const vocabulary *expected,
                 table_layout *layout);

/* Always false. */
bool fail_encoding(const csv_file *file, int64_t line);

#endif
