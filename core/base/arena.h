/* Memory for things that die together. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include "base/base.h"

#include <setjmp.h>

/* Starts zeroed. */
typedef struct arena {
    struct arena_block *blocks;
    jmp_buf *escape;
} arena;

/* Zeroed and aligned for any scalar. Out of memory, it returns NULL, or under arena_guard does not
 * return at all. The same holds for everything else here that allocates. */
void *arena_allocate(arena *memory, size_t count, size_t size);
void *arena_copy(arena *memory, const void *data, size_t size);
char *arena_format(arena *memory, const char *format, ...) PRINTF(2);
void arena_free(arena *memory);

#define ARENA_NEW(memory, type, count)                                                             \
    ((type *)arena_allocate(memory, (size_t)(count), sizeof(type)))

/* Calls `work`, abandoning it with an error when the arena runs out. So `work` need not check its
 * allocations, and must own nothing but what `context` and the arena can release. */
bool arena_guard(arena *memory, bool (*work)(void *context), void *context, graft_error *error);

/* Growing arrays, for use under arena_guard. */
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        int count;                                                                                 \
    }
/* Appends, and gives the new item's index. The value must not itself append to the list. */
#define LIST_ADD(memory, list, ...)                                                                \
    ((list).items =                                                                                \
         arena_grow(memory, (list).items, (list).count, sizeof(__typeof__(*(list).items))),        \
     (list).items[(list).count] = (__VA_ARGS__), (list).count++)
/* The list must not grow meanwhile. An empty one has no items to point past. */
#define FOR_EACH(item, list)                                                                       \
    for (__typeof__(*(list).items) const *(item) = (list).items;                                   \
         (list).count && (item) < (list).items + (list).count; (item)++)
void *arena_grow(arena *memory, void *items, int count, size_t size);

/* A growing string, for use under arena_guard. Start it as {.memory = ...}. */
typedef struct text {
    arena *memory;
    char *chars;
    size_t length, capacity;
} text;

void text_add(text *out, const char *format, ...) PRINTF(2);
const char *text_string(const text *out);

#endif
