/* A plugin that wraps a real one, fails its n-th call, and counts what is alive. A program links it
 * as well as loading it, and steers it through `failing`. */
#ifndef TESTS_PLUGINS_FAILING_H
#define TESTS_PLUGINS_FAILING_H

#include <graft/backend.h>

#include <stdatomic.h>

#define INJECTED "an injected fault"

typedef enum fault_kind {
    FAULT_ONCE, /* one call fails: opening, allocating, creating a program, copying or running */
    FAULT_FULL, /* one allocation or creation fails, and so do all later ones */
    FAULT_LATE, /* one copy or run is accepted but never done, and the next wait says so */
    FAULT_LOST, /* the device is lost at any call */
    FAULT_KINDS
} fault_kind;

typedef struct fault_plan {
    const char *plugin; /* the real one's path */
    uint64_t memory;    /* to report in place of the device's, unless 0 */
    bool lanes;         /* offer them, even if the real plugin does not */
    fault_kind kind;
    /* The call of that kind which brings this to 0 fails. At 0 from the start, none does. */
    atomic_long countdown;

    atomic_bool struck;
    long objects;     /* devices, storages, programs and lanes that are alive */
    int64_t bytes;    /* of the storages */
    long early_frees; /* while work was not waited for */
} fault_plan;

GRAFT_API extern fault_plan failing;

#endif
