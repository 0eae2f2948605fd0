/* This process never loads a plugin. A child does, and sends results down a pipe; when it crashes
 * or hangs, that case fails and a new child takes the next. */
#include "cli/conform.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct child {
    pid_t id;
    int pipe;
    char ending[128]; /* how it stopped answering */
} child;

/* Returns true in the child. What a plugin prints must not land among the results. */
static bool start_child(child *worker)
{
    int ends[2];
    fflush(NULL);
    *worker = (child){.id = -1, .pipe = -1};
    if (pipe(ends))
        return false;
    worker->id = fork();
    worker->pipe = ends[!worker->id];
    close(ends[!!worker->id]);
    if (worker->id)
        return false;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    return true;
}

static void send_record(const child *self, const void *record, size_t bytes)
{
    if (write(self->pipe, record, bytes) != (ssize_t)bytes)
        _exit(EXIT_FAILED);
}

static bool wait_for_input(const conformance *run, const child *worker)
{
    int ready;
    do
        ready = poll(&(struct pollfd){worker->pipe, POLLIN, 0}, 1, run->timeout_ms);
    while (ready < 0 && errno == EINTR);
    return ready > 0;
}

/* True if the child ended well, within the time limit. */
static bool end_child(const conformance *run, child *worker, bool hung)
{
    int status = 0;
    hung = hung || (worker->id > 0 && !wait_for_input(run, worker));
    if (hung && worker->id > 0)
        kill(worker->id, SIGKILL);
    if (worker->id < 0 || waitpid(worker->id, &status, 0) < 0)
        snprintf(worker->ending, sizeof worker->ending, "cannot start a process for the plugin");
    else if (hung)
        snprintf(worker->ending, sizeof worker->ending, "the plugin hung: no answer in %g s",
                 run->timeout_ms / 1e3);
    else if (WIFSIGNALED(status))
        snprintf(worker->ending, sizeof worker->ending, "the plugin crashed: %s",
                 strsignal(WTERMSIG(status)));
    else
        snprintf(worker->ending, sizeof worker->ending,
                 "the plugin ended the process, with status %d", WEXITSTATUS(status));
    close(worker->pipe);
    return worker->id > 0 && !status;
}

/* Records are smaller than PIPE_BUF, so they arrive whole. False once the child is gone. */
static bool receive(const conformance *run, child *worker, void *record, size_t bytes)
{
    bool hung = worker->id > 0 && !wait_for_input(run, worker);
    if (worker->id > 0 && !hung && read(worker->pipe, record, bytes) == (ssize_t)bytes)
        return true;
    end_child(run, worker, hung);
    return false;
}

static void send_devices(void *user, const graft_plugin_report *plugin)
{
    for (size_t i = 0; i < plugin->device_count + !!plugin->failure; i++) {
        subject found = {0};
        snprintf(found.id, sizeof found.id, plugin->failure ? "%s" : "%s:%zu", plugin->name, i);
        snprintf(found.failure, sizeof found.failure, "%s", plugin->failure ? plugin->failure : "");
        send_record(user, &found, sizeof found);
    }
    if (plugin->enabled && !plugin->failure && !plugin->device_count)
        fprintf(stderr, "graft: warning: %s has no device to test\n", plugin->name);
}

/* A record with no id ends the list, and may carry an error. */
static void list_one_plugin(conformance *run, const char *name)
{
    child worker;
    subject found = {0};
    if (start_child(&worker)) {
        graft_error error;
        if (!graft_plugins_list(&run->params, name, send_devices, &worker, &error))
            snprintf(found.failure, sizeof found.failure, "%s", error.message);
        send_record(&worker, &found, sizeof found);
        _exit(0);
    }
    bool alive;
    while ((alive = receive(run, &worker, &found, sizeof found)) && *found.id)
        if (run->subject_count < MOST_SUBJECTS)
            run->subjects[run->subject_count++] = found;
    if (alive)
        end_child(run, &worker, false);
    else
        snprintf(found.failure, sizeof found.failure, "%s, while loading", worker.ending);
    snprintf(found.id, sizeof found.id, "%s", name);
    if (*found.failure && run->subject_count < MOST_SUBJECTS)
        run->subjects[run->subject_count++] = found;
}

