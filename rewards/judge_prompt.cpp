#include "rewards/judge_prompt.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

constexpr std::string_view kColumnPrefix = "columns.";

/// The name in the braces that start `text`. It is empty if they hold anything else.
std::string_view name_at(std::string_view text) {
  if (text.size() < 3 || text[0] != '{' || std::isalpha(static_cast<unsigned char>(text[1])) == 0) {
    return {};
  }
  const size_t end = text.find_first_of("{}\n", 1);
  if (end == std::string_view::npos || text[end] != '}') return {};
  const std::string_view name = text.substr(1, end - 1);
  const bool is_word = std::ranges::all_of(name, [](unsigned char byte) {
    return std::isalnum(byte) != 0 || byte == '_' || byte == '.';
  });
  return is_word || name.starts_with(kColumnPrefix) ? name : std::string_view();
}

std::string text_or_json(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

/// A judge reads the question without the policy's chat template. Several messages get their roles.
std::string plain_prompt(const RewardQuery& query) {
  if (query.content.is_null()) return query.prompt;  // Random prompts have only tokens.
  if (!query.content.is_array()) return text_or_json(query.content);
  std::vector<std::string> turns;
  for (const Json& message : query.content) {
    const std::string role = query.content.size() > 1 ? message.value("role", "") + ": " : "";
    const Json content = message.value("content", Json());
    std::string turn = role + (content.is_null() ? "" : text_or_json(content));
    if (message.contains("tool_calls")) turn += text_or_json(message["tool_calls"]);
    turns.push_back(std::move(turn));
  }
  return join(turns, "\n\n");
}

std::string value_of(const std::string& name, const RewardQuery& query) {
  if (name == "prompt") return plain_prompt(query);
  if (name == "response") return query.response;
  Json value = query.label;
  if (name != "label") {
    const auto column = query.columns.find(name.substr(kColumnPrefix.size()));
    value = column == query.columns.end() ? Json() : *column;
  }
  require(!value.is_null(), "the record has no value for the {", name, "} of prompt_template");
  return text_or_json(value);
}

}  // namespace

JudgePrompt JudgePrompt::parse(std::string_view text) {
  JudgePrompt prompt;
  prompt.parts_.emplace_back();
  while (!text.empty()) {
    Part& part = prompt.parts_.back();
    const std::string_view inner = text[0] == '{' ? name_at(text.substr(1)) : "";
    if (!inner.empty() && text.substr(inner.size() + 3).starts_with('}')) {
      part.text += text.substr(1, inner.size() + 2);
      text.remove_prefix(inner.size() + 4);
    } else if (const std::string_view name = name_at(text); !name.empty()) {
      require_input(name == "prompt" || name == "response" || name == "label" ||
                        name.starts_with(kColumnPrefix),
                    "prompt_template has {", name,
                    "}, which is none of {prompt}, {response}, "
                    "{label} and {columns.NAME}; write {{",
                    name, "}} for the word in braces");
      part.name = name;
      prompt.parts_.emplace_back();
      text.remove_prefix(name.size() + 2);
    } else {
      part.text += text[0];
      text.remove_prefix(1);
    }
  }
  require_input(prompt.names("response"), "a judge needs a prompt_template with {response} in it");
  return prompt;
}

bool JudgePrompt::reads_label() const { return names("label"); }

bool JudgePrompt::reads_columns() const { return names(kColumnPrefix); }

bool JudgePrompt::names(std::string_view prefix) const {
  return std::ranges::any_of(parts_,
                             [&](const Part& part) { return part.name.starts_with(prefix); });
}

std::string JudgePrompt::render(const RewardQuery& query) const {
  std::string text;
  for (const Part& part : parts_) {
    text += part.text;
    if (!part.name.empty()) text += value_of(part.name, query);
  }
  return text;
}

}  // namespace ebb::detail
