#pragma once

#include <cstdint>
#include <optional>

namespace ebb {

/// Estimates of the KL divergence from d = logp - logp_ref: d, d^2 / 2, and exp(-d) + d - 1.
enum class KlEstimator { kK1, kK2, kK3 };

/// How a loss per token becomes one number.
enum class Aggregation { kTokenMean, kSequenceMean, kSequenceSum };

struct KlClamps {
  std::optional<double> input;   ///< Of d, both ways.
  std::optional<double> output;  ///< Of the estimate, both ways.
};

struct ClipRule {
  double low = 0.2;
  double high = 0.2;
  std::optional<double> dual;  ///< Caps the loss of a negative advantage at this multiple of it.
};

struct PpoOptions {
  double kl_coef = 0.05;  ///< Of the penalty in the reward.
  KlEstimator kl_estimator = KlEstimator::kK1;
  std::optional<double>
      kl_target;              ///< If set, the coefficient adapts towards this KL per response.
  double kl_horizon = 10000;  ///< In samples.
  double kl_loss_coef = 0;
  KlEstimator kl_loss_estimator = KlEstimator::kK3;
  KlClamps kl_clamps;

  double gamma = 1;
  double lam = 0.95;
  bool whiten_advantages = true;
  ClipRule clip;
  double value_clip = 0.2;
  double entropy_coef = 0;
  Aggregation aggregation = Aggregation::kTokenMean;
  int64_t critic_warmup_steps = 0;  ///< Steps in which only the critic is trained.
};

}  // namespace ebb
