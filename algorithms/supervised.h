#pragma once

#include "algorithms/algorithm.h"

namespace ebb::detail {

/// SFT, DPO or the training of a reward model: the algorithms that learn from fixed examples.
std::unique_ptr<TrainingAlgorithm> make_supervised(const AlgorithmOptions& options);

}  // namespace ebb::detail
