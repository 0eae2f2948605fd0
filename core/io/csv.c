#include "io/csv.h"

#include "base/words.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { HEAD_BYTES = 3 * LONGEST_RECORD, BLOCK_BYTES = 1 << 17, SLICE_BYTES = 1 << 14 };
enum { MOST_UTF8_GROWTH = 12, HEAD_LINES = 4096 };

static bool open_decoder(iconv_t *decoder, const char *encoding, graft_error *error)
{
    *decoder = iconv_open("UTF-8", encoding);
    return (intptr_t)*decoder != -1 ||
           FAIL(error, GRAFT_INVALID,
                "unknown encoding \"%s\"; try windows-1252 or utf-16, or see 'iconv --list'",
                encoding);
}

bool encoding_check(const char *encoding, graft_error *error)
{
    iconv_t decoder;
    return open_decoder(&decoder, encoding, error) && !iconv_close(decoder);
}

/* A character that a block's end cuts waits for the next block. */
static bool decode(csv_file *file)
{
    char *from = file->undecoded.data;
    size_t room = file->undecoded.bytes * MOST_UTF8_GROWTH;
    char *to = buffer_extend(&file->block, room, file->error);
    if (!to)
        return false;
    bool stuck = iconv(file->decoder, &from, &file->undecoded.bytes, &to, &room) == (size_t)-1;
    file->block.bytes -= room;
    if (stuck && (errno != EINVAL || file->ended))
        return FAIL(file->error, GRAFT_INVALID,
                    "%s: the text at byte %" PRIu64 " is not %s; check --encoding", file->in->path,
                    file->in->position - file->undecoded.bytes, file->encoding);
    memmove(file->undecoded.data, from, file->undecoded.bytes);
    return true;
}

static bool extend_block(csv_file *file)
{
    buffer *raw = file->encoding ? &file->undecoded : &file->block;
    char *room = buffer_extend(raw, BLOCK_BYTES, file->error);
    int64_t taken = room ? reader_take_some(file->in, room, BLOCK_BYTES, file->error) : -1;
    if (taken < 0)
        return false;
    raw->bytes -= (size_t)(BLOCK_BYTES - taken);
    file->ended = taken < BLOCK_BYTES;
    return !file->encoding || decode(file);
}

/* Inside a cell or across cells. */
static int64_t count_line_ends(const char *chars, size_t length)
{
    if (!length || (!memchr(chars, '\n', length) && !memchr(chars, '\r', length)))
        return 0;
    int64_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += chars[i] == '\r' || (chars[i] == '\n' && (!i || chars[i - 1] != '\r'));
    return count;
}

bool csv_open(csv_file *file, reader *in, const char *encoding, graft_error *error)
{
    *file = (csv_file){.in = in, .error = error};
    if (encoding && !open_decoder(&file->decoder, encoding, error))
        return false;
    file->encoding = encoding;
    for (int64_t lines = 0; !file->ended && lines < HEAD_LINES && file->block.bytes < HEAD_BYTES;) {
        size_t old = file->block.bytes;
        if (!extend_block(file))
            return false;
        lines += count_line_ends(file->block.data + old, file->block.bytes - old);
    }
    if (file->block.bytes >= 3 && !memcmp(file->block.data, "\xef\xbb\xbf", 3))
        memmove(file->block.data, file->block.data + 3, file->block.bytes -= 3);
    return true;
}

void csv_close(csv_file *file)
{
    if (file->encoding)
        iconv_close(file->decoder);
    csv_free(&file->parser);
    free(file->undecoded.data);
    free(file->block.data);
    free(file->chars.data);
    free(file->cells.data);
    *file = (csv_file){0};
}

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t';
}

static inline void *make_room(csv_file *file, buffer *out, size_t bytes)
{
    if (bytes <= out->capacity - out->bytes)
        return out->data + (out->bytes += bytes) - bytes;
    void *room = buffer_extend(out, bytes, file->error);
    file->stopped |= !room;
    return room;
}

