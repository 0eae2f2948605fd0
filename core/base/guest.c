#include "base/base.h"

#include <locale.h>
#include <stdio.h>

host_floats floats_enter(void)
{
    host_floats saved;
    fegetmode(&saved.mode);
    fegetexceptflag(&saved.flags, FE_ALL_EXCEPT);
    fesetmode(FE_DFL_MODE);
    return saved;
}

/* The flags go back first: on the x87, one that is left raised fires once its trap is enabled. */
void floats_leave(const host_floats *saved)
{
    fexcept_t flags;
    fegetexceptflag(&flags, FE_ALL_EXCEPT);
    if (flags != saved->flags)
        fesetexceptflag(&saved->flags, FE_ALL_EXCEPT);
    fesetmode(&saved->mode);
}

sigset_t signals_hold(void)
{
    static const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPIPE, SIGXFSZ};
    sigset_t held;
    sigset_t saved;
    sigfillset(&held);
    for (size_t i = 0; i < LENGTH(own); i++)
        sigdelset(&held, own[i]);
    pthread_sigmask(SIG_BLOCK, &held, &saved);
    return saved;
}

void signals_release(const sigset_t *saved)
{
    pthread_sigmask(SIG_SETMASK, saved, NULL);
}

bool thread_start(pthread_t *thread, void *(*work)(void *context), void *context)
{
    const sigset_t saved = signals_hold();
    const bool started = !pthread_create(thread, NULL, work, context);
    signals_release(&saved);
    return started;
}

/* glibc keeps one C locale ready, so asking for it neither allocates nor fails. */
int print_list(char *out, size_t size, const char *format, va_list arguments)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    locale_t hosts = uselocale(plain);
    const int length = vsnprintf(out, size, format, arguments);
    uselocale(hosts);
    freelocale(plain);
    return length;
}

int print_to(char *out, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = print_list(out, size, format, arguments);
    va_end(arguments);
    return length;
}
