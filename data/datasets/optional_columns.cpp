#include "data/datasets/optional_columns.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"

namespace ebb::detail {
namespace {

using namespace datasets;
using Names = std::vector<std::string>;

const Names kSystemColumns = {"system", "system_prompt", "system_message"};
const Names kHistoryColumns = {"history", "chat_history"};
const Names kContextColumns = {"context"};
const Names kReasoningColumns = {kReasoningField};

/// Columns that Ebb reports but does not use by itself, since their meaning is not plain.
const Names kLikelyContext = {"prompt",  "instruction", "input",    "question", "passage",
                              "article", "documents",   "contexts", "choices",  "options"};
const Names kLikelyReasoning = {"reasoning", "thinking", "thought", "rationale", "cot"};
const Names kMasks = {"loss_mask"};
const Names kForTheTemplate = {kToolsColumn, kFunctionsColumn, kVariablesColumn, kThinkingSwitch};

bool holds_text(const Json& value, std::string_view text) {
  if (!value.is_structured()) return find_text(text_of(value), text) != std::string::npos;
  return std::ranges::any_of(value, [&](const Json& item) { return holds_text(item, text); });
}

bool starts_with_system(const Json& content) {
  return content.is_array() && !content.empty() && has_role(content.front(), kSystem);
}

bool is_message(const Json& value) { return value.contains("role") || value.contains("from"); }

bool is_texts(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, &Json::is_string);
}

}  // namespace

Names optional_columns(const ColumnKeys& keys) {
  Names all = {kEffortColumn};
  for (const auto& each : kSwitchColumns) all.push_back(each.first);
  for (const Names& names : {kSystemColumns, kHistoryColumns, kContextColumns, kReasoningColumns,
                             kLikelyContext, kLikelyReasoning, kMasks, kForTheTemplate}) {
    all.insert(all.end(), names.begin(), names.end());
  }
  std::erase_if(all, [&](const std::string& name) {
    return std::ranges::find(keys.ignored, name) != keys.ignored.end();
  });
  for (const auto& key : {keys.system, keys.history, keys.context, keys.reasoning}) {
    if (key) all.push_back(*key);
  }
  return all;
}

std::optional<std::string> OptionalColumns::find(const std::optional<std::string>& key,
                                                 const Names& names) const {
  if (key) return row_.optional_field(*key) != nullptr ? key : std::nullopt;
  for (const std::string& name : names) {
    if (row_.optional_field(name) != nullptr) return name;
  }
  return std::nullopt;
}

Json OptionalColumns::optional_text(const std::string& column) const {
  const Json& given = *row_.optional_field(column);
  Json parts = given;
  if (row_.is_of_table()) parse_json_text(parts);
  return join_text_parts(parts) ? parts : given;
}

void OptionalColumns::add_context(Json& prompt) const {
  const auto column = find(rule_.keys.context, kContextColumns);
  // Beside ready-made messages, a context is as likely to be there for a reward.
  if (!column || prompt.is_null() || (prompt.is_array() && !rule_.keys.context)) return;
  Json value = optional_text(*column);
  if (Json list = value; row_.is_of_table() && parse_json_text(list) && list.is_array() &&
                         (is_texts(list) || is_message(list[0]))) {
    value = std::move(list);
  }
  const std::string context =
      is_texts(value) ? join(value.get<Names>(), "\n\n") : std::string(text_of(value));
  Json& question = prompt.is_string() ? prompt : prompt[last_user_message(prompt)]["content"];
  if (!question.is_string() || holds_text(question, trimmed(context))) return;
  // An instruction leads into its context, as into Alpaca's `input`. A question follows it.
  question = row_.columns().prompt_detail ? question.get<std::string>() + "\n\n" + context
                                          : context + "\n\n" + question.get<std::string>();
}

Json OptionalColumns::history() const {
  auto column = find(rule_.keys.history, kHistoryColumns);
  const bool takes_pairs = column.has_value();
  if (!column) column = find(rule_.keys.context, kContextColumns);  // It may hold messages.
  if (!column) return Json::array();
  Json turns = *row_.optional_field(*column);
  if (!parse_json_text(turns) && row_.is_of_table()) drop_null_fields(turns, /*nested=*/true);
  if (!turns.is_array()) return Json::array();
  Json messages = Json::array();
  for (Json& turn : turns) {
    if (is_message(turn)) {
      messages.push_back(std::move(turn));
    } else if (takes_pairs && is_texts(turn) && turn.size() == 2) {
      messages.push_back(make_message(kUser, turn[0]));
      messages.push_back(make_message(kAssistant, turn[1]));
    } else {
      return Json::array();  // `note_unused` reports the column.
    }
  }
  if (messages.empty()) return messages;
  return with_context("'" + *column + "'", [&] { return standard_messages(std::move(messages)); });
}

int64_t OptionalColumns::add_opening(Json& content, bool has_own_system) const {
  if (!content.is_array()) return 0;
  const int64_t size = std::ssize(content);
  Json earlier = history();
  Json system;
  if (starts_with_system(earlier)) {
    system = std::move(earlier[0]);
    earlier.erase(0);
  }
  if (const auto column = find(rule_.keys.system, kSystemColumns)) {
    const Json text = optional_text(*column);
    if (!trimmed(text_of(text)).empty()) system = make_message(kSystem, text);
  }
  if (!system.is_null() && !has_own_system) {
    if (starts_with_system(content)) content.erase(0);
    content.insert(content.begin(), std::move(system));
  }
  const auto start = content.begin() + (starts_with_system(content) ? 1 : 0);
  if (std::mismatch(earlier.begin(), earlier.end(), start, content.end()).first != earlier.end()) {
    // The answers in a history are trained, although they come before the response.
    for (Json& message : earlier) {
      if (has_role(message, kAssistant)) message.emplace(kWeightField, 1);
    }
    content.insert(start, earlier.begin(), earlier.end());
  }
  return std::ssize(content) - size;
}

