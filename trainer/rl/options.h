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

enum class Algorithm { kPpo, kGrpo };

/// Whether the KL term is subtracted from the reward, or added to the loss.
enum class KlPlace { kReward, kLoss };

/// The defaults are PPO's.
struct AlgorithmOptions {
  static AlgorithmOptions defaults_of(Algorithm algorithm) {
    if (algorithm == Algorithm::kPpo) return {};
    return {.name = algorithm,
            .kl_coef = 0,
            .kl_in = KlPlace::kLoss,
            .kl_estimator = KlEstimator::kK3,
            .whiten_advantages = false,
            .aggregation = Aggregation::kSequenceMean};
  }

  bool has_critic() const { return name == Algorithm::kPpo; }

  Algorithm name = Algorithm::kPpo;
  double kl_coef = 0.05;
  KlPlace kl_in = KlPlace::kReward;
  KlEstimator kl_estimator = KlEstimator::kK1;
  std::optional<double>
      kl_target;              ///< If set, the coefficient adapts towards this KL per response.
  double kl_horizon = 10000;  ///< In samples.
  KlClamps kl_clamps;

  double gamma = 1;
  double lam = 0.95;
  double group_epsilon = 1e-6;
  bool whiten_advantages = true;
  ClipRule clip;
  double value_clip = 0.2;
  double entropy_coef = 0;
  Aggregation aggregation = Aggregation::kTokenMean;
  int64_t critic_warmup_steps = 0;  ///< Steps in which only the critic is trained.
};

}  // namespace ebb
