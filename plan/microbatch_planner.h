#pragma once

#include "plan/workload.h"
#include "roles/roles.h"

namespace ebb::detail {

/// One way to run the training passes.
struct PassChoice : WorkspaceChoice {
  int64_t tokens;  ///< The most in a microbatch.
  Recompute recompute;
  int64_t wave = 0;                    ///< See `RunSizes::wave_microbatches`.
  int64_t activation_store_bytes = 0;  ///< It is 0 if the blocks' inputs stay on the device.
};

/// How the microbatches of a training pass go through the layers.
struct PassMode {
  int64_t wave_tokens = 0;  ///< The most in a wave. With 0, each microbatch goes alone.
  bool offloads_activations = false;

  auto operator<=>(const PassMode&) const = default;
};

/// Lists the microbatch sizes and recomputation modes that a job could run with, from the costs
/// that its roles report. All pipeline stages take the same choice, so the memory of a choice is
/// that of the stage that needs most.
class MicrobatchPlanner {
 public:
  explicit MicrobatchPlanner(const Workload& workload) : workload_(workload) {}

  /// Takes the roles of one pipeline stage. They must outlive the planner.
  void add_stage(Roles& roles) { stages_.push_back(&roles); }

  /// The rows that decode at once. Until this is called, they are the fewest that the job allows.
  void set_decode_rows(int64_t rows) { decode_rows_ = rows; }

  /// What decode steps keep allocated for the whole run.
  int64_t decode_bytes() const;

  /// The choices that no other beats in both memory and speed, the smallest first.
  std::vector<PassChoice> choices() const { return best_of(all_choices({})); }
  static std::vector<PassChoice> best_of(std::vector<PassChoice> all);
  std::vector<PassChoice> all_choices(PassMode mode) const;

  /// The sizes of waves that are worth trying, falling. There are none if the job allows no waves.
  std::vector<int64_t> wave_token_choices() const;

  /// The largest microbatch without gradients that takes no more memory than `training` does.
  int64_t scoring_tokens(const PassChoice& training) const;

  /// How many such microbatches fit into that memory as one wave.
  int64_t scoring_wave(const PassChoice& training) const;

 private:
  const RoleOptions& options() const { return stages_.front()->policy().options(); }
  std::vector<int64_t> token_choices() const;
  bool has_even_groups() const;
  int64_t prompt_tokens() const;
  int64_t group_tokens(int64_t samples) const;
  double prompt_repetition(int64_t token_limit) const;
  int64_t evened(int64_t tokens) const;
  MicrobatchShape largest_microbatch(int64_t token_limit) const;
  PassChoice in_waves(PassChoice choice, PassMode mode) const;
  int64_t training_bytes(const PassChoice& choice) const;
  int64_t scoring_bytes(int64_t tokens, int64_t wave = 0) const;
  int64_t rollout_bytes() const;
  int64_t with_overheads(int64_t pass_bytes) const;
  double overhead_tokens() const;

  Workload workload_;
  std::vector<Roles*> stages_;
  std::optional<int64_t> decode_rows_;
};

}  // namespace ebb::detail
