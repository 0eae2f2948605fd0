#include "base/words.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const char *scan_number(const char *start, double *number)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return NULL;
    char *end;
    *number = strtod_l(start, &end, plain);
    freelocale(plain);
    return end != start && isfinite(*number) ? end : NULL;
}

bool parse_number(const char *string, double *number, graft_error *error)
{
    const char *end = scan_number(string, number);
    if (end && !*end)
        return true;
    return FAIL(error, GRAFT_INVALID, "\"%s\" is not a number%s", string,
                end && *end == ',' ? "; the decimal mark is a point" : "");
}

bool parse_integer(const char *string, int64_t lowest, int64_t highest, int64_t *integer,
                   graft_error *error)
{
    char *end;
    errno = 0;
    *integer = strtoll(string, &end, 10);
    if (end != string && !*end && !errno && *integer >= lowest && *integer <= highest)
        return true;
    return FAIL(error, GRAFT_INVALID, "\"%s\" is not a whole number from %" PRId64 " to %" PRId64,
                string, lowest, highest);
}

/* Not tolower(), which follows the locale. */
static int fold(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter == '_' ? '-' : letter;
}

static bool same_name(const char *a, const char *b)
{
    for (; *a && fold(*a) == fold(*b); a++)
        b++;
    return !*a && !*b;
}

bool parse_boolean(const char *string, bool *boolean, graft_error *error)
{
    static const char *const spellings[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};
    int found = FIND_NAME("", string, spellings, NULL);
    *boolean = found % 2 == 1;
    return found >= 0 || FAIL(error, GRAFT_INVALID, "\"%s\" is neither yes nor no", string);
}

bool parse_bytes(const char *string, uint64_t *bytes, graft_error *error)
{
    static const char *const units[] = {"",  "B",  "B",   "K", "KB", "KiB",
                                        "M", "MB", "MiB", "G", "GB", "GiB"};
    double number = 0;
    const char *end = scan_number(string, &number);
    int unit = end ? FIND_NAME("", end + strspn(end, " "), units, NULL) : -1;
    number = ldexp(number, unit / 3 * 10);
    if (unit < 0 || number < 1 || number > 0x1p62)
        return FAIL(error, GRAFT_INVALID, "\"%s\" is not a size such as 512M or 2G", string);
    *bytes = (uint64_t)number;
    return true;
}

enum { LONGEST_NAME = 40 };

/* Levenshtein's distance. */
static int64_t distance(const char *a, const char *b)
{
    size_t length = strlen(b);
    if (length > LONGEST_NAME || strlen(a) > LONGEST_NAME)
        return LONGEST_NAME;
    int64_t row[LONGEST_NAME + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = (int64_t)j;
    for (; *a; a++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            int64_t replaced = diagonal + (fold(*a) != fold(b[j - 1]));
            diagonal = row[j];
            row[j] = min64(replaced, min64(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static const char *name_at(const void *rows, size_t index, size_t row_size)
{
    const char *name;
    memcpy(&name, (const char *)rows + index * row_size, sizeof name);
    return name;
}

int find_name(const char *what, const char *name, const void *rows, size_t count, size_t row_size,
              graft_error *error)
{
    int alike = -1;
    for (size_t i = 0; i < count && name_at(rows, i, row_size); i++) {
        if (!same_name(name, name_at(rows, i, row_size)))
            continue;
        if (!strcmp(name, name_at(rows, i, row_size)))
            return (int)i;
        alike = alike < 0 ? (int)i : alike;
    }
    if (alike >= 0 || !error)
        return alike;
    const char *nearest = NULL;
    int64_t nearest_distance = min64(3, (int64_t)(strlen(name) + 2) / 2);
    char all[800] = "";
    for (size_t i = 0; i < count && name_at(rows, i, row_size); i++) {
        const char *candidate = name_at(rows, i, row_size);
        if (distance(name, candidate) < nearest_distance) {
            nearest_distance = distance(name, candidate);
            nearest = candidate;
        }
        snprintf(all + strlen(all), sizeof all - strlen(all), "%s%s", i ? ", " : "", candidate);
    }
    if (nearest)
        error_set(error, GRAFT_INVALID, "unknown %s \"%s\"; did you mean \"%s\"?", what, name,
                  nearest);
    else
        error_set(error, GRAFT_INVALID, "unknown %s \"%s\"; %s%s", what, name,
                  *all ? "choose from " : "there are none", all);
    return -1;
}

phrase shape_phrase(graft_shape shape)
{
    phrase out = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape.rank && axis < GRAFT_MAX_RANK; axis++)
        length += (size_t)snprintf(out.chars + length, sizeof out.chars - length, "%s%" PRId64,
                                   axis ? ", " : "", shape.sizes[axis]);
    out.chars[length] = ']';
    return out;
}

phrase bytes_phrase(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < LENGTH(units); unit++)
        amount /= 1024;
    phrase out;
    print_to(out.chars, sizeof out.chars, "%.*f %s", unit > 0, amount, units[unit]);
    return out;
}
