/* Counts a text's lines and words on a device, chunk by chunk. */
#ifndef PROGRAMS_COUNTER_H
#define PROGRAMS_COUNTER_H

#include <graft/stream.h>

typedef struct text_counts {
    uint64_t lines, words, bytes;
} text_counts;

typedef struct counter {
    int64_t rows;
    graft_array *text;   /* the four bytes before a chunk, and then the chunk */
    graft_array *counts; /* the lines and the words in each row of the chunk */
    graft_program *program;
} counter;

/* `chunk_bytes` is rounded up; 0 picks a size for the device. Free it even after a failure. */
bool counter_create(counter *self, graft_device *device, int64_t chunk_bytes, graft_error *error);
void counter_free(counter *self);
/* Reads the file to its end. `times` may be NULL. */
bool counter_run(const counter *self, int file, int depth, text_counts *counts,
                 graft_stream_times *times, graft_error *error);

#endif
