/* The storage entries of a synchronous plugin whose storage handle is a pointer to host memory. */
#ifndef COMMON_HOST_MEMORY_H
#define COMMON_HOST_MEMORY_H

#include "base/base.h"

enum { HOST_ALIGNMENT = 64 };

/* Aligned; for free(). */
void *host_memory_new(uint64_t bytes, graft_error *error);
uint64_t host_memory_size(void);

graft_status host_memory_allocate(graft_backend_device *device, uint64_t bytes,
                                  graft_backend_storage **storage, graft_error *error);
void host_memory_free(graft_backend_device *device, graft_backend_storage *storage);
graft_status host_memory_write(graft_backend_device *device, graft_backend_storage *storage,
                               uint64_t offset, const void *data, uint64_t bytes,
                               graft_token *token, graft_error *error);
graft_status host_memory_read(graft_backend_device *device, graft_backend_storage *storage,
                              uint64_t offset, void *data, uint64_t bytes, graft_token *token,
                              graft_error *error);
graft_status host_memory_wait(graft_backend_device *device, graft_token token, graft_error *error);

#define HOST_MEMORY_ENTRIES                                                                        \
    .allocate = host_memory_allocate, .free = host_memory_free, .write = host_memory_write,        \
    .read = host_memory_read, .wait = host_memory_wait

#endif
