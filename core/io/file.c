#include "io/file.h"

#include "base/words.h"

#include <graft/data.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_CHUNK = 1 << 30, NAME_ATTEMPTS = 1000 };

bool fail_system(const char *path, const char *action, int number, graft_error *error)
{
    char reason[128];
    return FAIL(error, GRAFT_IO, "%s: cannot %s: %s", path, action,
                strerror_r(number, reason, sizeof reason));
}

bool reader_open(reader *in, const char *path, graft_error *error)
{
    *in = (reader){.path = path, .most_bytes = UINT64_MAX};
    struct stat status;
    if (stat(path, &status))
        return fail_system(path, "open", errno, error);
    if (S_ISDIR(status.st_mode))
        return fail_system(path, "open", EISDIR, error);
    in->file = gzopen(path, "rbe");
    if (!in->file)
        return fail_system(path, "open", errno, error);
    gzbuffer(in->file, 1 << 17);
    if (S_ISREG(status.st_mode))
        in->most_bytes = (uint64_t)status.st_size * (gzdirect(in->file) ? 1 : MOST_DEFLATE_RATIO);
    return true;
}

void reader_close(reader *in)
{
    if (in->file)
        gzclose(in->file);
    in->file = NULL;
}

static int status_of(reader *in)
{
    int code = Z_OK;
    if (in->file)
        gzerror(in->file, &code);
    return code;
}

static int read_raw(reader *in, void *data, unsigned bytes)
{
    return in->file ? gzread(in->file, data, bytes) : in->read_member(in->archive, data, bytes);
}

static bool fail_short(reader *in, uint64_t bytes, const char *what, graft_error *error)
{
    int code = status_of(in);
    if (code == Z_ERRNO)
        return fail_system(in->path, "read", errno, error);
    if (code == Z_MEM_ERROR)
        return FAIL_MEMORY(error);
    if (code == Z_DATA_ERROR)
        return FAIL(error, GRAFT_INVALID, "%s: the gzip data is damaged", in->path);
    if (!in->most_bytes)
        return FAIL(error, GRAFT_INVALID, "%s: the file is empty", in->path);
    return FAIL(error, GRAFT_INVALID,
                "%s: the file is truncated: it ends within %s (%" PRIu64 " bytes from byte %" PRIu64
                ")",
                in->path, what, bytes, in->position);
}

bool reader_take(reader *in, void *data, uint64_t bytes, const char *what, graft_error *error)
{
    for (uint64_t done = 0; done < bytes;) {
        unsigned wanted = bytes - done < READ_CHUNK ? (unsigned)(bytes - done) : READ_CHUNK;
        if (read_raw(in, (char *)data + done, wanted) != (int)wanted)
            return fail_short(in, bytes, what, error);
        done += wanted;
    }
    in->position += bytes;
    return true;
}

void *reader_take_new(reader *in, uint64_t bytes, const char *what, graft_error *error)
{
    if (bytes >= SIZE_MAX || bytes > in->most_bytes - in->position) {
        fail_short(in, bytes, what, error);
        return NULL;
    }
    void *data = allocate((size_t)bytes + 1, 1, error);
    if (!data)
        error_prefix(error, "%s", in->path);
    if (data && !reader_take(in, data, bytes, what, error)) {
        free(data);
        return NULL;
    }
    return data;
}

int64_t reader_take_some(reader *in, void *data, size_t bytes, graft_error *error)
{
    int taken = read_raw(in, data, bytes < READ_CHUNK ? (unsigned)bytes : READ_CHUNK);
    if (taken < 0 || status_of(in) != Z_OK) {
        fail_short(in, bytes, "the gzip data", error);
        return -1;
    }
    in->position += (uint64_t)taken;
    return taken;
}

bool reader_peek(reader *in, uint8_t magic[MAGIC_BYTES], graft_error *error)
{
    int64_t taken = reader_take_some(in, memset(magic, 0, MAGIC_BYTES), MAGIC_BYTES, error);
    for (int64_t i = taken; i > 0; i--)
        gzungetc(magic[i - 1], in->file);
    in->position = 0;
    return taken > 0 || (!taken && FAIL(error, GRAFT_INVALID, "%s: the file is empty", in->path));
}

void *buffer_extend(buffer *out, size_t bytes, graft_error *error)
{
    if (!out->data || bytes > out->capacity - out->bytes) {
        size_t capacity = (out->bytes + bytes) * 2 + 256;
        char *grown = realloc(out->data, capacity);
        if (!grown) {
            (void)FAIL_MEMORY(error);
            return NULL;
        }
        out->data = grown;
        out->capacity = capacity;
    }
    out->bytes += bytes;
    return out->data + out->bytes - bytes;
}

void *reader_take_rest(reader *in, size_t most, size_t *bytes, graft_error *error)
{
    enum { STEP = 1 << 16 };
    buffer content = {0};
    int64_t taken = STEP;
    while (taken == STEP && content.bytes <= most) {
        char *room = buffer_extend(&content, STEP, error);
        taken = room ? reader_take_some(in, room, STEP, error) : -1;
        content.bytes -= (size_t)(STEP - taken);
    }
    if (taken < 0 || content.bytes > most) {
        if (taken >= 0)
            error_set(error, GRAFT_INVALID, "%s: the file is over the limit of %s", in->path,
                      bytes_phrase(most).chars);
        free(content.data);
        return NULL;
    }
    content.data[content.bytes] = '\0';
    *bytes = content.bytes;
    return content.data;
}

