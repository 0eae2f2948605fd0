/* Finding a table's columns, and a model's among them. For use under arena_guard. */
#ifndef DATA_COLUMNS_H
#define DATA_COLUMNS_H

#include "data/vocabulary.h"

#include <graft/data.h>

typedef struct column_index {
    vocabulary forms; /* names and their keys, told apart by a first letter */
    LIST(int) columns;
} column_index;

column_index columns_index(arena *memory, const graft_columns *columns);
/* The very name wins over one in another case. Gives an index into the columns, or -1. */
int columns_find(const column_index *index, const char *name);
/* Says that there is no such column. Always false. */
bool fail_column(const char *path, const graft_columns *columns, const char *name,
                 graft_error *error);

/* For each wanted column, its index among those given: by name, or by place where either table has
 * no header. NULL if one is absent. */
int *columns_match(arena *memory, const graft_columns *wanted, const char *path,
                   const graft_columns *given, graft_error *error);
/* The same for targets, where a lone column may have any name. */
int *targets_match(arena *memory, const graft_columns *wanted, const char *path,
                   const graft_columns *given, graft_error *error);

graft_columns columns_copy(arena *memory, const graft_columns *columns);
/* Whether every category is a number, as the classes from a column of numbers are. */
bool categories_are_numbers(const graft_column *column);

#endif
