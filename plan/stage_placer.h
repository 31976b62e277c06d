#pragma once

#include "plan/plan.h"
#include "plan/stage_states.h"
#include "plan/step_time.h"

namespace ebb::detail {

/// One way to use the device, the host and the disk. All pipeline stages take the same.
struct Strategy {
  static constexpr int kGradParts = 8;
  enum class Frozen { kWhole, kStreamed, kFromFiles };

  bool streams() const {
    return frozen != Frozen::kWhole || streams_trained_weights || kept_grad_parts < kGradParts ||
           passes.wave_tokens > 0;
  }

  Frozen frozen = Frozen::kWhole;
  bool streams_trained_weights = false;
  int kept_grad_parts = kGradParts;  ///< So many eighths of the gradients stay on the device.
  PassMode passes;
  bool prefetches = true;
  bool defers_write_back = false;
  bool uses_disk = false;
  /// An index into the passes' best choices. Without it, the memory plan chooses among them.
  std::optional<size_t> pass_choice;
};

/// Makes the plans of all pipeline stages for a strategy. It remembers what strategies share, since
/// a search tries hundreds.
class StagePlacer {
 public:
  /// The arguments must outlive the placer.
  StagePlacer(const PlanInputs& inputs, const std::vector<RankDescription>& stages,
              const MicrobatchPlanner& microbatches, int64_t runtime_bytes, int64_t decode_rows);

  std::vector<StagePlan> place(const Strategy& strategy);

  /// How many values a strategy's `pass_choice` can have.
  size_t pass_choice_count(const Strategy& strategy);

  /// No strategy with such passes takes less time.
  double least_seconds(PassMode passes);

  /// Whether the job says if this role's state of this kind is offloaded.
  bool has_switch(const Role& role, State state) const;

 private:
  bool may_offload(const Role& role, State state) const;
  LayerStreaming streaming_of(Role& role, const Strategy& strategy);
  const Footprint& footprint_of(Role& role, const LayerStreaming& streaming);
  StageStates states_of(Roles& roles, const Strategy& strategy, PlanRequest& request);
  const std::vector<PassChoice>& all_choices(PassMode passes);
  std::vector<PassChoice> best_choices(const Strategy& strategy, const StageStates& states);

  const PlanInputs& inputs_;
  const std::vector<RankDescription>& stages_;
  const MicrobatchPlanner& microbatches_;
  int64_t decode_rows_;
  StepTime time_;
  PlanRequest request_;  // What all strategies and stages share.
  std::vector<int64_t> cache_pages_;
  std::map<std::pair<const Role*, LayerStreaming>, Footprint> footprints_;
  std::map<const Roles*, Footprint> generator_footprints_;
  std::map<PassMode, std::vector<PassChoice>> choices_;
  std::map<std::pair<int64_t, int64_t>, std::pair<int64_t, int64_t>> scoring_sizes_;
};

}  // namespace ebb::detail
