#include "plugin/signals.h"

#include <dlfcn.h>
#include <link.h>

/* Without it, one thread could save the handlers of a driver that another is starting. */
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;

void signals_save(host_signals *saved)
{
    pthread_mutex_lock(&starting);
    *saved = (host_signals){.mask = signals_hold()};
    sigaltstack(NULL, &saved->stack);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &saved->actions[number]);
}

/* Any other change is the work of another of the host's threads, and stays. */
static bool lies_in_library(void (*handler)(int number))
{
    void *address;
    Dl_info symbol;
    struct link_map *object;
    memcpy(&address, &handler, sizeof address);
    return dladdr1(address, &symbol, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
}

void signals_restore(const host_signals *saved)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction now;
        if (!sigaction(number, NULL, &now) && now.sa_handler != saved->actions[number].sa_handler &&
            lies_in_library(now.sa_handler))
            sigaction(number, &saved->actions[number], NULL);
    }
    stack_t stack;
    if (!sigaltstack(NULL, &stack) && stack.ss_sp != saved->stack.ss_sp)
        sigaltstack(&saved->stack, NULL);
    pthread_mutex_unlock(&starting);
    signals_release(&saved->mask);
}
