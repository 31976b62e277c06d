#include "parallel/resources.h"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <set>

#include "core/error.h"
#include "parallel/deadline.h"

namespace ebb::detail {
namespace {

std::string host_identity() {
  utsname system{};
  uname(&system);
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  return concat(system.nodename, " ", boot_id);
}

std::vector<int> allowed_cpus() {
  std::array<cpu_set_t, 8> mask{};  // Linux supports up to 8,192 CPUs.
  require(sched_getaffinity(0, sizeof(mask), mask.data()) == 0, "cannot read the CPU affinity");
  std::vector<int> cpus;
  for (int cpu = 0; cpu < std::ssize(mask) * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

/// The index of each rank's GPU. Ranks that see the same GPUs take them by local rank. If the
/// launcher has not given them distinct local ranks, they take them in the order of their ranks.
std::vector<int> choose_gpus(const std::vector<RankResources>& ranks) {
  std::map<std::vector<std::string>, std::vector<size_t>> ranks_that_see;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    ranks_that_see[ranks[rank].gpus].push_back(rank);
  }
  std::vector<int> chosen(ranks.size());
  for (const auto& [gpus, members] : ranks_that_see) {
    std::set<int> local_ranks;
    for (const size_t rank : members) local_ranks.insert(ranks[rank].local_rank);
    for (size_t i = 0; i < members.size(); ++i) {
      const size_t place = local_ranks.size() == members.size() ? ranks[members[i]].local_rank : i;
      chosen[members[i]] = static_cast<int>(place % gpus.size());
    }
  }
  return chosen;
}

/// Each CPU is divided among the ranks that may run on it, so a rank that is bound to CPUs of its
/// own keeps them all.
int share_of_threads(const std::vector<RankResources>& ranks, const RankResources& own) {
  std::map<int, int> ranks_on_cpu;
  for (const RankResources& other : ranks) {
    if (other.host != own.host) continue;
    for (const int cpu : other.cpus) ++ranks_on_cpu[cpu];
  }
  double cpus = 0;
  for (const int cpu : own.cpus) cpus += 1.0 / ranks_on_cpu[cpu];
  // LibTorch may start fewer threads than there are CPUs, such as one for each physical core.
  const double threads_per_cpu = std::min(1.0, own.threads / static_cast<double>(own.cpus.size()));
  constexpr double kRoundingError = 1e-6;
  return std::max(1, static_cast<int>(cpus * threads_per_cpu + kRoundingError));
}

}  // namespace

RankResources RankResources::of_this_process(int local_rank, std::vector<std::string> gpus,
                                             int threads) {
  return {host_identity(), local_rank, std::move(gpus), allowed_cpus(), threads};
}

ResourceShare share_resources(const std::vector<RankResources>& ranks, int rank) {
  const RankResources& own = ranks.at(rank);
  ResourceShare share{
      .ranks_on_host = static_cast<int>(std::ranges::count(ranks, own.host, &RankResources::host)),
      .threads = share_of_threads(ranks, own)};

  std::vector<int> without_gpu;
  for (int other = 0; other < std::ssize(ranks); ++other) {
    if (ranks[other].gpus.empty()) without_gpu.push_back(other);
  }
  if (without_gpu.size() == ranks.size()) return share;
  require_input(without_gpu.empty(), blame_ranks(without_gpu, "no usable GPU"),
                ", but other ranks have one. Check the driver and CUDA_VISIBLE_DEVICES there, or "
                "set device=cpu");

  const std::vector<int> chosen = choose_gpus(ranks);
  std::map<std::string, int> ranks_on_gpu;
  for (size_t other = 0; other < ranks.size(); ++other) {
    ++ranks_on_gpu[ranks[other].gpus[chosen[other]]];
  }
  share.gpu = chosen[rank];
  share.ranks_on_gpu = ranks_on_gpu[own.gpus[share.gpu]];
  share.job_shares_gpus = ranks_on_gpu.size() < ranks.size();
  return share;
}

}  // namespace ebb::detail
