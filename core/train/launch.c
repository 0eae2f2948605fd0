/* Finding out whether a launcher started several ranks, and only then loading MPI. */
#include "base/words.h"
#include "mpi/transport.h"
#include "plugin/config.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

/* Those of Open MPI, of MPICH and its kin, and of srun. The innermost launcher comes first. */
static const char *const size_variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                             "SLURM_STEP_NUM_TASKS"};

static bool count_launched(const char **variable, int64_t *count, graft_error *error)
{
    for (size_t i = 0; i < LENGTH(size_variables); i++) {
        *variable = size_variables[i];
        const char *value = secure_getenv(*variable);
        if (value && *value)
            return parse_integer(value, 1, INT32_MAX, count, error) ||
                   FAIL_AT(error, "%s", *variable);
    }
    return true;
}

/* MPI stays mapped: it has threads and exit handlers. */
static bool join_through(const char *path, graft_ranks *ranks, const void *communicator,
                         graft_error *error)
{
    if (access(path, F_OK))
        return FAIL(error, GRAFT_UNSUPPORTED,
                    "this Graft was built without MPI: there is no %s; build it with -Dmpi=enabled",
                    path);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    void *symbol = module ? dlsym(module, "graft_mpi_join") : NULL;
    if (!symbol)
        error_set(error, GRAFT_FAILED, "cannot load MPI: %s", dlerror());
    if (module)
        dlclose(module);
    transport_join *join;
    memcpy(&join, &symbol, sizeof join);
    return symbol && join(ranks, communicator, error);
}

static bool join_mpi(graft_ranks *ranks, const void *communicator, graft_error *error)
{
    arena memory = {0};
    const char *folder = installation_folder(&memory, error);
    const char *path = folder ? arena_format(&memory, "%s/mpi/libgraft-mpi.so", folder) : NULL;
    const bool done =
        folder && (path ? join_through(path, ranks, communicator, error) : FAIL_MEMORY(error));
    arena_free(&memory);
    return done;
}

bool graft_ranks_join(graft_ranks *ranks, const void *communicator, graft_error *error)
{
    PLAIN_FLOATS;
    if (!ranks)
        return FAIL(error, GRAFT_INVALID, "there is no place for the ranks");
    *ranks = (graft_ranks){.count = 1};
    if (communicator)
        return join_mpi(ranks, communicator, error);
    const char *variable;
    int64_t launched = 1;
    if (!count_launched(&variable, &launched, error))
        return false;
    if (launched == 1)
        return true;
    if (join_mpi(ranks, NULL, error)) {
        const int found = ranks->count;
        if (found == launched)
            return true;
        graft_ranks_leave(ranks);
        error_set(error, GRAFT_UNSUPPORTED,
                  "MPI finds %d; use the launcher of the MPI that Graft was built with", found);
    }
    return FAIL_AT(error, "%s says that there are %d ranks", variable, (int)launched);
}

void graft_ranks_leave(graft_ranks *ranks)
{
    if (!ranks)
        return;
    if (ranks->leave)
        ranks->leave(ranks->user);
    *ranks = (graft_ranks){.count = 1};
}
