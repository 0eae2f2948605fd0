/* graft random */
#include "cli/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_VALUES = 1 << 20, CHUNK_STEPS = 1 << 16, PHILOX_BLOCK = 4, MOST_STREAMS = 1 << 28 };
typedef enum format { TEXT, RAW, NPY } format;

typedef struct request {
    graft_random_params params;
    graft_distribution distribution;
    int64_t count, chunk;
    format format;
    const char *output;
    uint32_t *values; /* all of them; NULL when each chunk goes straight to stdout */
} request;

static double value_at(const request *wanted, const void *values, int64_t index)
{
    return wanted->distribution.kind == GRAFT_BITS ? ((const uint32_t *)values)[index]
                                                   : (double)((const float *)values)[index];
}

/* Nine digits tell every float32 apart. */
static void write_values(FILE *out, const request *wanted, const void *values, int64_t count)
{
    if (wanted->format == RAW)
        fwrite(values, sizeof(uint32_t), (size_t)count, out);
    for (int64_t i = 0; wanted->format == TEXT && i < count; i++) {
        if (wanted->distribution.kind == GRAFT_BITS)
            fprintf(out, "%" PRIu32 "\n", ((const uint32_t *)values)[i]);
        else
            fprintf(out, "%.9g\n", value_at(wanted, values, i));
    }
}

static bool size_chunk(void *user, graft_chunk *chunk, graft_error *error)
{
    const request *wanted = user;
    const int64_t left = wanted->count - chunk->index * wanted->chunk;
    chunk->size = left < 0 ? 0 : left < wanted->chunk ? left : wanted->chunk;
    return true;
}

static bool take_chunk(void *user, graft_chunk *chunk, graft_error *error)
{
    const request *wanted = user;
    if (wanted->values)
        memcpy(wanted->values + chunk->index * wanted->chunk, chunk->outputs[0],
               (size_t)chunk->size * sizeof *wanted->values);
    else
        write_values(stdout, wanted, chunk->outputs[0], chunk->size);
    if (!ferror(stdout))
        return true;
    error->status = GRAFT_IO;
    snprintf(error->message, sizeof error->message, "cannot write the numbers: %s",
             strerror(errno));
    clearerr(stdout);
    return false;
}

/* A chunk takes whole blocks from every stream, so the chunks join up as one draw. */
static int64_t chunk_steps(int64_t count, int64_t streams)
{
    const int64_t needed = (count + streams - 1) / streams;
    int64_t steps = PHILOX_BLOCK;
    while (steps < CHUNK_STEPS && 2 * steps * streams <= CHUNK_VALUES)
        steps *= 2;
    return needed < steps ? needed : steps;
}

static graft_type type_of(const request *wanted)
{
    return wanted->distribution.kind == GRAFT_BITS ? GRAFT_UINT32 : GRAFT_FLOAT32;
}

static bool generate(request *wanted, graft_device *device, graft_random *random,
                     graft_error *error)
{
    const int64_t streams = graft_random_streams(random);
    const graft_array_params chunk = {GRAFT_SHAPE(chunk_steps(wanted->count, streams), streams),
                                      type_of(wanted)};
    wanted->chunk = graft_shape_count(&chunk.shape);
    graft_array *array = graft_array_create(device, &chunk, error);
    graft_graph *graph = array ? graft_graph_create(error) : NULL;
    graft_assign(array, graft_random_draw(random, graph, wanted->distribution, chunk.shape));
    graft_program *program = graph ? graft_program_create(device, graph, NULL, error) : NULL;
    const graft_stream_params stream = {.programs = {program},
                                        .outputs = {array},
                                        .depth = wanted->count > wanted->chunk ? 0 : 1,
                                        .fill = size_chunk,
                                        .drain = take_chunk,
                                        .user = wanted};
    const bool done = program && graft_stream_run(&stream, error);
    graft_program_free(program);
    graft_graph_free(graph);
    graft_array_free(array);
    return done;
}

static void print_all(FILE *out, const void *user)
{
    const request *wanted = user;
    write_values(out, wanted, wanted->values, wanted->count);
}

static int save(const request *wanted)
{
    if (wanted->format == TEXT)
        return save_text(wanted->output, print_all, wanted);
    graft_error error;
    const graft_tensor all = {GRAFT_SHAPE(wanted->count), type_of(wanted), wanted->values};
    const bool done = wanted->format == NPY
                          ? graft_tensor_save(&all, wanted->output, &error)
                          : graft_file_save(wanted->output, wanted->values,
                                            (size_t)wanted->count * sizeof *wanted->values, &error);
    return done ? 0 : failure(&error);
}

