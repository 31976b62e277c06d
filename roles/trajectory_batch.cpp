#include "roles/trajectory_batch.h"

#include <algorithm>

#include "core/error.h"

namespace ebb {
namespace {

Tensor as_tensor(const std::vector<bool>& mask) {
  return at::tensor(std::vector<uint8_t>(mask.begin(), mask.end())).to(at::kBool);
}

}  // namespace

void TrajectoryBatch::add_group(TokenSpan prompt, const std::vector<TokenSpan>& responses) {
  groups.push_back({size(), size()});
  for (const TokenSpan response : responses) add_to_group(prompt, response);
}

void TrajectoryBatch::add_to_group(TokenSpan prompt, TokenSpan response) {
  require(!prompt.empty() && !response.empty(),
          "TrajectoryBatch: a sample needs a prompt and a response");
  require(!groups.empty(), "TrajectoryBatch: there is no group to add to");
  const bool repeats_prompt =
      groups.back().size() > 0 && std::ranges::equal(prompt, this->prompt(size() - 1));
  shared.push_back(repeats_prompt ? std::ssize(prompt) - 1 : 0);
  starts.push_back(std::ssize(tokens));
  lengths.push_back(std::ssize(prompt) + std::ssize(response));
  offsets.push_back(offsets.back() + std::ssize(response));
  tokens.insert(tokens.end(), prompt.begin(), prompt.end());
  tokens.insert(tokens.end(), response.begin(), response.end());
  groups.back().end = size();
}

void TrajectoryBatch::keep_pairs() {
  paired = true;
  groups.clear();
  for (int64_t first = 0; first < size(); first += 2) groups.push_back({first, first + 2});
}

void TrajectoryBatch::copy_group(const TrajectoryBatch& from, Range group) {
  if (!loss_mask.empty() || !from.loss_mask.empty()) {
    loss_mask.resize(response_tokens(), true);
    for (int64_t entry = from.offsets[group.begin]; entry < from.offsets[group.end]; ++entry) {
      loss_mask.push_back(from.in_loss(entry));
    }
  }
  groups.push_back({size(), size()});
  for (int64_t i = group.begin; i < group.end; ++i) {
    if (from.routing.contains(i)) routing[size()] = from.routing.at(i);
    add_to_group(from.prompt(i), from.response(i));
  }

  const auto copy = [&](auto& to, const auto& all) {
    if (!all.empty()) to.insert(to.end(), all.begin() + group.begin, all.begin() + group.end);
  };
  copy(records, from.records);
  copy(finish_reasons, from.finish_reasons);
  copy(rewards, from.rewards);
  copy(scores, from.scores);
  copy(episodes, from.episodes);
  if (!from.rollout_logprobs.defined()) return;
  const Tensor added = from.entries(from.rollout_logprobs, group);
  rollout_logprobs =
      rollout_logprobs.defined() ? at::cat({rollout_logprobs, added}) : added.clone();
}

int64_t TrajectoryBatch::loss_tokens(Range samples) const {
  if (loss_mask.empty()) return offsets[samples.end] - offsets[samples.begin];
  require(std::ssize(loss_mask) == response_tokens(), "TrajectoryBatch: the loss mask has ",
          loss_mask.size(), " entries for ", response_tokens(), " response tokens");
  return std::count(loss_mask.begin() + offsets[samples.begin],
                    loss_mask.begin() + offsets[samples.end], true);
}

Tensor TrajectoryBatch::compact(const Tensor& column) const {
  return loss_mask.empty() ? column : column.masked_select(as_tensor(loss_mask));
}

std::vector<int64_t> TrajectoryBatch::compact_offsets() const {
  std::vector<int64_t> compacted = {0};
  for (int64_t i = 0; i < size(); ++i) {
    compacted.push_back(compacted.back() + loss_tokens({i, i + 1}));
  }
  return compacted;
}

Tensor TrajectoryBatch::expand(const Tensor& compact_column) const {
  if (loss_mask.empty()) return compact_column;
  return at::zeros({response_tokens()}, compact_column.options())
      .masked_scatter_(as_tensor(loss_mask), compact_column);
}

std::vector<Range> TrajectoryBatch::episode_ranges(Range samples) const {
  std::vector<Range> ranges;
  for (int64_t i = samples.begin; i < samples.end; ++i) {
    if (ranges.empty() || episodes.empty() || episodes[i] != episodes[i - 1]) {
      ranges.push_back({i, i});
    }
    ranges.back().end = i + 1;
  }
  return ranges;
}

PassShape TrajectoryBatch::pass_shape(Range samples) const {
  PassShape pass{.response_tokens = loss_tokens(samples)};
  for (int64_t i = samples.begin; i < samples.end; ++i) {
    pass.add(i > samples.begin ? shared[i] : 0, lengths[i] - 1);
  }
  return pass;
}

}  // namespace ebb
