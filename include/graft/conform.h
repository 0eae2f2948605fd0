/* The conformance suite: fixed cases that compare a device with the reference plugin. */
#ifndef GRAFT_CONFORM_H
#define GRAFT_CONFORM_H

#include <graft/device.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum graft_verdict {
    GRAFT_VERDICT_PASSED,
    GRAFT_VERDICT_FAILED,      /* a wrong result, an error, or a missing command */
    GRAFT_VERDICT_UNSUPPORTED, /* right, but the config's `fallback` did some of the work */
} graft_verdict;

/* "matmul/primes": what is checked, then the case. NULL after the last. */
GRAFT_API const char *graft_conform_case(size_t index);

/* Runs one case in this process, so a plugin that crashes takes the caller along. `reference` is
 * the device "reference". Unless the case passed, `reason` says what was wrong first. */
GRAFT_API graft_verdict graft_conform_run(graft_device *device, graft_device *reference,
                                          size_t index, graft_error *reason);

#ifdef __cplusplus
}
#endif

#endif
