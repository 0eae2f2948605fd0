/* An MPI program of its own: each half of its ranks runs a job, over a communicator that it gives.
 */
#include <graft/graft.h>

#include <mpi.h>
#include <stdio.h>

static bool run_job(const graft_ranks *ranks, const char *path, graft_error *error)
{
    graft_job *job = graft_job_create(path, error);
    const graft_device_params params = {.turn = ranks->turn, .sharers = ranks->sharers};
    graft_device *device = job ? graft_device_open(&params, error) : NULL;
    if (job)
        graft_job_params(job)->ranks = ranks;
    const bool done = graft_ranks_agree(ranks, device, error) && graft_job_run(job, device, error);
    graft_device_free(device);
    graft_job_free(job);
    return done;
}

int main(int count, char **words)
{
    MPI_Init(&count, &words);
    int rank;
    MPI_Comm half;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    graft_ranks ranks;
    graft_error error;
    const bool done =
        graft_ranks_join(&ranks, &half, &error) && run_job(&ranks, words[1 + rank % 2], &error);
    graft_ranks_leave(&ranks);
    if (!done)
        fprintf(stderr, "%s\n", error.message);
    MPI_Comm_free(&half);
    MPI_Finalize();
    return !done;
}
