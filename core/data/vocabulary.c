#include "data/vocabulary.h"

#include <stdlib.h>
#include <utf8proc.h>

enum { FIRST_SLOTS = 16, MOST_LISTED = 12, LONGEST_LISTED = 200 };

static int *find_slot(const vocabulary *set, const char *word)
{
    uint64_t hash = hash_bytes(HASH_START, word, strlen(word));
    for (size_t at = hash ^ hash >> 32;; at++) {
        int *slot = &set->slots[at & (set->slot_count - 1)];
        if (!*slot || !strcmp(set->words.items[*slot - 1], word))
            return slot;
    }
}

int vocabulary_find(const vocabulary *set, const char *word)
{
    return set->slots ? *find_slot(set, word) - 1 : -1;
}

int vocabulary_add(vocabulary *set, const char *word)
{
    if ((size_t)set->words.count * 4 >= set->slot_count) {
        set->slot_count = set->slot_count ? set->slot_count * 2 : FIRST_SLOTS;
        set->slots = ARENA_NEW(set->memory, int, set->slot_count);
        for (int i = 0; i < set->words.count; i++)
            *find_slot(set, set->words.items[i]) = i + 1;
    }
    int *slot = find_slot(set, word);
    if (!*slot) {
        const char *copy = arena_copy(set->memory, word, strlen(word) + 1);
        *slot = LIST_ADD(set->memory, set->words, copy) + 1;
    }
    return *slot - 1;
}

static char *transform(arena *memory, csv_cell word, utf8proc_option_t options)
{
    const uint8_t *chars = (const uint8_t *)word.chars;
    ssize_t count = utf8proc_decompose(chars, (ssize_t)word.length, NULL, 0, options);
    if (count < 0 || strlen(word.chars) != word.length)
        return NULL;
    int32_t *points = ARENA_NEW(memory, int32_t, count + 1);
    utf8proc_decompose(chars, (ssize_t)word.length, points, count, options);
    return utf8proc_reencode(points, count, options) < 0 ? NULL : (char *)points;
}

const char *word_compose(arena *memory, csv_cell word)
{
    size_t plain = 0;
    while (word.chars[plain] && !(word.chars[plain] & 0x80))
        plain++;
    return plain == word.length ? word.chars
                                : transform(memory, word, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
}

const char *word_key(arena *memory, const char *name)
{
    char *key = transform(memory, (csv_cell){name, strlen(name)},
                          UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);
    for (char *at = key; at && (at = strpbrk(at, "_-\t\r\n"));)
        *at = ' ';
    if (key && *key && key[strlen(key) - 1] == '.')
        key[strlen(key) - 1] = '\0';
    return key ? key : name;
}

word_list words_split(arena *memory, const char *list)
{
    word_list parts = {0};
    while (list && *(list += strspn(list, " ,"))) {
        size_t length = strcspn(list, ",");
        while (list[length - 1] == ' ')
            length--;
        const char *part = arena_format(memory, "%.*s", (int)length, list);
        LIST_ADD(memory, parts, part);
        list += length;
    }
    return parts;
}

static int by_bytes(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

void words_sort(const char **words, size_t count)
{
    if (count)
        qsort(words, count, sizeof *words, by_bytes);
}

const char *words_phrase(arena *memory, const char *const *words, size_t count)
{
    text out = {.memory = memory};
    size_t listed = 0;
    for (; listed < count && listed < MOST_LISTED && out.length < LONGEST_LISTED; listed++)
        text_add(&out, "%s%.*s", listed ? ", " : "", LONGEST_LISTED, words[listed]);
    if (listed < count)
        text_add(&out, " and %zu more", count - listed);
    /* A terminal would obey them. */
    for (size_t i = 0; i < out.length; i++)
        if ((unsigned char)out.chars[i] < ' ')
            out.chars[i] = ' ';
    return text_string(&out);
}
