/* The syntax of layer lists and optimizers: name(1, key=2) other(nested(3)). */
#ifndef NN_CALL_H
#define NN_CALL_H

#include "base/arena.h"

enum { MOST_ARGUMENTS = 8 };

typedef enum argument_type {
    ARGUMENT_NUMBER = 0,
    ARGUMENT_WHOLE = 1,
    ARGUMENT_PAIR = 2, /* 3, (3, 5) or 3x5 */
    ARGUMENT_WHOLE_PAIR = ARGUMENT_WHOLE | ARGUMENT_PAIR,
    ARGUMENT_FLAG = 4,
} argument_type;

#define REQUIRED (-1)

typedef struct argument_rule {
    const char *name;
    argument_type type;
    double lowest, highest;
    double fallback[2]; /* or REQUIRED */
} argument_rule;

/* The start of each row in a table of layers or optimizers. */
typedef struct signature {
    const char *name;
    argument_rule arguments[MOST_ARGUMENTS];
    bool has_body; /* it takes a list in place of arguments */
} signature;

typedef struct call {
    const signature *kind;
    const char *text;
    double arguments[MOST_ARGUMENTS][2];
    struct call *body, *next;
} call;

typedef struct call_table {
    const char *noun;
    const void *rows;
    size_t count, row_size;
} call_table;

/* Gives a list of at least one call, living in `memory`. */
call *calls_parse(arena *memory, const call_table *table, const char *source, graft_error *error);

#endif
