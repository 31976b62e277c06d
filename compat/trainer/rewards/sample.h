// Samples are now carried in a TrajectoryBatch: see roles/trajectory_batch.h.
#pragma once

#include "data/datasets/examples.h"
#include "roles/trajectory_batch.h"

namespace ebb {

/// One trajectory of a TrajectoryBatch.
struct Sample {
  const Prompt* prompt = nullptr;
  Tokens response;
  std::vector<float> logprobs;
  std::vector<float> rewards;  ///< Unweighted, in the job's order.
  float score = 0;             ///< Their weighted sum.
  FinishReason finish_reason = FinishReason::kLength;
};

using Samples = std::vector<Sample>;

namespace detail {

/// Each `group` samples in a row share a prompt.
inline TrajectoryBatch batch_of(const Samples& samples, int64_t group = 1) {
  TrajectoryBatch batch;
  std::vector<TokenSpan> responses;
  for (const Sample& sample : samples) {
    batch.records.push_back(sample.prompt);
    batch.finish_reasons.push_back(sample.finish_reason);
    batch.rewards.push_back(sample.rewards);
    batch.scores.push_back(sample.score);
    responses.emplace_back(sample.response);
    if (std::ssize(responses) < group) continue;
    batch.add_group(sample.prompt->tokens, responses);
    responses.clear();
  }
  return batch;
}

inline Samples samples_of(const TrajectoryBatch& rollouts) {
  Samples samples(rollouts.size());
  for (int64_t i = 0; i < rollouts.size(); ++i) {
    samples[i] = {
        .prompt = rollouts.records[i],
        .response = {rollouts.response(i).begin(), rollouts.response(i).end()},
        .logprobs = to_vector<float>(rollouts.entries(rollouts.rollout_logprobs, {i, i + 1})),
        .finish_reason = rollouts.finish_reasons[i]};
  }
  return samples;
}

}  // namespace detail

}  // namespace ebb
