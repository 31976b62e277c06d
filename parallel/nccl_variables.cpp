#include "parallel/nccl_variables.h"

#include <cstdlib>

#include "core/log.h"

namespace ebb::detail {

void set_nccl_variables(const Placement& placement, bool job_shares_gpus) {
  // Decode graphs capture collectives, and NCCL would register their buffers. That is not safe with
  // the allocator's expandable segments, and Megatron-LM refuses the combination.
  setenv("NCCL_GRAPH_REGISTER", "0", /*overwrite=*/0);
  // ThreadProbe tells background threads from the job's workers by their names.
  setenv("NCCL_SET_THREAD_NAME", "1", /*overwrite=*/0);
  if (placement.local_size == placement.world_size) {
    setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  }
  if (!job_shares_gpus) return;
  log::warning("several ranks share a GPU. The result is right, but it comes slowly");
  // NCCL refuses two ranks on one GPU unless it takes them for different machines.
  setenv("NCCL_HOSTID", concat("ebb-rank-", placement.rank).c_str(), /*overwrite=*/1);
  setenv("NCCL_IB_DISABLE", "1", /*overwrite=*/0);
}

}  // namespace ebb::detail
