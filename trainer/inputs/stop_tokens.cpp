#include "trainer/inputs/stop_tokens.h"

#include "data/datasets/assistant_turns.h"

namespace ebb::detail {
namespace {

bool has_conversation(const Examples& examples) {
  return std::ranges::any_of(examples.prompts,
                             [](const Prompt& prompt) { return prompt.content.is_array(); });
}

bool some_example_ends_with(TokenId token, const Job& job, const Examples& examples) {
  for (int64_t i = 0; i < examples.size(); ++i) {
    const Tokens tokens = job.algorithm.examples() == ExampleKind::kDemonstrations
                              ? examples.demonstration(i).tokens
                              : examples.preference(i).chosen;
    if (!tokens.empty() && tokens.back() == token) return true;
  }
  return false;
}

}  // namespace

Tokens taught_stop_tokens(const Job& job, const JobData& data, TextEncoder& encoder) {
  const bool rl = job.algorithm.is_rl();
  if (rl && job.rollout.ignore_eos) return {};
  Tokens tokens;
  if (const auto eos = encoder.tokenizer().eos_id()) tokens.push_back(*eos);
  if (!rl || job.rollout.has_episodes || has_conversation(data.train) ||
      has_conversation(data.validation)) {
    std::ranges::copy(datasets::turn_end_tokens(job.data.format.template_variables, encoder),
                      std::back_inserter(tokens));
  }
  if (!rl) {
    std::erase_if(tokens,
                  [&](TokenId token) { return !some_example_ends_with(token, job, data.train); });
  }
  return tokens;
}

}  // namespace ebb::detail
