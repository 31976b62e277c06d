#pragma once

#include "roles/role.h"
#include "rollout/engine.h"
#include "rollout/inference_copy.h"

namespace ebb {

/// Samples responses from the policy. The prompts are divided among the data-parallel ranks, and
/// every rank gets all the results. Like a Role, it is built without storage.
class Generator {
 public:
  /// The names under which the phase runner knows the KV cache and the inference copy.
  static constexpr const char* kCacheRole = "rollout";
  static constexpr const char* kCopyRole = "inference copy";

  Generator(Role& policy, RolloutJob rollout, ValidationJob validation, RandomKey seed,
            int64_t longest_prompt);

  /// The state that `materialize` will allocate, without the KV cache, whose size is planned.
  Footprint footprint() const;

  /// How many rows a rank might decode at once, falling, if a validation has this many samples.
  std::vector<int64_t> row_choices(int64_t validation_samples) const;

  /// The sizes in pages that the KV cache may have, rising from what one sequence needs to what
  /// this rank's share of `prompts` can use.
  std::vector<int64_t> cache_page_choices(int64_t prompts, int64_t rows) const;
  std::vector<int64_t> cache_bytes(const std::vector<int64_t>& page_choices, int64_t rows) const;

  /// What decode steps keep allocated for the whole run.
  int64_t decode_bytes(int64_t validation_samples, int64_t rows) const;

  void materialize(const RoleRuntime& runtime);

  /// The phase of `gather`. It is unset if the engine reads the policy's own weights.
  std::optional<Phase> gather_phase() const;

  /// Fills the inference copy with the policy's current weights.
  void gather();

  /// The phase of `generate` and `generate_for_validation`. It may have no room for other passes.
  Phase phase() const;

  /// `step` counts from 1, and `first` is the number of prompts that it has had already.
  TrajectoryBatch generate(const std::vector<const Prompt*>& prompts, int64_t step, int64_t first);

  /// Uses the same random numbers at every step, so that only the policy changes the result.
  TrajectoryBatch generate_for_validation(const std::vector<const Prompt*>& prompts);

  /// Gets this rank's responses as soon as they have ended. The `request` of each id is an index
  /// into the prompts.
  using OnEnd = RolloutEngine::OnEnd;
  TrajectoryBatch generate(const std::vector<const Prompt*>& prompts, int64_t step, int64_t first,
                           const OnEnd& on_end);
  TrajectoryBatch generate_for_validation(const std::vector<const Prompt*>& prompts,
                                          const OnEnd& on_end);

  // These serve a caller that steps an engine itself, within `phase`.
  RolloutEngine& engine() { return engine_.value(); }
  RolloutEngine& validation_engine(int64_t prompts);
  const RankGrid& decoding_grid() const { return decoding_model().grid(); }

  /// The keys of the samples of a step's `index`th prompt are this key's `at(sample)`.
  RandomKey prompt_key(int64_t step, int64_t index) const {
    return seed_.at("rollout").at(step).at(index);
  }
  RandomKey validation_key(int64_t index) const { return seed_.at("validation").at(index); }

  /// The most tokens in a turn of the training sample with this key.
  int64_t turn_limit(RandomKey key) const;

  /// The vocabulary and the temperature of the sampler. Log-probabilities that are compared with
  /// the rollout's must be computed with them.
  SoftmaxRule softmax() const { return softmax_; }

 private:
  bool needs_copy() const;
  int64_t longest_sequence() const;
  RequestShape largest_request() const;
  detail::CacheSize cache_size(int64_t pages, int64_t rows) const;
  int64_t decode_rows() const;
  int64_t samples_in_flight() const {
    return rollout_.prompts_in_flight() * rollout_.samples_per_prompt;
  }
  std::unique_ptr<LanguageModel> decoding_model_without_storage() const;
  const LanguageModel& decoding_model() const;
  RolloutOptions engine_options(const SamplingRule& sampling, int64_t samples) const;
  TrajectoryBatch run_requests(RolloutEngine& engine, const std::vector<const Prompt*>& prompts,
                               const std::vector<Request>& all, const OnEnd& on_end);

  Role& policy_;
  RolloutJob rollout_;
  ValidationJob validation_;
  RandomKey seed_;
  int64_t longest_prompt_;
  SoftmaxRule softmax_;
  std::optional<InferenceCopy> copy_;
  std::optional<KvCache> cache_;
  std::optional<RolloutEngine> engine_;
  std::optional<RolloutEngine> validation_engine_;
};

}  // namespace ebb
