/* Graft runs in other people's processes. These keep it apart from the state of its host. */
#ifndef BASE_GUEST_H
#define BASE_GUEST_H

#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>

typedef struct host_floats {
    femode_t mode;
    fexcept_t flags;
} host_floats;

host_floats floats_enter(void);
void floats_leave(const host_floats *saved);
/* Until the block ends: rounding to nearest, subnormals, and no traps. It opens every public
 * function that computes with floats or calls a driver. */
#define PLAIN_FLOATS                                                                               \
    __attribute__((cleanup(floats_leave), unused)) const host_floats hosts_floats = floats_enter()

/* Blocks every signal but those that a thread brings on itself, and gives the mask to put back.
 * Threads that start meanwhile, a driver's too, never take the host's signals. */
sigset_t signals_hold(void);
void signals_release(const sigset_t *saved);
bool thread_start(pthread_t *thread, void *(*work)(void *context), void *context);

/* vsnprintf and snprintf with a decimal point, in any locale. */
int print_list(char *out, size_t size, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));
int print_to(char *out, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

#endif
