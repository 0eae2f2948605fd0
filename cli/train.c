/* graft train */
#include "cli/cli.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static bool set_flags(const invocation *given, graft_job *job, const char *path, int ranks,
                      graft_error *error)
{
    const char *fault = NULL;
    if (ranks > 1 && flag_value(given, "profile"))
        fault = "--profile times one process; run it without the launcher";
    if (flag_value(given, "layers") && flag_value(given, "model"))
        fault = "give --layers or --model, not both";
    const graft_job_key *key;
    for (size_t i = 0; !fault && (key = graft_job_key_at(i)); i++) {
        const char *value = flag_value(given, key->name);
        graft_error reason;
        if (value && !graft_job_set(job, key->name, value, &reason)) {
            snprintf(error->message, sizeof error->message, "--%s: %s", key->name, reason.message);
            return false;
        }
    }
    if (!path && !graft_job_get(job, "layers") && !graft_job_get(job, "model") &&
        !graft_job_get(job, "resume") && !fault)
        fault = "give a job file, or --layers, --inputs and --targets";
    if (fault)
        snprintf(error->message, sizeof error->message, "%s", fault);
    return !fault;
}

/* All ranks come to the same error, and rank 0 alone prints it. */
static int shared_failure(const graft_ranks *ranks, const graft_error *error)
{
    return ranks->rank ? EXIT_FAILED : failure(error);
}

static graft_job *shared_job(const invocation *given, const char *path, const graft_ranks *ranks,
                             int *status)
{
    graft_error error = {GRAFT_INVALID};
    graft_job *job = graft_job_create(path, &error);
    *status = 0;
    if (!graft_ranks_agree(ranks, job, &error))
        *status = shared_failure(ranks, &error);
    else if (!graft_ranks_agree(ranks, set_flags(given, job, path, ranks->count, &error), &error))
        *status = ranks->rank ? EXIT_USAGE : usage_error(given, "%s", error.message);
    if (!*status)
        return job;
    graft_job_free(job);
    return NULL;
}

graft_job *job_from(const invocation *given, const char *path, int *status)
{
    return shared_job(given, path, &(graft_ranks){0}, status);
}

typedef struct loading {
    graft_job *job;
    graft_error error;
    bool done;
} loading;

static void *load(void *user)
{
    loading *work = user;
    work->done = graft_job_load(work->job, &work->error);
    return NULL;
}

/* A GPU takes about as long to open as the data takes to unpack, so the two overlap. */
static graft_device *open_and_load(const graft_device_params *params, graft_job *job,
                                   graft_error *error)
{
    loading work = {.job = job};
    pthread_t thread;
    bool threaded = !pthread_create(&thread, NULL, load, &work);
    graft_device *device = graft_device_open(params, error);
    if (threaded)
        pthread_join(thread, NULL);
    else
        load(&work);
    if (work.done || !device)
        return device;
    *error = work.error;
    graft_device_free(device);
    return NULL;
}

static const struct {
    const char *key, *sentence;
} stops[] = {
    [GRAFT_STOP_EPOCHS] = {"epochs", "the last of \"epochs\""},
    [GRAFT_STOP_TARGET_ERROR] = {"target-error", "the loss reached \"target-error\""},
    [GRAFT_STOP_PATIENCE] = {"patience", "the validation loss did not improve within \"patience\""},
};

static void add_evaluation(json_t *object, const char *loss, const char *accuracy,
                           graft_evaluation measured)
{
    if (isnan(measured.loss))
        return;
    json_object_set_new(object, loss, json_number(measured.loss));
    json_object_set_new(object, accuracy, json_number(measured.accuracy));
}

static json_t *result_json(const graft_device *device, const char *output,
                           const graft_train_params *params, json_t *profile)
{
    const graft_train_result *result = params->result;
    json_t *object = json_pack(
        "{s:o, s:I, s:I, s:o, s:o, s:s, s:o*, s:b, s:o*, s:O*}", "device",
        json_text(graft_device_id(device)), "epochs", (json_int_t)result->epochs, "steps",
        (json_int_t)result->steps, "loss", json_number(result->loss), "seconds",
        json_number(result->seconds), "stop", stops[result->stop].key, "best_epoch",
        isnan(result->validation.loss) ? NULL : json_integer(result->best_epoch), "streamed",
        result->streamed, "output", output ? json_text(output) : NULL, "profile", profile);
    add_evaluation(object, "validation_loss", "validation_accuracy", result->validation);
    add_evaluation(object, "test_loss", "test_accuracy", result->test);
    if (params->ranks->count > 1)
        json_object_update_new(object,
                               json_pack("{s:i, s:I, s:o, s:o}", "ranks", params->ranks->count,
                                         "gradient_bytes", (json_int_t)result->gradient_bytes,
                                         "wait_seconds", json_number(result->wait_seconds),
                                         "sum_seconds", json_number(result->sum_seconds)));
    return object;
}

