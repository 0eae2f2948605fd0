/* Whole-file reading and safe replacing. Every message begins with the path. */
#ifndef IO_FILE_H
#define IO_FILE_H

#include "base/arena.h"

#include <zlib.h>

/* Reads a file that may be gzipped. */
typedef struct reader {
    const char *path;
    gzFile file;
    uint64_t most_bytes; /* no more than this can come out of it */
    uint64_t position;
} reader;

bool reader_open(reader *in, const char *path, graft_error *error);
void reader_close(reader *in);
/* `what` names the part that a truncated file lacks. */
bool reader_take(reader *in, void *data, uint64_t bytes, const char *what, graft_error *error);
/* The same into new memory, for free(), followed by a zero byte. The file's size is checked
 * against the claim first. */
void *reader_take_new(reader *in, uint64_t bytes, const char *what, graft_error *error);
/* Checks that nothing is left, and the gzip checksum. */
bool reader_finish(reader *in, graft_error *error);

typedef struct span {
    const void *data;
    size_t bytes;
} span;

/* Writes beside the file, then renames. `durable` syncs first, so a crash cannot lose both. */
bool file_replace(const char *path, const span *parts, size_t count, bool durable,
                  graft_error *error);

/* `path` as seen from the folder of `file`; a leading "~/" is the home folder. */
char *path_beside(arena *memory, const char *file, const char *path);

#endif
