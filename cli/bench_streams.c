/* graft bench streams: the two example programs. */
#include "cli/bench.h"
#include "examples/programs/counter.h"
#include "examples/programs/filter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TEXT_BYTES = 100000000, PASSAGE_BYTES = 1000000, KEPT_RUNS = 5, STAGES = 5 };

typedef struct counting {
    bench *run;
    int file, depth;
    counter text;
    text_counts expected;
    double stages[STAGES][KEPT_RUNS]; /* of the latest runs */
    int64_t runs;
} counting;

/* A file in memory, so that reading it costs what reading a cached file does. */
static bool make_text(counting *work, graft_error *error)
{
    static const char letters[] = "etaoinshrdlucmfwyp.,    \t\n";
    char *passage = bench_allocate(PASSAGE_BYTES, 1, error);
    unsigned short state[3] = {1, 2, 3};
    for (int i = 1; passage && i <= PASSAGE_BYTES; i++) {
        const char next = letters[(size_t)nrand48(state) % (sizeof letters - 1)];
        passage[i - 1] = (char)(i < PASSAGE_BYTES ? next : '\n');
        const bool starts = passage[i - 1] > ' ' && (i == 1 || passage[i - 2] <= ' ');
        work->expected.lines += passage[i - 1] == '\n' ? TEXT_BYTES / PASSAGE_BYTES : 0;
        work->expected.words += starts ? TEXT_BYTES / PASSAGE_BYTES : 0;
    }
    work->file = passage ? memfd_create("text", MFD_CLOEXEC) : -1;
    while (work->file >= 0 && work->expected.bytes < TEXT_BYTES &&
           write(work->file, passage, PASSAGE_BYTES) == PASSAGE_BYTES)
        work->expected.bytes += PASSAGE_BYTES;
    free(passage);
    *error = (graft_error){GRAFT_OUT_OF_MEMORY, "there is no room for 100 MB of text"};
    return work->expected.bytes == TEXT_BYTES;
}

static bool count_words(void *user, int64_t count, graft_error *error)
{
    counting *work = user;
    for (; count; count--, work->runs++) {
        text_counts found;
        graft_stream_times times;
        lseek(work->file, 0, SEEK_SET);
        if (!counter_run(&work->text, work->file, work->depth, &found, &times, error))
            return false;
        if (memcmp(&found, &work->expected, sizeof found) != 0)
            return bench_wrong(work->run, "wordcount", (double)found.words,
                               (double)work->expected.words, error);
        const double stages[] = {times.fill, times.upload, times.compute, times.download,
                                 times.drain};
        for (int stage = 0; stage < STAGES; stage++)
            work->stages[stage][work->runs % KEPT_RUNS] = stages[stage];
    }
    return true;
}

static bool time_count(counting *work, const char *name, int64_t chunk_bytes, int depth,
                       graft_error *error)
{
    work->depth = depth;
    const bool done = counter_create(&work->text, work->run->current->device, chunk_bytes, error) &&
                      bench_time(work->run, name, count_words, work, error);
    counter_free(&work->text);
    return done;
}

static bool measure_count(bench *run, graft_error *error)
{
    static const char *const stages[] = {"wordcount stage: fill", "wordcount stage: upload",
                                         "wordcount stage: compute", "wordcount stage: download",
                                         "wordcount stage: drain"};
    counting work = {run};
    bool done = make_text(&work, error) && time_count(&work, "wordcount unpipelined", 0, 1, error);
    for (int stage = 0; done && stage < STAGES; stage++)
        done = bench_record(run, stages[stage], bench_median(work.stages[stage], KEPT_RUNS));
    done = done && time_count(&work, "wordcount pipelined", 0, 3, error) &&
           time_count(&work, "wordcount in one pass", TEXT_BYTES, 1, error);
    if (work.file >= 0)
        close(work.file);
    return done;
}

typedef struct filtering {
    filter edges;
    int64_t side;
    uint8_t *picture, *result;
} filtering;

static double wave(const filtering *work, int64_t place, int cycles)
{
    return cos(2 * M_PI * cycles * (double)place / (double)work->side);
}

/* The picture is slow waves, and a chequerboard of this strength, which alone passes the filter. */
static double strength(const filtering *work, int64_t x)
{
    return 60 + 30 * wave(work, x, 2);
}

static void draw(const filtering *work)
{
    for (int64_t y = 0; y < work->side; y++) {
        const double shade = 128 + 15 * wave(work, y, 5);
        for (int64_t x = 0; x < work->side; x++)
            work->picture[y * work->side + x] = (uint8_t)lround(
                shade + 15 * wave(work, x + y, 9) + strength(work, x) * ((x ^ y) & 1 ? 1 : -1));
    }
}

/* Rounding to bytes moves a value, and the peak too, by under a level, which the gain triples. */
static bool check_filter(const bench *run, const filtering *work, graft_error *error)
{
    for (int64_t x = 0; x < work->side; x++) {
        const double expected = UINT8_MAX * strength(work, x) / strength(work, 0);
        for (int64_t i = x; i < work->side * work->side; i += work->side)
            if (fabs(work->result[i] - expected) > 6)
                return bench_wrong(run, "highpass", work->result[i], expected, error);
    }
    return true;
}

static bool filter_with_copies(void *user, int64_t count, graft_error *error)
{
    const filtering *work = user;
    for (; count; count--)
        if (!filter_run(&work->edges, work->picture, work->result, error))
            return false;
    return true;
}

static bool measure_filter(bench *run, const char *name, int64_t side, graft_error *error)
{
    filtering work = {.side = side, .picture = bench_allocate(2 * side * side, 1, error)};
    if (!work.picture)
        return false;
    work.result = work.picture + side * side;
    draw(&work);
    char resident[64];
    snprintf(resident, sizeof resident, "%s without copies", name);
    const bool done =
        filter_create(&work.edges, run->current->device, side, side, (double)side / 8, error) &&
        bench_time(run, name, filter_with_copies, &work, error) &&
        check_filter(run, &work, error) && bench_program(run, resident, work.edges.program, error);
    filter_free(&work.edges);
    free(work.picture);
    return done;
}

static const struct {
    const char *name;
    int64_t side;
} workloads[] = {{"wordcount"}, {"highpass-512", 512}, {"highpass-4096", 4096}};

static bool measure(bench *run, size_t index, graft_error *error)
{
    return workloads[index].side
               ? measure_filter(run, workloads[index].name, workloads[index].side, error)
               : measure_count(run, error);
}

static const char *name_at(size_t index)
{
    return index < LENGTH(workloads) ? workloads[index].name : NULL;
}

const benchmark streams_benchmark = {
    "streams", "us for 100 MB or a picture", 0.3, name_at, measure, .by_threads = true};