static void print_evaluation(const char *name, graft_evaluation measured)
{
    if (!isnan(measured.loss))
        printf("%s loss %.4g\n", name, measured.loss);
    if (!isnan(measured.accuracy))
        printf("%s accuracy %.4f\n", name, measured.accuracy);
}

static int print_result(const invocation *given, const graft_device *device, graft_job *job,
                        json_t *profile)
{
    const char *output = graft_job_get(job, "output");
    const graft_train_params *params = graft_job_params(job);
    const graft_train_result *result = params->result;
    if (params->ranks->rank)
        return 0;
    if (given->json)
        return print_json(result_json(device, output, params, profile));
    if (profile)
        print_profile(profile);
    char team[32];
    snprintf(team, sizeof team, "%d ranks", params->ranks->count);
    printf("trained %" PRId64 " steps on %s in %.2f s; loss %.4g\n", result->steps,
           params->ranks->count > 1 ? team : graft_device_id(device), result->seconds,
           result->loss);
    if (params->ranks->count > 1)
        printf("rank 0 spent %.2f s waiting for the others, and %.2f s summing %" PRId64
               " bytes a step\n",
               result->wait_seconds, result->sum_seconds, result->gradient_bytes);
    if (result->stop != GRAFT_STOP_EPOCHS || params->target_error > 0 || params->patience)
        printf("stopped after epoch %" PRId64 ": %s%s\n", result->epochs,
               stops[result->stop].sentence,
               result->stop == GRAFT_STOP_EPOCHS && params->target_error > 0
                   ? "; the target error was not reached"
                   : "");
    if (!isnan(result->validation.loss))
        printf("kept the best epoch, %" PRId64 "\n", result->best_epoch);
    print_evaluation("validation", result->validation);
    print_evaluation("test", result->test);
    if (output)
        printf("saved %s\n", output);
    return 0;
}

static volatile sig_atomic_t interruption;

static void note_interruption(int number)
{
    interruption = number;
}

/* The first signal ends the run at the next report, with a checkpoint; a second ends it at once.
 * mpirun passes SIGUSR1 on, where it follows the other two with SIGKILL. */
static void catch_interruptions(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGUSR1};
    const struct sigaction once = {.sa_handler = note_interruption,
                                   .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        sigaction(numbers[i], &once, NULL);
}

typedef struct watcher {
    progress_display display;
    bool quiet;
    int64_t reports;
} watcher;

/* Thousands of tiny epochs get a line every so often, not one each. */
static bool watch(void *user, const graft_progress *progress)
{
    enum { MOST_EPOCH_LINES = 200 };
    static const double LINE_SECONDS = 0.5;
    watcher *screen = user;
    if (!screen->quiet && !screen->reports++)
        fprintf(stderr, "batches of %" PRId64 "%s\n", progress->batch,
                progress->streamed ? "; the data does not fit on the device, so it is streamed"
                                   : "");
    const bool due = progress->epochs <= MOST_EPOCH_LINES || !progress->epoch_ended ||
                     progress->epoch == 1 || progress->last ||
                     progress->seconds >= screen->display.shown_seconds + LINE_SECONDS;
    if (due && progress->epoch_ended)
        screen->display.shown_seconds = progress->seconds;
    if (due && !screen->quiet)
        progress_show(&screen->display, progress);
    return !interruption;
}

/* Each rank in turn says where it runs. */
static bool announce_ranks(const invocation *given, const graft_ranks *ranks,
                           const graft_device *device, graft_error *error)
{
    const graft_device_info *info = graft_device_describe(device);
    char machine[256] = "";
    gethostname(machine, sizeof machine - 1);
    for (int from = 0; from < ranks->count; from++) {
        char line[1024] = "";
        snprintf(line, sizeof line, "rank %d on %s, device %s: %s%s%s", ranks->rank, machine,
                 graft_device_id(device), info->name, *info->details ? ", " : "", info->details);
        if (!ranks->broadcast(ranks->user, line, sizeof line, from, error))
            return false;
        if (!ranks->rank && !given->quiet)
            fprintf(stderr, "%s\n", line);
    }
    return true;
}

