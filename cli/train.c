/* graft train */
#include "cli/cli.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

graft_job *job_from(const invocation *given, const char *path, int *status)
{
    graft_error error;
    graft_job *job = graft_job_create(path, &error);
    *status = job ? 0 : failure(&error);
    if (job && flag_value(given, "layers") && flag_value(given, "model"))
        *status = usage_error(given, "give --layers or --model, not both");
    const graft_job_key *key;
    for (size_t i = 0; !*status && (key = graft_job_key_at(i)); i++) {
        const char *value = flag_value(given, key->name);
        if (value && !graft_job_set(job, key->name, value, &error))
            *status = usage_error(given, "--%s: %s", key->name, error.message);
    }
    if (!*status && !path && !graft_job_get(job, "layers") && !graft_job_get(job, "model"))
        *status = usage_error(given, "give a job file, or --layers, --inputs and --targets");
    if (!*status)
        return job;
    graft_job_free(job);
    return NULL;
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
static graft_device *open_and_load(const invocation *given, graft_job *job, graft_error *error)
{
    loading work = {.job = job};
    pthread_t thread;
    bool threaded = !pthread_create(&thread, NULL, load, &work);
    graft_device *device = graft_device_open(&given->device, error);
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

static int print_result(const invocation *given, const graft_device *device, const char *output,
                        const graft_train_result *result, json_t *profile)
{
    bool tested = !isnan(result->test.loss);
    if (given->json)
        return print_json(json_pack("{s:o, s:I, s:I, s:o, s:o, s:o*, s:o*, s:o*, s:O*}", "device",
                                    json_text(graft_device_id(device)), "epochs",
                                    (json_int_t)result->epochs, "steps", (json_int_t)result->steps,
                                    "loss", json_number(result->loss), "seconds",
                                    json_number(result->seconds), "test_loss",
                                    tested ? json_number(result->test.loss) : NULL, "test_accuracy",
                                    tested ? json_number(result->test.accuracy) : NULL, "output",
                                    output ? json_text(output) : NULL, "profile", profile));
    if (profile)
        print_profile(profile);
    printf("trained %" PRId64 " steps on %s in %.2f s; loss %.4g\n", result->steps,
           graft_device_id(device), result->seconds, result->loss);
    if (tested)
        printf("test loss %.4g\n", result->test.loss);
    if (!isnan(result->test.accuracy))
        printf("test accuracy %.4f\n", result->test.accuracy);
    if (output)
        printf("saved %s\n", output);
    return 0;
}

static int train(const invocation *given)
{
    int status;
    graft_job *job = job_from(given, given->operands[0], &status);
    if (!job)
        return status;
    const char *terminal = getenv("TERM");
    progress_display display = {.terminal = isatty(STDERR_FILENO) &&
                                            (!terminal || strcmp(terminal, "dumb") != 0)};
    graft_train_result result = {0};
    graft_train_params *params = graft_job_params(job);
    params->progress = given->quiet ? NULL : progress_show;
    params->progress_user = &display;
    params->result = &result;

    graft_error error;
    const char *output = graft_job_get(job, "output");
    bool safe = !output ||
                graft_file_check_output(
                    output, (const char *[]){given->operands[0], given->device.config}, 2, &error);
    graft_device *device = safe ? open_and_load(given, job, &error) : NULL;
    if (device)
        announce_device(given, device);
    if (device && !output && !given->quiet)
        fputs("the job has no \"output\", so the model will not be saved\n", stderr);
    bool profiles = device && flag_value(given, "profile");
    json_t *profile = profiles ? measure_step(device, graft_job_model(job), graft_job_data(job),
                                              params, 1, true, &error)
                               : NULL;
    bool done = device && (profile || !profiles) && graft_job_run(job, device, &error);
    progress_clear(&display);
    status = done ? print_result(given, device, output, &result, profile) : failure(&error);
    json_decref(profile);
    graft_job_free(job);
    graft_device_free(device);
    return status;
}

const command train_command = {
    .name = "train",
    .operands = "[JOB.ini]",
    .summary = "Train a model; every key of the job file is also a flag",
    .most_operands = 1,
    .flags = {{"profile", NULL,
               "also show each stage's time, bytes and FLOPs beside the device's limit"}},
    .takes_job_keys = true,
    .run = train};
