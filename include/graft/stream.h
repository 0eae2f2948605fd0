/* Streams: a program fed chunk by chunk, in bounded memory. Filling, upload, compute and read-back
 * each work on a different chunk at the same time. */
#ifndef GRAFT_STREAM_H
#define GRAFT_STREAM_H

#include <graft/program.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GRAFT_MAX_STREAMED 4

/* Host memory for the whole of each array. It is reused, so it holds an older chunk at first. */
typedef struct graft_chunk {
    int64_t index; /* from 0 */
    int64_t size;  /* set by `fill`, in any unit; 0 ends the stream and drops this chunk */
    void *inputs[GRAFT_MAX_STREAMED];
    void *outputs[GRAFT_MAX_STREAMED];
} graft_chunk;

/* Returning false, with the error filled, stops the stream. */
typedef bool graft_chunk_callback(void *user, graft_chunk *chunk, graft_error *error);

/* How long each stage was busy. */
typedef struct graft_stream_times {
    double fill, upload, compute, download, drain;
} graft_stream_times;

/* Each list ends at its first NULL. The arrays are row-major and not empty; they stand for one
 * chunk, and hold any of them afterwards. The programs' other arrays carry over between chunks. */
typedef struct graft_stream_params {
    graft_program *programs[GRAFT_MAX_STREAMED]; /* each uses every input and output */
    graft_array *inputs[GRAFT_MAX_STREAMED], *outputs[GRAFT_MAX_STREAMED];
    int depth; /* chunks under way, each with a copy of the arrays; default 3; 1 is no pipelining */

    /* Each is called for the chunks in order. Above a depth of 1, `fill` and `drain` have threads
     * of their own, and must leave the device alone. */
    graft_chunk_callback *fill;
    graft_chunk_callback *compute; /* on the caller's thread; by default runs each program once */
    graft_chunk_callback *drain;   /* may be NULL */
    void *user;
    graft_stream_times *times; /* may be NULL */
} graft_stream_params;

/* Returns once every chunk is drained, or at the first failure. The first program keeps the copies
 * of the arrays, for its next stream. */
GRAFT_API bool graft_stream_run(const graft_stream_params *params, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
