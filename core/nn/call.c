#include "nn/call.h"

#include "base/words.h"

#include <math.h>

enum { DEEPEST_NESTING = 64 };

typedef struct parser {
    arena *memory;
    const call_table *table;
    const char *at;
    int depth;
    call *calls;
    graft_error *error;
} parser;

static void skip_blanks(parser *in)
{
    in->at += strspn(in->at, " \t\r\n");
}

static bool take(parser *in, char letter)
{
    skip_blanks(in);
    if (*in->at != letter)
        return false;
    in->at++;
    return true;
}

static bool expected(parser *in, const char *what)
{
    skip_blanks(in);
    if (!*in->at)
        return FAIL(in->error, GRAFT_INVALID, "expected %s, but the text ends", what);
    int length = (int)strnlen(in->at, 20);
    while ((in->at[length] & 0xc0) == 0x80 && length < 24) /* to the end of a UTF-8 character */
        length++;
    return FAIL(in->error, GRAFT_INVALID, "expected %s at \"%.*s\"", what, length, in->at);
}

static const char *take_word(parser *in)
{
    skip_blanks(in);
    int length =
        (int)strspn(in->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
    in->at += length;
    return arena_format(in->memory, "%.*s", length, in->at - length);
}

static bool take_number(parser *in, const argument_rule *rule, double *number)
{
    skip_blanks(in);
    /* Cut short, lest "0x1" be read as hexadecimal. */
    const char *digits =
        arena_format(in->memory, "%.*s", (int)strspn(in->at, "0123456789.eE+-"), in->at);
    const char *end = scan_number(digits, number);
    if (!end)
        return expected(in, arena_format(in->memory, "a number for \"%s\"", rule->name));
    in->at += end - digits;
    bool whole = rule->type & ARGUMENT_WHOLE;
    return (*number >= rule->lowest && *number <= rule->highest &&
            (!whole || *number == floor(*number))) ||
           FAIL(in->error, GRAFT_INVALID, "\"%s\" must be a %snumber from %.10g to %.10g, not %s",
                rule->name, whole ? "whole " : "", rule->lowest, rule->highest, digits);
}

static bool take_value(parser *in, const argument_rule *rule, double *values)
{
    if (rule->type == ARGUMENT_FLAG) {
        bool flag;
        bool known = parse_boolean(take_word(in), &flag, in->error);
        values[0] = flag;
        return known;
    }
    if (rule->type == ARGUMENT_WORD) {
        values[0] = FIND_NAME(rule->name, take_word(in), rule->words, in->error);
        return values[0] >= 0;
    }
    bool pair = rule->type & ARGUMENT_PAIR;
    if (pair && take(in, '('))
        return take_number(in, rule, &values[0]) && (take(in, ',') || expected(in, "\",\"")) &&
               take_number(in, rule, &values[1]) && (take(in, ')') || expected(in, "\")\""));
    if (!take_number(in, rule, &values[0]))
        return false;
    values[1] = values[0];
    return !pair || !take(in, 'x') || take_number(in, rule, &values[1]);
}

/* `position` counts the unnamed arguments, and is negative after a named one. */
static int find_argument(parser *in, const argument_rule *rules, int *position)
{
    const char *start = in->at;
    const char *name = take_word(in);
    if (*name && take(in, '=')) {
        *position = -1;
        return find_name("argument", name, rules, MOST_ARGUMENTS, sizeof *rules, in->error);
    }
    in->at = start;
    if (*position >= 0 && *position < MOST_ARGUMENTS && rules[*position].name)
        return (*position)++;
    expected(in, *position < 0 ? "name=value" : "no more arguments");
    return -1;
}

/* A word that no "=" follows. */
static bool at_call(parser *in)
{
    skip_blanks(in);
    parser ahead = *in;
    const char *word = take_word(&ahead);
    return *word && !strchr("0123456789-", *word) && !take(&ahead, '=');
}

/* Stops before a body, if the call has one. */
static bool take_arguments(parser *in, call *out)
{
    const argument_rule *rules = out->kind->arguments;
    bool given[MOST_ARGUMENTS] = {false};
    int position = 0;
    bool has_body = out->kind->has_body;
    bool open = take(in, '(');
    if (has_body && !open)
        return expected(in, "\"(\"");
    while (open && !(has_body ? at_call(in) || !*in->at || *in->at == ')' : take(in, ')'))) {
        int index = find_argument(in, rules, &position);
        if (index < 0 || !take_value(in, &rules[index], out->arguments[index]))
            return false;
        if (given[index])
            return FAIL(in->error, GRAFT_INVALID, "\"%s\" is given twice", rules[index].name);
        given[index] = true;
        if (!take(in, ',') && *in->at != ')')
            return expected(in, "\",\" or \")\"");
    }
    for (int i = 0; i < MOST_ARGUMENTS && rules[i].name; i++) {
        if (!given[i] && rules[i].fallback[0] == REQUIRED)
            return FAIL(in->error, GRAFT_INVALID, "\"%s\" is missing", rules[i].name);
        if (!given[i])
            memcpy(out->arguments[i], rules[i].fallback, sizeof rules[i].fallback);
    }
    return true;
}

static bool take_list(parser *in, call **link, char closing);

const signature *call_table_row(const call_table *table, size_t index)
{
    for (size_t i = 0; i < (table->parts ? table->count : 1); i++) {
        const call_table *part = table->parts ? table->parts[i] : table;
        if (index < part->count)
            return (const void *)((const char *)part->rows + index * part->row_size);
        index -= part->count;
    }
    return NULL;
}

static const signature *find_kind(parser *in, const char *name)
{
    LIST(const char *) names = {0};
    for (const signature *row; (row = call_table_row(in->table, (size_t)names.count));)
        LIST_ADD(in->memory, names, row->name);
    int found = find_name(in->table->noun, name, names.items, (size_t)names.count,
                          sizeof *names.items, in->error);
    return found < 0 ? NULL : call_table_row(in->table, (size_t)found);
}

static bool take_call(parser *in, call *out)
{
    const call_table *table = in->table;
    const char *start = in->at;
    const char *name = take_word(in);
    if (!*name)
        return expected(in, arena_format(in->memory, "the name of the %s", table->noun));
    out->kind = find_kind(in, name);
    if (!out->kind)
        return false;
    if (!take_arguments(in, out))
        return FAIL_AT(in->error, "%s", out->kind->name);
    if (out->kind->has_body) {
        out->text = out->kind->name;
        return take_list(in, &out->body, ')');
    }
    const char *end = in->at;
    while (strchr(" \t\r\n", end[-1]))
        end--;
    out->text = arena_format(in->memory, "%.*s", (int)(end - start), start);
    return true;
}

static bool take_list(parser *in, call **link, char closing)
{
    if (++in->depth > DEEPEST_NESTING)
        return FAIL(in->error, GRAFT_INVALID, "lists are nested more than %d deep",
                    DEEPEST_NESTING);
    skip_blanks(in);
    do {
        *link = ARENA_NEW(in->memory, call, 1);
        if (!take_call(in, *link))
            return false;
        link = &(*link)->next;
        take(in, ',');
        skip_blanks(in);
    } while (*in->at && *in->at != closing);
    in->depth--;
    return !closing || take(in, closing) || expected(in, "\")\"");
}

static bool parse(void *context)
{
    parser *in = context;
    return take_list(in, &in->calls, '\0');
}

call *calls_parse(arena *memory, const call_table *table, const char *source, graft_error *error)
{
    parser in = {.memory = memory, .table = table, .at = source ? source : "", .error = error};
    return arena_guard(memory, parse, &in, error) ? in.calls : NULL;
}

call *call_parse(arena *memory, const call_table *table, const char *source, graft_error *error)
{
    call *parsed = calls_parse(memory, table, source, error);
    if (!parsed || !parsed->next)
        return parsed;
    error_set(error, GRAFT_INVALID, "\"%s\" names more than one %s", source, table->noun);
    return NULL;
}

bool call_check(const call_table *table, const char *source, graft_error *error)
{
    arena memory = {0};
    bool valid = call_parse(&memory, table, source, error);
    arena_free(&memory);
    return valid;
}