static bool introduce(const invocation *given, graft_job *job, const graft_device *device,
                      graft_error *error)
{
    const graft_ranks *ranks = graft_job_params(job)->ranks;
    if (ranks->count == 1)
        announce_device(given, device);
    else if (!announce_ranks(given, ranks, device, error))
        return false;
    if (given->quiet || ranks->rank)
        return true;
    fputs(graft_data_summary(graft_job_data(job)), stderr);
    fputs(graft_data_summary(graft_job_params(job)->test), stderr);
    if (graft_job_get(job, "resume"))
        fprintf(stderr, "resuming %s\n", graft_job_get(job, "resume"));
    if (!graft_job_get(job, "output"))
        fputs("the job has no \"output\", so the model will not be saved\n", stderr);
    return true;
}

static int run_job(const invocation *given, graft_job *job, graft_device *device)
{
    graft_train_params *params = graft_job_params(job);
    const graft_ranks *ranks = params->ranks;
    watcher screen = {.display.terminal = progress_on_terminal(),
                      .quiet = given->quiet || ranks->rank};
    graft_train_result result = {0};
    params->progress = watch;
    params->progress_user = &screen;
    params->result = &result;

    graft_error error;
    const bool profiles = flag_value(given, "profile");
    json_t *profile = profiles ? measure_step(device, graft_job_model(job), graft_job_data(job),
                                              params, 1, true, &error)
                               : NULL;
    catch_interruptions();
    bool done = (profile || !profiles) && graft_job_run(job, device, &error);
    progress_clear(&screen.display);
    int status = done ? print_result(given, device, job, profile) : shared_failure(ranks, &error);
    json_decref(profile);
    *params = (graft_train_params){0};
    if (done || error.status != GRAFT_CANCELLED)
        return status;
    if (!ranks->rank)
        fputs(graft_job_get(job, "output") || graft_job_get(job, "checkpoint")
                  ? "to go on, give the same command with --resume and that file\n"
                  : "nothing was saved, since the job has no \"checkpoint\" or \"output\"\n",
              stderr);
    return interruption ? 128 + interruption : status; /* as shells report a signal */
}

static void log_with_rank(void *ranks, graft_log_level level, const char *message)
{
    fprintf(stderr, "graft: %s: rank %d: %s\n", level == GRAFT_LOG_DEBUG ? "debug" : "warning",
            ((const graft_ranks *)ranks)->rank, message);
}

static graft_device_params device_of_rank(const invocation *given, graft_ranks *ranks)
{
    graft_device_params params = given->device;
    params.turn = ranks->turn;
    params.sharers = ranks->sharers;
    if (ranks->count > 1) {
        params.log = log_with_rank;
        params.log_user = ranks;
    }
    return params;
}

static int train_as(const invocation *given, graft_ranks *ranks)
{
    int status;
    graft_job *job = shared_job(given, given->operands[0], ranks, &status);
    if (!job)
        return status;
    graft_job_params(job)->ranks = ranks;
    graft_error error;
    const char *output = ranks->rank ? NULL : graft_job_get(job, "output");
    const graft_device_params params = device_of_rank(given, ranks);
    bool safe = !output || graft_file_check_output(output, &params.config, 1, &error);
    graft_device *device = safe ? open_and_load(&params, job, &error) : NULL;
    bool ready = graft_ranks_agree(ranks, device, &error) && introduce(given, job, device, &error);
    status = ready ? run_job(given, job, device) : shared_failure(ranks, &error);
    graft_job_free(job);
    graft_device_free(device);
    return status;
}

static int train(const invocation *given)
{
    graft_ranks ranks = {.count = 1};
    graft_error error;
    if (!flag_value(given, "alone") && !graft_ranks_join(&ranks, NULL, &error)) {
        fprintf(stderr, "graft: %s\n(--alone lets each process train a job of its own)\n",
                error.message);
        return EXIT_FAILED;
    }
    const int status = train_as(given, &ranks);
    /* The launcher may kill this rank as soon as another has left with an error. */
    fflush(stdout);
    graft_ranks_leave(&ranks);
    return status;
}

const command train_command = {
    .name = "train",
    .operands = "[JOB.ini]",
    .summary = "Train a model; every key of the job file is also a flag",
    .most_operands = 1,
    .flags = {{"profile", NULL,
               "also show each stage's time, bytes and FLOPs beside the device's limit"},
              {"alone", NULL, "under mpirun or srun, train a job of its own and not as a rank"}},
    .takes_job_keys = true,
    .run = train};
