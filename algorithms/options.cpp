#include "algorithms/options.h"

namespace ebb {

const std::vector<std::string>& algorithm_names() {
  static const std::vector<std::string> kNames = {"ppo",          "grpo", "dr_grpo",      "dapo",
                                                  "gspo",         "rloo", "reinforce_pp", "sft",
                                                  "reward_model", "dpo"};
  return kNames;
}

AlgorithmOptions AlgorithmOptions::defaults_of(Algorithm algorithm) {
  AlgorithmOptions options{.name = algorithm};
  if (algorithm == Algorithm::kPpo) return options;
  if (algorithm == Algorithm::kReinforcePp) {
    options.advantage = Advantage::kReturns;
    options.kl_coef = 0.01;
    return options;
  }
  options.kl_coef = 0;
  options.whiten_advantages = false;
  if (!options.is_rl()) return options;
  if (algorithm == Algorithm::kRloo) {
    options.advantage = Advantage::kLeaveOneOut;
    return options;
  }

  options.advantage = Advantage::kGroupNormalized;
  options.kl_in = KlPlace::kLoss;
  options.kl_estimator = KlEstimator::kK3;
  options.aggregation = Aggregation::kSequenceMean;
  if (algorithm == Algorithm::kDrGrpo) {
    options.advantage = Advantage::kGroupCentered;
    options.aggregation = Aggregation::kCappedSum;
  } else if (algorithm == Algorithm::kDapo) {
    options.clip.high = 0.28;
    options.aggregation = Aggregation::kTokenMean;
    options.filter_groups = true;
  } else if (algorithm == Algorithm::kGspo) {
    options.ratio = Ratio::kSequence;
    options.clip = {3e-4, 4e-4};
  }
  return options;
}

}  // namespace ebb
