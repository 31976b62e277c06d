#pragma once

#include "data/datasets/examples.h"

namespace ebb {

/// Why a response ended: at a stop token or stop string, or at the limit on new tokens.
enum class FinishReason { kStop, kLength };

/// A response that the policy drew, and what the rewards made of it.
struct Sample {
  const Prompt* prompt = nullptr;
  Tokens response;
  std::vector<float> logprobs;
  std::vector<float> rewards;  ///< Unweighted, in the job's order.
  float score = 0;             ///< Their weighted sum.
  FinishReason finish_reason = FinishReason::kLength;
};

/// Those of one prompt stand together.
using Samples = std::vector<Sample>;

}  // namespace ebb
