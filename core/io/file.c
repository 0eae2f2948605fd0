#include "io/file.h"

#include "base/words.h"
#include "io/workers.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_CHUNK = 1 << 30 };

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
    in->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (in->descriptor < 0)
        return fail_system(path, "open", errno, error);
    in->file = gzdopen(in->descriptor, "rb");
    if (!in->file) {
        close(in->descriptor);
        return FAIL_MEMORY(error);
    }
    gzbuffer(in->file, 1 << 16);
    /* Of the file that was opened: another may have replaced it since. */
    if (!fstat(in->descriptor, &status) && S_ISREG(status.st_mode)) {
        in->plain = gzdirect(in->file);
        in->most_bytes = (uint64_t)status.st_size * (in->plain ? 1 : MOST_DEFLATE_RATIO);
    }
    return true;
}

reader reader_part(const reader *whole, uint64_t start, uint64_t bytes)
{
    return (reader){whole->path, .descriptor = whole->descriptor, .plain = true, .start = start,
                    .most_bytes = bytes};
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

static int read_part(reader *in, char *data, unsigned bytes)
{
    const uint64_t left = in->most_bytes - in->position;
    ssize_t done = 0;
    for (ssize_t taken = 1; taken && done < bytes && (uint64_t)done < left;
         done += max64(taken, 0)) {
        taken = pread(in->descriptor, data + done, (size_t)(min64(bytes, (int64_t)left) - done),
                      (off_t)(in->start + in->position) + done);
        if (taken < 0 && errno != EINTR)
            return -1;
    }
    return (int)done;
}

static int read_raw(reader *in, void *data, unsigned bytes)
{
    const int taken = in->file          ? gzread(in->file, data, bytes)
                      : in->read_member ? in->read_member(in->archive, data, bytes)
                                        : read_part(in, data, bytes);
    in->position += (uint64_t)max64(taken, 0);
    return taken;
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

typedef struct shared_read {
    const reader *in;
    char *data;
    atomic_bool failed;
} shared_read;

static void read_share(void *user, int64_t first, int64_t count)
{
    shared_read *all = user;
    reader part =
        reader_part(all->in, all->in->start + all->in->position + (uint64_t)first, (uint64_t)count);
    if (read_part(&part, all->data + first, (unsigned)count) != count)
        all->failed = true;
}

/* One core cannot copy as fast as the page cache gives. After a failure, a plain read says why. */
static bool read_on_all_cores(reader *in, void *data, unsigned bytes)
{
    enum { BYTES_A_THREAD = 2 << 20 };
    if (in->file || !in->plain || bytes < 2 * BYTES_A_THREAD ||
        bytes > in->most_bytes - in->position)
        return false;
    shared_read all = {in, data};
    workers_divide(bytes, BYTES_A_THREAD, read_share, &all);
    in->position += all.failed ? 0 : bytes;
    return !all.failed;
}

bool reader_take(reader *in, void *data, uint64_t bytes, const char *what, graft_error *error)
{
    const uint64_t start = in->position;
    for (uint64_t done = 0; done < bytes;) {
        unsigned wanted = bytes - done < READ_CHUNK ? (unsigned)(bytes - done) : READ_CHUNK;
        if (!read_on_all_cores(in, (char *)data + done, wanted) &&
            read_raw(in, (char *)data + done, wanted) != (int)wanted) {
            in->position = start;
            return fail_short(in, bytes, what, error);
        }
        done += wanted;
    }
    return true;
}

bool reader_may_hold(reader *in, uint64_t bytes, const char *what, graft_error *error)
{
    return (bytes < SIZE_MAX && bytes <= in->most_bytes - in->position) ||
           fail_short(in, bytes, what, error);
}

/* Faulting in small pages takes longer than reading into them. */
void *allocate_unfilled(size_t bytes, graft_error *error)
{
    enum { HUGE_PAGE = 2 << 20 };
    if (bytes < 2 * (size_t)HUGE_PAGE)
        return allocate(bytes, 1, error);
    char *memory = malloc(bytes);
    const size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    if (memory)
        madvise(memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    else
        (void)FAIL_MEMORY(error);
    return memory;
}

void *reader_take_new(reader *in, uint64_t bytes, const char *what, graft_error *error)
{
    if (!reader_may_hold(in, bytes, what, error))
        return NULL;
    char *data = allocate_unfilled((size_t)bytes + 1, error);
    if (!data) {
        error_prefix(error, "%s", in->path);
    } else if (reader_take(in, data, bytes, what, error)) {
        data[bytes] = '\0';
        return data;
    }
    free(data);
    return NULL;
}

int64_t reader_take_some(reader *in, void *data, size_t bytes, graft_error *error)
{
    int taken = read_raw(in, data, bytes < READ_CHUNK ? (unsigned)bytes : READ_CHUNK);
    if (taken < 0 || status_of(in) != Z_OK) {
        fail_short(in, bytes, "the gzip data", error);
        return -1;
    }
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
    if (in->plain && in->most_bytes > STEP && in->most_bytes - in->position <= most) {
        *bytes = (size_t)(in->most_bytes - in->position);
        return reader_take_new(in, *bytes, "its content", error);
    }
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
                    in->path, in->position - 1);
    return status_of(in) == Z_OK || fail_short(in, 8, "the gzip checksum", error);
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
