/* INI files, for configs and jobs. */
#ifndef IO_INI_H
#define IO_INI_H

#include "base/arena.h"

typedef struct ini_entry {
    const char *section;
    const char *key;
    const char *value;  /* continuation lines are joined by a space */
    const char *origin; /* "file:line" */
    struct ini_entry *next;
} ini_entry;

/* Gives the entries in file order, living in `memory`, which must not be under a guard. A key that
 * a section sets twice is an error. */
bool ini_read(arena *memory, const char *path, ini_entry **entries, graft_error *error);

#endif
