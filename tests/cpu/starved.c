/* Linked with a plugin's own objects, to fail one of their allocations. */
#include <graft/backend.h>

#include <errno.h>

/* How many allocations succeed before one fails. It is negative afterwards. */
GRAFT_API _Atomic int allocations_left = -1;

/* The linker's --wrap sends the plugin's calls here, by these reserved names. */
#define STARVE(type, name, parameters, arguments, failure)                                         \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type starved_##name parameters __asm__("__wrap_" #name);                                       \
    type starved_##name parameters                                                                 \
    {                                                                                              \
        return allocations_left-- ? real_##name arguments : (failure);                             \
    }

STARVE(void *, calloc, (size_t count, size_t size), (count, size), NULL)
STARVE(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size), NULL)
STARVE(int, posix_memalign, (void **memory, size_t alignment, size_t size),
       (memory, alignment, size), ENOMEM)