static void note_plugin(void *run, const graft_plugin_report *plugin)
{
    list_one_plugin(run, plugin->name);
}

bool find_subjects(conformance *run, graft_error *error)
{
    return graft_plugins_list(&run->params, "", note_plugin, run, error);
}

static void run_cases(const conformance *run, subject opened, size_t first, const child *self)
{
    graft_error error;
    graft_device_params params = run->params;
    params.device = opened.id;
    graft_device *device = graft_device_open(&params, &error);
    graft_device *reference =
        device ? graft_device_open(&(graft_device_params){.config = params.config,
                                                          .device = "reference",
                                                          .full_precision = true},
                                   &error)
               : NULL;
    if (reference) {
        snprintf(opened.id, sizeof opened.id, "%s", graft_device_id(device));
        snprintf(opened.name, sizeof opened.name, "%s", graft_device_describe(device)->name);
    } else {
        snprintf(opened.failure, sizeof opened.failure, "%s%s",
                 device ? "the suite needs the reference plugin: " : "", error.message);
    }
    send_record(self, &opened, sizeof opened);
    /* A lost device would fail every later case, so a new child takes over. */
    error.status = GRAFT_OK;
    for (size_t i = first; reference && i < run->case_count; i++) {
        double start = seconds_now();
        outcome result = {.verdict = graft_conform_run(device, reference, run->cases[i], &error)};
        result.seconds = seconds_now() - start;
        snprintf(result.reason, sizeof result.reason, "%s", error.message);
        send_record(self, &result, sizeof result);
        if (error.status == GRAFT_DEVICE_LOST) {
            send_record(self, &(outcome){.seconds = -1}, sizeof result);
            break;
        }
    }
    graft_device_free(reference);
    graft_device_free(device);
    exit(0);
}

static void show_progress(const conformance *run, const subject *device, size_t index)
{
    if (run->given->quiet || !progress_on_terminal())
        return;
    fputs("\r\033[K", stderr);
    if (index < run->case_count)
        fprintf(stderr, "%s %zu/%zu %s", device->id, index + 1, run->case_count,
                graft_conform_case(run->cases[index]));
}

static void fail_case(outcome *result, const char *reason, const char *when)
{
    result->verdict = GRAFT_VERDICT_FAILED;
    snprintf(result->reason, sizeof result->reason, "%s%s", reason, when);
}

/* Runs one child from case `next` on, and returns the case that the next child should start at. */
static size_t run_child(const conformance *run, subject *device, size_t next)
{
    child worker;
    if (start_child(&worker))
        run_cases(run, *device, next, &worker);
    if (!receive(run, &worker, device, sizeof *device)) {
        snprintf(device->failure, sizeof device->failure, "%s, while opening the device",
                 worker.ending);
        return next;
    }
    for (; !*device->failure && next < run->case_count; next++) {
        show_progress(run, device, next);
        if (!receive(run, &worker, &device->outcomes[next], sizeof(outcome))) {
            fail_case(&device->outcomes[next], worker.ending, "");
            return next + 1;
        }
        if (device->outcomes[next].seconds < 0)
            break;
    }
    if (!end_child(run, &worker, false) && !*device->failure &&
        device->outcomes[next - 1].verdict != GRAFT_VERDICT_FAILED)
        fail_case(&device->outcomes[next - 1], worker.ending, ", while closing the device");
    return next;
}

void test_subject(const conformance *run, subject *device)
{
    size_t next = 0;
    while (next < run->case_count && !*device->failure)
        next = run_child(run, device, next);
    show_progress(run, device, run->case_count);
    for (size_t i = 0; i < run->case_count; i++) {
        if (i >= next)
            fail_case(&device->outcomes[i], device->failure, "");
        device->outcomes[i].name = graft_conform_case(run->cases[i]);
        device->counts[device->outcomes[i].verdict]++;
    }
}
