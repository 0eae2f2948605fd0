/* Ranks: processes that train one model together, each on its share of every batch. */
#ifndef GRAFT_RANKS_H
#define GRAFT_RANKS_H

#include <graft/backend.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One process's place among the ranks, and its way of reaching the others. graft_ranks_join fills
 * it for MPI; a program may fill it for any other transport. Zeroed, it is a process on its own. */
typedef struct graft_ranks {
    int rank, count;
    uint32_t turn, sharers; /* for graft_device_params */

    /* Every rank makes the same calls in the same order, from the thread that called Graft. A call
     * returns once this rank has its result. After one that fails, Graft makes no more. */
    void *user;
    /* Adds up the ranks' values, element by element. `sums` may be `values`. */
    bool (*sum)(void *user, const float *values, float *sums, size_t count, graft_error *error);
    /* Copies the bytes of rank `from` to all the others. */
    bool (*broadcast)(void *user, void *data, size_t bytes, int from, graft_error *error);
    void (*leave)(void *user); /* may be NULL */
} graft_ranks;

/* Joins the ranks of `communicator`, which points to the program's own MPI_Comm. If it is NULL,
 * joins those that mpirun or srun started, and starts MPI unless the program has. A process that
 * was not started as one of several becomes rank 0 of 1, and MPI is not loaded. */
GRAFT_API bool graft_ranks_join(graft_ranks *ranks, const void *communicator, graft_error *error);
/* Every rank calls it. It ends MPI if joining started it, and that can happen once a process. */
GRAFT_API void graft_ranks_leave(graft_ranks *ranks);

/* For work that may fail on some ranks alone, such as opening a device. Every rank says whether it
 * is `done`; one that is not has the reason in `error`. True if all are. Otherwise all get the
 * error of the first that failed. `ranks` may be NULL. */
GRAFT_API bool graft_ranks_agree(const graft_ranks *ranks, bool done, graft_error *error);

#ifdef __cplusplus
}
#endif

#endif
