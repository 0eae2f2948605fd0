/* The list of cases, and the running of one. */
#include "conformance/suite.h"

#include <inttypes.h>

static const conform_case *case_at(size_t index)
{
    static const conform_case *const tables[] = {storage_cases, elementwise_cases, product_cases,
                                                 limit_cases,   graph_cases,       loop_cases,
                                                 layer_cases,   program_cases};
    for (size_t i = 0; i < LENGTH(tables); i++)
        for (const conform_case *next = tables[i]; next->name; next++)
            if (!index--)
                return next;
    return NULL;
}

const char *graft_conform_case(size_t index)
{
    return case_at(index) ? case_at(index)->name : NULL;
}

static bool run_case(void *context)
{
    session *work = context;
    return (work->chosen->run ? work->chosen->run : run_graph)(work);
}

graft_verdict graft_conform_run(graft_device *device, graft_device *reference, size_t index,
                                graft_error *reason)
{
    PLAIN_FLOATS;
    graft_error ignored;
    session work = {.device = device,
                    .reference = reference,
                    .chosen = case_at(index),
                    .error = reason ? reason : &ignored};
    *work.error = (graft_error){0};
    if (!device || !reference || !work.chosen) {
        error_set(reason, GRAFT_INVALID, "a case needs a valid index and two devices");
        return GRAFT_VERDICT_FAILED;
    }
    uint64_t served_before = device->fallback_count;
    bool passed = arena_guard(&work.memory, run_case, &work, work.error);
    for (int i = 0; i < TRIALS; i++)
        trial_free(&work.trials[i]);
    arena_free(&work.memory);
    if (!passed)
        return GRAFT_VERDICT_FAILED;
    if (device->fallback_count == served_before)
        return GRAFT_VERDICT_PASSED;
    error_set(reason, GRAFT_UNSUPPORTED, "the fallback, %s, ran %" PRIu64 " of its commands",
              device->fallback->id, device->fallback_count - served_before);
    return GRAFT_VERDICT_UNSUPPORTED;
}
