/* Delimited text as records of cells, through libcsv. */
#ifndef IO_CSV_H
#define IO_CSV_H

#include "io/file.h"
#include "io/workers.h"

#include <csv.h>
#include <iconv.h>

enum { LONGEST_RECORD = 4 << 20, CELL_PADDING = 8 };

/* Without quotes or surrounding blanks, and followed by a zero byte. In a record, CELL_PADDING
 * bytes from that one on can be read. */
typedef struct csv_cell {
    const char *chars;
    size_t length;
} csv_cell;

typedef struct csv_record {
    int64_t line; /* where it begins, from 1 */
    int count;
    int filled; /* the count without the empty cells at its end; never 0 */
    const csv_cell *cells;
} csv_record;

/* The record lives for the call. Returning false ends the scan. */
typedef bool csv_visitor(void *user, const csv_record *record);

/* How the rows of a large file are read on all cores. Most hold nothing that is new to the reader,
 * and can be turned into numbers apart from the others. */
typedef struct csv_shortcut {
    int width;
    /* On any thread, changing nothing. False leaves the record to the visitor. */
    bool (*convert)(const void *user, const csv_record *record, double *numbers);
    /* In the file's order, in the visitor's place. */
    bool (*accept)(void *user, const double *numbers, int64_t line);
} csv_shortcut;

/* Where a record is put together. */
typedef struct csv_draft {
    buffer chars, cells;
} csv_draft;

/* One thread's part of a block. */
typedef struct csv_share {
    csv_draft draft;
    buffer converted;
} csv_share;

typedef struct csv_file {
    reader *in;
    const char *encoding;
    iconv_t decoder;
    buffer undecoded;
    buffer block; /* UTF-8: at first the file's head */
    bool ended;

    struct csv_parser parser;
    csv_draft draft;
    csv_share shares[MOST_WORKERS];
    int share_count; /* 0 while the shortcut is not in use */
    csv_shortcut shortcut;
    int64_t line, empty_rows;
    bool at_start; /* of a line and a record */
    bool after_return, stopped;
    char separator;
    csv_visitor *visit;
    void *user;
    graft_error *error;
} csv_file;

/* Reads the head of the file. `encoding` is an iconv name, or NULL for UTF-8. Later failures go to
 * `error` too. Close it even after a failure. */
bool csv_open(csv_file *file, reader *in, const char *encoding, graft_error *error);
void csv_close(csv_file *file);
/* Visits the records of the head, forgiving wrong quotes. It may be repeated. */
void csv_scan_head(csv_file *file, char separator, csv_visitor *visit, void *user);
/* Visits every record, once. False if the visitor stopped it or the file is bad. */
bool csv_scan(csv_file *file, char separator, csv_visitor *visit, csv_shortcut shortcut,
              void *user);

bool encoding_check(const char *encoding, graft_error *error);

#endif
