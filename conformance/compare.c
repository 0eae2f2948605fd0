/* Judging results. */
#include "conformance/suite.h"

#include <math.h>
#include <stdio.h>

static double value_at(graft_type type, const void *values, int64_t index)
{
    switch (type) {
    case GRAFT_FLOAT32: return (double)((const float *)values)[index];
    case GRAFT_INT32: return ((const int32_t *)values)[index];
    case GRAFT_UINT32: return ((const uint32_t *)values)[index];
    default: return ((const uint8_t *)values)[index];
    }
}

static phrase element_phrase(const watched *entry, int64_t index)
{
    graft_shape shape = entry->array->view.shape;
    graft_shape point = shape;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        point.sizes[axis] = index % shape.sizes[axis];
        index /= shape.sizes[axis];
    }
    phrase out;
    snprintf(out.chars, sizeof out.chars, "%s: element %s of %s",
             entry->name ? entry->name : "an input", shape_phrase(point).chars,
             shape_phrase(shape).chars);
    return out;
}

/* Where infinities make the bound NaN, the value must be as good as exact. */
static bool agrees(double actual, double expected, double bound)
{
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <= (isfinite(bound) ? bound : fabs(expected) * 0x1p-20);
}

static bool compare_values(const watched *entry, const void *actual, const void *expected,
                           const float *bounds, graft_error *error)
{
    const graft_view *view = &entry->array->view;
    if (!memcmp(actual, expected, entry->array->bytes))
        return true;
    for (int64_t i = 0; i < graft_shape_count(&view->shape); i++) {
        double got = value_at(view->type, actual, i);
        double wanted = value_at(view->type, expected, i);
        double bound = bounds ? (double)bounds[i] : 0;
        if (view->type != GRAFT_UINT8 && ((const uint32_t *)actual)[i] == POISON &&
            ((const uint32_t *)expected)[i] != POISON)
            return FAIL(error, GRAFT_FAILED, "%s was left unwritten; expected %.10g",
                        element_phrase(entry, i).chars, wanted);
        if (!agrees(got, wanted, bound))
            return FAIL(error, GRAFT_FAILED, "%s is %.10g; expected %.10g, within %.2g",
                        element_phrase(entry, i).chars, got, wanted, bound);
    }
    return true;
}

bool compare_with_reference(trial *test, trial *reference, graft_error *error)
{
    for (int i = 0; i < test->arrays.count; i++) {
        const watched *entry = &test->arrays.items[i];
        const watched *oracle = entry->values ? NULL : &reference->arrays.items[i];
        const void *actual = trial_read(test, entry->array, error);
        const void *expected = oracle ? trial_read(reference, oracle->array, error) : entry->values;
        const float *bounds =
            oracle && oracle->bounds ? trial_read(reference, oracle->bounds, error) : NULL;
        if (!actual || !expected || (oracle && oracle->bounds && !bounds) ||
            !compare_values(entry, actual, expected, bounds, error))
            return false;
    }
    return true;
}

static bool same_bits(const watched *entry, const void *first, const void *second,
                      const char *difference, graft_error *error)
{
    graft_type type = entry->array->view.type;
    if (!first || !second || !memcmp(first, second, entry->array->bytes))
        return first && second;
    size_t byte = 0;
    while (((const char *)first)[byte] == ((const char *)second)[byte])
        byte++;
    int64_t index = (int64_t)(byte / graft_type_size(type));
    return FAIL(error, GRAFT_FAILED, "%s is %.10g, but %.10g %s",
                element_phrase(entry, index).chars, value_at(type, first, index),
                value_at(type, second, index), difference);
}

bool compare_bits(trial *first, trial *second, const char *difference, graft_error *error)
{
    for (int i = 0; i < first->arrays.count; i++)
        if (!same_bits(&first->arrays.items[i],
                       trial_read(first, first->arrays.items[i].array, error),
                       trial_read(second, second->arrays.items[i].array, error), difference, error))
            return false;
    return true;
}

static bool repeats_its_bits(trial *test, graft_error *error)
{
    const void **earlier = ARENA_NEW(test->memory, const void *, test->arrays.count);
    for (int i = 0; i < test->arrays.count; i++)
        earlier[i] = test->arrays.items[i].name
                         ? trial_read(test, test->arrays.items[i].array, error)
                         : NULL;
    bool same = trial_run(test, 1, error);
    for (int i = 0; same && i < test->arrays.count; i++) {
        const watched *entry = &test->arrays.items[i];
        same = !entry->name || same_bits(entry, earlier[i], trial_read(test, entry->array, error),
                                         "on a second run", error);
    }
    return same;
}

/* The reference runs unfused, so that it shares no mistake of the compiler's either. */
bool run_graph(session *work)
{
    trial *test = &work->trials[0];
    trial *reference = &work->trials[TRIALS - 1];
    if (!trial_start(work, test, work->device, false) || !trial_run(test, 1, work->error))
        return false;
    bool known = true;
    for (int i = 0; i < test->arrays.count; i++)
        known &= test->arrays.items[i].values != NULL;
    if (!known && (!trial_start(work, reference, work->reference, true) ||
                   !trial_run(reference, 1, work->error)))
        return FAIL_AT(work->error, "the reference failed");
    return compare_with_reference(test, reference, work->error) &&
           repeats_its_bits(test, work->error);
}

bool run_fused_and_unfused(session *work)
{
    trial *unfused = &work->trials[1];
    if (!run_graph(work))
        return false;
    return (trial_start(work, unfused, work->device, true) && trial_run(unfused, 1, work->error) &&
            compare_with_reference(unfused, &work->trials[TRIALS - 1], work->error)) ||
           FAIL_AT(work->error, "unfused");
}
