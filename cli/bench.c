/* graft bench */
#include "cli/cli.h"
#include "cli/workloads.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 16, COLUMN = 14 };

typedef struct bench {
    const invocation *given;
    double seconds;
    char names[MOST_DEVICES][128];
    graft_device *devices[MOST_DEVICES];
    size_t count;
    json_t *rows;
} bench;

static void note_devices(void *user, const graft_plugin_report *plugin)
{
    bench *run = user;
    if (plugin->failure)
        fprintf(stderr, "graft: warning: %s did not load: %s\n", plugin->name, plugin->failure);
    for (size_t i = 0; i < plugin->device_count && run->count < MOST_DEVICES; i++)
        if (plugin->devices[i].kind != GRAFT_DEVICE_SOFTWARE)
            snprintf(run->names[run->count++], sizeof run->names[0], "%s:%zu", plugin->name, i);
}

/* The device that was named, or else every real one. */
static bool open_devices(bench *run, graft_error *error)
{
    graft_device_params params = run->given->device;
    const char *variable = getenv("GRAFT_DEVICE");
    if (!params.device && (!variable || !*variable) &&
        !graft_plugins_list(&params, NULL, note_devices, run, error))
        return false;
    run->count += !run->count;
    for (size_t i = 0; i < run->count; i++) {
        params.device = *run->names[i] ? run->names[i] : params.device;
        run->devices[i] = graft_device_open(&params, error);
        if (!run->devices[i])
            return false;
        announce_device(run->given, run->devices[i]);
    }
    return true;
}

static bool measure(bench *run, const char *name, const graft_model *model, const graft_data *data,
                    const graft_train_params *params, graft_error *error)
{
    for (size_t i = 0; i < run->count; i++) {
        json_t *step = measure_step(run->devices[i], model, data, params, run->seconds,
                                    flag_value(run->given, "profile"), error);
        if (!step)
            return false;
        json_t *row = json_pack("{s:o, s:o}", "workload", json_text(name), "device",
                                json_text(graft_device_id(run->devices[i])));
        json_object_update_new(row, step);
        json_array_append_new(run->rows, row);
    }
    return true;
}

static bool measure_workload(bench *run, const workload *chosen, graft_error *error)
{
    graft_model *model = graft_model_parse(chosen->layers, error);
    graft_data *data = model ? workload_data(chosen, error) : NULL;
    graft_train_params params = {.loss = chosen->loss,
                                 .optimizer = chosen->optimizer,
                                 .lr = chosen->lr,
                                 .batch = chosen->batch.sizes[0]};
    size_t first = json_array_size(run->rows);
    bool done = data && measure(run, chosen->name, model, data, &params, error);
    /* With these, a script can give another framework the same work. */
    for (size_t i = first; i < json_array_size(run->rows); i++)
        json_object_update_new(json_array_get(run->rows, i),
                               json_pack("{s:o, s:s, s:s, s:s, s:f}", "shape",
                                         json_shape(chosen->batch), "layers", chosen->layers,
                                         "loss", chosen->loss, "optimizer", chosen->optimizer, "lr",
                                         chosen->lr));
    graft_data_free(data);
    graft_model_free(model);
    return done;
}

static const char *text_of(const json_t *row, const char *key)
{
    return json_string_value(json_object_get(row, key));
}

static void print_table(const bench *run)
{
    printf("%-*s", COLUMN, "us a step");
    for (size_t i = 0; i < run->count; i++)
        printf("%*s", COLUMN, graft_device_id(run->devices[i]));
    for (size_t i = 0; i < json_array_size(run->rows); i++) {
        const json_t *row = json_array_get(run->rows, i);
        if (i % run->count == 0)
            printf("\n%-*s", COLUMN, text_of(row, "workload"));
        printf("%*.1f", COLUMN, json_real_value(json_object_get(row, "us")));
    }
    putchar('\n');
    for (size_t i = 0; i < json_array_size(run->rows); i++) {
        const json_t *row = json_array_get(run->rows, i);
        if (!json_object_get(row, "stages"))
            continue;
        printf("\n%s on %s\n", text_of(row, "workload"), text_of(row, "device"));
        print_profile(row);
    }
}

/* Bit i stands for workload i; 0 means that a name is unknown. */
static unsigned choose_workloads(const char *list)
{
    unsigned chosen = list ? 0 : ~0u;
    while (list && *list) {
        size_t length = strcspn(list, ",");
        size_t i = 0;
        while (workload_at(i) &&
               (strncmp(workload_at(i)->name, list, length) != 0 || workload_at(i)->name[length]))
            i++;
        if (!workload_at(i))
            return 0;
        chosen |= 1u << i;
        list += length + strspn(list + length, ", ");
    }
    return chosen;
}

static bool has_job(const invocation *given)
{
    for (size_t i = 0; graft_job_key_at(i); i++)
        if (flag_value(given, graft_job_key_at(i)->name))
            return true;
    return given->operands[1];
}

static int run_all(bench *run, graft_job *job, unsigned chosen)
{
    graft_error error;
    bool done = (!job || graft_job_load(job, &error)) && open_devices(run, &error);
    if (job)
        done = done && measure(run, "job", graft_job_model(job), graft_job_data(job),
                               graft_job_params(job), &error);
    for (size_t i = 0; done && !job && workload_at(i); i++)
        done = !(chosen >> i & 1) || measure_workload(run, workload_at(i), &error);
    if (!done)
        return failure(&error);
    if (run->given->json)
        return print_json(json_incref(run->rows));
    print_table(run);
    return 0;
}

static int run_bench(const invocation *given)
{
    if (given->operands[0] && strcmp(given->operands[0], "train") != 0)
        return usage_error(given, "unknown benchmark \"%s\"; choose train", given->operands[0]);
    unsigned chosen = choose_workloads(flag_value(given, "workload"));
    if (!chosen || (flag_value(given, "workload") && has_job(given)))
        return usage_error(given, "--workload takes online, mlp, cnn, wide or resnet9, and no job");
    bench run = {.given = given, .seconds = 1};
    if (!flag_seconds(given, "seconds", &run.seconds))
        return EXIT_USAGE;
    int status = 0;
    graft_job *job = has_job(given) ? job_from(given, given->operands[1], &status) : NULL;
    run.rows = json_array();
    if (!status)
        status = run_all(&run, job, chosen);
    json_decref(run.rows);
    graft_job_free(job);
    for (size_t i = 0; i < run.count; i++)
        graft_device_free(run.devices[i]);
    return status;
}

const command bench_command = {
    "bench",
    "[train [JOB.ini]]",
    "Time a training step of the standard workloads, or of a job, on each device",
    0,
    2,
    {{"workload", "LIST", "some of online, mlp, cnn, wide and resnet9 (all)"},
     {"seconds", "S", "how long to measure each (1)"},
     {"profile", NULL, "also time each stage of the step"}},
    true,
    run_bench};
