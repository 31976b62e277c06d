#pragma once

#include "trainer/rewards/model_reward.h"
#include "rewards/response_decoder.h"
#include "rewards/text_reward.h"

namespace ebb {

/// All the rewards of a job. Those that read text run on rank 0 alone.
class RewardSet {
 public:
  explicit RewardSet(const RunContext& context);

  /// Fills in the samples' rewards and scores, entering each reward's phase. The means go to
  /// `metrics`, under names that start with `prefix`. A reward that fails ends the job through
  /// JobStop, unless it has `on_error`.
  void score(Samples& samples, const std::string& prefix, Metrics& metrics);

 private:
  struct Judge {
    std::unique_ptr<ModelReward> model;
    std::unique_ptr<TextReward> text;
    std::unique_ptr<detail::ResponseDecoder> decoder;
  };

  /// Both give one score per sample, on every rank.
  Tensor score_model(size_t index, const Samples& samples, const std::string& name,
                     Metrics& metrics) const;
  Tensor score_text(size_t index, const Samples& samples, const std::string& name,
                    Metrics& metrics) const;

  const RunContext& context_;
  std::vector<Judge> judges_;
};

}  // namespace ebb
