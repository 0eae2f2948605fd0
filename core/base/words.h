/* Reading the values that people type, whatever the host's locale, and answering them. */
#ifndef BASE_WORDS_H
#define BASE_WORDS_H

#include "base/base.h"

/* Reads a finite number at `start` and returns where it ends, or NULL. */
const char *scan_number(const char *start, double *number);

/* These take the whole string. Their messages quote it; the caller adds the place. */
bool parse_number(const char *string, double *number, graft_error *error);
bool parse_integer(const char *string, int64_t lowest, int64_t highest, int64_t *integer,
                   graft_error *error);
bool parse_boolean(const char *string, bool *boolean, graft_error *error);
/* "512M", "2G", "4096". */
bool parse_bytes(const char *string, uint64_t *bytes, graft_error *error);

/* Finds `name`, or else the same in another case, in a table whose rows begin with a `const char
 * *`; a NULL there ends the table early. Returns the row's index, or -1 and a message that suggests
 * the nearest. */
int find_name(const char *what, const char *name, const void *rows, size_t count, size_t row_size,
              graft_error *error);
#define FIND_NAME(what, name, table, error)                                                        \
    find_name(what, name, table, LENGTH(table), sizeof(__typeof__((table)[0])), error)

/* Short strings returned by value, for use inside one printf call. */
typedef struct phrase {
    char chars[192];
} phrase;

phrase shape_phrase(graft_shape shape); /* "[2, 3]" */
phrase bytes_phrase(uint64_t bytes);    /* "1.5 MiB" */

#endif
