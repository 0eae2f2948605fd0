/* Saving: a file is written under a scratch name beside it, and renamed once it is whole.
 *
 * A writer locks its scratch file. One that nobody has locked was left by a writer that was killed,
 * and the next save removes it. */
#include "io/file.h"

#include <graft/data.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_ATTEMPTS = 1000, NAMES_SWEPT = 8 };

typedef struct replacement {
    char target[PATH_MAX];
    char scratch[PATH_MAX + 32]; /* empty when the target is a device or a pipe */
    int descriptor;
} replacement;

static bool same_file(const char *path, const struct stat *other)
{
    struct stat status;
    return !stat(path, &status) && status.st_dev == other->st_dev && status.st_ino == other->st_ino;
}

/* Under the lock, the answer cannot change. */
static bool still_named(int descriptor, const char *path)
{
    struct stat status;
    return !fstat(descriptor, &status) && same_file(path, &status);
}

/* Gives the scratch file this number, and removes an abandoned one of that name. */
static void clear_name(replacement *out, int number)
{
    const char *scratch = out->scratch;
    snprintf(out->scratch, sizeof out->scratch, "%s.graft-%d.tmp", out->target, number);
    const int descriptor = open(scratch, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return;
    if (!flock(descriptor, LOCK_EX | LOCK_NB) && still_named(descriptor, scratch))
        unlink(scratch);
    close(descriptor);
}

/* Returns an errno value: EEXIST if the name is another writer's. */
static int claim_name(replacement *out, int number)
{
    clear_name(out, number);
    out->descriptor = open(out->scratch, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (out->descriptor < 0)
        return errno;
    /* Where the file system has no locks, nobody can take the file for abandoned either. */
    if ((!flock(out->descriptor, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK) &&
        still_named(out->descriptor, out->scratch))
        return 0;
    close(out->descriptor);
    return EEXIST;
}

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
    int failure = *path ? EEXIST : ENOENT;
    for (int number = 1; number < NAMES_SWEPT && *path; number++)
        clear_name(out, number);
    for (int number = 0; number < NAME_ATTEMPTS && failure == EEXIST; number++)
        failure = claim_name(out, number);
    if (!failure && exists)
        (void)fchmod(out->descriptor, old.st_mode & 0777);
    return failure;
}

static void replacement_discard(const replacement *out)
{
    if (*out->scratch)
        unlink(out->scratch);
    close(out->descriptor);
}

/* A network file system reports a full disk on closing. Closing a copy keeps the lock. */
static int flush(int descriptor, bool durable)
{
    if (durable)
        return fsync(descriptor) ? errno : 0;
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    return copy < 0 || close(copy) ? errno : 0;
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

/* A pipe without a reader and a file size limit raise signals that would end the host. */
static int write_parts(int descriptor, const span *parts, size_t count)
{
    sigset_t raised, saved;
    sigemptyset(&raised);
    sigaddset(&raised, SIGPIPE);
    sigaddset(&raised, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &raised, &saved);
    int failure = 0;
    for (size_t i = 0; i < count && !failure; i++)
        failure = write_all(descriptor, parts[i]);
    if (failure == EPIPE || failure == EFBIG)
        sigtimedwait(&raised, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return failure;
}

bool file_replace(const char *path, const span *parts, size_t count, bool durable,
                  graft_error *error)
{
    replacement out = {.descriptor = -1};
    int failure = replacement_open(&out, path);
    if (failure)
        return fail_system(path, "write", failure, error);
    failure = write_parts(out.descriptor, parts, count);
    if (!failure)
        failure = flush(out.descriptor, durable && *out.scratch);
    if (!failure && *out.scratch && rename(out.scratch, out.target))
        failure = errno;
    if (failure)
        replacement_discard(&out);
    else
        close(out.descriptor);
    return !failure || fail_system(path, "write", failure, error);
}

bool graft_file_save(const char *path, const void *bytes, size_t size, graft_error *error)
{
    if (!path || (size && !bytes))
        return FAIL(error, GRAFT_INVALID, "saving needs a path and bytes");
    return file_replace(path, &(span){bytes, size}, 1, true, error);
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
    replacement_discard(&out);
    return true;
}
