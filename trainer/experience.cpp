#include "trainer/experience.h"

#include <numeric>

#include "core/error.h"

namespace ebb {
namespace {

/// A sequence's last token predicts nothing, so it is left out.
PackedBatch pack_inputs(const Experience& experience, const Indices& samples, at::Device device) {
  std::vector<TokenSpan> inputs;
  for (const int64_t sample : samples)
    inputs.push_back(experience.sequence(sample).first(experience.lengths[sample] - 1));
  return pack(inputs, device);
}

}  // namespace

void Experience::add(TokenSpan prompt, TokenSpan response) {
  require(!prompt.empty() && !response.empty(),
          "Experience: a sample needs a prompt and a response");
  starts.push_back(std::ssize(tokens));
  lengths.push_back(std::ssize(prompt) + std::ssize(response));
  offsets.push_back(offsets.back() + std::ssize(response));
  tokens.insert(tokens.end(), prompt.begin(), prompt.end());
  tokens.insert(tokens.end(), response.begin(), response.end());
}

Microbatch::Microbatch(const Experience& experience, const Indices& samples, at::Device device)
    : batch_(pack_inputs(experience, samples, device)) {
  std::vector<int64_t> rows;
  std::vector<int64_t> targets;
  std::vector<int64_t> entries;
  for (size_t i = 0; i < samples.size(); ++i) {
    const TokenSpan response = experience.response(samples[i]);
    for (int64_t token = 0; token < std::ssize(response); ++token) {
      rows.push_back(batch_.boundaries.offsets[i + 1] - std::ssize(response) + token);
      targets.push_back(response[token]);
      entries.push_back(experience.offsets[samples[i]] + token);
    }
  }
  rows_ = upload(rows, device);
  targets_ = upload(targets, device);
  entries_ = at::tensor(entries);
}

std::vector<Indices> WorkDivision::own_part(Range sequences,
                                            const std::vector<int64_t>& lengths) const {
  Indices all(sequences.size());
  std::iota(all.begin(), all.end(), sequences.begin);
  return cut_by_tokens(balance_by_tokens(all, lengths, world.size())[world.rank()], lengths,
                       microbatch_tokens);
}

Tensor WorkDivision::column(const Experience& experience,
                            const std::function<Tensor(const Microbatch&)>& compute) const {
  const at::NoGradGuard no_grad;
  const Tensor own = empty_column(experience);
  for (const Indices& samples : own_part({0, experience.size()}, experience.lengths)) {
    const Microbatch microbatch(experience, samples, device);
    microbatch.put(own, compute(microbatch));
  }
  return world.sum(own);
}

}  // namespace ebb
