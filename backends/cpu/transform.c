/* The plan of a Fourier transform. */
#include "cpu/plan.h"

#include <math.h>

static routine transform_routine(const machine *cpu, arena *memory, const nest *loops,
                                 const formula *code, int kept)
{
    const int axes[] = {loops->rank - 1, loops->first[AXIS_COLUMN]};
    const bool along = formula_runs_along_sum(loops, code);
    return routine_compile(memory, cpu->kernels, loops, code, axes[along], axes[!along],
                           loops->parts, kept);
}

/* A unit is as many lines as a vector has lanes. */
void plan_transform(const machine *cpu, nest_list *list, nest *loops)
{
    const int64_t length = loops->piece_length;
    float(*roots)[2] = arena_allocate(list->memory, (size_t)length, sizeof *roots);
    int32_t *places = ARENA_NEW(list->memory, int32_t, length);
    int radices[MOST_PASSES];
    const int passes = transform_radices(length, radices);
    for (int64_t point = 0; point < length; point++) {
        roots[point][0] = (float)cos(2 * M_PI * (double)point / (double)length);
        roots[point][1] = (float)-sin(2 * M_PI * (double)point / (double)length);
        int64_t rest = point;
        for (int pass = passes - 1; pass >= 0; rest /= radices[pass--])
            places[point] = places[point] * radices[pass] + (int32_t)(rest % radices[pass]);
    }
    job *work = ARENA_NEW(list->memory, job, 1);
    *work = (job){.kind = JOB_TRANSFORM,
                  .block_words = 2 * (length + 1) * WIDEST_VECTOR,
                  .input = transform_routine(cpu, list->memory, loops, &loops->input, 2),
                  .output = transform_routine(cpu, list->memory, loops, &loops->output, 0),
                  .column_units = divide_up(nest_count(loops, AXIS_COLUMN), cpu->kernels->lanes),
                  .roots = (const float(*)[2])roots,
                  .places = places};
    work->units = nest_count(loops, AXIS_ROW) * work->column_units;
    add_job(cpu, list, loops, work, 32 + work->input.code.count);
}
