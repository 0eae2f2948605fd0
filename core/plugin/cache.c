/* Compiled kernels on disk. An entry holds its whole key and a checksum, so a damaged or foreign
 * file is only a miss; and it appears by rename, so processes can share the folder. */
#include "io/file.h"
#include "plugin/config.h"
#include "plugin/host.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The names that begin with one digit get a sixteenth of 256 MiB, so a store looks at few files. */
enum { NAME_DIGITS = 16, SHARE_BYTES = 16 << 20 };

typedef struct entry_header {
    uint64_t key_bytes, data_bytes, checksum;
} entry_header;

static char *entry_path(arena *memory, const char *key)
{
    const char *folder = user_folder(memory, "XDG_CACHE_HOME", ".cache");
    return folder && *folder ? arena_format(memory, "%s/%016" PRIx64, folder,
                                            hash_bytes(HASH_START, key, strlen(key)))
                             : NULL;
}

void *cache_load(const graft_host *host, const char *key, size_t *bytes)
{
    arena memory = {0};
    const char *path = entry_path(&memory, key);
    reader in = {0};
    entry_header header = {0};
    char *stored_key = NULL;
    void *data = NULL;
    if (path && reader_open(&in, path, NULL) &&
        reader_take(&in, &header, sizeof header, "", NULL) && header.key_bytes == strlen(key))
        stored_key = reader_take_new(&in, header.key_bytes, "", NULL);
    if (stored_key && !strcmp(stored_key, key))
        data = reader_take_new(&in, header.data_bytes, "", NULL);
    if (data && crc32_z(0, data, header.data_bytes) != header.checksum) {
        free(data);
        data = NULL;
    }
    if (data)
        utimensat(AT_FDCWD, path, NULL, 0);
    *bytes = data ? header.data_bytes : 0;
    free(stored_key);
    reader_close(&in);
    arena_free(&memory);
    return data;
}

typedef struct old_entry {
    time_t used;
    off_t bytes;
    char name[NAME_MAX + 1];
} old_entry;

static int newest_first(const void *first, const void *second)
{
    const old_entry *a = first;
    const old_entry *b = second;
    return (a->used < b->used) - (a->used > b->used);
}

/* An entry, or what a process that was killed left of one. */
static bool is_entry(const char *name)
{
    return strspn(name, "0123456789abcdef") == NAME_DIGITS &&
           (!name[NAME_DIGITS] || (name[NAME_DIGITS] == '.' && path_ends_with(name, ".tmp")));
}

static void list_share(DIR *folder, char digit, buffer *list)
{
    for (const struct dirent *next; (next = readdir(folder));) {
        struct stat status;
        if (*next->d_name != digit || !is_entry(next->d_name) ||
            fstatat(dirfd(folder), next->d_name, &status, AT_SYMLINK_NOFOLLOW) ||
            !S_ISREG(status.st_mode))
            continue;
        old_entry *entry = buffer_extend(list, sizeof *entry, NULL);
        if (!entry)
            return;
        *entry = (old_entry){status.st_mtime, status.st_size};
        snprintf(entry->name, sizeof entry->name, "%s", next->d_name);
    }
}

/* Removes the entries that went unused the longest, until a new one at `path` fits. A process that
 * is reading one keeps its content. */
static void make_room(char *path, size_t bytes)
{
    char *slash = strrchr(path, '/');
    *slash = '\0';
    DIR *folder = opendir(path);
    *slash = '/';
    if (!folder)
        return;
    buffer list = {0};
    list_share(folder, slash[1], &list);
    old_entry *entries = (old_entry *)list.data;
    const size_t count = list.bytes / sizeof *entries;
    if (count)
        qsort(entries, count, sizeof *entries, newest_first);
    for (size_t i = 0; i < count; i++) {
        bytes += (size_t)entries[i].bytes;
        if (bytes > SHARE_BYTES)
            unlinkat(dirfd(folder), entries[i].name, 0);
    }
    free(list.data);
    closedir(folder);
}

void cache_store(const graft_host *host, const char *key, const void *data, size_t bytes)
{
    arena memory = {0};
    char *path = entry_path(&memory, key);
    if (path) {
        for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
            *slash = '\0';
            mkdir(path, 0700);
            *slash = '/';
        }
        entry_header header = {strlen(key), bytes, crc32_z(0, data, bytes)};
        span parts[] = {{&header, sizeof header}, {key, strlen(key)}, {data, bytes}};
        make_room(path, sizeof header + strlen(key) + bytes);
        graft_error error;
        if (!file_replace(path, parts, LENGTH(parts), false, &error) && host->log)
            host->log(host, error.message);
    }
    arena_free(&memory);
}
