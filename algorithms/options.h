#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "roles/role_spec.h"

namespace ebb {

/// Estimates of the KL divergence from d = logp - logp_ref: d, d^2 / 2, and exp(-d) + d - 1.
enum class KlEstimator { kK1, kK2, kK3 };

/// How a loss per token becomes one number.
enum class Aggregation {
  kTokenMean,
  kSequenceMean,
  kSequenceSum,  ///< The mean of the sums.
  kCappedSum,    ///< That, over the length cap.
  kTokenSum,
};

/// How rewards become advantages.
enum class Advantage { kGae, kGroupNormalized, kGroupCentered, kLeaveOneOut, kReturns };

/// Whether each token has a ratio of its own, or its response's geometric mean.
enum class Ratio { kToken, kSequence };

struct KlClamps {
  std::optional<double> input;   ///< Of d, both ways.
  std::optional<double> output;  ///< Of the estimate, both ways.
};

struct ClipRule {
  double low = 0.2;
  double high = 0.2;
  std::optional<double> dual;  ///< Caps the loss of a negative advantage at this multiple of it.
};

/// Corrects the policy's loss for samples that other weights have generated. A weight is the
/// trainer's probability over the sampler's.
struct ImportanceRule {
  enum class Level {
    kAuto,
    kNone,
    kToken,
    kSequence
  };  ///< `kAuto` is by token in partial rollouts.
  enum class Overflow { kTruncate, kMask };

  Level level = Level::kAuto;
  double limit = 2;
  Overflow overflow = Overflow::kTruncate;  ///< A weight above the limit becomes the limit, or 0.

  bool applies() const { return level == Level::kToken || level == Level::kSequence; }
};

/// What an algorithm reads from `data.train`.
enum class ExampleKind {
  kPrompts,         ///< The policy samples responses to them.
  kDemonstrations,  ///< Texts or conversations to imitate.
  kPreferences,     ///< A prompt with a chosen and a rejected response.
  kFeedback,        ///< A prompt with one response, which is desirable or undesirable.
};

class PolicyLoss;
class TrainingAlgorithm;
using AlgorithmFactory = std::function<std::unique_ptr<TrainingAlgorithm>()>;

/// An algorithm that `register_algorithm` has added, as a job has configured it.
struct RegisteredAlgorithm {
  std::string name;
  AlgorithmFactory create;
  // What the algorithm declares.
  ExampleKind examples = ExampleKind::kPrompts;
  bool uses_rewards = false;
  std::vector<RoleSpec> roles;
  bool reports_rewards = false;
};

/// The built-in algorithms.
enum class Algorithm {
  kPpo,
  kGrpo,
  kDrGrpo,
  kDapo,
  kGspo,
  kRloo,
  kReinforcePp,
  kSft,
  kRewardModel,
  kDpo,
  kRegistered,  ///< It stands for any that `register_algorithm` has added.
};

/// The names of the built-in algorithms, in the order of the enumerators.
const std::vector<std::string>& algorithm_names();

/// Whether the KL term is subtracted from the reward, or added to the loss.
enum class KlPlace { kReward, kLoss };

/// The section `algorithm` of a job. A built-in algorithm is a choice of these parts, and the
/// defaults are PPO's.
struct AlgorithmOptions {
  static AlgorithmOptions defaults_of(Algorithm algorithm);

  ExampleKind examples() const {
    if (registered) return registered->examples;
    return name < Algorithm::kSft    ? ExampleKind::kPrompts
           : name == Algorithm::kSft ? ExampleKind::kDemonstrations
                                     : ExampleKind::kPreferences;
  }
  /// Whether the policy learns from its own samples, and not from fixed examples.
  bool is_rl() const { return examples() == ExampleKind::kPrompts; }
  bool uses_rewards() const { return registered ? registered->uses_rewards : is_rl(); }
  bool has_critic() const { return name < Algorithm::kSft && advantage == Advantage::kGae; }
  bool compares_samples() const {
    return is_rl() && advantage != Advantage::kGae && advantage != Advantage::kReturns;
  }
  const std::string& word() const {
    if (!variant.empty()) return variant;
    return registered ? registered->name : algorithm_names().at(static_cast<size_t>(name));
  }

  Algorithm name = Algorithm::kPpo;
  double kl_coef = 0.05;
  KlPlace kl_in = KlPlace::kReward;
  KlEstimator kl_estimator = KlEstimator::kK1;
  /// If it is set, the coefficient adapts towards this KL per response.
  std::optional<double> kl_target;
  double kl_horizon = 10000;  ///< In samples.
  KlClamps kl_clamps;

  Advantage advantage = Advantage::kGae;
  double gamma = 1;
  double lam = 0.95;
  double group_epsilon = 1e-6;
  bool whiten_advantages = true;
  Ratio ratio = Ratio::kToken;
  ClipRule clip;
  double value_clip = 0.2;
  double entropy_coef = 0;
  Aggregation aggregation = Aggregation::kTokenMean;
  int64_t critic_warmup_steps = 0;  ///< Steps in which only the critic is trained.

  bool filter_groups = false;              ///< Groups with equal scores are replaced.
  int64_t max_rounds = 10;                 ///< Of sampling, in a step that filters groups.
  std::optional<int64_t> overlong_buffer;  ///< The last tokens before the cap, which are penalised.
  double overlong_penalty = 1;

  double beta = 0.1;  ///< DPO's.

  /// If this is set, the options above but for `name` do not apply.
  std::optional<RegisteredAlgorithm> registered;

  ImportanceRule importance;

  enum class Whitening { kMinibatch, kStep } whiten_over = Whitening::kMinibatch;
  std::optional<double> reward_min;
  std::optional<double> reward_max;
  bool mask_truncated = false;  ///< Responses that were cut off stay out of the losses.

  /// These are set for an algorithm that `register_policy_loss` has added.
  std::string variant;
  std::shared_ptr<const PolicyLoss> policy_loss;
};

}  // namespace ebb
