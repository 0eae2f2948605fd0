#include "io/npz.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include <unzip.h>
#include <zip.h>

enum { MOST_ARRAYS = 1 << 16, LONGEST_NAME = 1024, WRITE_CHUNK = 1 << 30 };

struct npz_place {
    unz64_file_pos position;
    uint64_t bytes;
    uLong checksum;
    bool stored;
};

bool npz_recognise(const uint8_t *magic)
{
    return !memcmp(magic, "PK\3\4", 4) || !memcmp(magic, "PK\5\6", 4);
}

static bool list_member(npz *file, graft_error *error)
{
    char name[LONGEST_NAME] = "";
    unz_file_info64 info;
    struct npz_place *place = &file->places[file->count];
    if (unzGetCurrentFileInfo64(file->zip, &info, name, sizeof name - 1, NULL, 0, NULL, 0) ||
        unzGetFilePos64(file->zip, &place->position) ||
        info.compressed_size > file->whole.most_bytes ||
        info.uncompressed_size / MOST_DEFLATE_RATIO > info.compressed_size)
        return FAIL(error, GRAFT_INVALID, "%s: the zip archive is damaged", file->path);
    if (!path_ends_with(name, ".npy"))
        return FAIL(error, GRAFT_INVALID,
                    "%s: not a .npz file, since it holds \"%s\"; save a spreadsheet as CSV, and a "
                    "PyTorch state_dict as safetensors or .npz",
                    file->path, name);
    place->bytes = info.uncompressed_size;
    place->checksum = info.crc;
    place->stored = !info.compression_method && info.compressed_size == info.uncompressed_size;
    file->names[file->count] = arena_format(&file->memory, "%.*s", (int)strlen(name) - 4, name);
    return file->names[file->count++] || FAIL_MEMORY(error);
}

/* minizip's own way would leave the file open in the programs that the host runs. */
static void *open_for_reading(void *user, const void *path, int mode)
{
    return fopen(path, "rbe");
}

bool npz_open(npz *file, const char *path, graft_error *error)
{
    struct stat status;
    *file = (npz){.path = path};
    if (!stat(path, &status) && S_ISREG(status.st_mode)) {
        if (!reader_open(&file->whole, path, error))
            return false;
        zlib_filefunc64_def functions;
        fill_fopen64_filefunc(&functions);
        functions.zopen64_file = open_for_reading;
        file->zip = unzOpen2_64(path, &functions);
    }
    unz_global_info64 all;
    if (!file->zip || unzGetGlobalInfo64(file->zip, &all))
        return FAIL(error, GRAFT_INVALID,
                    "%s: the zip archive is truncated or damaged, or comes through gzip or a pipe",
                    path);
    if (!all.number_entry || all.number_entry > MOST_ARRAYS)
        return FAIL(error, GRAFT_INVALID,
                    "%s: the zip archive is truncated, or holds no arrays or over %d", path,
                    MOST_ARRAYS);
    file->names = ARENA_NEW(&file->memory, const char *, all.number_entry);
    file->places = ARENA_NEW(&file->memory, struct npz_place, all.number_entry);
    if (!file->names || !file->places)
        return FAIL_MEMORY(error);
    while (file->count < all.number_entry) {
        if (file->count && unzGoToNextFile(file->zip))
            return FAIL(error, GRAFT_INVALID, "%s: the zip archive is damaged", path);
        if (!list_member(file, error))
            return false;
    }
    return true;
}

void npz_close(npz *file)
{
    if (file->zip)
        unzClose(file->zip);
    reader_close(&file->whole);
    arena_free(&file->memory);
    *file = (npz){0};
}

typedef struct stored_member {
    reader part;
    uLong checksum;
} stored_member;

/* minizip would copy it byte by byte. */
static int read_stored(void *archive, void *data, unsigned bytes)
{
    stored_member *member = archive;
    const int64_t taken = reader_take_some(&member->part, data, bytes, NULL);
    member->checksum = crc32_z(member->checksum, data, (size_t)max64(taken, 0));
    return (int)taken;
}

