/* The values of flags. */
#include "cli/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *flag_value(const invocation *given, const char *name)
{
    for (size_t i = given->flag_count; i--;)
        if (!strcmp(given->flags[i].name, name))
            return given->flags[i].value;
    return NULL;
}

bool flag_required(const invocation *given, const char *name)
{
    return flag_value(given, name) || !usage_error(given, "--%s is missing", name);
}

/* NaN unless the whole text is a number. */
static double number_in(const char *text)
{
    char *end;
    const double number = strtod(text, &end);
    return *end || end == text ? (double)NAN : number;
}

bool flag_seconds(const invocation *given, const char *name, double *seconds)
{
    if (flag_value(given, name))
        *seconds = number_in(flag_value(given, name));
    return (*seconds > 0 && *seconds <= 86400) ||
           !usage_error(given, "--%s takes a number of seconds above 0, up to 86400", name);
}

bool flag_number(const invocation *given, const char *name, double lowest, double highest,
                 double *number)
{
    const char *text = flag_value(given, name);
    if (!text)
        return true;
    *number = number_in(text);
    return (*number >= lowest && *number <= highest) ||
           !usage_error(given, "--%s takes a number from %g to %g, not \"%s\"", name, lowest,
                        highest, text);
}

bool flag_count(const invocation *given, const char *name, int64_t highest, int64_t *count)
{
    const char *text = flag_value(given, name);
    if (!text)
        return true;
    const double number = number_in(text);
    if (!(number >= 1 && number <= (double)highest && number == floor(number)))
        return !usage_error(given, "--%s takes a whole number from 1 to %" PRId64 ", not \"%s\"",
                            name, highest, text);
    *count = (int64_t)number;
    return true;
}

bool flag_seed(const invocation *given, uint64_t *seed)
{
    const char *text = flag_value(given, "seed");
    if (!text)
        return true;
    errno = 0;
    *seed = strtoull(text, NULL, 10);
    return (*text && !text[strspn(text, "0123456789")] && !errno) ||
           !usage_error(given, "--seed takes a whole number from 0 to 2^64 - 1, not \"%s\"", text);
}

bool flag_choice(const invocation *given, const char *name, int *choice)
{
    const char *text = flag_value(given, name);
    if (!text)
        return true;
    const flag *own = given->command->flags;
    while (strcmp(own->name, name) != 0)
        own++;
    *choice = 0;
    for (const char *at = own->argument; *at; ++*choice) {
        const size_t length = strcspn(at, "|");
        if (length == strlen(text) && !strncasecmp(at, text, length))
            return true;
        at += length + (at[length] == '|');
    }
    return !usage_error(given, "--%s takes %s, not \"%s\"", name, own->argument, text);
}

bool ends_with(const char *path, const char *ending)
{
    return strlen(path) >= strlen(ending) &&
           !strcasecmp(path + strlen(path) - strlen(ending), ending);
}
