/* inih splits lines of over 200 bytes, and its setting for that is process-wide. So it is shown
 * only the head of each line, and the value is cut from the whole line where inih found it. */
#include "io/ini.h"

#include "io/file.h"

#include <ini.h>
#include <stdlib.h>

enum { MOST_BYTES = 4 << 20, MOST_ENTRIES = 4096 };

typedef struct parser {
    arena *memory;
    const char *path;
    char *rest, *line;
    const char *head; /* inih's copy of the line */
    int line_number, entry_count;
    char *value, *value_end; /* the last entry's, in the text */
    int depth;               /* of its parentheses */
    bool fresh_section;
    ini_entry *first, *last;
    bool failed;
    graft_error *error;
} parser;

static char *next_line(char *head, int size, void *user)
{
    parser *in = user;
    if (!in->rest || in->failed)
        return NULL;
    in->line = strsep(&in->rest, "\n");
    in->line_number++;
    in->head = head;
    in->fresh_section |= in->line[strspn(in->line, " \t")] == '[';
    size_t length = strnlen(in->line, (size_t)size - 1);
    memcpy(head, in->line, length);
    head[length] = '\0';
    return head;
}

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t' || letter == '\r';
}

/* Drops the comment, the blanks and the quotes, in place. */
static char *trim(char *value)
{
    value += strspn(value, " \t");
    char *closing = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    char *end = closing ? closing : value;
    while (*end && !((*end == ';' || *end == '#') && is_blank(end[-1])))
        end++;
    while (end > value && is_blank(end[-1]))
        end--;
    bool quoted = closing && end == closing + 1;
    end[-quoted] = '\0';
    return value + quoted;
}

static void note_parentheses(parser *in, const char *value)
{
    for (; *value; value++)
        in->depth += (*value == '(') - (*value == ')');
}

static bool continue_entry(parser *in, const char *more)
{
    ini_entry *entry = in->last;
    /* Inside parentheses, "pad=1" is an argument; outside, it is a key indented by mistake. */
    if (in->depth <= 0 && more[strcspn(more, "=(")] == '=')
        return FAIL(
            in->error, GRAFT_INVALID,
            "an indented line continues the value of \"%s\"; remove the indent to set a key",
            entry->key);
    note_parentheses(in, more);
    /* The value grows in the file's own text, over what has been read. */
    if (in->value_end > in->value)
        *in->value_end++ = ' ';
    const size_t length = strlen(more);
    in->value_end = (char *)memmove(in->value_end, more, length + 1) + length;
    return true;
}

static bool add_entry(parser *in, const char *section, const char *key, char *value)
{
    for (const ini_entry *other = in->first; other; other = other->next)
        if (!strcmp(other->section, section) && !strcmp(other->key, key))
            return FAIL(in->error, GRAFT_INVALID, "\"%s\" is already set at %s", key,
                        other->origin);
    ini_entry *entry = ARENA_NEW(in->memory, ini_entry, 1);
    if (!entry)
        return FAIL_MEMORY(in->error);
    entry->section = arena_format(in->memory, "%s", section);
    entry->key = arena_format(in->memory, "%s", key);
    entry->value = in->value = value;
    in->value_end = value + strlen(value);
    in->depth = 0;
    note_parentheses(in, value);
    entry->origin = arena_format(in->memory, "%s:%d", in->path, in->line_number);
    *(in->last ? &in->last->next : &in->first) = entry;
    in->last = entry;
    in->fresh_section = false;
    return (entry->section && entry->key && entry->origin) || FAIL_MEMORY(in->error);
}

static int take_entry(void *user, const char *section, const char *key, const char *head_value)
{
    parser *in = user;
    char *value = trim(in->line + (head_value - in->head));
    if (++in->entry_count > MOST_ENTRIES)
        in->failed =
            !FAIL(in->error, GRAFT_INVALID, "more than %d lines of settings", MOST_ENTRIES);
    else if (in->last && !in->fresh_section && is_blank(*in->line))
        in->failed = !continue_entry(in, value);
    else
        in->failed = !add_entry(in, section, key, value);
    if (in->failed)
        error_prefix(in->error, "%s:%d", in->path, in->line_number);
    return 1;
}

static char *read_text(const char *path, graft_error *error)
{
    reader in;
    if (!reader_open(&in, path, error))
        return NULL;
    size_t length;
    char *content = reader_take_rest(&in, MOST_BYTES, &length, error);
    reader_close(&in);
    if (content && length != strlen(content)) {
        error_set(error, GRAFT_INVALID, "%s: not an INI file: it must be UTF-8 text", path);
        free(content);
        return NULL;
    }
    return content;
}

/* Old Mac line ends, and the no-break spaces that come with text pasted from a web page. */
static void normalise(char *content)
{
    char *to = content;
    for (const char *from = content; *from; from++) {
        bool space = !strncmp(from, "\xc2\xa0", 2);
        from += space;
        *to++ = (char)(space ? ' ' : *from == '\r' && from[1] != '\n' ? '\n' : *from);
    }
    *to = '\0';
}

bool ini_read(arena *memory, const char *path, ini_entry **entries, graft_error *error)
{
    char *content = read_text(path, error);
    if (!content)
        return false;
    normalise(content);
    parser in = {memory, path, arena_copy(memory, content, strlen(content) + 1), .error = error};
    free(content);
    if (!in.rest)
        return FAIL_MEMORY(error);
    int bad_line = ini_parse_stream(next_line, &in, take_entry, &in);
    *entries = in.first;
    if (bad_line)
        return FAIL(error, GRAFT_INVALID, "%s:%d: expected \"key = value\" or \"[section]\"", path,
                    bad_line);
    return !in.failed;
}
