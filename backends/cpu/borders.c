/* A depthwise convolution does too little with each value to pay for a padded copy. Its borders
 * become nests of their own instead, whose sums leave the padding out. */
#include "cpu/plan.h"

typedef struct span {
    int64_t first, end;
} span;

/* A guard moves along one kept axis and one summed axis at most. Axis 0 stands for none. */
static int moving_axis(const nest *loops, const nest_access *place, bool summed)
{
    for (int axis = 1; axis < loops->rank; axis++)
        if (place->strides[axis] && (loops->roles[axis] == AXIS_SUM) == summed)
            return axis;
    return 0;
}

/* The i below `count` for which 0 <= start + i * step < limit. */
static span inside(int64_t start, int64_t step, int64_t count, int64_t limit)
{
    if (!step)
        return (span){0, start >= 0 && start < limit ? count : 0};
    if (step < 0)
        return inside(limit - 1 - start, -step, count, limit);
    const span taps = {divide_up(max64(-start, 0), step),
                       min64(count, divide_up(max64(limit - start, 0), step))};
    return taps.first < taps.end ? taps : (span){0};
}

static void narrow(nest *loops, int axis, span part)
{
    loops->flops *= (double)(part.end - part.first) / (double)loops->sizes[axis];
    loops->sizes[axis] = part.end - part.first;
    for (int i = 0; i < loops->accesses.count; i++)
        loops->accesses.items[i].offset += part.first * loops->accesses.items[i].strides[axis];
}

static void plan_zeros(const machine *cpu, nest_list *list, nest *loops)
{
    nest_sum_nothing(list->memory, loops);
    nest_settle(list->memory, loops);
    plan_folds(cpu, list, loops);
}

void plan_without_padding(const machine *cpu, nest_list *list, nest *loops)
{
    nest_tidy(loops);
    if (!loops->guard_count) {
        plan_product(cpu, list, loops);
        return;
    }
    const nest_access *place = &loops->accesses.items[loops->guards[0].access];
    const int kept = moving_axis(loops, place, false);
    const int summed = moving_axis(loops, place, true);
    span taps = {0};
    for (int64_t first = 0, next = 0; next <= loops->sizes[kept]; next++) {
        const span before = taps;
        taps = inside(place->offset + next * place->strides[kept], place->strides[summed],
                      loops->sizes[summed], loops->guards[0].limit);
        if (!next ||
            (next < loops->sizes[kept] && taps.first == before.first && taps.end == before.end))
            continue;
        nest *part = nest_copy(list->memory, loops);
        narrow(part, kept, (span){first, next});
        first = next;
        if (before.end)
            narrow(part, summed, before);
        (before.end ? plan_without_padding : plan_zeros)(cpu, list, part);
    }
}