Json OptionalColumns::dress_prompt(Json prompt) const {
  add_context(prompt);
  const bool has_own_system = starts_with_system(prompt);
  Json content = datasets::dress_prompt(std::move(prompt), rule_.format);
  if (add_opening(content, has_own_system) > 0) {
    for (Json& message : content) message.erase(kWeightField);
  }
  return content;
}

Exchange OptionalColumns::exchange(Json prompt, const Json& response) const {
  const bool has_own_system = starts_with_system(prompt) || starts_with_system(response);
  Exchange exchange = Exchange::of(std::move(prompt), response, rule_.format,
                                   [&](Json& question) { add_context(question); });
  const int64_t added = add_opening(exchange.content, has_own_system);
  if (exchange.prompt_size > 0) exchange.prompt_size += added;
  return exchange;
}

void OptionalColumns::add_reasoning(Json& content) const {
  const auto column = find(rule_.keys.reasoning, kReasoningColumns);
  if (!column || !content.is_array() || !has_role(content.back(), kAssistant)) return;
  Json text = optional_text(*column);
  if (!trimmed(text_of(text)).empty()) content.back().emplace(kReasoningField, std::move(text));
}

void OptionalColumns::note_replaced_prompt(const Json& content, Findings& findings) const {
  const std::optional<std::string>& column = row_.columns().prompt;
  if (!column || std::ranges::count(rule_.keys.ignored, *column) > 0) return;
  if (!holds_conversations(*column) && !find_field(row_.record(), *column)->is_string()) return;
  const Json prompt = row_.whole_prompt();
  const std::string_view text = longest_text(prompt.is_array() ? prompt.back()["content"] : prompt);
  if (holds_text(content, text)) return;
  findings.note(
      concat(prompt.is_array() ? "the last answer in " : "", "the column '", *column,
             "' does not reach the model"),
      excerpt(text),
      concat(prompt.is_array()
                 ? "To have the response go on in it, give the record continue_final_message: true"
                 : "The response is a whole conversation, so put the text into that",
             ". If that is meant, list the column in data.ignore_columns"));
}

void OptionalColumns::note_unused(const Json& content, Purpose purpose, Findings& findings) const {
  const auto note = [&](const std::string& name, const Json& value, const std::string& remedy) {
    const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    findings.note("the column '" + name + "' does not reach the model",
                  value.is_null() ? "" : excerpt(text),
                  remedy + ". If that is meant, list it in data.ignore_columns");
  };
  const auto check = [&](const std::optional<std::string>& key, const Names& names,
                         const char* remedy) {
    const auto check_one = [&](const std::string& name) {
      const Json* value = row_.optional_field(name);
      if (value == nullptr) return;
      Json parsed = *value;
      parse_json_text(parsed);
      join_text_parts(parsed);
      const std::string_view text = longest_text(parsed);
      const bool is_flag = flag_value(parsed).has_value();
      if (!is_flag && !holds_text(content, text) && !holds_text(content, longest_text(*value))) {
        note(name, *value, remedy);
      }
    };
    std::ranges::for_each(names, check_one);
    if (key) check_one(*key);
  };
  const auto note_any = [&](const Names& names, const char* remedy) {
    for (const std::string& name : names) {
      const Json* value = row_.optional_field(name);
      if (value != nullptr && !value->empty() && text_of(*value) != "[]")
        note(name, *value, remedy);
    }
  };

  const ColumnKeys& keys = rule_.keys;
  const bool is_chat = content.is_array();
  const char* const as_chat = "It needs a conversation, so set data.as_chat";
  check(keys.system, kSystemColumns,
        is_chat ? "It must be text, and the conversation must have no other system message"
                : as_chat);
  check(keys.history, kHistoryColumns,
        is_chat ? "It must list messages, or pairs of a question and an answer" : as_chat);
  const char* const as_context = "To add its text to the prompt, name it in data.context_key";
  check(keys.context, kContextColumns, as_context);
  check({}, kLikelyContext, as_context);
  if (purpose == Purpose::kDemonstrations) {
    const char* const as_reasoning =
        is_chat ? "To train on it, name it in data.reasoning_key"
                : "To train on it, set data.as_chat and name it in data.reasoning_key";
    check(keys.reasoning, kReasoningColumns, as_reasoning);
    check({}, kLikelyReasoning, as_reasoning);
    note_any(kMasks, "Give each of the assistant's messages a 'weight' of 0 or 1 instead");
  }
  if (!is_chat) note_any(kForTheTemplate, as_chat);

  if (is_chat && purpose != Purpose::kPrompts) note_replaced_prompt(content, findings);

  const char* const only_text = "Only text is supported";
  note_any(kMediaFields, only_text);
  for (const std::string& name : kMediaFields) {
    // The Parquet reader is not asked for these columns' bytes, and gives null in their place.
    const Json* value = row_.is_of_table() ? find_field(row_.record(), name) : nullptr;
    if (value != nullptr && value->is_null() && !rule_.keeps_columns &&
        row_.columns().leaves_free(name)) {
      note(name, *value, only_text);
    }
  }
  for (const auto& key : {keys.system, keys.history, keys.context, keys.reasoning}) {
    if (key && find_optional_field(row_.record(), *key) == nullptr) {
      findings.note("there is no column '" + *key + "', which the job names", "", "");
    }
  }
}

}  // namespace ebb::detail