static int print_summary(const request *wanted, const graft_device *device, int64_t streams)
{
    json_t *values = wanted->output ? NULL : json_array();
    for (int64_t i = 0; values && i < wanted->count; i++)
        if (json_array_append_new(values, wanted->distribution.kind == GRAFT_BITS
                                              ? json_integer(wanted->values[i])
                                              : json_real(value_at(wanted, wanted->values, i)))) {
            json_decref(values);
            return out_of_memory();
        }
    return print_json(
        json_pack("{s:o, s:I, s:I, s:o*, s:o*}", "device", json_text(graft_device_id(device)),
                  "count", (json_int_t)wanted->count, "streams", (json_int_t)streams, "output",
                  wanted->output ? json_text(wanted->output) : NULL, "values", values));
}

static format format_of(const char *path)
{
    return !path                                                ? TEXT
           : ends_with(path, ".npy")                            ? NPY
           : ends_with(path, ".bin") || ends_with(path, ".raw") ? RAW
                                                                : TEXT;
}

static bool read_flags(const invocation *given, request *wanted)
{
    *wanted = (request){.params.state_file = flag_value(given, "state"),
                        .distribution.chance = 0.5,
                        .output = flag_value(given, "output")};
    int generator = wanted->params.state_file ? GRAFT_XORSHIFT128 : GRAFT_PHILOX;
    int kind = GRAFT_UNIFORM;
    int chosen = (int)format_of(wanted->output);
    if (!flag_required(given, "count") ||
        !flag_count(given, "count", (int64_t)1 << 52, &wanted->count) ||
        !flag_count(given, "streams", MOST_STREAMS, &wanted->params.streams) ||
        !flag_seed(given, &wanted->params.seed) || !flag_choice(given, "generator", &generator) ||
        !flag_choice(given, "distribution", &kind) || !flag_choice(given, "format", &chosen) ||
        !flag_number(given, "p", 0, 1, &wanted->distribution.chance))
        return false;
    wanted->params.generator = (graft_generator)generator;
    wanted->distribution.kind = (graft_distribution_kind)kind;
    wanted->format = (format)chosen;
    if (wanted->params.state_file && (generator != GRAFT_XORSHIFT128 || flag_value(given, "seed")))
        return !usage_error(given, "--state is for xorshift128, in place of --seed");
    if (flag_value(given, "p") && kind != GRAFT_BERNOULLI)
        return !usage_error(given, "--p is for --distribution bernoulli");
    return wanted->output || chosen == TEXT || (chosen == RAW && !given->json) ||
           !usage_error(given, "--format %s needs --output here", flag_value(given, "format"));
}

static int run_random(const invocation *given)
{
    request wanted;
    if (!read_flags(given, &wanted))
        return EXIT_USAGE;
    graft_error error;
    const char *sources[] = {wanted.params.state_file, given->device.config};
    if (wanted.output && !graft_file_check_output(wanted.output, sources, LENGTH(sources), &error))
        return failure(&error);
    if ((wanted.output || given->json) &&
        !(wanted.values = calloc((size_t)wanted.count, sizeof *wanted.values)))
        return failure(
            &(graft_error){GRAFT_OUT_OF_MEMORY,
                           "out of host memory; without --output and --json, any count fits"});
    graft_device *device = graft_device_open(&given->device, &error);
    if (device)
        announce_device(given, device);
    graft_random *random = device ? graft_random_create(device, &wanted.params, &error) : NULL;
    int status = random && generate(&wanted, device, random, &error) ? 0 : failure(&error);
    if (!status && wanted.output)
        status = save(&wanted);
    if (!status && given->json)
        status = print_summary(&wanted, device, graft_random_streams(random));
    graft_random_free(random);
    graft_device_free(device);
    free(wanted.values);
    return status;
}

const command random_command = {
    .name = "random",
    .operands = "",
    .summary = "Make random numbers on the device",
    .flags = {{"count", "N", "how many"},
              {"generator", "philox|xorshift128", "(philox, or xorshift128 given --state)"},
              {"distribution", "uniform|bits|normal|bernoulli", "(uniform)"},
              {"p", "CHANCE", "of a Bernoulli value's being 1 (0.5)"},
              {"seed", "N", "(0)"},
              {"streams", "N", "value i is stream i mod N's next (1; for xorshift128, 262144)"},
              {"state", "FILE", "xorshift128's states: columns x, y, z, w, and a row a stream"},
              {"output", "FILE", "(stdout)"},
              {"format", "text|raw|npy", "a line a value, or 4 bytes (.bin, .raw), or .npy"}},
    .run = run_random};
