/* Whole-file reading and safe replacing. Every message begins with the path. */
#ifndef IO_FILE_H
#define IO_FILE_H

#include "base/arena.h"

#include <zlib.h>

enum { MOST_DEFLATE_RATIO = 1032 };

/* Reads a file that may be gzipped. */
typedef struct reader {
    const char *path;
    gzFile file;
    /* In place of `file`, for a member of an archive: gives the count read, or under 0. */
    int (*read_member)(void *archive, void *data, unsigned bytes);
    void *archive;
    int descriptor;
    bool plain;          /* a regular file that is not compressed, so `most_bytes` is its size */
    uint64_t start;      /* of a part, in its file */
    uint64_t most_bytes; /* no more than this can come out of it */
    uint64_t position;
} reader;

bool reader_open(reader *in, const char *path, graft_error *error);
void reader_close(reader *in);
/* Reads only these bytes of a plain file. It needs no closing, and leaves `whole` where it is. */
reader reader_part(const reader *whole, uint64_t start, uint64_t bytes);
/* `what` names the part that a truncated file lacks. */
bool reader_take(reader *in, void *data, uint64_t bytes, const char *what, graft_error *error);
/* Checks a header's claim against the file's size. */
bool reader_may_hold(reader *in, uint64_t bytes, const char *what, graft_error *error);
/* Checks, and takes into new memory, for free(), followed by a zero byte. */
void *reader_take_new(reader *in, uint64_t bytes, const char *what, graft_error *error);
/* Up to `bytes`, fewer only at the end of the file. Gives -1 on failure. */
int64_t reader_take_some(reader *in, void *data, size_t bytes, graft_error *error);
/* The file's first bytes, which stay unread; zeros past its end. An empty file is an error. */
enum { MAGIC_BYTES = 4 };
bool reader_peek(reader *in, uint8_t magic[MAGIC_BYTES], graft_error *error);
/* All that is left, which may be `most` bytes, into memory for free(), followed by a zero byte. */
void *reader_take_rest(reader *in, size_t most, size_t *bytes, graft_error *error);
/* Checks that nothing is left, and the gzip checksum. */
bool reader_finish(reader *in, graft_error *error);

/* For free(), and for a caller that fills it all at once. */
void *allocate_unfilled(size_t bytes, graft_error *error);

typedef struct span {
    const void *data;
    size_t bytes;
} span;

/* Bytes that grow, for free(). Starts zeroed. */
typedef struct buffer {
    char *data;
    size_t bytes, capacity;
} buffer;

/* Adds room at the end, not zeroed, and returns it. */
void *buffer_extend(buffer *out, size_t bytes, graft_error *error);

/* Writes beside the file, then renames. `durable` syncs first, so a crash cannot lose both. */
bool file_replace(const char *path, const span *parts, size_t count, bool durable,
                  graft_error *error);

/* Always false. `number` is an errno value. */
bool fail_system(const char *path, const char *action, int number, graft_error *error);

/* Whether they are one name in one folder. The file need not exist. */
bool paths_equal(const char *a, const char *b);
/* In any case. `ending` includes its dot. */
bool path_ends_with(const char *path, const char *ending);
/* `path` as seen from the folder of `file`; a leading "~/" is the home folder. */
char *path_beside(arena *memory, const char *file, const char *path);

#endif
