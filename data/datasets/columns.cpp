#include "data/datasets/columns.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "core/text.h"
#include "data/datasets/label_column.h"
#include "data/datasets/optional_columns.h"

namespace ebb::datasets {
namespace {

using Names = std::vector<std::string>;
using Name = std::optional<std::string>;

/// What a column is for, and the names that it goes by.
struct Role {
  std::string name;
  Name ColumnKeys::* key;
  std::vector<Names> ranks;  ///< An earlier rank wins; two names of one rank are ambiguous.
};

const std::string kText = "text";
const std::string kAlpacaPrompt = "instruction";
const std::string kAlpacaDetail = "input";
const Names kConversations = {"messages", "conversations", "conversation"};
const Names kQuestions = {kAlpacaDetail, "question", "problem", "query", kAlpacaPrompt};

const Role kPrompt = {
    "prompt", &ColumnKeys::prompt, {{"prompt"}, kQuestions, kConversations, {kText}}};
const Role kLabel = {
    "label",
    &ColumnKeys::label,
    {{"reward_model.ground_truth"}, {"label", "answer", "solution", "ground_truth", "target"}}};
const Role kCompletion = {"completion",
                          &ColumnKeys::completion,
                          {{"completion"}, {"response", "output", "answer", "solution", "target"}}};
const Role kChosen = {"chosen", &ColumnKeys::chosen, {{"chosen"}, {"chosen_response"}}};
const Role kRejected = {"rejected", &ColumnKeys::rejected, {{"rejected"}, {"rejected_response"}}};
const Role kFeedback = {"label", &ColumnKeys::label, {{"label"}, {"kto_tag"}}};

bool has(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

/// Spreadsheets often have "Question" for "question".
bool same_name(const std::string& left, const std::string& right) {
  return left.size() == right.size() && lower_case(left) == lower_case(right);
}

/// They also have "System Prompt" for "system_prompt".
bool same_words(const std::string& left, const std::string& right) {
  const auto plain = [](unsigned char c) { return c == ' ' || c == '-' ? '_' : std::tolower(c); };
  return std::ranges::equal(left, right, {}, plain, plain);
}

/// The exact spelling wins.
const Json* find_member(const Json& record, const std::string& name) {
  if (!record.is_object()) return nullptr;
  if (record.contains(name)) return &record[name];
  for (const auto& [key, value] : record.get_ref<const Json::object_t&>()) {
    if (same_name(key, name)) return &value;
  }
  return nullptr;
}

Names present(const Json& record, Names names) {
  std::erase_if(names, [&](const std::string& name) { return !find_field(record, name); });
  if (has(names, kAlpacaPrompt)) std::erase(names, kAlpacaDetail);
  return names;
}

/// The column that the job names, or else those of the best rank that the record has.
Names candidates(const Json& record, const ColumnKeys& keys, const Role& role) {
  if (const Name& named = keys.*role.key) {
    require_field(record, *named, role.name);
    return {*named};
  }
  for (const Names& rank : role.ranks) {
    if (Names found = present(record, rank); !found.empty()) return found;
  }
  return {};
}

Name only(const Names& found, const Role& role) {
  require_input(found.size() < 2, "several fields could hold the ", role.name, "; set data.",
                role.name, "_key to one of: ", join(found));
  return found.empty() ? Name() : found.front();
}

[[noreturn]] void refuse_missing(const Json& record, const std::string& name,
                                 const std::string& role) {
  Names fields;
  for (const auto& [outer, value] : record.items()) {
    if (!value.is_object()) {
      fields.push_back(outer);
      continue;
    }
    for (const auto& inner : value.items()) fields.push_back(outer + "." + inner.key());
  }
  throw InputError("there is no field '", name, "'; set data.", role,
                   "_key to one of: ", join(fields));
}

std::string required(const Json& record, const ColumnKeys& keys, const Role& role) {
  const Name found = only(candidates(record, keys, role), role);
  if (!found) refuse_missing(record, role.name, role.name);
  return *found;
}

void recognise_label(const Json& record, const DataRule& rule, Columns& columns) {
  if (rule.keys.label && rule.drops_bad_labels) {
    columns.label = rule.keys.label;  // The first record may be one of those to drop.
    return;
  }
  Names found = candidates(record, rule.keys, kLabel);
  const bool is_read = rule.needs_label || rule.passes_label;
  if (is_read && !rule.keys.label) found = label_candidates(record);
  if (rule.needs_label || found.size() == 1) columns.label = only(found, kLabel);
  if (rule.needs_label && found.empty() && !rule.drops_bad_labels) {
    refuse_missing(record, kLabel.name, kLabel.name);
  }
  columns.label_per_record = is_read && found.empty();
  if (is_read && found.size() > 1) {
    rule.report(log::Level::kWarning,
                "programs and servers get no label, because several fields could hold it; set "
                "data.label_key to one of: " +
                    join(found));
  }
}

/// The column that holds a demonstration from start to end, if it is not split in two.
Name whole_column(const Json& record, const ColumnKeys& keys) {
  if (keys.completion) return {};
  const Names prompts = candidates(record, keys, kPrompt);
  const bool answered = !candidates(record, keys, kCompletion).empty();
  if (const Name& named = keys.prompt) {
    const bool asks = answered || named == kPrompt.name || has(kQuestions, *named);
    return holds_conversations(*named) || !asks ? named : Name();
  }
  if (find_field(record, kCompletion.name) && !prompts.empty()) return {};
  if (Name conversation = only(present(record, kConversations), kPrompt)) return conversation;
  const bool is_pair = answered && prompts != Names{kText};
  return find_field(record, kText) && !is_pair ? kText : Name();
}

std::vector<const Role*> roles_of(Purpose purpose) {
  if (purpose == Purpose::kPrompts) return {&kPrompt, &kLabel};
  if (purpose == Purpose::kDemonstrations) return {&kPrompt, &kCompletion};
  if (purpose == Purpose::kPreferences) return {&kPrompt, &kChosen, &kRejected};
  return {&kPrompt, &kChosen, &kRejected, &kCompletion, &kFeedback};
}

}  // namespace

Columns Columns::recognise(const Json& record, const DataRule& rule, Purpose purpose) {
  const ColumnKeys& keys = rule.keys;
  Columns columns;
  columns.ignored = keys.ignored;
  if (purpose == Purpose::kFeedback) {
    const bool is_pair = !keys.completion && !candidates(record, keys, kRejected).empty();
    if (!is_pair) columns.label = required(record, keys, kFeedback);
    purpose = is_pair ? Purpose::kPreferences : Purpose::kDemonstrations;
  }
  if (purpose == Purpose::kPrompts) {
    columns.prompt = required(record, keys, kPrompt);
    recognise_label(record, rule, columns);
  } else if (purpose == Purpose::kPreferences) {
    columns.chosen = required(record, keys, kChosen);
    columns.rejected = required(record, keys, kRejected);
    columns.prompt = only(candidates(record, keys, kPrompt), kPrompt);
  } else if (const Name whole = whole_column(record, keys)) {
    columns.completion = whole;
  } else {
    columns.prompt = required(record, keys, kPrompt);
    columns.completion = required(record, keys, kCompletion);
  }
  if (columns.prompt == kAlpacaPrompt) columns.prompt_detail = kAlpacaDetail;
  return columns;
}

std::string Columns::describe() const {
  Names parts;
  for (const Role* role : {&kPrompt, &kLabel, &kCompletion, &kChosen, &kRejected}) {
    const Name& column = this->*role->key;
    if (!column) continue;
    parts.push_back(
        concat(role == &kCompletion && !prompt ? "sequence" : role->name, " from '", *column, "'"));
    if (role == &kPrompt && prompt_detail) parts.back() += " and any '" + *prompt_detail + "'";
  }
  return join(parts);
}

ColumnFilter candidate_columns(const DataRule& rule, Purpose purpose) {
  if (rule.keeps_columns) return nullptr;
  Names names = detail::optional_columns(rule.keys);
  if (rule.keys.prompt == kAlpacaPrompt) names.push_back(kAlpacaDetail);
  if (purpose == Purpose::kPrompts) names.push_back(detail::kFinalAnswerColumn);
  if (rule.source_column) names.push_back(*rule.source_column);
  for (const Role* role : roles_of(purpose)) {
    const Name& named = rule.keys.*role->key;
    for (const Names& rank : named ? std::vector<Names>{{*named}} : role->ranks) {
      names.insert(names.end(), rank.begin(), rank.end());
    }
  }
  return [names](const std::string& column) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return same_words(name, column) || same_name(name.substr(0, name.find('.')), column);
    });
  };
}

