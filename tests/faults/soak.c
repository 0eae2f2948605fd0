/* Watches memory over one long training run, and then over many short lives of a device.
 * Usage: soak PLUGIN SECONDS. scripts/soak runs it. */
#include "plugins/failing.h"
#include "support.h"

#include <glob.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LAYERS                                                                                     \
    "conv2d(8, 3) batch_norm relu max_pool(2) flatten dropout(0.1) dense(32) relu dense(3)"

enum { RESIDENT, HEAP, DEVICE, OBJECTS, FILES, THREADS, MEASURES };
enum { PERIODS = 10, FIRST_SETTLED = 2 };

static const struct {
    const char *name;
    int64_t slack; /* the growth that still counts as flat */
} measures[MEASURES] = {{"resident KiB", 4096},
                        {"heap KiB", 512},
                        {"device bytes"},
                        {"objects"},
                        {"files"},
                        {"threads"}};

/* A leak raises the least value of a period, which passing buffers do not. */
typedef struct watch {
    double start, seconds;
    int period;
    int64_t least[PERIODS][MEASURES];
} watch;

static int64_t count_entries(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, GLOB_NOSORT, NULL, &found);
    const int64_t count = (int64_t)found.gl_pathc;
    globfree(&found);
    return count;
}

/* Without the free pages that malloc keeps, which come and go by tens of megabytes. */
static int64_t resident_bytes(void)
{
    malloc_trim(0);
    char line[256];
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(line, sizeof line, file) && !fclose(file));
    return strtoll(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* False once the time is over. */
static bool observe(watch *over, int64_t count)
{
    const struct mallinfo2 heap = mallinfo2();
    const int64_t now[MEASURES] = {resident_bytes() >> 10,
                                   (int64_t)(heap.uordblks + heap.hblkhd) >> 10,
                                   failing.bytes,
                                   failing.objects,
                                   count_entries("/proc/self/fd/*"),
                                   count_entries("/proc/self/task/*")};
    int64_t *least = over->least[over->period];
    const bool first = !least[RESIDENT];
    for (int i = 0; i < MEASURES; i++)
        least[i] = first ? now[i] : min64(least[i], now[i]);
    const double elapsed = clock_seconds() - over->start;
    if (elapsed < over->seconds * (over->period + 1) / PERIODS)
        return true;
    printf("%7.0f %10lld", elapsed, (long long)count);
    for (int i = 0; i < MEASURES; i++)
        printf(" %12lld", (long long)least[i]);
    printf("\n");
    return ++over->period < PERIODS;
}

static watch begin(const char *unit, double seconds)
{
    printf("%7s %10s", "seconds", unit);
    for (int i = 0; i < MEASURES; i++)
        printf(" %12s", measures[i].name);
    printf("\n");
    return (watch){clock_seconds(), seconds};
}

static bool is_flat(const watch *over)
{
    bool flat = true;
    for (int i = 0; i < MEASURES; i++) {
        const int64_t growth = over->least[PERIODS - 1][i] - over->least[FIRST_SETTLED][i];
        if (growth > measures[i].slack)
            flat = printf("%s grew by %lld\n", measures[i].name, (long long)growth) < 0;
    }
    return flat;
}

static graft_device *open_watched(void)
{
    char library[4096];
    snprintf(library, sizeof library, "%s/tests/faults/libfailing.so", build_folder);
    graft_device *device =
        graft_device_open(&(graft_device_params){.library = library}, &last_error);
    assert_done(device);
    return device;
}

static bool on_progress(void *user, const graft_progress *progress)
{
    return observe(user, progress->steps);
}

static bool train_long(double seconds)
{
    graft_data *data = toy_data(100000);
    graft_device *device = open_watched();
    graft_model *model = graft_model_parse(LAYERS, &last_error);
    watch over = begin("steps", seconds);
    const graft_train_params params = {.epochs = 100000,
                                       .batch = 64,
                                       .validation = 0.01,
                                       .checkpoint = "state",
                                       .history = "history.csv",
                                       .progress = on_progress,
                                       .progress_user = &over};
    assert_refused(graft_train(device, model, data, &params, &last_error), "cancelled");
    graft_model_free(model);
    graft_device_free(device);
    graft_data_free(data);
    return is_flat(&over);
}

/* Every other one streams its data, and passes the model through ONNX. */
static void live_once(bool other)
{
    failing.memory = other ? 4096 : 0;
    const char *path = other ? "model.onnx" : "model";
    graft_evaluation evaluation;
    static float outputs[200 * 3];
    graft_device *device = open_watched();
    graft_data *data = graft_data_load(&(graft_data_params){"x.npy", "y.npy"}, &last_error);
    graft_model *model =
        train_model(device, LAYERS, data, (graft_train_params){.epochs = 1, .batch = 32});
    assert_done(graft_model_save(model, path, &last_error));
    graft_model_free(model);
    model = graft_model_load(path, &last_error);
    assert_done(model &&
                graft_predict(device, model, data, &(graft_predictions){outputs}, &last_error) &&
                graft_evaluate(device, model, data, &evaluation, NULL, &last_error));
    graft_model_free(model);
    graft_data_free(data);
    graft_device_free(device);
}

static bool live_often(double seconds)
{
    save_toy_data(200);
    watch over = begin("lives", seconds);
    int64_t lives = 0;
    do
        live_once(lives++ % 2);
    while (observe(&over, lives));
    return is_flat(&over);
}

int main(int count, char **words)
{
    if (count != 3 || enter_sandbox(NULL))
        return 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* Outside a test, cmocka would not say why it stops. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    failing.plugin = FORMAT("%s/backends/libgraft-%s.so", build_folder, words[1]);
    failing.lanes = true;
    const double half = strtod(words[2], NULL) / 2;
    bool flat = train_long(half);
    flat &= live_often(half);
    printf("%s: memory is %s\n", words[1], flat ? "flat" : "GROWING");
    return leave_sandbox(NULL) || !flat;
}
