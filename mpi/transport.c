/* graft_ranks over MPI. */
#include "mpi/transport.h"

#include "base/base.h"

#include <mpi.h>
#include <sched.h>
#include <stdlib.h>

/* MPI counts in ints, and allocates as much again for a sum. Pieces also stay in the cache. */
enum { PIECE_BYTES = 4 << 20 };

typedef struct connection {
    MPI_Comm peers; /* a copy, so that no message meets one of the program's own */
    bool started_mpi, failed;
} connection;

static bool check(connection *link, int code, const char *action, graft_error *error)
{
    if (code == MPI_SUCCESS)
        return true;
    char reason[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(code, reason, &(int){0});
    link->failed = true;
    return FAIL(error, GRAFT_FAILED, "MPI cannot %s: %s", action, reason);
}

static bool sum(void *user, const float *values, float *sums, size_t count, graft_error *error)
{
    connection *link = user;
    const int64_t piece = PIECE_BYTES / sizeof *values;
    for (int64_t at = 0; at < (int64_t)count; at += piece)
        if (!check(link,
                   MPI_Allreduce(values == sums ? MPI_IN_PLACE : values + at, sums + at,
                                 (int)min64(piece, (int64_t)count - at), MPI_FLOAT, MPI_SUM,
                                 link->peers),
                   "sum over the ranks", error))
            return false;
    return true;
}

static bool broadcast(void *user, void *data, size_t bytes, int from, graft_error *error)
{
    connection *link = user;
    for (int64_t at = 0; at < (int64_t)bytes; at += PIECE_BYTES)
        if (!check(link,
                   MPI_Bcast((char *)data + at, (int)min64(PIECE_BYTES, (int64_t)bytes - at),
                             MPI_BYTE, from, link->peers),
                   "send to the ranks", error))
            return false;
    return true;
}

/* Ending MPI waits for every rank, so after a failure the launcher is left to end them. */
static void leave(void *user)
{
    connection *link = user;
    int ended = 0;
    MPI_Finalized(&ended);
    if (!link->failed && !ended) {
        MPI_Comm_free(&link->peers);
        if (link->started_mpi)
            MPI_Finalize();
    }
    free(link);
}

/* A launcher may have bound each rank to cores of its own, to a socket, or to nothing. */
static bool count_sharers(connection *link, MPI_Comm machine, uint32_t *sharers, graft_error *error)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        memset(&allowed, 0xff, sizeof allowed);
    uint32_t users[CPU_SETSIZE];
    for (size_t core = 0; core < LENGTH(users); core++)
        users[core] = CPU_ISSET(core, &allowed) ? 1 : 0;
    if (!check(link,
               MPI_Allreduce(MPI_IN_PLACE, users, CPU_SETSIZE, MPI_UINT32_T, MPI_SUM, machine),
               "count the ranks on each core", error))
        return false;
    for (size_t core = 0; core < LENGTH(users); core++)
        if (CPU_ISSET(core, &allowed) && users[core] > *sharers)
            *sharers = users[core];
    return true;
}

static bool find_place(connection *link, graft_ranks *ranks, graft_error *error)
{
    MPI_Comm machine;
    if (!check(link,
               MPI_Comm_split_type(link->peers, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine),
               "find the ranks on this machine", error))
        return false;
    int turn = 0;
    MPI_Comm_rank(machine, &turn);
    MPI_Comm_rank(link->peers, &ranks->rank);
    MPI_Comm_size(link->peers, &ranks->count);
    ranks->turn = (uint32_t)turn;
    const bool done = count_sharers(link, machine, &ranks->sharers, error);
    MPI_Comm_free(&machine);
    return done;
}

static bool start(connection *link, bool may_start, graft_error *error)
{
    int started = 0;
    int ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (ended)
        return FAIL(error, GRAFT_INVALID, "MPI has ended in this process, and cannot start again");
    if (started)
        return true;
    if (!may_start)
        return FAIL(error, GRAFT_INVALID,
                    "a communicator was given, but the MPI that Graft was built with has not been "
                    "started");
    link->started_mpi = true;
    return check(link, MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0}), "start",
                 error);
}

bool graft_mpi_join(graft_ranks *ranks, const void *communicator, graft_error *error)
{
    MPI_Comm given = communicator ? *(const MPI_Comm *)communicator : MPI_COMM_WORLD;
    if (given == MPI_COMM_NULL)
        return FAIL(error, GRAFT_INVALID, "the communicator is MPI_COMM_NULL");
    connection *link = allocate(1, sizeof *link, error);
    graft_ranks joined = {.user = link, .sum = sum, .broadcast = broadcast, .leave = leave};
    if (link && start(link, !communicator, error) &&
        check(link, MPI_Comm_dup(given, &link->peers), "copy the communicator", error) &&
        check(link, MPI_Comm_set_errhandler(link->peers, MPI_ERRORS_RETURN), "report its errors",
              error) &&
        find_place(link, &joined, error)) {
        *ranks = joined;
        return true;
    }
    free(link);
    return false;
}
