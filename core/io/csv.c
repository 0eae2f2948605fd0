#include "io/csv.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    HEAD_BYTES = 3 * LONGEST_RECORD,
    BLOCK_BYTES = 1 << 17,
    SHARE_BYTES = 1 << 19,
    CELL_GROWTH = 1 << 14
};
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

static void draft_free(csv_draft *draft)
{
    free(draft->chars.data);
    free(draft->cells.data);
}

void csv_close(csv_file *file)
{
    if (file->encoding)
        iconv_close(file->decoder);
    csv_free(&file->parser);
    free(file->undecoded.data);
    free(file->block.data);
    draft_free(&file->draft);
    for (int i = 0; i < MOST_WORKERS; i++) {
        draft_free(&file->shares[i].draft);
        free(file->shares[i].converted.data);
    }
    *file = (csv_file){0};
}

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t';
}

static void *make_room(buffer *out, size_t bytes)
{
    void *room = buffer_extend(out, bytes + CELL_PADDING, NULL);
    out->bytes -= room ? CELL_PADDING : 0;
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

static csv_record record_of(const csv_cell *cells, int count)
{
    csv_record record = {0, count, count, cells};
    while (record.filled && !cells[record.filled - 1].length)
        record.filled--;
    return record;
}

static void deliver(csv_file *file, csv_record record, int64_t lines)
{
    record.line = file->line;
    file->line += lines;
    file->empty_rows += lines && !record.filled;
    file->draft.chars.bytes = file->draft.cells.bytes = 0;
    file->stopped = record.filled && !file->visit(file->user, &record);
}

static void take_cell(void *content, size_t length, void *user)
{
    csv_file *file = user;
    const csv_cell given = trimmed(content, length);
    char *to = make_room(&file->draft.chars, given.length + 1);
    csv_cell *cell = make_room(&file->draft.cells, sizeof *cell);
    if (!to || !cell) {
        file->stopped = !FAIL_MEMORY(file->error);
        return;
    }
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
    csv_cell *cells = (csv_cell *)(void *)file->draft.cells.data;
    const int count = (int)(file->draft.cells.bytes / sizeof *cells);
    const char *at = file->draft.chars.data;
    for (int i = 0; i < count; at += cells[i++].length + 1)
        cells[i].chars = at;
    const bool second_half = !count && ending == '\n' && file->after_return;
    file->after_return = ending == '\r';
    file->at_start = ending == '\n';
    deliver(file, record_of(cells, count),
            !second_half + count_line_ends(file->draft.chars.data, file->draft.chars.bytes));
}

/* False if the cell's quotes are anything but a pair around it. */
static bool unquote(csv_cell *cell)
{
    if (cell->length >= 2 && cell->chars[0] == '"' && cell->chars[cell->length - 1] == '"')
        *cell = trimmed(cell->chars + 1, cell->length - 2);
    return !memchr(cell->chars, '"', cell->length);
}

/* For a cell that opens with a quote: copies what is inside, and gives the place after the quote
 * that closes it. NULL unless the cell ends there. */
static const char *copy_quoted(const char *at, const char *line_end, char separator, char *to,
                               csv_cell *cell)
{
    size_t length = 0;
    for (at++; at < line_end; to[length++] = *at++) {
        if (*at == '"' && (++at == line_end || *at != '"')) {
            *cell = trimmed(to, length);
            return at == line_end || *at == separator ? at : NULL;
        }
    }
    return NULL;
}

/* libcsv goes byte by byte, which is most of the time for a large file. So a line that is a whole,
 * well-formed record is cut up here. False leaves it to libcsv. */
static bool split_plain_line(csv_draft *draft, char separator, const char *line, size_t length,
                             csv_record *record)
{
    length -= length && line[length - 1] == '\r';
    char *chars = make_room(&draft->chars, length + 1);
    csv_cell *cells = make_room(&draft->cells, (length + 1) * sizeof *cells);
    draft->chars.bytes = draft->cells.bytes = 0;
    if (!chars || !cells || memchr(line, '\r', length))
        return false;
    const bool quoted = memchr(line, '"', length);
    int count = 0;
    memcpy(chars, line, length);
    for (const char *at = line, *end; at <= line + length; at = end + 1) {
        char *copy = chars + (at - line);
        csv_cell cell;
        if (quoted && *at == '"') {
            end = copy_quoted(at, line + length, separator, copy, &cell);
        } else {
            end = memchr(at, separator, (size_t)(line + length - at));
            end = end ? end : line + length;
            cell = trimmed(copy, (size_t)(end - at));
            end = quoted && !unquote(&cell) ? NULL : end;
        }
        if (!end)
            return false;
        chars[cell.chars - chars + (ptrdiff_t)cell.length] = '\0';
        cells[count++] = cell;
    }
    *record = record_of(cells, count);
    return true;
}

static void begin_scan(csv_file *file, char separator, int options, csv_visitor *visit, void *user)
{
    csv_free(&file->parser);
    csv_init(&file->parser, (unsigned char)(CSV_REPALL_NL | options));
    csv_set_delim(&file->parser, (unsigned char)separator);
    csv_set_blk_size(&file->parser, CELL_GROWTH);
    file->draft.chars.bytes = file->draft.cells.bytes = 0;
    file->line = 1;
    file->empty_rows = 0;
    file->after_return = file->stopped = false;
    file->at_start = true;
    file->separator = separator;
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
    return max64((int64_t)file->draft.chars.bytes, (int64_t)csv_get_buffer_size(&file->parser)) <=
               LONGEST_RECORD ||
           fail_line(file, "the row is over 4 MiB long, or a quote is never closed");
}

/* Gives the end of the line, or of as much of it as is taken at once. */
static const char *next_piece(const csv_file *file, const char *at)
{
    const size_t most =
        (size_t)min64(LONGEST_PLAIN_LINE, file->block.data + file->block.bytes - at);
    const char *feed = memchr(at, '\n', most);
    return feed ? feed + 1 : at + most;
}

typedef struct converted_line {
    const char *start, *end;
    double numbers[];
} converted_line;

static size_t converted_bytes(const csv_file *file)
{
    return sizeof(converted_line) + (size_t)file->shortcut.width * sizeof(double);
}

static const char *share_start(const csv_file *file, int index)
{
    return file->block.data + file->block.bytes * (size_t)index / (size_t)file->share_count;
}

/* Each line is taken for a whole record. Where that is wrong, its numbers are never asked for. */
static void convert_share(void *user, int index)
{
    csv_file *file = user;
    csv_share share = file->shares[index]; /* a copy, out of the other threads' cache lines */
    share.converted.bytes = 0;
    for (const char *at = share_start(file, index), *next; at < share_start(file, index + 1);
         at = next) {
        next = next_piece(file, at);
        csv_record record;
        if (next[-1] != '\n' ||
            !split_plain_line(&share.draft, file->separator, at, (size_t)(next - 1 - at), &record))
            continue;
        converted_line *line = buffer_extend(&share.converted, converted_bytes(file), NULL);
        if (!line)
            break;
        line->start = at;
        line->end = next;
        if (!record.filled || !file->shortcut.convert(file->user, &record, line->numbers))
            share.converted.bytes -= converted_bytes(file);
    }
    file->shares[index] = share;
}

/* Reads on from `at` to `goal` or a little past it. Gives that place, or NULL. */
static const char *scan_up_to(csv_file *file, const char *at, const char *goal)
{
    for (const char *next; at && at < goal; at = next) {
        next = next_piece(file, at);
        csv_record record;
        if (file->at_start && next[-1] == '\n' &&
            split_plain_line(&file->draft, file->separator, at, (size_t)(next - 1 - at), &record))
            deliver(file, record, 1);
        else if (!parse(file, at, (size_t)(next - at)))
            return NULL;
        if (file->stopped)
            return NULL;
    }
    return at;
}

static const char *scan_share(csv_file *file, const buffer *converted, const char *at)
{
    for (size_t offset = 0; at && offset < converted->bytes; offset += converted_bytes(file)) {
        const converted_line *line = (const void *)(converted->data + offset);
        at = scan_up_to(file, at, line->start);
        if (at == line->start && file->at_start)
            at = file->shortcut.accept(file->user, line->numbers, file->line++) ? line->end : NULL;
    }
    return at;
}

static bool scan_block(csv_file *file)
{
    const char *at = file->block.data;
    workers_run(file->share_count, convert_share, file);
    for (int i = 0; i < file->share_count; i++)
        at = scan_share(file, &file->shares[i].converted, at);
    if (!scan_up_to(file, at, file->block.data + file->block.bytes))
        return false;
    return !file->ended || (!csv_fini(&file->parser, take_cell, take_record, file)
                                ? !file->stopped
                                : fail_line(file, "a quote is never closed"));
}

void csv_scan_head(csv_file *file, char separator, csv_visitor *visit, void *user)
{
    begin_scan(file, separator, 0, visit, user);
    scan_block(file);
}

bool csv_scan(csv_file *file, char separator, csv_visitor *visit, csv_shortcut shortcut, void *user)
{
    begin_scan(file, separator, CSV_STRICT | CSV_STRICT_FINI, visit, user);
    file->shortcut = shortcut;
    while (scan_block(file)) {
        if (file->ended)
            return true;
        file->share_count = workers_available();
        for (file->block.bytes = 0;
             !file->ended && file->block.bytes < (size_t)file->share_count * SHARE_BYTES;)
            if (!extend_block(file))
                return false;
    }
    return false;
}
