#pragma once

#include <functional>

#include "core/arithmetic.h"
#include "data/batching.h"
#include "model/model.h"
#include "parallel/group.h"

namespace ebb {

/// One step's samples, and what the phases have found out about them. Every rank holds all of it,
/// on the host, so statistics over it cannot depend on how the work was divided.
struct Experience {
  /// Appends a prompt's samples, and their responses to the end of the columns.
  void add_group(TokenSpan prompt, const std::vector<TokenSpan>& responses);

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

  /// The entries of a column that belong to a run of samples.
  Tensor entries(const Tensor& column, Range samples) const {
    return column.slice(0, offsets[samples.begin], offsets[samples.end]);
  }

  Tokens tokens;  ///< Each prompt and its response, end to end.
  std::vector<int64_t> starts;
  std::vector<int64_t> lengths;
  std::vector<Range> groups;  ///< The samples of each prompt.
  /// The tokens that a sample has in common with the one before: its prompt but for the last token,
  /// whose hidden state belongs to the response. 0 for the first of a group.
  std::vector<int64_t> shared;
  std::vector<int64_t> offsets{0};  ///< Of each response in the columns, and then their end.

  // Columns have one fp32 entry for each response token, and none for prompts or padding.
  Tensor rollout_logprobs;
  Tensor old_logprobs;
  Tensor reference_logprobs;
  Tensor values;
  Tensor advantages;
  Tensor returns;

  Tensor scores;  ///< One for each sample.
};

/// Some of an Experience's samples, packed on a device. Those of one prompt compute it once.
class Microbatch {
 public:
  Microbatch(const Experience& experience, const Indices& samples, at::Device device);

  /// The hidden state before each response token, which gives its log-probability and its value.
  Tensor response_states(const Model& model, Recompute recompute = Recompute::kNone) const {
    return model.hidden_states(batch_, recompute).index_select(0, rows_);
  }

  /// The response tokens.
  const Tensor& targets() const { return targets_; }

  /// Their entries in a host column, on the device.
  Tensor take(const Tensor& column) const {
    return upload(column.index_select(0, entries_), rows_.device());
  }

  /// Writes their entries in a device column.
  void put(const Tensor& column, const Tensor& values) const {
    column.index_copy_(0, upload(entries_, rows_.device()), values);
  }

 private:
  PackedBatch batch_;
  Tensor rows_;
  Tensor targets_;
  Tensor entries_;
};

/// Deals work to ranks, and cuts it into microbatches, by token count.
struct WorkDivision {
  Group world;
  at::Device device;
  int64_t microbatch_tokens;

  /// This rank's microbatches of a run of samples. There may be none. With `share_prompts`, they
  /// are sized for a Microbatch, and otherwise for whole sequences.
  std::vector<Indices> own_part(const Experience& experience, Range samples,
                                bool share_prompts = true) const;

  /// A column of zeros on the device.
  Tensor empty_column(const Experience& experience) const {
    return at::zeros({experience.response_tokens()}, at::device(device).dtype(at::kFloat));
  }

  /// A whole column, of which each rank computes its part, without gradients.
  Tensor column(const Experience& experience,
                const std::function<Tensor(const Microbatch&)>& compute) const;
};

}  // namespace ebb
