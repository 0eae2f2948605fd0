/* ONNX's own test cases, from Debian's libonnx-testdata. Each either matches or is refused for the
 * reason that refused.txt gives.
 *
 * The GPU plugins compile slowly on software devices, so they take every EVERYth case, unless
 * GRAFT_TEST_ALL is set. */
#include "support.h"

#include <graft/onnx.h>

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_PORTS = 16, EVERY = 5 };

typedef struct trial {
    graft_device *device;
    bool on_host; /* every input is given as values, so that whatever can be is folded */
    const char *folder;
    graft_graph *graph;
    graft_onnx *onnx;
    graft_program *program;
    graft_tensor inputs[MOST_PORTS], expected[MOST_PORTS];
    graft_array *arrays[2 * MOST_PORTS];
} trial;

static bool read_port(const trial *run, const char *side, size_t index,
                      const graft_onnx_port *ports, graft_tensor *tensor)
{
    const char *path = FORMAT("%s/test_data_set_0/%s_%zu.pb", run->folder, side, index);
    return graft_onnx_tensor_load(path, tensor, &last_error) &&
           (tensor->type == ports[index].type ||
            FAIL(&last_error, GRAFT_INVALID, "the case's data is not of the type it declares"));
}

static graft_array *array_like(const trial *run, graft_tensor tensor)
{
    graft_array *array = graft_array_create(
        run->device, &(graft_array_params){tensor.shape, tensor.type, .values = tensor.values},
        &last_error);
    assert_done(array);
    return array;
}

/* False if the case is refused. */
static bool compute(trial *run)
{
    run->onnx = graft_onnx_load(FORMAT("%s/model.onnx", run->folder), &last_error);
    const graft_onnx_info *info = graft_onnx_describe(run->onnx);
    if (!info)
        return false;
    graft_onnx_input inputs[MOST_PORTS] = {0};
    graft_node *outputs[MOST_PORTS];
    assert_true(info->input_count <= MOST_PORTS && info->output_count <= MOST_PORTS);
    for (size_t i = 0; i < info->input_count; i++) {
        if (!read_port(run, "input", i, info->inputs, &run->inputs[i]))
            return false;
        inputs[i].values = &run->inputs[i];
        if (!run->on_host && !info->inputs[i].on_host)
            inputs[i].node =
                graft_input(run->graph, run->arrays[i] = array_like(run, run->inputs[i]));
    }
    for (size_t i = 0; i < info->output_count; i++)
        if (!read_port(run, "output", i, info->outputs, &run->expected[i]))
            return false;
    graft_onnx_apply(run->onnx, run->device, run->graph, inputs, outputs);
    for (size_t i = 0; i < info->output_count && outputs[i]; i++) {
        graft_tensor made = {graft_node_shape(outputs[i]), graft_node_type(outputs[i])};
        graft_assign(run->arrays[MOST_PORTS + i] = array_like(run, made), outputs[i]);
    }
    run->program = graft_program_create(run->device, run->graph, NULL, &last_error);
    return run->program && graft_program_run(run->program, 1, &last_error);
}

/* The tolerances are those of ONNX's own runner. */
static const char *difference(const graft_tensor *expected, graft_array *array)
{
    const graft_shape shape = graft_array_shape(array);
    if (graft_array_type(array) != expected->type || shape.rank != expected->shape.rank ||
        memcmp(shape.sizes, expected->shape.sizes, (size_t)shape.rank * sizeof(int64_t)) != 0)
        return "the type or the shape differs";
    require(expected->values, "there are no expected values");
    const int64_t count = graft_shape_count(&shape);
    uint32_t *words = malloc((size_t)count * sizeof *words + 1);
    assert_done(graft_array_read(array, words, (size_t)count * sizeof *words, &last_error));
    const uint32_t *wanted = expected->values;
    const char *fault = NULL;
    for (int64_t i = 0; i < count && !fault; i++) {
        double a = (double)bits_float(words[i]);
        double b = (double)bits_float(wanted[i]);
        bool near = (isnan(a) && isnan(b)) || (isfinite(b) && fabs(a - b) <= 1e-7 + 1e-3 * fabs(b));
        if (words[i] != wanted[i] && !(expected->type == GRAFT_FLOAT32 && near))
            fault = FORMAT("element %lld is %.9g (%d), not %.9g (%d)", (long long)i, a,
                           (int)words[i], b, (int)wanted[i]);
    }
    free(words);
    return fault;
}

