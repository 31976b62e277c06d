#include "trainer/inputs/stop_tokens.h"

#include "data/datasets/assistant_turns.h"
#include "data/datasets/messages.h"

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
    if (tokens.back() == token) return true;
  }
  return false;
}

}  // namespace

std::optional<TokenId> end_of_turn(const Json& variables, TextEncoder& encoder) {
  using namespace datasets;
  const Json messages = {make_message(kUser, "Hello."), make_message(kAssistant, "Good day."),
                         make_message(kUser, "Thanks.")};
  try {
    const std::string text = encoder.render(messages, /*add_generation_prompt=*/false, variables);
    return find_assistant_turns(text, messages, variables, encoder).at(0).end_id;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

Tokens taught_stop_tokens(const Job& job, const JobData& data, TextEncoder& encoder) {
  const bool rl = job.algorithm.is_rl();
  if (rl && job.rollout.ignore_eos) return {};
  Tokens tokens;
  if (const auto eos = encoder.tokenizer().eos_id()) tokens.push_back(*eos);
  if (!rl || job.rollout.has_episodes || has_conversation(data.train) ||
      has_conversation(data.validation)) {
    if (const auto end = end_of_turn(job.data.format.template_variables, encoder))
      tokens.push_back(*end);
  }
  if (!rl) {
    std::erase_if(tokens,
                  [&](TokenId token) { return !some_example_ends_with(token, job, data.train); });
  }
  return tokens;
}

}  // namespace ebb::detail
