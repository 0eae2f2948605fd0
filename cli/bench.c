/* graft bench */
#include "cli/bench.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NAME_WIDTH = 34, COLUMN_WIDTH = 14 };

static const benchmark *const benchmarks[] = {
    &train_benchmark, &layers_benchmark, &random_benchmark, &oja_benchmark, &streams_benchmark};

typedef struct device_names {
    char items[MOST_COLUMNS][128];
    size_t count;
} device_names;

static void note_devices(void *user, const graft_plugin_report *plugin)
{
    device_names *names = user;
    if (plugin->failure)
        fprintf(stderr, "graft: warning: %s did not load: %s\n", plugin->name, plugin->failure);
    for (size_t i = 0; i < plugin->device_count && names->count < MOST_COLUMNS; i++)
        if (plugin->devices[i].kind != GRAFT_DEVICE_SOFTWARE)
            snprintf(names->items[names->count++], sizeof names->items[0], "%s:%zu", plugin->name,
                     i);
}

static bool add_column(bench *run, const graft_device_params *params, int threads,
                       graft_error *error)
{
    if (run->count == MOST_COLUMNS)
        return true;
    run->columns[run->count] = (column){graft_device_open(params, error), threads};
    if (!run->columns[run->count].device)
        return false;
    announce_device(run->given, run->columns[run->count++].device);
    return true;
}

/* A plugin's options come only from a config file. */
static bool add_limited_cpu(bench *run, int threads, graft_error *error)
{
    const char *folder = getenv("TMPDIR");
    char path[512];
    snprintf(path, sizeof path, "%s/graft-XXXXXX", folder && *folder ? folder : "/tmp");
    const int file = mkstemp(path);
    bool done = file >= 0 && dprintf(file, "[cpu]\nthreads = %d\n", threads) > 0;
    if (!done) {
        error->status = GRAFT_IO;
        snprintf(error->message, sizeof error->message, "%s: cannot write: %s", path,
                 strerror(errno));
    }
    graft_device_params params = run->given->device;
    params.config = path;
    params.device = "cpu";
    done = done && add_column(run, &params, threads, error);
    if (file >= 0) {
        close(file);
        unlink(path);
    }
    return done;
}

/* The device that was named, or else every real one. */
static bool open_devices(bench *run, graft_error *error)
{
    graft_device_params params = run->given->device;
    const char *variable = getenv("GRAFT_DEVICE");
    device_names names = {0};
    if (!params.device && (!variable || !*variable) &&
        !graft_plugins_list(&params, NULL, note_devices, &names, error))
        return false;
    for (size_t i = 0; i < names.count || !i; i++) {
        params.device = names.count ? names.items[i] : params.device;
        if (!add_column(run, &params, 0, error))
            return false;
        const bool cpu = !strcmp(graft_device_id(run->columns[run->count - 1].device), "cpu:0");
        for (int threads = 2; cpu && run->chosen->by_threads && threads; threads--)
            if (!add_limited_cpu(run, threads, error))
                return false;
    }
    return true;
}

static const char *text_of(const json_t *row, const char *key)
{
    return json_string_value(json_object_get(row, key));
}

static void print_header(const bench *run)
{
    printf("%-*s", NAME_WIDTH, run->chosen->unit);
    for (const column *next = run->columns; next < run->columns + run->count; next++) {
        char name[160];
        snprintf(name, sizeof name, "cpu, %d thread%s", next->threads,
                 next->threads > 1 ? "s" : "");
        printf("  %*s", COLUMN_WIDTH, next->threads ? name : graft_device_id(next->device));
    }
    putchar('\n');
}

/* From `first` on, each column has given the same rows in turn. */
static void print_lines(const bench *run, size_t first)
{
    const size_t lines = (json_array_size(run->rows) - first) / run->count;
    for (size_t line = first; line < first + lines; line++) {
        printf("%-*s", NAME_WIDTH, text_of(json_array_get(run->rows, line), "workload"));
        for (size_t i = 0; i < run->count; i++) {
            const json_t *row = json_array_get(run->rows, line + i * lines);
            printf("  %*.1f", COLUMN_WIDTH, json_real_value(json_object_get(row, "us")));
        }
        putchar('\n');
    }
    fflush(stdout);
}