bool npz_read(npz *file, size_t index, graft_tensor *tensor, graft_error *error)
{
    char label[PATH_MAX];
    snprintf(label, sizeof label, "%s:%s", file->path, file->names[index]);
    reader in = {.path = label,
                 .read_member = unzReadCurrentFile,
                 .archive = file->zip,
                 .most_bytes = file->places[index].bytes};
    *tensor = (graft_tensor){0};
    if (unzGoToFilePos64(file->zip, &file->places[index].position) || unzOpenCurrentFile(file->zip))
        return FAIL(error, GRAFT_INVALID, "%s: its entry in the zip archive is damaged", label);
    const struct npz_place *place = &file->places[index];
    stored_member member = {
        reader_part(&file->whole, unzGetCurrentFileZStreamPos64(file->zip), place->bytes)};
    if (place->stored) {
        in.read_member = read_stored;
        in.archive = &member;
    }
    const bool done = tensor_read(&in, tensor, error);
    const bool sound =
        !unzCloseCurrentFile(file->zip) && (!place->stored || member.checksum == place->checksum);
    if (sound || !done)
        return done;
    free((void *)tensor->values);
    tensor->values = NULL;
    return FAIL(error, GRAFT_INVALID, "%s: its checksum is wrong", label);
}

static bool write_part(zipFile zip, span part)
{
    for (size_t done = 0; done < part.bytes; done += WRITE_CHUNK)
        if (zipWriteInFileInZip(zip, (const char *)part.data + done,
                                (unsigned)min64(WRITE_CHUNK, (int64_t)(part.bytes - done))))
            return false;
    return true;
}

static bool write_member(zipFile zip, const named_tensor *next)
{
    char name[LONGEST_NAME];
    char header[NPY_HEADER_BYTES];
    const span values = {next->tensor.values, tensor_bytes(&next->tensor)};
    const zip_fileinfo undated = {.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
    return snprintf(name, sizeof name, "%s.npy", next->name) < LONGEST_NAME &&
           !zipOpenNewFileInZip64(zip, name, &undated, NULL, 0, NULL, 0, NULL, 0, 0,
                                  values.bytes > INT32_MAX) &&
           write_part(zip, npy_header(header, &next->tensor)) && write_part(zip, values) &&
           !zipCloseFileInZip(zip);
}

/* minizip writes through these into memory, so that file_replace can do the saving. */
typedef struct memory_file {
    buffer content;
    size_t position;
} memory_file;

static void *memory_open(void *file, const void *name, int mode)
{
    return file;
}

static uLong memory_write(void *user, void *stream, const void *data, uLong bytes)
{
    memory_file *file = stream;
    size_t end = file->position + bytes;
    if (end > file->content.bytes &&
        !buffer_extend(&file->content, end - file->content.bytes, NULL))
        return 0;
    memcpy(file->content.data + file->position, data, bytes);
    file->position = end;
    return bytes;
}

static ZPOS64_T memory_tell(void *user, void *stream)
{
    return ((memory_file *)stream)->position;
}

static long memory_seek(void *user, void *stream, ZPOS64_T offset, int origin)
{
    ((memory_file *)stream)->position = offset;
    return origin != ZLIB_FILEFUNC_SEEK_SET;
}

static int memory_succeed(void *user, void *stream)
{
    return 0;
}

bool npz_save(const char *path, const named_tensor *tensors, size_t count, graft_error *error)
{
    memory_file file = {0};
    zlib_filefunc64_def in_memory = {memory_open, NULL,           memory_write,   memory_tell,
                                     memory_seek, memory_succeed, memory_succeed, &file};
    zipFile zip = zipOpen2_64(path, APPEND_STATUS_CREATE, NULL, &in_memory);
    bool whole = zip;
    for (size_t i = 0; whole && i < count; i++)
        whole = write_member(zip, &tensors[i]);
    whole &= zip && !zipClose(zip, NULL);
    bool done = whole ? graft_file_save(path, file.content.data, file.content.bytes, error)
                      : FAIL_MEMORY(error);
    free(file.content.data);
    return done;
}
