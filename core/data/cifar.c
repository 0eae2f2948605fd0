/* CIFAR's binary files. A record is a label and 3 x 32 x 32 bytes; CIFAR-100 has a coarse label
 * before its fine one. There is no header, so they are known by their names. */
#include "data/load.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { SIDE = 32, PICTURE_BYTES = 3 * SIDE * SIDE, LONGEST_NAMES = 1 << 16 };
static const size_t MOST_BYTES = (size_t)1 << 34;

static const struct variety {
    size_t label_bytes;
    int classes;
    const char *names_file;
} varieties[] = {{1, 10, "batches.meta.txt"}, {2, 100, "fine_label_names.txt"}};

bool cifar_find(loader *load, const char *path, word_list *files)
{
    static const char *const in_folder[2][2] = {{"data_batch_*.bin", "train.bin"},
                                                {"test_batch.bin", "test.bin"}};
    *files = (word_list){0};
    struct stat status;
    const bool exists = !stat(path, &status);
    if (exists && S_ISDIR(status.st_mode)) {
        const bool held_out = load->pattern && load->pattern->held_out;
        for (int i = 0; i < 2 && !files->count; i++)
            if (!list_folder(load, path, in_folder[held_out][i], files))
                return false;
        return true;
    }
    if (!path_ends_with(path, ".bin") && !path_ends_with(path, ".bin.gz"))
        return true;
    if (!exists)
        return !strpbrk(path, "*?[") || list_folder(load, "", path, files);
    LIST_ADD(load->memory, *files, path);
    return true;
}

static bool fits(const struct variety *kind, const uint8_t *records, size_t bytes)
{
    const size_t size = kind->label_bytes + PICTURE_BYTES;
    if (!bytes || bytes % size)
        return false;
    for (size_t at = kind->label_bytes - 1; at < bytes; at += size)
        if (records[at] >= kind->classes)
            return false;
    return true;
}

static bool add_records(loader *load, const struct variety *kind, const uint8_t *records,
                        size_t bytes)
{
    const size_t size = kind->label_bytes + PICTURE_BYTES;
    const size_t count = bytes / size;
    uint8_t *pictures = buffer_extend(&load->values[0], count * PICTURE_BYTES, load->error);
    int32_t *labels =
        pictures ? buffer_extend(&load->values[1], count * sizeof *labels, load->error) : NULL;
    for (size_t i = 0; labels && i < count; i++) {
        labels[i] = records[i * size + kind->label_bytes - 1];
        memcpy(pictures + i * PICTURE_BYTES, records + i * size + kind->label_bytes, PICTURE_BYTES);
    }
    return labels;
}

static void *read_whole(loader *load, const char *path, size_t most, size_t *bytes)
{
    reader_close(&load->in);
    return reader_open(&load->in, path, load->error)
               ? reader_take_rest(&load->in, most, bytes, load->error)
               : NULL;
}

static bool read_records(loader *load, const char *path, const struct variety **kind)
{
    size_t bytes;
    uint8_t *records = read_whole(load, path, MOST_BYTES, &bytes);
    if (!records)
        return false;
    if (!*kind)
        *kind = &varieties[!fits(&varieties[0], records, bytes)];
    bool done = fits(*kind, records, bytes)
                    ? add_records(load, *kind, records, bytes)
                    : FAIL(load->error, GRAFT_INVALID,
                           "%s: not a CIFAR file: its %zu bytes are not whole records of 3073 with "
                           "labels under 10, or of 3074 with labels under 100",
                           path, bytes);
    free(records);
    return done;
}

/* One a line, from the file that comes with the data. Without it the classes are numbers. */
static bool read_names(loader *load, const char *beside, const struct variety *kind,
                       word_list *names)
{
    const char *path = path_beside(load->memory, beside, kind->names_file);
    struct stat status;
    size_t bytes;
    *names = (word_list){0};
    if (stat(path, &status))
        return true;
    char *rest = ARENA_NEW(load->memory, char, LONGEST_NAMES + 1);
    char *content = read_whole(load, path, LONGEST_NAMES, &bytes);
    if (!content)
        return false;
    memcpy(rest, content, bytes);
    free(content);
    for (const char *line; (line = strsep(&rest, "\r\n"));)
        if (*line && (line = word_compose(load->memory, (csv_cell){line, strlen(line)})))
            LIST_ADD(load->memory, *names, line);
    return names->count == kind->classes ||
           FAIL(load->error, GRAFT_INVALID, "%s: it names %d classes, but the data has %d", path,
                names->count, kind->classes);
}

bool load_cifar(loader *load, word_list files)
{
    const struct variety *kind = NULL;
    word_list names;
    for (int i = 0; i < files.count; i++)
        if (!read_records(load, files.items[i], &kind))
            return false;
    if (!kind || !read_names(load, files.items[0], kind, &names))
        return false;
    const int64_t count = (int64_t)(load->values[0].bytes / PICTURE_BYTES);
    part_adopt(&load->data->inputs, &load->values[0], GRAFT_UINT8,
               GRAFT_SHAPE(count, 3, SIDE, SIDE));
    text_add(&load->data->summary, "%s: %" PRId64 " CIFAR-%d pictures\n",
             words_phrase(load->memory, files.items, (size_t)files.count), count, kind->classes);
    load_classes(load, names);
    return true;
}