static void print_profiles(const bench *run)
{
    for (size_t i = 0; i < json_array_size(run->rows); i++) {
        const json_t *row = json_array_get(run->rows, i);
        if (!json_object_get(row, "stages"))
            continue;
        printf("\n%s on %s\n", text_of(row, "workload"), text_of(row, "device"));
        print_profile(row);
    }
}

/* Bit i stands for workload i; 0 means that a name is unknown. */
static unsigned choose_workloads(const benchmark *chosen, const char *list)
{
    unsigned wanted = list ? 0 : ~0u;
    while (list && *list) {
        size_t length = strcspn(list, ", ");
        size_t i = 0;
        const char *name;
        while ((name = chosen->workload(i)) && (strncmp(name, list, length) != 0 || name[length]))
            i++;
        if (!name)
            return 0;
        wanted |= 1u << i;
        list += length + strspn(list + length, ", ");
    }
    return wanted;
}

static int unknown_workload(const bench *run)
{
    char names[512] = "";
    for (size_t i = 0; run->chosen->workload(i); i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? ", " : "",
                 run->chosen->workload(i));
    return usage_error(run->given, "--workload takes some of %s, and no job", names);
}

static bool has_job(const invocation *given)
{
    for (size_t i = 0; graft_job_key_at(i); i++)
        if (flag_value(given, graft_job_key_at(i)->name))
            return true;
    return given->operands[1];
}

static bool measure_everywhere(bench *run, graft_job *job, size_t index, graft_error *error)
{
    const size_t first = json_array_size(run->rows);
    for (run->current = run->columns; run->current < run->columns + run->count; run->current++)
        if (!(job ? bench_job(run, job, error) : run->chosen->measure(run, index, error)))
            return false;
    if (!run->given->json)
        print_lines(run, first);
    return true;
}

static int run_all(bench *run, graft_job *job, unsigned wanted)
{
    graft_error error;
    bool done = (!job || graft_job_load(job, &error)) && open_devices(run, &error);
    if (done && !run->given->json)
        print_header(run);
    for (size_t i = 0; done && (job ? !i : run->chosen->workload(i) != NULL); i++)
        done = !(wanted >> i & 1) || measure_everywhere(run, job, i, &error);
    if (!done)
        return failure(&error);
    if (run->given->json)
        return print_json(json_incref(run->rows));
    print_profiles(run);
    return 0;
}

static int run_bench(const invocation *given)
{
    bench run = {.given = given};
    for (size_t i = 0; i < LENGTH(benchmarks); i++)
        if (!strcmp(given->operands[0] ? given->operands[0] : "train", benchmarks[i]->name))
            run.chosen = benchmarks[i];
    if (!run.chosen)
        return usage_error(given,
                           "unknown benchmark \"%s\"; choose train, layers, random, oja or streams",
                           given->operands[0]);
    if (has_job(given) && run.chosen != &train_benchmark)
        return usage_error(given, "only the train benchmark takes a job or its keys");
    const unsigned wanted = choose_workloads(run.chosen, flag_value(given, "workload"));
    if (!wanted || (flag_value(given, "workload") && has_job(given)))
        return unknown_workload(&run);
    run.seconds = run.chosen->seconds;
    if (!flag_seconds(given, "seconds", &run.seconds))
        return EXIT_USAGE;
    int status = 0;
    graft_job *job = has_job(given) ? job_from(given, given->operands[1], &status) : NULL;
    run.rows = json_array();
    if (!status)
        status = run_all(&run, job, wanted);
    json_decref(run.rows);
    graft_job_free(job);
    for (size_t i = 0; i < run.count; i++)
        graft_device_free(run.columns[i].device);
    return status;
}

const command bench_command = {
    "bench",
    "[train [JOB.ini] | layers | random | oja | streams]",
    "Time training steps, single layers or the small programs on each device",
    0,
    2,
    {{"workload", "LIST", "some of the benchmark's workloads, such as mlp,cnn (all)"},
     {"seconds", "S", "how long to measure each (1 for train, else 0.3)"},
     {"profile", NULL, "also time each stage of a training step, a layer or the filter"}},
    true,
    run_bench};
