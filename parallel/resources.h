#pragma once

#include <string>
#include <vector>

namespace ebb::detail {

/// What one rank can use. The ranks exchange these when they meet, because a launcher's variables
/// do not say which ranks share a machine, a GPU or a CPU.
struct RankResources {
  /// Fills in the host and the CPUs of this process.
  static RankResources of_this_process(int local_rank, std::vector<std::string> gpus, int threads);

  std::string host;  ///< The host name and the kernel's boot id, since names are not always unique.
  int local_rank = 0;             ///< As the launcher gave it, or 0.
  std::vector<std::string> gpus;  ///< The UUIDs of the visible GPUs. Empty in a job on the CPU.
  std::vector<int> cpus;          ///< The CPU affinity mask.
  int threads = 1;                ///< The number of intra-op threads that LibTorch has chosen.
};

/// One rank's part of its machine.
struct ResourceShare {
  int ranks_on_host = 1;
  int gpu = 0;  ///< An index into the rank's visible GPUs.
  int ranks_on_gpu = 1;
  bool job_shares_gpus = false;  ///< Some GPU of the job has more than one rank.
  int threads = 1;
};

/// Decides the share of `rank` from the resources of all ranks. It is an InputError if only some of
/// them have a GPU.
ResourceShare share_resources(const std::vector<RankResources>& ranks, int rank);

}  // namespace ebb::detail
