#include "data/datasets/coverage.h"

#include <algorithm>
#include <optional>

#include "data/datasets/columns.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"
#include "data/datasets/reasoning.h"

namespace ebb::detail {
namespace {

using namespace datasets;

constexpr size_t kNowhere = std::string::npos;

/// Fields of a message that seem meant for the model, and that only some templates read.
const std::vector<std::string> kLikelyFields = {"refusal",   "reasoning_details", "reasoning",
                                                "thinking",  "thought",           "tools",
                                                "functions", "function_calls",    "tool_responses"};

/// Keeps the characters that trimming, escaping and a change of line ends cannot touch.
std::string essence(std::string_view text) {
  std::string kept;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\') {
      while (at + 1 < text.size() && text[at + 1] == '\\') ++at;
      if (text.substr(at + 1, 1).find_first_of("nrtbf") == 0) ++at;
    } else if (static_cast<unsigned char>(text[at]) > ' ' && text[at] != '"') {
      kept += text[at];
    }
  }
  return kept;
}

class Coverage {
 public:
  Coverage(const std::string& text, TextEncoder& encoder, Findings& findings)
      : text_(text), encoder_(encoder), findings_(findings) {}

  /// `is_earlier` says that a message of the user's follows.
  void check_message(const Json& message, bool is_earlier) {
    const std::string role = message["role"];
    const Json& content = message["content"];
    if (role != kAssistant) {
      const std::string_view text = longest_text(content);
      if (!holds(text) && !holds(without_switches(text))) {
        note_left_out("a message of the role " + excerpt(role), text, findings_);
      }
      return;
    }
    const Reasoned parts = split_reasoning(text_of(content));
    for (const std::string_view reasoning : {reasoning_in_field(message), parts.reasoning}) {
      if (holds(reasoning)) continue;
      if (is_earlier) {
        findings_.note("the chat template cuts the reasoning of earlier turns",
                       excerpt(trimmed(reasoning)), "To keep it, set data.keep_reasoning to all");
      } else {
        note_left_out("the assistant's reasoning", reasoning, findings_);
      }
    }
    if (!holds(parts.answer)) note_left_out("the assistant's text", parts.answer, findings_);
    if (message.contains(kToolCallsField)) {
      check_functions("tool calls", message[kToolCallsField], "arguments",
                      encoder_.conventions().writes_tool_calls);
    }
  }

  void check_other_fields(const Json& message) {
    if (message.size() <= 2) return;
    for (const std::string& field : kLikelyFields) {
      if (!message.contains(field)) continue;
      const Json& value = message[field];
      const std::string_view text = longest_text(value);
      if (!flag_value(value) && text != "[]" && text != trimmed(reasoning_in_field(message)) &&
          !holds(text)) {
        findings_.note("the chat template leaves out a message's field '" + field + "'",
                       excerpt(text),
                       "Move it to 'content', 'reasoning_content', 'tool_calls' or the column "
                       "'tools', or set data.chat_template to a template that reads it");
      }
    }
  }

  /// The name of a function may be in the question too, so finding it is not enough.
  void check_functions(const std::string& piece, const Json& list, const std::string& detail,
                       bool template_writes_them) {
    for (const Json& item : list) {
      const Json& function = item.contains("function") ? item["function"] : item;
      const std::string_view name = text_in(function, "name");
      if (!template_writes_them || !holds(name) ||
          (function.contains(detail) && !holds(longest_text(function[detail])))) {
        return note_left_out(piece, name, findings_);
      }
    }
  }

 private:
  /// Templates such as SmolLM3's read these switches from a message, and then remove them.
  static std::string without_switches(std::string_view text) {
    std::string rest(text);
    for (const char* word : {"/no_think", "/think", "/system_override"})
      replace_all(rest, word, "");
    return rest;
  }

  /// Pieces mostly come in order, so the search starts where the last one ended.
  bool holds(std::string_view piece) {
    piece = trimmed(piece);
    if (const size_t at = find_text(text_, piece, searched_); at != kNowhere) {
      searched_ = at + piece.size();
      return true;
    }
    if (find_text(text_, piece) != kNowhere) return true;
    if (!essence_) essence_ = essence(text_);
    if (find_text(*essence_, essence(piece)) != kNowhere) return true;
    const std::string ascii = Json(piece).dump(-1, ' ', /*ensure_ascii=*/true);
    return find_text(text_, std::string_view(ascii).substr(1, ascii.size() - 2)) != kNowhere;
  }

  const std::string& text_;
  TextEncoder& encoder_;
  Findings& findings_;
  size_t searched_ = 0;
  std::optional<std::string> essence_;
};

}  // namespace

void check_coverage(const std::string& text, const Json& messages, const Json& variables,
                    TextEncoder& encoder, Findings& findings) {
  Coverage coverage(text, encoder, findings);
  if (variables.contains(kToolsColumn)) {
    coverage.check_functions("the tools", variables[kToolsColumn], "description",
                             encoder.conventions().writes_tools);
  }
  const auto asks = [](const Json& message) { return has_role(message, kUser); };
  auto questions_left = std::ranges::count_if(messages, asks);
  for (const Json& message : messages) {
    if (asks(message)) --questions_left;
    coverage.check_message(message, questions_left > 0);
    coverage.check_other_fields(message);
  }
}

void note_left_out(const std::string& piece, std::string_view example, Findings& findings) {
  findings.note("the chat template leaves out " + piece, excerpt(trimmed(example)),
                "Set data.chat_template to the file of a template that does not");
}

}  // namespace ebb::detail
