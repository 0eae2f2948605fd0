/* The host's process state: Graft leaves it as it was, and gives the same results whatever it is.
 */
#include "tour.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <locale.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* The library and the drivers call these in place of the C library's. */

#define NEXT(name, ...)                                                                            \
    __typeof__(name) *next;                                                                        \
    void *symbol = dlsym(RTLD_NEXT, #name);                                                        \
    memcpy(&next, &symbol, sizeof next);                                                           \
    return next(__VA_ARGS__)

static atomic_int threads_started, threads_open_to_signals, files_closed, files_inheritable;
static atomic_bool watching_files;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*work)(void *),
                   void *context)
{
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    threads_started++;
    threads_open_to_signals += !sigismember(&mask, SIGINT) || !sigismember(&mask, SIGALRM) ||
                               !sigismember(&mask, SIGCHLD) || !sigismember(&mask, SIGRTMIN);
    NEXT(pthread_create, thread, attributes, work, context);
}

/* The test's own files end in .conf, or are the shell's. */
static void note_file(int descriptor)
{
    char link[64];
    char path[512] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (!watching_files || readlink(link, path, sizeof path - 1) < 0 ||
        strstr(path, "/test.conf") || strstr(path, "/.out") || strstr(path, "/.err"))
        return;
    files_closed++;
    files_inheritable += !(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
}

int close(int descriptor)
{
    note_file(descriptor);
    NEXT(close, descriptor);
}

int fclose(FILE *file)
{
    note_file(fileno(file));
    NEXT(fclose, file);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static void hosts_handler(int number)
{
}

static void describe_signals(text *out)
{
    sigset_t mask;
    stack_t stack;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    sigaltstack(NULL, &stack);
    text_add(out, "signal stack %p\n", stack.ss_sp);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        text_add(out, "signal %d: handler %jx, flags %x, blocked %d\n", number,
                 (uintmax_t)(uintptr_t)action.sa_handler,
                 action.sa_flags & (SA_SIGINFO | SA_RESTART | SA_ONSTACK | SA_NODEFER),
                 sigismember(&mask, number));
    }
}

/* A line for each thing. */
static const char *describe_process(void)
{
    text out = {&test_memory};
    char folder[512];
    const mode_t permissions = umask(0);
    umask(permissions);
    text_add(&out, "locale %s, of the thread %p\nfolder %s\numask %o\n", setlocale(LC_ALL, NULL),
             (void *)uselocale((locale_t)0), getcwd(folder, sizeof folder), permissions);
    text_add(&out, "rounding %x, traps %x, flags %x\n", fegetround(), fegetexcept(),
             fetestexcept(FE_ALL_EXCEPT));
#ifdef __x86_64__
    text_add(&out, "MXCSR %x\n", _mm_getcsr() & ~(unsigned)_MM_EXCEPT_DENORM);
#endif
    describe_signals(&out);
    for (char **variable = environ; *variable; variable++)
        text_add(&out, "%s\n", *variable);
    return text_string(&out);
}

static void be_unusual(int rounding)
{
    assert_non_null(setlocale(LC_ALL, "de_DE"));
    assert_string_equal(localeconv()->decimal_point, ",");
    fesetround(rounding);
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_ALL_EXCEPT);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040); /* subnormals become zero, going in and coming out */
#endif
}

static int be_usual(void **state)
{
    return fesetenv(FE_DFL_ENV) || !setlocale(LC_ALL, "C");
}

/* It ends the unusual state, in which cmocka could not report. */
static void expect_unchanged(const char *before)
{
    const char *after = describe_process();
    be_usual(NULL);
    size_t line = 0;
    for (size_t at = 0; before[at] && before[at] == after[at]; at++)
        line = before[at] == '\n' ? at + 1 : line;
    require(!strcmp(before, after), "\"%.*s\" became \"%.*s\"", (int)strcspn(before + line, "\n"),
            before + line, (int)strcspn(after + line, "\n"), after + line);
}

static int settle_in(void **state)
{
    if (enter_sandbox(state))
        return 1;
    char here[256];
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    shell_done("localedef -i de_DE -f ISO-8859-1 ./de_DE");
    tour_prepare();
    return setenv("LOCPATH", getcwd(here, sizeof here), 1) ||
           signal(SIGINT, hosts_handler) == SIG_ERR || pthread_sigmask(SIG_BLOCK, &blocked, NULL);
}

/* The unusual host goes first, because a driver does most as it starts. */
static void visit(const char *name, const char *config)
{
    shell_done("rm -rf usual unusual");
    threads_started = threads_open_to_signals = 0;
    be_unusual(FE_UPWARD);
    const char *before = describe_process();
    tour_briefly(name, config, "unusual");
    expect_unchanged(before);
    require(threads_started && !threads_open_to_signals, "%d of %d threads take signals",
            threads_open_to_signals, threads_started);
    tour_briefly(name, config, "usual");
    shell_done("diff -r usual unusual");
}

static void cpu_leaves_the_host_alone(void **state)
{
    visit("cpu", "[cpu]\nthreads = 3");
    visit("cpu", "[cpu]\nblas = yes");
}

static void reference_leaves_the_host_alone(void **state)
{
    visit("reference", NULL);
}

static void vulkan_leaves_the_host_alone(void **state)
{
    visit("vulkan", NULL);
}

static void opencl_leaves_the_host_alone(void **state)
{
    visit("opencl", NULL);
}

static void every_format_and_call_does(void **state)
{
    static const int roundings[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    threads_open_to_signals = 0;
    watching_files = true;
    tour_everything("nearest");
    watching_files = false;
    require(files_closed && !files_inheritable, "%d of %d files would outlive an exec",
            files_inheritable, files_closed);
    for (size_t i = 0; i < LENGTH(roundings); i++) {
        be_unusual(roundings[i]);
        const char *before = describe_process();
        tour_everything("directed");
        expect_unchanged(before);
        shell_done("diff -r nearest directed; rm -r directed");
    }
    assert_int_equal(threads_open_to_signals, 0);
}

static void handle_meanwhile(void *user, graft_log_level level, const char *message)
{
    signal(SIGUSR1, hosts_handler);
    signal(SIGURG, SIG_IGN);
}

/* The log stands for another thread, which acts while the plugin starts. */
static void a_handler_that_the_host_sets_meanwhile_stays(void **state)
{
    graft_device *device = graft_device_open(&(graft_device_params){.device = "cpu",
                                                                    .log = handle_meanwhile,
                                                                    .log_level = GRAFT_LOG_DEBUG},
                                             &last_error);
    assert_done(device);
    assert_true(signal(SIGUSR1, SIG_DFL) == hosts_handler && signal(SIGURG, SIG_DFL) == SIG_IGN);
    graft_device_free(device);
}

/* That program changes its folder before it opens a device. */
static void the_host_may_leave_the_folder_that_it_loaded_graft_from(void **state)
{
    shell_done("cd $BUILD; LD_LIBRARY_PATH=. tests/host/test_callbacks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(cpu_leaves_the_host_alone, be_usual),
        cmocka_unit_test_teardown(reference_leaves_the_host_alone, be_usual),
        cmocka_unit_test_teardown(vulkan_leaves_the_host_alone, be_usual),
        cmocka_unit_test_teardown(opencl_leaves_the_host_alone, be_usual),
        cmocka_unit_test_teardown(every_format_and_call_does, be_usual),
        TEST(a_handler_that_the_host_sets_meanwhile_stays),
        TEST(the_host_may_leave_the_folder_that_it_loaded_graft_from),
    };
    return cmocka_run_group_tests(tests, settle_in, leave_sandbox);
}
