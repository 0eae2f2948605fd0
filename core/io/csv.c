#include "io/csv.h"

#include "base/words.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { HEAD_BYTES = 3 * LONGEST_RECORD, BLOCK_BYTES = 1 << 17, CELL_GROWTH = 1 << 14 };
enum { LONGEST_PLAIN_LINE = 1 << 17, MOST_UTF8_GROWTH = 12, HEAD_LINES = 4096 };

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

static void *make_room(csv_file *file, buffer *out, size_t bytes)
{
    void *room = buffer_extend(out, bytes + CELL_PADDING, file->error);
    out->bytes -= room ? CELL_PADDING : 0;
    file->stopped |= !room;
    return room;
}

static inline csv_cell trimmed(const char *chars, size_t length)
{
    while (length && is_blank(chars[length - 1]))
        length--;
    for (; length && is_blank(*chars); length--)
        chars++;
    return (csv_cell){chars, length};
}

static void deliver(csv_file *file, const csv_cell *cells, int count, int64_t lines)
{
    csv_record record = {file->line, count, count, cells};
    while (record.filled && !cells[record.filled - 1].length)
        record.filled--;
    file->line += lines;
    file->empty_rows += lines && !record.filled;
    file->chars.bytes = file->cells.bytes = 0;
    file->stopped = record.filled && !file->visit(file->user, &record);
}

static void take_cell(void *content, size_t length, void *user)
{
    csv_file *file = user;
    const csv_cell given = trimmed(content, length);
    char *to = make_room(file, &file->chars, given.length + 1);
    csv_cell *cell = make_room(file, &file->cells, sizeof *cell);
    if (!to || !cell)
        return;
    if (given.length)
        memcpy(to, given.chars, given.length);
    to[given.length] = '\0';
    cell->length = given.length;
}

static void take_record(int ending, void *user)
{
    csv_file *file = user;
    if (file->stopped)
        return;
    csv_cell *cells = (csv_cell *)(void *)file->cells.data;
    const int count = (int)(file->cells.bytes / sizeof *cells);
    const char *at = file->chars.data;
    for (int i = 0; i < count; at += cells[i++].length + 1)
        cells[i].chars = at;
    const bool second_half = !count && ending == '\n' && file->after_return;
    file->after_return = ending == '\r';
    file->at_start = ending == '\n';
    deliver(file, cells, count,
            !second_half + count_line_ends(file->chars.data, file->chars.bytes));
}

/* False if the cell's quotes are anything but a pair around it. */
static bool unquote(csv_cell *cell)
{
    if (cell->length >= 2 && cell->chars[0] == '"' && cell->chars[cell->length - 1] == '"')
        *cell = trimmed(cell->chars + 1, cell->length - 2);
    return !memchr(cell->chars, '"', cell->length);
}

/* libcsv goes byte by byte, which is most of the time for a large file. So a line whose cells are
 * simply what lies between the separators is cut up here. False leaves it to libcsv. */
static bool take_plain_line(csv_file *file, const char *line, size_t length)
{
    length -= length && line[length - 1] == '\r';
    if (memchr(line, '\r', length))
        return false;
    char *chars = make_room(file, &file->chars, length + 1);
    csv_cell *cells = make_room(file, &file->cells, (length + 1) * sizeof *cells);
    file->chars.bytes = file->cells.bytes = 0;
    if (!chars || !cells)
        return true;
    const bool quoted = memchr(line, '"', length);
    const char separator = (char)csv_get_delim(&file->parser);
    int count = 0;
    for (size_t i = 0; i < length; i++) {
        cells[count].length = i;
        count += line[i] == separator;
    }
    cells[count++].length = length;
    memcpy(chars, line, length);
    for (size_t i = 0, start = 0; i < (size_t)count; i++) {
        const size_t end = cells[i].length;
        cells[i] = trimmed(chars + start, end - start);
        if (quoted && !unquote(&cells[i]))
            return false;
        chars[cells[i].chars - chars + (ptrdiff_t)cells[i].length] = '\0';
        start = end + 1;
    }
    deliver(file, cells, count, 1);
    return true;
}

static void begin_scan(csv_file *file, char separator, int options, csv_visitor *visit, void *user)
{
    csv_free(&file->parser);
    csv_init(&file->parser, (unsigned char)(CSV_REPALL_NL | options));
    csv_set_delim(&file->parser, (unsigned char)separator);
    csv_set_blk_size(&file->parser, CELL_GROWTH);
    file->chars.bytes = file->cells.bytes = 0;
    file->line = 1;
    file->empty_rows = 0;
    file->after_return = file->stopped = false;
    file->at_start = true;
    file->visit = visit;
    file->user = user;
}

static bool fail_line(const csv_file *file, const char *problem)
{
    return FAIL(file->error, GRAFT_INVALID, "%s:%" PRId64 ": %s", file->in->path, file->line,
                problem);
}

static bool parse(csv_file *file, const char *chars, size_t bytes)
{
    file->at_start = false;
    size_t parsed = csv_parse(&file->parser, chars, bytes, take_cell, take_record, file);
    if (file->stopped)
        return false;
    if (parsed < bytes)
        return csv_error(&file->parser) == CSV_EPARSE
                   ? fail_line(file, "a quote is out of place; put the whole cell in quotes, "
                                     "and double those inside it")
                   : FAIL_MEMORY(file->error);
    return max64((int64_t)file->chars.bytes, (int64_t)csv_get_buffer_size(&file->parser)) <=
               LONGEST_RECORD ||
           fail_line(file, "the row is over 4 MiB long, or a quote is never closed");
}

static bool scan_block(csv_file *file)
{
    const char *const end = file->block.data + file->block.bytes;
    for (const char *at = file->block.data, *next; at < end; at = next) {
        const size_t most = (size_t)min64(LONGEST_PLAIN_LINE, end - at);
        const char *feed = memchr(at, '\n', most);
        next = feed ? feed + 1 : at + most;
        const bool plain = feed && file->at_start && take_plain_line(file, at, (size_t)(feed - at));
        if (plain ? file->stopped : !parse(file, at, (size_t)(next - at)))
            return false;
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
