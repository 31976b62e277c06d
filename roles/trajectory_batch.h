#pragma once

#include <map>
#include <memory>

#include "core/arithmetic.h"
#include "core/device.h"
#include "data/datasets/examples.h"
#include "data/packing.h"
#include "model/flops.h"
#include "rollout/finish_reason.h"

namespace ebb {

/// What happened in an episode, beside its tokens.
struct EpisodeSummary {
  int64_t id = 0;
  Json messages = Json::array();  ///< The conversation, from the prompt's messages on.
  int64_t prompt_messages = 0;
  double reward = 0;  ///< The environment's or the agent's. For a failed episode it is `on_error`.
  std::string failure;  ///< Why the episode failed. It is empty for any other.
  int64_t turns = 0;
  int64_t tool_calls = 0;
  int64_t tool_errors = 0;
  double wait_seconds = 0;  ///< How long the episode waited for its tools, environment or agent.
  int64_t rank = 0;         ///< The rank that ran it.
};

/// The trajectories of one step, and what the stages have computed about them. It is the one
/// carrier from the rollout to the loss. Every rank holds all of it, on the host, so statistics
/// over it do not depend on how the work was divided among ranks.
///
/// A trajectory, or sample, is a prompt and a response. A column is an fp32 tensor with one entry
/// for each response token, and none for prompts or padding.
struct TrajectoryBatch {
  /// Appends one trajectory for each response to a prompt.
  void add_group(TokenSpan prompt, const std::vector<TokenSpan>& responses);

  /// Appends a trajectory to the last group. Its prompt may differ from the others' in the group.
  void add_to_group(TokenSpan prompt, TokenSpan response);

  /// Appends a group of another batch, with its loss mask, rollout log-probabilities and rewards.
  void copy_group(const TrajectoryBatch& from, Range group);

  /// Appends a sequence that a scalar head reads once. It gets one entry in each column.
  void add_scored(TokenSpan sequence) { add_group(sequence, {Tokens{0}}); }

  /// Makes each two samples a group that stays in one microbatch, for a loss that compares them.
  void keep_pairs();

  int64_t size() const { return std::ssize(lengths); }
  TokenSpan sequence(int64_t sample) const {
    return TokenSpan(tokens).subspan(starts[sample], lengths[sample]);
  }
  TokenSpan prompt(int64_t sample) const {
    return sequence(sample).first(lengths[sample] - response_length(sample));
  }
  TokenSpan response(int64_t sample) const {
    return sequence(sample).last(response_length(sample));
  }
  int64_t response_length(int64_t sample) const { return offsets[sample + 1] - offsets[sample]; }
  int64_t response_tokens() const { return offsets.back(); }

  /// The entries of a column that belong to a range of samples.
  Tensor entries(const Tensor& column, Range samples) const {
    return column.slice(0, offsets[samples.begin], offsets[samples.end]);
  }

  /// Whether a response token, by its index in the columns, counts in losses and statistics.
  bool in_loss(int64_t entry) const { return loss_mask.empty() || loss_mask[entry]; }

  /// How many response tokens of these samples are in the loss.
  int64_t loss_tokens(Range samples) const;
  int64_t loss_tokens() const { return loss_tokens({0, size()}); }

  /// A column without the entries that the loss mask leaves out. Statistics are computed on this.
  Tensor compact(const Tensor& column) const;

  /// Where each response starts in a compact column, followed by the end of the last.
  std::vector<int64_t> compact_offsets() const;

  /// The inverse of `compact`, with zeros for the entries that the loss mask leaves out.
  Tensor expand(const Tensor& compact_column) const;

  /// The samples of each episode in `samples`. An episode has several if its agent has edited the
  /// history, and they share its score. A single-turn response counts as an episode.
  std::vector<Range> episode_ranges(Range samples) const;
  std::vector<Range> episode_ranges() const { return episode_ranges({0, size()}); }

  /// The work of a forward pass over these samples, in which a shared prompt is computed once.
  PassShape pass_shape(Range samples) const;

  Tokens tokens;  ///< Each prompt and its response, end to end.
  std::vector<int64_t> starts;
  std::vector<int64_t> lengths;
  std::vector<Range> groups;  ///< The samples of each prompt.
  /// How many leading tokens a sample shares with the one before: its prompt without the last
  /// token, whose hidden state predicts the response. It is 0 for the first sample of a group, and
  /// after a sample with another prompt.
  std::vector<int64_t> shared;
  /// Where each response starts in the columns, followed by the end of the last.
  std::vector<int64_t> offsets{0};
  bool paired = false;  ///< See `keep_pairs`.
  /// For each response token, whether it counts in losses and statistics. The others, such as a
  /// user's later turns, are only context. An empty mask counts every token.
  std::vector<bool> loss_mask;

  // A rollout fills these for each sample. Batches of fixed examples leave them empty.
  std::vector<const Prompt*> records;  ///< The data set's record, with its label.
  std::vector<FinishReason> finish_reasons;
  std::vector<std::vector<float>> rewards;  ///< Each reward's value, before it is weighted.
  std::vector<float> scores;                ///< The weighted sum of the rewards.

  // These are columns. Each is undefined until a stage computes it.
  Tensor rollout_logprobs;
  Tensor old_logprobs;
  Tensor reference_logprobs;
  Tensor values;
  Tensor advantages;
  Tensor returns;
  std::map<std::string, Tensor> columns;  ///< Further columns, which an algorithm names itself.

  /// Each sample's episode, if the job has tools, an environment or an agent.
  std::vector<std::shared_ptr<const EpisodeSummary>> episodes;

  /// For routing replay, by sample: the experts that the rollout chose for its leading tokens,
  /// flattened from [tokens, layers, experts for each token]. A failed episode may lack some or
  /// all.
  std::map<int64_t, Tensor> routing;
};

}  // namespace ebb