bool Columns::leaves_free(const std::string& name) const {
  const auto is_it = [&](const Name& column) { return column && same_words(*column, name); };
  return !is_it(prompt) && !is_it(prompt_detail) && !is_it(label) && !is_it(completion) &&
         !is_it(chosen) && !is_it(rejected) && std::ranges::none_of(ignored, is_it);
}

std::vector<std::string> label_candidates(const Json& record) {
  return detail::prefer_short_answer(record, candidates(record, {}, kLabel));
}

bool holds_conversations(const std::string& name) { return has(kConversations, name); }

const Json* find_field(const Json& record, const std::string& name) {
  if (const Json* member = find_member(record, name)) return member;
  const size_t dot = name.find('.');
  const Json* outer = dot == std::string::npos ? nullptr : find_member(record, name.substr(0, dot));
  return outer == nullptr ? nullptr : find_field(*outer, name.substr(dot + 1));
}

const Json* find_optional_field(const Json& record, const std::string& name) {
  if (const Json* field = find_field(record, name)) return field;
  if (!record.is_object()) return nullptr;
  for (const auto& [key, value] : record.get_ref<const Json::object_t&>()) {
    if (same_words(key, name)) return &value;
  }
  return nullptr;
}

const Json& require_field(const Json& record, const std::string& name, const std::string& role) {
  const Json* value = find_field(record, name);
  if (value == nullptr) refuse_missing(record, name, role);
  return *value;
}

}  // namespace ebb::datasets