static void take_cell(void *content, size_t length, void *user)
{
    csv_file *file = user;
    const char *from = content;
    while (length && is_blank(from[length - 1]))
        length--;
    for (; length && is_blank(*from); length--)
        from++;
    char *to = make_room(file, &file->chars, length + 1);
    csv_cell *cell = make_room(file, &file->cells, sizeof *cell);
    if (!to || !cell)
        return;
    for (size_t i = 0; i < length; i++)
        to[i] = from[i];
    to[length] = '\0';
    cell->length = length;
}

static void take_record(int ending, void *user)
{
    csv_file *file = user;
    if (file->stopped)
        return;
    csv_cell *cells = (csv_cell *)(void *)file->cells.data;
    csv_record record = {file->line, (int)(file->cells.bytes / sizeof *cells), 0, cells};
    const char *at = file->chars.data;
    for (int i = 0; i < record.count; at += cells[i++].length + 1) {
        cells[i].chars = at;
        record.filled = cells[i].length ? i + 1 : record.filled;
    }
    bool second_half = !record.count && ending == '\n' && file->after_return;
    file->after_return = ending == '\r';
    file->line += !second_half + count_line_ends(file->chars.data, file->chars.bytes);
    file->empty_rows += !second_half && !record.filled;
    file->chars.bytes = file->cells.bytes = 0;
    file->stopped = record.filled && !file->visit(file->user, &record);
}

static void begin_scan(csv_file *file, char separator, int options, csv_visitor *visit, void *user)
{
    csv_free(&file->parser);
    csv_init(&file->parser, (unsigned char)(CSV_REPALL_NL | options));
    csv_set_delim(&file->parser, (unsigned char)separator);
    csv_set_blk_size(&file->parser, SLICE_BYTES);
    file->chars.bytes = file->cells.bytes = 0;
    file->line = 1;
    file->empty_rows = 0;
    file->after_return = file->stopped = false;
    file->visit = visit;
    file->user = user;
}

static bool fail_line(const csv_file *file, const char *problem)
{
    return FAIL(file->error, GRAFT_INVALID, "%s:%" PRId64 ": %s", file->in->path, file->line,
                problem);
}

/* In slices, since libcsv cannot be told to stop. */
static bool scan_block(csv_file *file)
{
    for (size_t done = 0; done < file->block.bytes; done += SLICE_BYTES) {
        size_t bytes = (size_t)min64(SLICE_BYTES, (int64_t)(file->block.bytes - done));
        size_t parsed =
            csv_parse(&file->parser, file->block.data + done, bytes, take_cell, take_record, file);
        if (file->stopped)
            return false;
        if (parsed < bytes)
            return csv_error(&file->parser) == CSV_EPARSE
                       ? fail_line(file, "a quote is out of place; put the whole cell in quotes, "
                                         "and double those inside it")
                       : FAIL_MEMORY(file->error);
        if (max64((int64_t)file->chars.bytes, (int64_t)csv_get_buffer_size(&file->parser)) >
            LONGEST_RECORD)
            return fail_line(file, "the row is over 4 MiB long, or a quote is never closed");
    }
    return !file->ended || (!csv_fini(&file->parser, take_cell, take_record, file)
                                ? !file->stopped
                                : fail_line(file, "a quote is never closed"));
}

void csv_scan_head(csv_file *file, char separator, csv_visitor *visit, void *user)
{
    begin_scan(file, separator, 0, visit, user);
    scan_block(file);
}

bool csv_scan(csv_file *file, char separator, csv_visitor *visit, void *user)
{
    begin_scan(file, separator, CSV_STRICT | CSV_STRICT_FINI, visit, user);
    while (scan_block(file)) {
        if (file->ended)
            return true;
        file->block.bytes = 0;
        if (!extend_block(file))
            return false;
    }
    return false;
}
