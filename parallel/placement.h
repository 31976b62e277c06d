#pragma once

#include <string>

namespace ebb {

/// Where this process stands among a job's ranks, and how it finds the others.
struct Placement {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_size = 1;                ///< The ranks on this machine.
  bool launcher_binds_gpus = false;  ///< Each rank may see only its own GPU, as under `srun`.

  /// The store through which ranks meet. Rank 0 serves it, unless the launcher does.
  std::string store_host = "127.0.0.1";
  int store_port = 29500;
  bool launcher_serves_store = false;
  int store_socket = -1;  ///< A listening socket for rank 0 to serve on, if one is open.

  /// Reads the variables of `torchrun`, `mpirun` or `srun`. Without any, this is the only rank.
  static Placement from_environment();
};

}  // namespace ebb
