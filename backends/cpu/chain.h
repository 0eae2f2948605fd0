/* Chains: runs of nests whose samples are independent. A thread takes a slice of the samples
 * through all of them, with no barrier, and what passes between them stays in its cache. A chain
 * only orders work that is already planned, so it changes no result. */
#ifndef CPU_CHAIN_H
#define CPU_CHAIN_H

#include "cpu/plan.h"

typedef struct chain_link {
    job slices[2];  /* for a whole slice, and for the last one */
    int64_t length; /* of one sample, along the job's lead axis */
} chain_link;

/* An array of which each thread holds only its slice, in memory of its own. */
typedef struct local_array {
    int array;
    int64_t sample_bytes, place; /* the line after the slice is spare */
    int64_t copied_bytes;        /* the whole array's, if the slice is fetched and put back; or 0 */
} local_array;

typedef struct chain {
    LIST(chain_link) links;
    LIST(local_array) locals;
    int64_t samples, slice, steps;
    int64_t local_bytes;
    double work;
} chain;

/* Schedules the list and its scans. A chain becomes a nest with a body and a `chain` as its plan;
 * so does a scan that is one chain from its first step to its last. */
void schedule_with_chains(const machine *cpu, nest_list *list);

#endif
