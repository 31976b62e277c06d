#include "data/datasets/reasoning.h"

#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"

namespace ebb::detail {
namespace {

using namespace datasets;

constexpr size_t kNowhere = std::string::npos;
const std::string kStartMark = "@ebb-reasoning@";
const std::string kCloseMark = "@ebb-close@";

bool closes_reasoning(std::string_view content) {
  return find_text(content, kThinkClose) != kNowhere;
}

/// A prefilled turn may stop in the middle of its reasoning.
bool leaves_reasoning_open(const Json& message) {
  const std::string_view content = text_in(message, "content");
  return has_role(message, kAssistant) && trimmed(content).starts_with(kThinkOpen) &&
         !has_reasoning(message);
}

void move_inline(Json& message, const std::string& field, const ChatConventions& form) {
  const Json given = take_field(message, field);
  const std::string reasoning(trimmed(text_of(given)));
  const std::string content(text_in(message, "content"));
  // Some files give the same reasoning in both places.
  if (reasoning.empty() || trimmed(split_reasoning(content).reasoning) == reasoning) return;
  const std::string line = form.breaks_lines_at_think_tags ? "\n" : "";
  message["content"] = kThinkOpen + line + reasoning + line + kThinkClose + line + line + content;
}

/// Finds the messages from `first` on whose reasoning the template cuts, by rendering marks.
std::vector<size_t> find_cut_reasoning(const Json& messages, size_t first, const Json& variables,
                                       TextEncoder& encoder) {
  std::vector<size_t> found;
  for (size_t index = first; index < messages.size(); ++index) {
    if (has_reasoning(messages[index])) found.push_back(index);
  }
  if (found.empty()) return found;
  const auto mark = [](size_t index) { return kStartMark + std::to_string(index) + "@"; };
  Json marked = messages;
  for (const size_t index : found) {
    Json& message = marked[index];
    if (reasoning_in_field(message).empty()) {
      message["content"] = kThinkOpen + mark(index) + kThinkClose + "?";
    } else {
      message[encoder.conventions().reasoning_field] = mark(index);
    }
  }
  const std::string text = encoder.render(marked, false, variables);
  std::erase_if(found, [&](size_t index) { return find_text(text, mark(index)) != kNowhere; });
  return found;
}

/// Disguises a message's reasoning as plain content, which the template then writes whole.
void disguise(Json& message, const ChatConventions& form) {
  if (!reasoning_in_field(message).empty()) move_inline(message, form.reasoning_field, form);
  std::string content(text_in(message, "content"));
  // A model whose generation prompt opens the reasoning writes only the closing tag.
  if (content.find(kThinkOpen) == kNowhere) content.insert(0, form.think_opening);
  replace_all(content, kThinkClose, kCloseMark);
  message["content"] = kStartMark + content;
}

/// Removes the tags that a template writes before a turn in which it sees no reasoning.
void drop_empty_reasoning(std::string& text) {
  for (const std::string& tag : {kThinkClose, kThinkOpen}) {
    const size_t end = text.find_last_not_of(" \n") + 1;
    if (std::string_view(text).substr(0, end).ends_with(tag)) text.resize(end - tag.size());
  }
}

std::string remove_disguises(const std::string& text) {
  std::string result;
  size_t done = 0;
  for (size_t at = 0; (at = find_text(text, kStartMark, done)) != kNowhere;
       done = at + kStartMark.size()) {
    result.append(text, done, at - done);
    drop_empty_reasoning(result);
  }
  replace_all(result.append(text, done), kCloseMark, kThinkClose);
  return result;
}

}  // namespace

Reasoned split_reasoning(std::string_view content) {
  const size_t close = find_text(content, kThinkClose);
  if (close == kNowhere) return {"", content};
  std::string_view reasoning = trimmed(content.substr(0, close));
  if (reasoning.starts_with(kThinkOpen)) reasoning.remove_prefix(kThinkOpen.size());
  return {reasoning, content.substr(close + kThinkClose.size())};
}

std::string_view reasoning_in_field(const Json& message) {
  for (const std::string& field : kReasoningFields) {
    if (const std::string_view text = text_in(message, field); !text.empty()) return text;
  }
  return "";
}

bool has_reasoning(const Json& message) {
  return has_role(message, kAssistant) &&
         (closes_reasoning(text_in(message, "content")) || !reasoning_in_field(message).empty());
}

void adapt_reasoning(Json& message, const ChatConventions& form) {
  if (form.reasoning_field.empty()) return move_inline(message, kReasoningField, form);
  std::string reasoning(text_of(take_field(message, kReasoningField)));
  const Reasoned in_content = split_reasoning(text_in(message, "content"));
  if (closes_reasoning(text_in(message, "content")) &&
      (reasoning.empty() ? !form.knows_think_tags
                         : trimmed(reasoning) == trimmed(in_content.reasoning))) {
    reasoning = trimmed(in_content.reasoning);
    message["content"] = std::string(trimmed(in_content.answer));
  }
  if (!reasoning.empty()) message[form.reasoning_field] = std::move(reasoning);
}

std::string render_with_reasoning(const Json& messages, size_t first, bool add_generation_prompt,
                                  const Json& variables, TextEncoder& encoder) {
  std::vector<size_t> cut = find_cut_reasoning(messages, first, variables, encoder);
  if (leaves_reasoning_open(messages.back())) cut.push_back(messages.size() - 1);
  if (cut.empty()) return encoder.render(messages, add_generation_prompt, variables);
  Json disguised = messages;
  for (const size_t index : cut) disguise(disguised[index], encoder.conventions());
  return remove_disguises(encoder.render(disguised, add_generation_prompt, variables));
}

}  // namespace ebb::detail
