/* What libgraft-mpi.so exports. It is private to the libgraft that it was built with. */
#ifndef MPI_TRANSPORT_H
#define MPI_TRANSPORT_H

#include <graft/ranks.h>

/* `communicator` points to an MPI_Comm, or is NULL for the world. */
typedef bool transport_join(graft_ranks *ranks, const void *communicator, graft_error *error);
GRAFT_API transport_join graft_mpi_join;

#endif
