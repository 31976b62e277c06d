#pragma once

#include "algorithms/algorithm.h"

namespace ebb::detail {

/// PPO, GRPO and their relatives. They share one step, and differ in the parts that `options`
/// choose.
std::unique_ptr<TrainingAlgorithm> make_policy_gradient(const AlgorithmOptions& options,
                                                        bool names_reference);

}  // namespace ebb::detail
