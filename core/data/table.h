/* Reads a table's rows as numbers. For use under arena_guard. */
#ifndef DATA_TABLE_H
#define DATA_TABLE_H

#include "data/cell.h"
#include "data/layout.h"

typedef enum column_kind {
    COLUMN_SKIPPED,
    COLUMN_EITHER, /* as most of its values are */
    COLUMN_NUMBERS,
    COLUMN_TEXT,
} column_kind;

/* A cell that a message may have to quote. */
typedef struct witness {
    int64_t line; /* 0 if there was none */
    const char *chars;
} witness;

typedef struct column_reading {
    column_kind kind; /* set by the caller, between opening and reading */
    bool chosen;      /* the kind was not guessed */
    int64_t missing, numbers;
    witness marks[MARKS][2]; /* by mark, and by whether it may separate thousands */
    witness word;
    vocabulary spellings, words; /* as in the file, and composed */
    LIST(int) word_of_spelling;
} column_reading;

/* Gets a value for each column that is not skipped: a number, a word's index, or NaN if missing. */
typedef bool row_taker(void *user, const double *row, int64_t line);

typedef struct table {
    arena memory;
    const char *path;
    csv_file file;
    table_layout layout;
    graft_columns columns; /* their names */
    column_reading *readings;
    int64_t rows;
    bool decimal_commas;

    double *row;
    row_taker *take;
    void *user;
    graft_error *error;
} table;

/* `expected` holds names that the header may have. The table's memory runs out as `outer` does.
 * Close it even after a failure. */
bool table_open(table *sheet, const arena *outer, reader *in, const char *encoding,
                graft_header header, word_list expected, graft_error *error);
bool table_read(table *sheet, row_taker *take, void *user);
void table_close(table *sheet);

/* The places of the listed columns, which are names or numbers from 1. */
typedef LIST(int) place_list;
bool table_find(table *sheet, const char *list, place_list *places);

#endif