/* NULL if the case matches. */
static const char *outcome(trial run, bool *refused)
{
    run.graph = graft_graph_create(NULL);
    *refused = !compute(&run);
    const char *fault = *refused ? FORMAT("%s", last_error.message) : NULL;
    for (size_t i = 0; !fault && i < graft_onnx_describe(run.onnx)->output_count; i++)
        fault = difference(&run.expected[i], run.arrays[MOST_PORTS + i]);
    for (int i = 0; i < MOST_PORTS; i++) {
        free((void *)run.inputs[i].values);
        free((void *)run.expected[i].values);
        graft_array_free(run.arrays[i]);
        graft_array_free(run.arrays[MOST_PORTS + i]);
    }
    graft_program_free(run.program);
    graft_graph_free(run.graph);
    graft_onnx_free(run.onnx);
    return fault;
}

/* The rest of the case's line in the list, or NULL. */
static const char *listed_reason(const char *list, const char *name)
{
    const char *line = strstr(list, FORMAT("\n%s ", name));
    if (!line)
        return NULL;
    line += strlen(name) + 1;
    line += strspn(line, " ");
    return FORMAT("%.*s", (int)strcspn(line, "\n"), line);
}

/* Returns how many matched. */
static size_t run_suite(trial run, const char *suite, size_t every)
{
    const char *list = read_bytes(SOURCE_FOLDER "/refused.txt", &(size_t){0});
    glob_t found;
    require(!glob(FORMAT(CASES_FOLDER "/%s/test_*", suite), 0, NULL, &found),
            "libonnx-testdata is not installed");
    size_t matched = 0;
    size_t surprises = 0;
    for (size_t i = 0; i < found.gl_pathc; i += every) {
        run.folder = found.gl_pathv[i];
        const char *name = strrchr(run.folder, '/') + strlen("/test_");
        const char *reason = listed_reason(list, name);
        bool refused;
        const char *fault = outcome(run, &refused);
        matched += !fault;
        if (reason ? fault && refused && strstr(fault, reason) : !fault)
            continue;
        printf("# %s %s: %s\n",
               refused ? "refused"
               : fault ? "WRONG"
                       : "listed",
               name, fault ? fault : "it matches");
        surprises++;
    }
    printf("# %s: %zu of %zu match\n", suite, matched, (found.gl_pathc + every - 1) / every);
    globfree(&found);
    return surprises ? 0 : matched;
}

static void run_suites(const char *device, bool on_host, size_t every)
{
    const trial run = {open_device(device, NULL), on_host};
    const size_t converted = run_suite(run, "pytorch-converted", every);
    const size_t nodes = run_suite(run, "node", every);
    const size_t operators = run_suite(run, "pytorch-operator", every);
    const size_t simple = run_suite(run, "simple", every);
    graft_device_free(run.device);
    assert_true(converted >= 82 / every && nodes >= 350 / every && operators && simple);
}

#ifdef ON_GPUS
static void cases_match_on_vulkan(void **state)
{
    run_suites("vulkan", false, getenv("GRAFT_TEST_ALL") ? 1 : EVERY);
}

static void cases_match_on_opencl(void **state)
{
    run_suites("opencl", false, getenv("GRAFT_TEST_ALL") ? 1 : EVERY);
}

RUN_TESTS(TEST(cases_match_on_vulkan), TEST(cases_match_on_opencl))
#else
static void cases_match_on_the_cpu(void **state)
{
    run_suites("cpu", false, 1);
}

static void cases_match_when_folded_on_the_host(void **state)
{
    run_suites("cpu", true, 1);
}

RUN_TESTS(TEST(cases_match_on_the_cpu), TEST(cases_match_when_folded_on_the_host))
#endif
