#include "common/host_memory.h"

#include "base/words.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };

uint64_t host_memory_size(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

void *host_memory_new(uint64_t bytes, graft_error *error)
{
    bool huge = bytes >= HUGE_PAGE;
    void *memory = NULL;
    /* Linux may grant more than there is, and kill the process when it is touched. */
    if (bytes > host_memory_size() ||
        posix_memalign(&memory, huge ? HUGE_PAGE : HOST_ALIGNMENT, bytes)) {
        error_set(error, GRAFT_OUT_OF_MEMORY, "out of memory: cannot allocate %s",
                  bytes_phrase(bytes).chars);
        return NULL;
    }
    if (huge)
        madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}

graft_status host_memory_allocate(graft_backend_device *device, uint64_t bytes,
                                  graft_backend_storage **storage, graft_error *error)
{
    *storage = host_memory_new(bytes, error);
    return *storage ? GRAFT_OK : GRAFT_OUT_OF_MEMORY;
}

void host_memory_free(graft_backend_device *device, graft_backend_storage *storage)
{
    free(storage);
}

graft_status host_memory_write(graft_backend_device *device, graft_backend_storage *storage,
                               uint64_t offset, const void *data, uint64_t bytes,
                               graft_token *token, graft_error *error)
{
    memcpy((char *)storage + offset, data, bytes);
    *token = 0;
    return GRAFT_OK;
}

graft_status host_memory_read(graft_backend_device *device, graft_backend_storage *storage,
                              uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                              graft_error *error)
{
    memcpy(data, (const char *)storage + offset, bytes);
    *token = 0;
    return GRAFT_OK;
}

graft_status host_memory_wait(graft_backend_device *device, graft_token token, graft_error *error)
{
    return GRAFT_OK;
}
