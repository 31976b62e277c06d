#include "episodes/chat_model.h"

#include "data/datasets/json_values.h"
#include "data/datasets/optional_columns.h"
#include "data/datasets/rendering.h"
#include "data/datasets/template_forms.h"

namespace ebb::detail {
namespace {

/// Templates cut the reasoning from earlier turns on purpose, and how much they cut depends on what
/// the model wrote. A client that sends the model's own turn back is not at fault.
bool concerns_own_turn(const std::string& problem) {
  return problem.find("reasoning") != std::string::npos ||
         problem.find("the assistant's text") != std::string::npos;
}

void require_covered(const Findings& findings) {
  for (const std::string& problem : findings.problems()) {
    require_input(concerns_own_turn(problem), problem);
  }
}

}  // namespace

ChatModel::ChatModel(std::string name, TextEncoder encoder, int64_t max_sequence_tokens,
                     int64_t vocab_size)
    : name_(std::move(name)),
      encoder_(std::move(encoder)),
      max_sequence_tokens_(max_sequence_tokens),
      vocab_size_(vocab_size),
      special_tokens_(tokenizer().special_tokens()) {
  encoder_.conventions();
  tool_call_format_ = detect_tool_call_format(encoder_);
  parsed_tags_ = parsed_tags(tool_call_format_.value_or(ToolCallFormat::kHermes));
}

bool ChatModel::is_hidden(TokenId token, const std::vector<std::string>& stops) const {
  const auto special = special_tokens_.find(token);
  if (special == special_tokens_.end()) return false;
  const auto holds_it = [&](std::string_view text) {
    return text.find(special->second) != text.npos;
  };
  return std::ranges::none_of(parsed_tags_, holds_it) && std::ranges::none_of(stops, holds_it);
}

std::string ChatModel::render_prompt(Json messages, Json variables, bool continues) const {
  Findings of_variables;  // The data loader has warned of these.
  adapt_variables(variables, encoder_, of_variables);
  if (!of_variables.problems().empty()) variables.erase(kThinkingSwitch);
  Findings findings;
  std::string text = Renderer(encoder_, std::move(variables), KeepReasoning::kLast, findings)
                         .render_prompt(messages, continues);
  require_covered(findings);
  return text;
}

std::string ChatModel::render(Conversation conversation) const {
  auto& [messages, tools, variables, add_generation_prompt, continues] = conversation;
  for (const auto& [name, value] : variables.items()) {
    // The renderer checks the thinking switch, which some templates know by another name.
    if (name == kThinkingSwitch || encoder_.chat_template().mentions(name)) continue;
    throw ApiError::in_parameter("chat_template_kwargs", "the chat template has no variable ",
                                 excerpt(name));
  }
  if (continues && !is_prefill(messages.back())) {
    throw ApiError::in_parameter("continue_final_message",
                                 "the last message must be the assistant's, without tool calls");
  }
  if (!tools.empty()) variables[datasets::kToolsColumn] = std::move(tools);
  Findings findings;
  Renderer renderer(encoder_, std::move(variables), KeepReasoning::kLast, findings);
  if (const auto problems = findings.problems(); !problems.empty()) {
    throw ApiError::in_parameter("chat_template_kwargs", problems.front());
  }
  std::string text = renderer.render_prompt(messages, continues);
  require_covered(findings);
  if (add_generation_prompt || continues) return text;
  return encoder_.render(messages, /*add_generation_prompt=*/false, renderer.variables());
}

EncodedText ChatModel::encode(Conversation conversation) const {
  try {
    EncodedText encoded{render(std::move(conversation))};
    encoded.ids = tokenizer().encode(encoded.text, /*add_special_tokens=*/false);
    return encoded;
  } catch (const InputError& error) {
    throw ApiError::in_parameter("messages", error.what());
  }
}

}  // namespace ebb::detail
