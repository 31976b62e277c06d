#include "roles/microbatch.h"

namespace ebb {
namespace {

bool continues_group(const TrajectoryBatch& batch, const Indices& samples, size_t i) {
  return i > 0 && i < samples.size() && samples[i - 1] == samples[i] - 1 &&
         batch.shared[samples[i]] > 0;
}

/// Each sample ends a segment. Its last token predicts nothing, and is left out.
PackedBatch pack_inputs(const TrajectoryBatch& batch, const Indices& samples, at::Device device,
                        std::vector<int64_t>& prefixes) {
  std::vector<TokenSpan> segments;
  int64_t prefix = kNoPrefix;
  for (size_t i = 0; i < samples.size(); ++i) {
    const TokenSpan inputs = batch.sequence(samples[i]).first(batch.lengths[samples[i]] - 1);
    if (!continues_group(batch, samples, i)) {
      prefix = continues_group(batch, samples, i + 1) ? std::ssize(segments) : kNoPrefix;
      if (prefix != kNoPrefix) {
        segments.push_back(inputs.first(batch.shared[samples[i + 1]]));
        prefixes.push_back(kNoPrefix);
      }
    }
    segments.push_back(prefix == kNoPrefix ? inputs
                                           : inputs.last(batch.response_length(samples[i])));
    prefixes.push_back(prefix);
  }
  return pack(segments, device, prefixes);
}

/// The ranges of samples that go to one rank together. Groups stay whole, unless there are too few
/// of them to balance the ranks.
std::vector<Range> ranges_to_balance(const TrajectoryBatch& batch, Range samples, int ranks) {
  std::vector<Range> groups;
  for (const Range group : batch.groups) {
    if (group.intersect(samples).size() > 0) groups.push_back(group.intersect(samples));
  }
  const int64_t parts = ranks == 1 || batch.paired ? 1 : divide_up(4 * ranks, std::ssize(groups));
  std::vector<Range> runs;
  for (const Range group : groups) {
    for (int64_t part = 0; part < parts; ++part) runs.push_back(group.part(part, parts));
  }
  return runs;
}

Indices filler_of(const TrajectoryBatch& batch) { return all_indices(batch.paired ? 2 : 1); }

Indices samples_in(const std::vector<Range>& runs, const Indices& chosen) {
  Indices samples;
  for (const int64_t run : chosen) {
    for (int64_t i = runs[run].begin; i < runs[run].end; ++i) samples.push_back(i);
  }
  return samples;
}

}  // namespace

Microbatch::Microbatch(const TrajectoryBatch& batch, const Indices& given, at::Device device)
    : filler_(given.empty()),
      batch_(pack_inputs(batch, filler_ ? filler_of(batch) : given, device, prefixes_)) {
  const Indices samples = filler_ ? filler_of(batch) : given;
  std::vector<int64_t> rows;
  std::vector<int64_t> targets;
  std::vector<int64_t> entries;
  int64_t end = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    const TokenSpan response = batch.response(samples[i]);
    end +=
        continues_group(batch, samples, i) ? std::ssize(response) : batch.lengths[samples[i]] - 1;
    target_counts_.push_back(0);
    for (int64_t token = 0; token < std::ssize(response); ++token) {
      const int64_t entry = batch.offsets[samples[i]] + token;
      if (!batch.in_loss(entry)) continue;
      rows.push_back(end - std::ssize(response) + token);
      targets.push_back(response[token]);
      entries.push_back(entry);
      ++target_counts_.back();
    }
  }
  rows_ = upload(rows, device);
  targets_ = upload(targets, device);
  entries_ = at::tensor(entries);
}

Microbatch::Microbatch(const TrajectoryBatch& batch, const Indices& samples, const Model& model,
                       bool replays_routing)
    : Microbatch(batch, samples, model.device()) {
  if (!replays_routing || batch.routing.empty() || filler_) return;
  const ModelConfig& config = model.config();
  const Tensor routing = at::full(
      {batch_.tokens.numel(), config.layers, config.experts.value().per_token}, -1, at::kShort);
  int64_t row = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    // A shared prompt lies just before the response of its first sample.
    const Range positions{continues_group(batch, samples, i) ? batch.shared[samples[i]] : 0,
                          batch.lengths[samples[i]] - 1};
    if (const auto all = batch.routing.find(samples[i]); all != batch.routing.end()) {
      const Tensor own = all->second.view({-1, routing.size(1), routing.size(2)})
                             .slice(0, positions.begin, positions.end);
      routing.narrow(0, row, own.size(0)).copy_(own);
    }
    row += positions.size();
  }
  batch_.routing = upload(routing, model.device());
}

Tensor Microbatch::response_sums(const Tensor& values) const {
  // "Unsafe" skips checks that would read the lengths back.
  return at::segment_reduce(values, "sum", upload(target_counts_, values.device()), {}, {}, 0,
                            /*unsafe=*/true);
}

Tensor Microbatch::response_means(const Tensor& values) const {
  const Tensor counts = upload(target_counts_, values.device());
  return (response_sums(values) / counts).repeat_interleave(counts, 0, values.numel());
}

Tensor Microbatch::token_weights() const {
  std::vector<float> users(prefixes_.size());
  for (const int64_t prefix : prefixes_) {
    if (prefix != kNoPrefix) ++users[prefix];
  }
  const Tensor lengths = at::tensor(batch_.boundaries.offsets).diff();
  return upload(at::tensor(users).clamp_min(1).repeat_interleave(lengths) * (filler_ ? 0 : 1),
                rows_.device());
}

std::vector<Indices> WorkDivision::own_part(const TrajectoryBatch& batch, Range samples) const {
  const std::vector<Range> runs = ranges_to_balance(batch, samples, data.size());
  std::vector<int64_t> costs;
  for (const Range run : runs) {
    costs.push_back(0);
    for (int64_t i = run.begin; i < run.end; ++i) {
      costs.back() += batch.lengths[i] - (i > run.begin ? batch.shared[i] : 0);
    }
  }
  const std::vector<Indices> by_rank =
      balance_by_tokens(all_indices(std::ssize(runs)), costs, data.size());
  const auto microbatches_of = [&](const Indices& own_runs) {
    if (!batch.paired) {
      return cut_by_tokens(samples_in(runs, own_runs), batch.lengths, microbatch_tokens,
                           batch.shared);
    }
    std::vector<Indices> cuts = cut_by_tokens(own_runs, costs, microbatch_tokens);
    for (Indices& cut : cuts) cut = samples_in(runs, cut);
    return cuts;
  };
  std::vector<Indices> own = microbatches_of(by_rank[data.rank()]);
  for (size_t rank = 0; lockstep && rank < by_rank.size(); ++rank) {
    own.resize(std::max(own.size(), microbatches_of(by_rank[rank]).size()));
  }
  return own;
}

}  // namespace ebb
