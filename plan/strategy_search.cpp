#include "plan/strategy_search.h"

#include <tuple>

namespace ebb::detail {
namespace {

using Frozen = Strategy::Frozen;
using StreamLayers = MemoryJob::StreamLayers;

// A job that fits without streaming by layer streams only if that promises to be this much faster.
constexpr double kLeastGain = 1.01;

class Search {
 public:
  Search(StagePlacer& placer, const MemoryBudget& budget, Roles& roles,
         const std::vector<int64_t>& wave_tokens)
      : placer_(placer),
        budget_(budget),
        roles_(roles),
        options_(roles.policy().options()),
        always_(options_.memory.stream_layers == StreamLayers::kAlways) {
    if (!always_ || wave_tokens.empty()) modes_.emplace_back();
    for (const int64_t tokens : wave_tokens) {
      if (!always_) modes_.push_back({tokens, /*offloads_activations=*/false});
      modes_.push_back({tokens, /*offloads_activations=*/true});
    }
  }

  std::vector<StagePlan> run() {
    if (!always_) try_each_use_of_disk({});
    if (may_stream() && (!fits() || streams_for_speed())) try_each_way_to_stream();
    if (fits() && best_strategy_.defers_write_back) try_each_pass_choice(best_strategy_);
    return best_;
  }

 private:
  /// The least is the best: whether it passes the host's budget, by how much it passes the device's
  /// and then the host's, and its seconds.
  using Rank = std::tuple<bool, int64_t, int64_t, double>;

  bool fits() const {
    return best_rank_ && !std::get<0>(*best_rank_) && std::get<1>(*best_rank_) == 0;
  }

  bool may_stream() const {
    const MemoryJob& memory = options_.memory;
    return always_ || (memory.stream_layers == StreamLayers::kAuto && memory.overlap &&
                       memory.offload != MemoryJob::Offload::kNone && !options_.fully_sharded &&
                       !budget_.device_is_host);
  }

  /// Otherwise a job streams only where nothing else fits. A backend from outside may be unable to,
  /// and the estimate leaves out that streamed gradients are reduced after the backward pass.
  bool streams_for_speed() const {
    const std::array built_in = {"auto", "v1", "v2", "v3", "v4"};
    return options_.memory.offload == MemoryJob::Offload::kAuto &&
           options_.grid.world.size() == 1 &&
           std::ranges::count(built_in, options_.memory.backend) > 0;
  }

  void try_each_way_to_stream() {
    for (const bool prefetches : {true, false}) {
      for (const PassMode passes : modes_) {
        if (fits() && placer_.least_seconds(passes) * kLeastGain >= std::get<3>(*best_rank_))
          continue;
        try_streaming({.passes = passes, .prefetches = prefetches});
      }
      if (fits()) break;
    }
  }

  /// Where a rollout waits for the step, activations and optimizer state compete for the same
  /// memory. So this tries each microbatch size and recomputation mode for the least expected time.
  void try_each_pass_choice(Strategy strategy) {
    const size_t count = placer_.pass_choice_count(strategy);
    for (size_t choice = 0; choice < count; ++choice) {
      strategy.pass_choice = choice;
      if (std::get<1>(consider(strategy)) > 0) break;  // The later ones are larger.
    }
  }

  void try_streaming(Strategy strategy) {
    const bool has_frozen = std::ranges::any_of(
        roles_, [](const Role& role) { return role.owns_weights() && !role.is_trained(); });
    // The first wins a tie, so a model's own files are preferred to a copy of them on the disk.
    for (const Frozen frozen : {Frozen::kWhole, Frozen::kFromFiles, Frozen::kStreamed}) {
      if (frozen == Frozen::kWhole ? always_ && has_frozen : !has_frozen) continue;
      if (frozen == Frozen::kFromFiles && budget_.disk_bytes == 0) continue;
      strategy.frozen = frozen;
      for (const bool weights : {false, true}) {
        strategy.streams_trained_weights = weights;
        if (weights || !always_) try_each_share_of_grads(strategy);
      }
    }
  }

  void try_each_share_of_grads(Strategy strategy) {
    if (!always_ && strategy.streams()) try_each_use_of_disk(strategy);
    for (int parts = 0; parts < (always_ ? 1 : Strategy::kGradParts); ++parts) {
      strategy.kept_grad_parts = parts;
      const auto [passes_host, device_excess, host_excess, seconds] =
          try_each_use_of_disk(strategy);
      if (!passes_host && device_excess > 0) break;  // Keeping more cannot help.
    }
  }

  Rank try_each_use_of_disk(Strategy strategy) {
    Rank rank = try_each_write_back(strategy);
    strategy.uses_disk = true;
    return budget_.disk_bytes > 0 ? std::min(rank, try_each_write_back(strategy)) : rank;
  }

  /// Gathering the weights of a sharded optimizer may overwrite the gradients that a deferred
  /// write-back needs.
  Rank try_each_write_back(Strategy strategy) {
    const Rank rank = consider(strategy);
    const bool gathers = options_.parallel.shards_optimizer() && options_.grid.data.size() > 1;
    if (std::get<0>(rank) || std::get<1>(rank) > 0 || !roles_.has_generator() || gathers ||
        !options_.memory.overlap || options_.memory.offload != MemoryJob::Offload::kAuto ||
        budget_.device_is_host || placer_.has_switch(roles_.policy(), State::kGradBuffers) ||
        strategy.streams_trained_weights || strategy.kept_grad_parts < Strategy::kGradParts) {
      return rank;
    }
    strategy.defers_write_back = true;
    return std::min(rank, consider(strategy));
  }

  Rank consider(const Strategy& strategy) {
    std::vector<StagePlan> plans = placer_.place(strategy);
    int64_t device_excess = 0;
    int64_t host_excess = 0;
    double seconds = 0;
    for (const StagePlan& plan : plans) {
      const int64_t peak = plan.memory.device_peak_bytes();
      const int64_t host = plan.memory.host_bytes() + (budget_.device_is_host ? peak : 0);
      device_excess = std::max(device_excess, peak - budget_.device_bytes);
      host_excess = std::max(host_excess, host - budget_.host_bytes);
      seconds = std::max(seconds, plan.expected_seconds);
    }
    const Rank rank{host_excess > 0, device_excess, host_excess,
                    seconds * (strategy.streams() ? kLeastGain : 1)};
    const bool is_in_vain =
        strategy.defers_write_back && !plans[0].memory.defers_write_back(kPolicyRole);
    if (is_in_vain || (best_rank_ && *best_rank_ <= rank)) return rank;
    best_ = std::move(plans);
    best_strategy_ = strategy;
    best_rank_ = rank;
    return rank;
  }

  StagePlacer& placer_;
  const MemoryBudget& budget_;
  Roles& roles_;
  const RoleOptions& options_;
  bool always_;
  std::vector<PassMode> modes_;
  std::vector<StagePlan> best_;
  Strategy best_strategy_;
  std::optional<Rank> best_rank_;
};

}  // namespace

std::vector<StagePlan> search_strategies(StagePlacer& placer, const MemoryBudget& budget,
                                         Roles& roles, const std::vector<int64_t>& wave_tokens) {
  return Search(placer, budget, roles, wave_tokens).run();
}

}  // namespace ebb::detail
