#include "trainer/experience.h"

#include "core/error.h"

namespace ebb {
namespace {

bool continues_group(const Experience& experience, const Indices& samples, size_t i) {
  return i > 0 && i < samples.size() && samples[i - 1] == samples[i] - 1 &&
         experience.shared[samples[i]] > 0;
}

/// Each sample ends a segment. Its last token predicts nothing, and is left out.
PackedBatch pack_inputs(const Experience& experience, const Indices& samples, at::Device device) {
  std::vector<TokenSpan> segments;
  std::vector<int64_t> prefixes;
  int64_t prefix = kNoPrefix;
  for (size_t i = 0; i < samples.size(); ++i) {
    const TokenSpan inputs =
        experience.sequence(samples[i]).first(experience.lengths[samples[i]] - 1);
    if (!continues_group(experience, samples, i)) {
      prefix = continues_group(experience, samples, i + 1) ? std::ssize(segments) : kNoPrefix;
      if (prefix != kNoPrefix) {
        segments.push_back(inputs.first(experience.shared[samples[i + 1]]));
        prefixes.push_back(kNoPrefix);
      }
    }
    segments.push_back(prefix == kNoPrefix ? inputs
                                           : inputs.last(experience.response_length(samples[i])));
    prefixes.push_back(prefix);
  }
  return pack(segments, device, prefixes);
}

}  // namespace

void Experience::add_group(TokenSpan prompt, const std::vector<TokenSpan>& responses) {
  groups.push_back({size(), size() + std::ssize(responses)});
  for (const TokenSpan response : responses) {
    require(!prompt.empty() && !response.empty(),
            "Experience: a sample needs a prompt and a response");
    shared.push_back(size() == groups.back().begin ? 0 : std::ssize(prompt) - 1);
    starts.push_back(std::ssize(tokens));
    lengths.push_back(std::ssize(prompt) + std::ssize(response));
    offsets.push_back(offsets.back() + std::ssize(response));
    tokens.insert(tokens.end(), prompt.begin(), prompt.end());
    tokens.insert(tokens.end(), response.begin(), response.end());
  }
}

Microbatch::Microbatch(const Experience& experience, const Indices& samples, at::Device device)
    : batch_(pack_inputs(experience, samples, device)) {
  std::vector<int64_t> rows;
  std::vector<int64_t> targets;
  std::vector<int64_t> entries;
  int64_t end = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    const TokenSpan response = experience.response(samples[i]);
    end += continues_group(experience, samples, i) ? std::ssize(response)
                                                   : experience.lengths[samples[i]] - 1;
    for (int64_t token = 0; token < std::ssize(response); ++token) {
      rows.push_back(end - std::ssize(response) + token);
      targets.push_back(response[token]);
      entries.push_back(experience.offsets[samples[i]] + token);
    }
  }
  rows_ = upload(rows, device);
  targets_ = upload(targets, device);
  entries_ = at::tensor(entries);
}

std::vector<Indices> WorkDivision::own_part(const Experience& experience, Range samples,
                                            bool share_prompts) const {
  const std::vector<int64_t> shared =
      share_prompts ? experience.shared : std::vector<int64_t>(experience.size());
  std::vector<Range> groups;
  for (const Range group : experience.groups) {
    if (group.intersect(samples).size() > 0) groups.push_back(group.intersect(samples));
  }
  // Groups stay whole, unless there are too few to deal evenly.
  const int64_t parts = world.size() == 1 ? 1 : divide_up(4 * world.size(), std::ssize(groups));
  std::vector<Range> runs;
  std::vector<int64_t> costs;
  for (const Range group : groups) {
    for (int64_t part = 0; part < parts; ++part) {
      const Range run = runs.emplace_back(group.part(part, parts));
      costs.push_back(0);
      for (int64_t i = run.begin; i < run.end; ++i) {
        costs.back() += experience.lengths[i] - (i > run.begin ? shared[i] : 0);
      }
    }
  }
  Indices own;
  const std::vector<Indices> dealt =
      balance_by_tokens(all_indices(std::ssize(runs)), costs, world.size());
  for (const int64_t run : dealt[world.rank()]) {
    for (int64_t i = runs[run].begin; i < runs[run].end; ++i) own.push_back(i);
  }
  return cut_by_tokens(own, experience.lengths, microbatch_tokens, shared);
}

Tensor WorkDivision::column(const Experience& experience,
                            const std::function<Tensor(const Microbatch&)>& compute) const {
  const at::NoGradGuard no_grad;
  const Tensor own = empty_column(experience);
  for (const Indices& samples : own_part(experience, {0, experience.size()})) {
    const Microbatch microbatch(experience, samples, device);
    microbatch.put(own, compute(microbatch));
  }
  return world.sum(own);
}

}  // namespace ebb
