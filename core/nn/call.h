/* The syntax of layer lists, optimizers and their like: name(1, key=2) other(nested(3)). */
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
    ARGUMENT_WORD = 8, /* its value is the word's index */
} argument_type;

#define REQUIRED (-0x1p1000)

typedef struct argument_rule {
    const char *name;
    argument_type type;
    double lowest, highest;
    double fallback[2]; /* or REQUIRED */
    const char *words[3];
} argument_rule;

// clang-format off
#define TAKES_NUMBER(name, lowest, highest, fallback) {name, ARGUMENT_NUMBER, lowest, highest, {fallback}}
#define TAKES_FRACTION(name, fallback) TAKES_NUMBER(name, 0, 1, fallback)
#define TAKES_AMOUNT(name, fallback) TAKES_NUMBER(name, 0, 1e9, fallback)
#define TAKES_WHOLE(name, lowest, highest, fallback) {name, ARGUMENT_WHOLE, lowest, highest, {fallback}}
#define TAKES_COUNT(name, fallback) TAKES_WHOLE(name, 1, INT32_MAX, fallback)
#define TAKES_FLAG(name, fallback) {name, ARGUMENT_FLAG, 0, 1, {fallback}}
/* The first word is the default. */
#define TAKES_WORD(name, ...) {name, ARGUMENT_WORD, .words = {__VA_ARGS__}}
// clang-format on

/* The start of each row in a table. */
typedef struct signature {
    const char *name;
    argument_rule arguments[MOST_ARGUMENTS];
    bool has_body; /* a list follows its arguments */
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
    const struct call_table *const *parts; /* in place of rows: `count` other tables */
} call_table;

// clang-format off
#define CALL_TABLE(noun, rows) {noun, rows, LENGTH(rows), sizeof((rows)[0])}
// clang-format on

/* NULL after the last. */
const signature *call_table_row(const call_table *table, size_t index);

/* Gives a list of at least one call, living in `memory`. */
call *calls_parse(arena *memory, const call_table *table, const char *source, graft_error *error);
/* The same for exactly one. */
call *call_parse(arena *memory, const call_table *table, const char *source, graft_error *error);
/* Whether call_parse would succeed. */
bool call_check(const call_table *table, const char *source, graft_error *error);

static inline double call_number(const call *from, int argument)
{
    return from->arguments[argument][0];
}

static inline int call_whole(const call *from, int argument)
{
    return (int)from->arguments[argument][0];
}

#endif
