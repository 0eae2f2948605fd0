/* A step's time, and its stages beside the device's limits. */
#include "cli/cli.h"

#include <math.h>

typedef struct profile {
    graft_ceilings ceilings;
    json_t *stages;
} profile;

static void note_stage(void *user, const graft_stage *stage)
{
    const profile *found = user;
    const graft_ceilings *best = &found->ceilings;
    double limit =
        fmax(best->stage_seconds, fmax(stage->flops / best->flops, stage->bytes / best->bytes));
    json_array_append_new(found->stages,
                          json_pack("{s:o, s:f, s:f, s:f, s:f}", "stage", json_text(stage->label),
                                    "us", stage->seconds * 1e6, "limit_us", limit * 1e6, "flops",
                                    stage->flops, "bytes", stage->bytes));
}

/* Takes over the stages. */
static void add_profile(json_t *step, const profile *found)
{
    const graft_ceilings *best = &found->ceilings;
    json_object_update_new(step, json_pack("{s:{s:f, s:f, s:f}, s:o}", "ceilings", "flops",
                                           best->flops, "bytes", best->bytes, "stage_us",
                                           best->stage_seconds * 1e6, "stages", found->stages));
}

json_t *measure_step(graft_device *device, const graft_model *model, const graft_data *data,
                     const graft_train_params *params, double seconds, bool with_profile,
                     graft_error *error)
{
    profile found = {.stages = with_profile ? json_array() : NULL};
    const graft_bench_params bench = {seconds, with_profile ? note_stage : NULL, &found};
    double step;
    if ((with_profile && !graft_device_measure(device, &found.ceilings, error)) ||
        !graft_train_bench(device, model, data, params, &bench, &step, error)) {
        json_decref(found.stages);
        return NULL;
    }
    json_t *result = json_pack("{s:f}", "us", step * 1e6);
    if (with_profile)
        add_profile(result, &found);
    *error = (graft_error){GRAFT_OUT_OF_MEMORY, "out of host memory"};
    return result;
}

bool profile_program(graft_device *device, graft_program *program, json_t *step, graft_error *error)
{
    profile found = {.stages = json_array()};
    const bool done = graft_device_measure(device, &found.ceilings, error) &&
                      graft_program_run(program, 1, error) &&
                      graft_program_profile(program, note_stage, &found, error);
    add_profile(step, &found);
    return done;
}

static double number_of(const json_t *object, const char *key)
{
    return json_real_value(json_object_get(object, key));
}

void print_profile(const json_t *step)
{
    const json_t *ceilings = json_object_get(step, "ceilings");
    const json_t *stages = json_object_get(step, "stages");
    printf("a step takes %.1f us; the device's limits are %.4g TFLOP/s, %.4g GB/s and %.2f us a "
           "stage\n",
           number_of(step, "us"), number_of(ceilings, "flops") / 1e12,
           number_of(ceilings, "bytes") / 1e9, number_of(ceilings, "stage_us"));
    printf("%9s %9s %9s %8s  %s\n", "us", "limit", "MFLOP", "MB",
           "stage (a | b: side by side; a > b: row by row)");
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const json_t *stage = json_array_get(stages, i);
        printf("%9.1f %9.1f %9.1f %8.2f  %s\n", number_of(stage, "us"),
               number_of(stage, "limit_us"), number_of(stage, "flops") / 1e6,
               number_of(stage, "bytes") / 1e6, json_string_value(json_object_get(stage, "stage")));
    }
}
