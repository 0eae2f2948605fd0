/* Drivers take liberties as they start: PoCL's compiler replaces fifteen signal handlers, that of
 * Ctrl-C among them, and its threads accept any signal. */
#ifndef PLUGIN_SIGNALS_H
#define PLUGIN_SIGNALS_H

#include "base/base.h"

typedef struct host_signals {
    sigset_t mask;
    stack_t stack;
    struct sigaction actions[NSIG];
} host_signals;

/* Between the two, signals wait, new threads block them for good, and no other thread starts a
 * driver. */
void signals_save(host_signals *saved);
void signals_restore(const host_signals *saved);

#endif
