/* The text is taken as 32-bit words, and each test marks the top bits of four bytes at once. */
#include "counter.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A row's counts are under 2^24, so float32 sums them exactly. A CPU's chunk stays in its cache. */
enum { ROW_WORDS = 1 << 12, WORD = 4, ROW_BYTES = ROW_WORDS * WORD };
enum { CPU_CHUNK = 1 << 20, GPU_CHUNK = 2 << 20 };

static graft_node *with(graft_graph *graph, graft_op op, graft_node *x, uint32_t constant)
{
    return graft_apply(op, x, graft_constant(graph, GRAFT_UINT32, constant), NULL);
}

static uint32_t each_byte(uint32_t byte)
{
    return byte * 0x01010101u;
}

static graft_node *bitwise(graft_op op, graft_node *a, graft_node *b)
{
    return graft_apply(op, a, b, NULL);
}

/* Marks the bytes outside first..last. Sums of seven bits cannot carry into the next byte. */
static graft_node *outside(graft_graph *graph, graft_node *bytes, uint32_t first, uint32_t last)
{
    graft_node *low = with(graph, GRAFT_OP_AND, bytes, each_byte(0x7f));
    graft_node *below =
        graft_subtract(graft_constant(graph, GRAFT_UINT32, each_byte(0x7f + first)), low);
    graft_node *above = with(graph, GRAFT_OP_ADD, low, each_byte(0x7f - last));
    return bitwise(GRAFT_OP_OR, bitwise(GRAFT_OP_OR, below, above), bytes);
}

static graft_node *not_blank(graft_graph *graph, graft_node *bytes)
{
    return bitwise(GRAFT_OP_AND, outside(graph, bytes, '\t', '\r'),
                   outside(graph, bytes, ' ', ' '));
}

static graft_node *invert(graft_graph *graph, graft_node *marks)
{
    return with(graph, GRAFT_OP_XOR, marks, UINT32_MAX);
}

/* The product adds the four marks up in the top byte. */
static graft_node *count_marks(graft_graph *graph, graft_node *marks)
{
    marks = with(graph, GRAFT_OP_AND, with(graph, GRAFT_OP_SHIFT_RIGHT, marks, 7), each_byte(1));
    marks = with(graph, GRAFT_OP_SHIFT_RIGHT, graft_scale(marks, each_byte(1)), 24);
    return graft_reduce(graft_cast(marks, GRAFT_FLOAT32), GRAFT_REDUCE_SUM, 1 << 1);
}

/* A word starts at each byte that is not blank, but follows one that is. */
static void build(const counter *self, graft_graph *graph)
{
    const graft_shape shape = GRAFT_SHAPE(self->rows, ROW_WORDS);
    const int64_t count = graft_shape_count(&shape);
    graft_node *text = graft_input(graph, self->text);
    graft_node *bytes = graft_reshape(graft_slice(text, 0, 1, count + 1, 1), shape);
    graft_node *earlier = graft_reshape(graft_slice(text, 0, 0, count, 1), shape);
    graft_node *before = bitwise(GRAFT_OP_OR, with(graph, GRAFT_OP_SHIFT_LEFT, bytes, 8),
                                 with(graph, GRAFT_OP_SHIFT_RIGHT, earlier, 24));
    graft_node *starts =
        bitwise(GRAFT_OP_AND, not_blank(graph, bytes), invert(graph, not_blank(graph, before)));
    graft_node *ends = invert(graph, outside(graph, bytes, '\n', '\n'));
    graft_node *counts[] = {count_marks(graph, ends), count_marks(graph, starts)};
    graft_assign(self->counts, graft_concat(2, counts, 1));
}

bool counter_create(counter *self, graft_device *device, int64_t chunk_bytes, graft_error *error)
{
    if (!chunk_bytes)
        chunk_bytes =
            graft_device_describe(device)->kind > GRAFT_DEVICE_CPU ? GPU_CHUNK : CPU_CHUNK;
    *self = (counter){(chunk_bytes + ROW_BYTES - 1) / ROW_BYTES};
    const graft_array_params text = {GRAFT_SHAPE(1 + self->rows * ROW_WORDS), GRAFT_UINT32};
    const graft_array_params counts = {GRAFT_SHAPE(self->rows, 2)};
    self->text = graft_array_create(device, &text, error);
    self->counts = self->text ? graft_array_create(device, &counts, error) : NULL;
    graft_graph *graph = self->counts ? graft_graph_create(error) : NULL;
    if (!graph)
        return false;
    build(self, graph);
    self->program = graft_program_create(device, graph, NULL, error);
    graft_graph_free(graph);
    return self->program;
}

void counter_free(counter *self)
{
    graft_program_free(self->program);
    graft_array_free(self->counts);
    graft_array_free(self->text);
}

typedef struct reading {
    int64_t rows;
    text_counts *counts;
    int file;
    bool ended; /* a terminal would wait for more if it were asked again */
    char last;
} reading;

static bool fill(void *user, graft_chunk *chunk, graft_error *error)
{
    reading *in = user;
    const int64_t room = in->rows * ROW_BYTES;
    char *bytes = (char *)chunk->inputs[0] + WORD;
    while (!in->ended && chunk->size < room) {
        const ssize_t got = read(in->file, bytes + chunk->size, (size_t)(room - chunk->size));
        if (got < 0 && errno != EINTR) {
            error->status = GRAFT_IO;
            snprintf(error->message, sizeof error->message, "cannot read: %s", strerror(errno));
            return false;
        }
        in->ended = !got;
        chunk->size += got < 0 ? 0 : got;
    }
    if (chunk->size) {
        memset(bytes - WORD, in->last, WORD);
        memset(bytes + chunk->size, ' ', (size_t)(room - chunk->size));
        in->last = bytes[room - 1];
    }
    return true;
}

static bool drain(void *user, graft_chunk *chunk, graft_error *error)
{
    const reading *in = user;
    const float *found = chunk->outputs[0];
    for (int64_t row = 0; row < in->rows; row++) {
        in->counts->lines += (uint64_t)found[2 * row];
        in->counts->words += (uint64_t)found[2 * row + 1];
    }
    in->counts->bytes += (uint64_t)chunk->size;
    return true;
}

bool counter_run(const counter *self, int file, int depth, text_counts *counts,
                 graft_stream_times *times, graft_error *error)
{
    *counts = (text_counts){0};
    reading in = {self->rows, counts, file, .last = ' '};
    return graft_stream_run(&(graft_stream_params){.programs = {self->program},
                                                   .inputs = {self->text},
                                                   .outputs = {self->counts},
                                                   .depth = depth,
                                                   .fill = fill,
                                                   .drain = drain,
                                                   .user = &in,
                                                   .times = times},
                            error);
}
