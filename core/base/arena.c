#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>

/* ASan sees only whole blocks, unless it is told of the gaps between their parts. */
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GAP_BYTES = 0 };
#endif

enum { BLOCK_BYTES = 32 << 10, FIRST_LIST_CAPACITY = 4 };

struct arena_block {
    struct arena_block *next;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

static void *exhausted(arena *memory)
{
    if (memory->escape)
        longjmp(*memory->escape, 1);
    return NULL;
}

void *arena_allocate(arena *memory, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        return exhausted(memory);
    bytes = (size_t)round_up((int64_t)bytes + GAP_BYTES, alignof(max_align_t));

    struct arena_block *block = memory->blocks;
    if (!block || block->capacity - block->used < bytes) {
        bool own_block = bytes > BLOCK_BYTES / 4;
        size_t capacity = own_block ? bytes : BLOCK_BYTES;
        struct arena_block **link = own_block && block ? &block->next : &memory->blocks;
        block = calloc(1, sizeof *block + capacity);
        if (!block)
            return exhausted(memory);
        block->capacity = capacity;
        block->next = *link;
        *link = block;
        ASAN_POISON_MEMORY_REGION(block->bytes, capacity);
    }
    char *start = block->bytes + block->used;
    block->used += bytes;
    ASAN_UNPOISON_MEMORY_REGION(start, count * size);
    return start;
}

void *arena_copy(arena *memory, const void *data, size_t size)
{
    void *copy = arena_allocate(memory, size, 1);
    return copy && size ? memcpy(copy, data, size) : copy;
}

static size_t __attribute__((format(printf, 1, 0))) measure(const char *format, va_list arguments)
{
    va_list copy;
    va_copy(copy, arguments);
    int length = print_list(NULL, 0, format, copy);
    va_end(copy);
    return length > 0 ? (size_t)length : 0;
}

char *arena_format(arena *memory, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = measure(format, arguments) + 1;
    char *string = arena_allocate(memory, size, 1);
    if (string)
        print_list(string, size, format, arguments);
    va_end(arguments);
    return string;
}

void arena_free(arena *memory)
{
    while (memory->blocks) {
        struct arena_block *next = memory->blocks->next;
        free(memory->blocks);
        memory->blocks = next;
    }
}

bool arena_guard(arena *memory, bool (*work)(void *context), void *context, graft_error *error)
{
    PLAIN_FLOATS;
    jmp_buf escape;
    jmp_buf *const outer = memory->escape;
    if (setjmp(escape)) {
        memory->escape = outer;
        return FAIL_MEMORY(error);
    }
    memory->escape = &escape;
    bool done = work(context);
    memory->escape = outer;
    return done;
}

/* The capacity is implied: the count rounded up to a power of two. */
void *arena_grow(arena *memory, void *items, int count, size_t size)
{
    if (count == 0)
        return arena_allocate(memory, FIRST_LIST_CAPACITY, size);
    if (count < FIRST_LIST_CAPACITY || (count & (count - 1)))
        return items;
    void *grown = arena_allocate(memory, (size_t)count * 2, size);
    return grown ? memcpy(grown, items, (size_t)count * size) : NULL;
}

void text_add(text *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = measure(format, arguments);
    if (out->length + length >= out->capacity) {
        out->capacity = (out->length + length) * 2 + 64;
        char *grown = arena_allocate(out->memory, out->capacity, 1);
        out->chars = grown && out->length ? memcpy(grown, out->chars, out->length) : grown;
    }
    print_list(out->chars + out->length, length + 1, format, arguments);
    out->length += length;
    va_end(arguments);
}

const char *text_string(const text *out)
{
    return out->chars ? out->chars : "";
}
