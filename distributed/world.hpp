#pragma once

// Data-parallel training on MPI. Link spool::mpi.

#include "spool/models/replicas.hpp"

namespace spool::distributed {

/// The processes that `mpirun` or `srun` started: `model.fit(x, y, {.replicas = world()})`.
///
/// The first call, which every rank must make, starts MPI until the program ends, unless the program has
/// started it. It also divides the threads among ranks that share cores, unless set_num_threads() chose a
/// count.
Replicas world();

}  // namespace spool::distributed
