#include "base/base.h"

#include <stdlib.h>
#include <time.h>

double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void error_set_list(graft_error *error, graft_status status, const char *format, va_list arguments)
{
    if (!error)
        return;
    /* The arguments may point into the old message. */
    graft_error fresh = {.status = status};
    print_list(fresh.message, sizeof fresh.message, format, arguments);
    *error = fresh;
}

void error_set(graft_error *error, graft_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, status, format, arguments);
    va_end(arguments);
}

void error_prefix(graft_error *error, const char *format, ...)
{
    if (!error)
        return;
    char place[sizeof error->message / 2];
    va_list arguments;
    va_start(arguments, format);
    print_list(place, sizeof place, format, arguments);
    va_end(arguments);
    error_set(error, error->status, "%s: %s", place, error->message);
}

void *allocate(size_t count, size_t size, graft_error *error)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        (void)FAIL_MEMORY(error);
    return memory;
}
