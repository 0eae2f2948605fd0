/* Compiled kernels on disk. An entry holds its whole key and a checksum, so a damaged or foreign
 * file is only a miss; and it appears by rename, so processes can share the folder. */
#include "io/file.h"
#include "plugin/config.h"
#include "plugin/host.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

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
    (void)host;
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
    *bytes = data ? header.data_bytes : 0;
    free(stored_key);
    reader_close(&in);
    arena_free(&memory);
    return data;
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
        graft_error error;
        if (!file_replace(path, parts, LENGTH(parts), false, &error) && host->log)
            host->log(host, error.message);
    }
    arena_free(&memory);
}
