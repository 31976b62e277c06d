#pragma once

#include <cstdint>
#include <optional>

namespace ebb::detail {

/// The sizes of a job's batches. They are all that the planner knows of its data.
struct Workload {
  int64_t longest_sequence = 0;  ///< In tokens, of a prompt and its response.
  double response_share = 1;     ///< See MicrobatchShape.
  double context_ratio = 1;      ///< See MicrobatchShape.
  int64_t samples_per_step = 0;
  int64_t minibatches = 1;
  int64_t validation_samples = 0;
  int64_t group_samples = 1;        ///< How many samples share a prompt.
  int64_t inseparable_samples = 1;  ///< How many samples must be in one microbatch: 2 for pairs.
  /// If the job samples, the limit on a response's tokens.
  std::optional<int64_t> max_new_tokens;
  int64_t rollout_prompts = 0;  ///< The prompts that the KV cache is sized for.
  /// If episodes may begin with prompts that the data does not have, the most tokens in one.
  std::optional<int64_t> longest_prompt;
  int64_t trajectories_per_sample = 1;  ///< The most that one episode can give.
  // The rest serve only the estimate of a step's time.
  int64_t epochs = 1;
  int64_t mean_tokens = 0;  ///< Of a prompt if the job samples, and otherwise of a sequence.
  int64_t least_new_tokens =
      0;  ///< Responses are taken to be spread evenly from here to the limit.
};

}  // namespace ebb::detail
