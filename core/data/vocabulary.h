/* Sets of words, and the forms in which words are compared. For use under arena_guard. */
#ifndef DATA_VOCABULARY_H
#define DATA_VOCABULARY_H

#include "io/csv.h"

typedef LIST(const char *) word_list;

/* Start it as {.memory = ...}. */
typedef struct vocabulary {
    arena *memory;
    word_list words; /* in the order of their adding */
    int *slots;      /* a word's index plus 1 */
    size_t slot_count;
} vocabulary;

/* Both give the word's index; finding gives -1 if it is absent. */
int vocabulary_find(const vocabulary *set, const char *word);
int vocabulary_add(vocabulary *set, const char *word);

/* Unicode's composed form, so that accents match however they were typed. NULL if it is not UTF-8,
 * or holds a zero byte. */
const char *word_compose(arena *memory, csv_cell word);
/* What names share that differ only in case, width, a final period, or in spaces, hyphens and
 * underscores. */
const char *word_key(arena *memory, const char *name);

/* Splits at commas, and drops the blanks around each part. `list` may be NULL. */
word_list words_split(arena *memory, const char *list);
void words_sort(const char **words, size_t count);
/* "a, b, c and 7 more" */
const char *words_phrase(arena *memory, const char *const *words, size_t count);

#endif
