/* graft bench random */
#include "cli/bench.h"

#include <math.h>
#include <stdlib.h>

enum { COUNT = 1 << 26, CHECK_STRIDE = 61, CPU_STREAMS = 1 << 14 };

typedef struct workload {
    const char *name;
    graft_generator generator;
    graft_distribution_kind kind;
} workload;

static const workload workloads[] = {
    {"philox-uniform", GRAFT_PHILOX, GRAFT_UNIFORM},
    {"philox-normal", GRAFT_PHILOX, GRAFT_NORMAL},
    {"xorshift128-uniform", GRAFT_XORSHIFT128, GRAFT_UNIFORM},
    {"xorshift128-normal", GRAFT_XORSHIFT128, GRAFT_NORMAL},
};

/* The mean and the variance of a million of the values, within some seven standard errors. */
static bool check(const bench *run, const workload *chosen, graft_array *array, graft_error *error)
{
    float *values = bench_allocate(COUNT, sizeof *values, error);
    bool done = values && graft_array_read(array, values, COUNT * sizeof *values, error);
    double moments[2] = {0};
    for (int64_t i = COUNT - 1; done && i >= 0; i -= CHECK_STRIDE) {
        const double value =
            chosen->kind == GRAFT_NORMAL ? (double)values[i] : ((double)values[i] - 0.5) * sqrt(12);
        moments[0] += value * CHECK_STRIDE / COUNT;
        moments[1] += value * value * CHECK_STRIDE / COUNT;
    }
    free(values);
    for (int i = 0; done && i < 2; i++)
        done = fabs(moments[i] - i) < 0.01 || bench_wrong(run, chosen->name, moments[i], i, error);
    return done;
}

static bool measure(bench *run, size_t index, graft_error *error)
{
    const workload *chosen = &workloads[index];
    graft_device *device = run->current->device;
    const bool few = chosen->generator == GRAFT_XORSHIFT128 &&
                     graft_device_describe(device)->kind == GRAFT_DEVICE_CPU;
    const graft_random_params params = {chosen->generator, .streams = few ? CPU_STREAMS : 0};
    const graft_array_params all = {GRAFT_SHAPE(COUNT)};
    graft_random *random = graft_random_create(device, &params, error);
    graft_array *array = random ? graft_array_create(device, &all, error) : NULL;
    graft_graph *graph = array ? graft_graph_create(error) : NULL;
    graft_assign(array,
                 graft_random_draw(random, graph, (graft_distribution){chosen->kind}, all.shape));
    graft_program *program = graph ? graft_program_create(device, graph, NULL, error) : NULL;
    json_t *row = program ? bench_program(run, chosen->name, program, error) : NULL;
    json_object_update_new(row, json_pack("{s:i, s:I}", "count", COUNT, "streams",
                                          (json_int_t)graft_random_streams(random)));
    const bool done = row && check(run, chosen, array, error);
    graft_program_free(program);
    graft_graph_free(graph);
    graft_array_free(array);
    graft_random_free(random);
    return done;
}

static const char *name_at(size_t index)
{
    return index < LENGTH(workloads) ? workloads[index].name : NULL;
}

const benchmark random_benchmark = {"random", "us for 2^26 values", 0.3, name_at, measure};