bool reader_finish(reader *in, graft_error *error)
{
    if (read_raw(in, &(char){0}, 1) > 0)
        return FAIL(error, GRAFT_INVALID,
                    "%s: the file goes on after the %" PRIu64 " bytes that its header describes",
                    in->path, in->position);
    return status_of(in) == Z_OK || fail_short(in, 8, "the gzip checksum", error);
}

typedef struct replacement {
    char target[PATH_MAX];
    char scratch[PATH_MAX + 32]; /* empty when the target is a device or a pipe */
    int descriptor;
} replacement;

/* Returns an errno value. */
static int replacement_open(replacement *out, const char *path)
{
    /* A link keeps pointing at the file, and the file keeps its permissions. */
    if (!realpath(path, out->target) && snprintf(out->target, PATH_MAX, "%s", path) >= PATH_MAX)
        return ENAMETOOLONG;
    struct stat old;
    bool exists = !stat(path, &old);
    if (exists && access(path, W_OK))
        return errno;
    if (exists && !S_ISREG(old.st_mode)) {
        out->descriptor = open(path, O_WRONLY | O_CLOEXEC);
        return out->descriptor < 0 ? errno : 0;
    }
    for (int attempt = 0; attempt < NAME_ATTEMPTS && *path; attempt++) {
        snprintf(out->scratch, sizeof out->scratch, "%s.%d-%d.tmp", out->target, getpid(), attempt);
        out->descriptor = open(out->scratch, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (out->descriptor >= 0) {
            if (exists)
                (void)fchmod(out->descriptor, old.st_mode & 0777);
            return 0;
        }
        if (errno != EEXIST)
            return errno;
    }
    return *path ? EEXIST : ENOENT;
}

static int write_all(int descriptor, span part)
{
    for (size_t done = 0; done < part.bytes;) {
        ssize_t written = write(descriptor, (const char *)part.data + done, part.bytes - done);
        if (written < 0 && errno != EINTR)
            return errno;
        done += written < 0 ? 0 : (size_t)written;
    }
    return 0;
}

bool file_replace(const char *path, const span *parts, size_t count, bool durable,
                  graft_error *error)
{
    replacement out = {.descriptor = -1};
    int failure = replacement_open(&out, path);
    if (failure)
        return fail_system(path, "write", failure, error);
    for (size_t i = 0; i < count && !failure; i++)
        failure = write_all(out.descriptor, parts[i]);
    if (!failure && durable && *out.scratch && fsync(out.descriptor))
        failure = errno;
    if (close(out.descriptor) && !failure)
        failure = errno;
    if (!failure && *out.scratch && rename(out.scratch, out.target))
        failure = errno;
    if (failure && *out.scratch)
        unlink(out.scratch);
    return !failure || fail_system(path, "write", failure, error);
}

bool graft_file_save(const char *path, const void *bytes, size_t size, graft_error *error)
{
    if (!path || (size && !bytes))
        return FAIL(error, GRAFT_INVALID, "saving needs a path and bytes");
    return file_replace(path, &(span){bytes, size}, 1, true, error);
}

static bool same_file(const char *path, const struct stat *other)
{
    struct stat status;
    return !stat(path, &status) && status.st_dev == other->st_dev && status.st_ino == other->st_ino;
}

/* A source may name a part of a file, as in "data.npz:x". */
static bool is_source(const char *source, const struct stat *target)
{
    char whole[PATH_MAX];
    const char *colon = strrchr(source, ':');
    snprintf(whole, sizeof whole, "%.*s", colon ? (int)(colon - source) : 0, source);
    return same_file(source, target) || same_file(whole, target);
}

/* Gives the name within the folder. */
static const char *folder_of(const char *path, char folder[PATH_MAX])
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    snprintf(folder, PATH_MAX, "%.*s.", (int)(name - path), path);
    return name;
}

bool paths_equal(const char *a, const char *b)
{
    char folders[2][PATH_MAX];
    struct stat status;
    return !strcmp(folder_of(a, folders[0]), folder_of(b, folders[1])) &&
           !stat(folders[0], &status) && same_file(folders[1], &status);
}

bool graft_file_check_output(const char *path, const char *const *sources, size_t count,
                             graft_error *error)
{
    if (!path)
        return FAIL(error, GRAFT_INVALID, "there is no output path");
    struct stat target;
    bool exists = !stat(path, &target);
    for (size_t i = 0; exists && i < count; i++) {
        if (sources[i] && is_source(sources[i], &target))
            return FAIL(error, GRAFT_INVALID, "%s: the output would overwrite an input", path);
    }
    /* Opening a pipe to test it would end its reader's input. */
    if (exists && S_ISFIFO(target.st_mode))
        return true;
    replacement out = {.descriptor = -1};
    int failure = replacement_open(&out, path);
    if (failure)
        return fail_system(path, "write", failure, error);
    close(out.descriptor);
    if (*out.scratch)
        unlink(out.scratch);
    return true;
}

bool path_ends_with(const char *path, const char *ending)
{
    return strlen(path) >= strlen(ending) &&
           !find_name("", path + strlen(path) - strlen(ending), &ending, 1, sizeof ending, NULL);
}

char *path_beside(arena *memory, const char *file, const char *path)
{
    const char *home = secure_getenv("HOME");
    if (home && !strncmp(path, "~/", 2))
        return arena_format(memory, "%s%s", home, path + 1);
    const char *slash = file && *path != '/' ? strrchr(file, '/') : NULL;
    return arena_format(memory, "%.*s%s", slash ? (int)(slash - file + 1) : 0, file ? file : "",
                        path);
}
