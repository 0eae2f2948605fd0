/* Small helpers that the library and the shipped plugins each link statically. */
#ifndef BASE_BASE_H
#define BASE_BASE_H

#include "base/guest.h"

#include <graft/backend.h>

#include <stdarg.h>
#include <string.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

static inline int64_t min64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t count, int64_t unit)
{
    return (count + unit - 1) / unit;
}

static inline int64_t round_up(int64_t count, int64_t unit)
{
    return divide_up(count, unit) * unit;
}

static inline void swap_at(int64_t *values, int a, int b)
{
    int64_t kept = values[a];
    values[a] = values[b];
    values[b] = kept;
}

static inline uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* FNV-1a. Pass HASH_START or an earlier result. */
#define HASH_START 0xcbf29ce484222325u
static inline uint64_t hash_bytes(uint64_t hash, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3u;
    return hash;
}

/* A monotonic clock. */
double clock_seconds(void);

/* `error` may be NULL in all of these. */
void error_set_list(graft_error *error, graft_status status, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));
void error_set(graft_error *error, graft_status status, const char *format, ...) PRINTF(3);
/* Puts "place: " before the message. */
void error_prefix(graft_error *error, const char *format, ...) PRINTF(2);

/* Macros, so that the static analyser sees what they give. */
#define FAIL(error, ...) (error_set(error, __VA_ARGS__), false)
#define FAIL_AT(error, ...) (error_prefix(error, __VA_ARGS__), false)
#define FAIL_MEMORY(error) FAIL(error, GRAFT_OUT_OF_MEMORY, "out of host memory")
#define FAIL_STATUS(error, status, ...) (error_set(error, status, __VA_ARGS__), status)

/* Zeroed memory, or NULL with the error filled. */
void *allocate(size_t count, size_t size, graft_error *error);

#endif
