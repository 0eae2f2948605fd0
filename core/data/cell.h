/* What one cell of a table holds. */
#ifndef DATA_CELL_H
#define DATA_CELL_H

#include "io/csv.h"

typedef enum cell_kind {
    CELL_NUMBER,
    CELL_MISSING,
    CELL_GARBLED, /* meant as a number, but not one: "12%", "1,234.5", "inf" */
    CELL_WORD,
} cell_kind;

typedef enum decimal_mark { MARK_NONE, MARK_POINT, MARK_COMMA, MARKS } decimal_mark;

typedef struct cell_value {
    double number;
    unsigned kind : 8, mark : 8;
    unsigned maybe_thousands : 1; /* as in 1,234 or 1.234 */
} cell_value;

/* The cell must have its padding. */
cell_value cell_read(csv_cell cell);
bool word_is_number(const char *word, double *number);

#endif
