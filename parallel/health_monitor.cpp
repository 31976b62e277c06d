#include "parallel/health_monitor.h"

#include <algorithm>

#include "parallel/deadline.h"

namespace ebb::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kLostAfter = 3s;

}  // namespace

template <typename Test>
std::vector<int> HealthMonitor::ranks_where(const Test& test) const {
  std::vector<int> found;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (test(ranks_[rank])) found.push_back(rank);
  }
  return found;
}

void HealthMonitor::observe(const std::vector<Heartbeat>& heartbeats) {
  for (size_t i = 0; i < ranks_.size(); ++i) {
    Rank& rank = ranks_[i];
    const Heartbeat& heartbeat = heartbeats.at(i);
    rank.silent = heartbeat.count == rank.last.count ? rank.silent + kTick : 0ms;
    rank.idle = heartbeat.progress == rank.last.progress ? rank.idle + kTick : 0ms;
    rank.last = heartbeat;
  }
}

std::string HealthMonitor::lost_ranks() const {
  return blame_ranks(ranks_where([](const Rank& rank) { return rank.silent >= kLostAfter; }),
                     "stopped answering");
}

std::string HealthMonitor::fault() const {
  const std::chrono::seconds silence = silence_limit(timeout_);
  if (std::ranges::any_of(ranks_, [&](const Rank& rank) { return rank.silent >= silence; })) {
    return lost_ranks();
  }
  // A frozen rank makes no progress either, but the message above is the one that fits it.
  if (!lost_ranks().empty()) return "";

  const auto is_idle = [&](const Rank& rank) { return rank.idle >= std::max(timeout_, silence); };
  const std::vector<int> blocked =
      ranks_where([&](const Rank& rank) { return is_idle(rank) && !rank.last.waiting; });
  if (!blocked.empty()) {
    return blame_ranks(blocked,
                       "kept the others waiting, and made no progress for "
                       "parallel.timeout_seconds (as when a file system hangs)");
  }
  if (!std::ranges::all_of(ranks_, is_idle)) return "";
  return "every rank has waited for another, or for its GPU, for parallel.timeout_seconds (as when "
         "the network or a GPU hangs)";
}

}  // namespace ebb::detail
