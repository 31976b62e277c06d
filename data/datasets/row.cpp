#include "data/datasets/row.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "core/text.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"
#include "data/datasets/optional_columns.h"
#include "data/records/records.h"

namespace ebb::datasets {
namespace {

/// Python's quotes count too, so that such a list is refused and not taken for text.
bool spells_messages(const std::string& cell) {
  std::string start = cell.substr(0, 64);
  std::erase_if(start, [](unsigned char c) { return std::isspace(c); });
  if (!start.starts_with("[{") && !start.starts_with("{\"")) return false;
  const auto has_key = [&](const std::string& key) {
    return cell.find('"' + key + "\":") != std::string::npos ||
           cell.find('\'' + key + "':") != std::string::npos;
  };
  if (start.starts_with('[') && (has_key("role") || has_key("from")) &&
      (has_key("content") || has_key("value") || has_key("parts") || has_key(kToolCallsField))) {
    return true;
  }
  // The text that is to be learned may be JSON too, so here the role has to be a known one.
  Json value = cell;
  return detail::parse_json_text(value) && is_known_message(value.is_array() ? value[0] : value);
}

/// A Parquet column cannot mix text and lists, so it may hold content parts as JSON text.
void parse_spelled_parts(Json& message) {
  const std::string_view content = detail::text_in(message, "content");
  if (!content.starts_with(R"([{"type":)") && !content.starts_with(R"([{"text":)")) return;
  Json parts = content;
  if (detail::parse_json_text(parts) && parts[0].contains("text") &&
      detail::text_in(parts[0], "type") == "text") {
    message["content"] = std::move(parts);
  }
}

/// Returns the tools as a list of objects, or null if there are none.
Json standard_tools(Json tools, const std::string& name) {
  if (tools.is_null()) return nullptr;
  require_input(tools.is_array(), "'", name, "': expected a list, found ", tools.type_name());
  for (Json& tool : tools) {
    detail::parse_json_text(tool);
    if (name == detail::kFunctionsColumn) {
      tool = {{"type", "function"}, {"function", std::move(tool)}};
    }
    // A table may hold each schema as JSON text, since schemas differ in their fields.
    Json& function = tool.contains("function") ? tool["function"] : tool;
    if (function.contains("parameters")) detail::parse_json_text(function["parameters"]);
  }
  return tools.empty() ? Json() : tools;
}

/// Reads the tools and the thinking switch among a record's variables as it reads their columns.
void standardise_variables(Json& variables) {
  drop_null_fields(variables, /*nested=*/false);
  if (variables.contains(kToolsColumn)) {
    Json& tools = variables[kToolsColumn];
    if (is_blank(tools)) tools = nullptr;
    detail::parse_json_text(tools);
    if (!tools.empty()) tools = standard_tools(std::move(tools), kToolsColumn);
  }
  if (variables.contains(detail::kThinkingSwitch)) {
    Json& thinks = variables[detail::kThinkingSwitch];
    if (const std::optional<double> flag = detail::flag_value(thinks)) thinks = *flag != 0;
  }
}

}  // namespace

bool is_blank(const Json& value) {
  return value.is_null() || (value.is_string() && value.get_ref<const std::string&>().empty());
}

bool Row::is_table(const fs::path& file) {
  const std::string extension = lower_case_extension(file);
  return extension != ".json" && extension != ".jsonl" && extension != ".ndjson";
}

Json Row::content(const std::string& column, const std::string& role) const {
  Json value = require_field(record_, column, role);
  if (!holds_conversations(column) && join_text_parts(value)) return value;
  if (value.is_string() && !holds_conversations(column) &&
      !(of_table_ && spells_messages(value.get_ref<const std::string&>()))) {
    return value;
  }
  return with_context("'" + column + "'", [&] {
    const bool has_fixed_types = of_table_ && !value.is_string();
    restore(value);
    if (value.contains("role") || value.contains("from")) value = Json::array({value});
    require_input(value.is_array(), "expected text or a list of messages, found ",
                  value.type_name());
    if (has_fixed_types) std::ranges::for_each(value, parse_spelled_parts);
    return standard_messages(std::move(value));
  });
}

void Row::restore(Json& value) const {
  if (value.is_string()) {
    value = parse_json(value.get_ref<const std::string&>(), "the text in it");
  } else if (of_table_) {
    drop_null_fields(value, /*nested=*/true);
  }
}

Json Row::response(const std::string& column, const std::string& role) const {
  const Json& value = require_field(record_, column, role);
  return value.is_number() ? Json(value.dump()) : content(column, role);
}

Json Row::completion() const {
  return response(*columns_.completion, columns_.prompt ? "completion" : "prompt");
}

Json Row::prompt() const {
  if (!columns_.prompt) return nullptr;
  Json prompt = content(*columns_.prompt, "prompt");
  if (holds_conversations(*columns_.prompt) && !has_role(prompt.back(), kTool)) {
    prompt.erase(prompt.begin() + last_user_message(prompt) + 1, prompt.end());
  }
  return with_detail(std::move(prompt));
}

Json Row::whole_prompt() const {
  return columns_.prompt ? with_detail(content(*columns_.prompt, "prompt")) : Json();
}

Json Row::with_detail(Json prompt) const {
  const Json* detail =
      columns_.prompt_detail ? find_field(record_, *columns_.prompt_detail) : nullptr;
  if (detail == nullptr || is_blank(*detail)) return prompt;
  require_input(prompt.is_string() && detail->is_string(), "'", *columns_.prompt, "' and '",
                *columns_.prompt_detail, "' must both be text");
  return prompt.get<std::string>() + "\n\n" + detail->get<std::string>();
}

Json Row::label(bool needed) const {
  std::optional<std::string> column = columns_.label;
  if (columns_.label_per_record) {
    const std::vector<std::string> found = label_candidates(record_);
    require_input(
        found.size() < 2,
        "several fields could hold the label; set data.label_key to one of: ", join(found));
    column = found.empty() ? "label" : found.front();
  }
  if (!column || (!needed && find_field(record_, *column) == nullptr)) return nullptr;
  const Json& label = require_field(record_, *column, "label");
  require_input(!needed || !label.is_null(), "'", *column,
                "' is null, and the reward needs a label");
  return label;
}

const Json* Row::optional_field(const std::string& column) const {
  const Json* value = find_optional_field(record_, column);
  return value == nullptr || is_blank(*value) || !columns_.leaves_free(column) ? nullptr : value;
}

Json Row::nested_value(const std::string& column) const {
  const Json* field = optional_field(column);
  if (field == nullptr) return nullptr;
  Json value = *field;
  with_context("'" + column + "'", [&] { restore(value); });
  return value;
}

Json Row::tools() const {
  for (const std::string& column : {kToolsColumn, detail::kFunctionsColumn}) {
    if (Json tools = standard_tools(nested_value(column), column); !tools.is_null()) return tools;
  }
  return nullptr;
}

Json Row::template_variables(Json of_job) const {
  for (const auto& [column, variable] : detail::kSwitchColumns) {
    const Json* value = optional_field(column);
    if (value == nullptr) continue;
    if (const std::optional<double> flag = detail::flag_value(*value)) {
      of_job[variable] = *flag != 0;
    } else {
      // A column such as `thinking` may hold the reasoning itself.
      require_input(column != variable, "'", column, "' must be true or false, and is ",
                    detail::excerpt(value->dump()));
    }
  }
  if (const Json* effort = optional_field(detail::kEffortColumn)) {
    of_job[detail::kEffortColumn] = *effort;
  }
  if (Json own = nested_value(kVariablesColumn); !own.is_null()) {
    require_input(own.is_object(), "'", kVariablesColumn, "': expected an object, found ",
                  own.type_name());
    standardise_variables(own);
    of_job.update(own);
  }
  if (Json offered = tools(); !offered.is_null()) of_job[kToolsColumn] = std::move(offered);
  return of_job;
}

}  // namespace ebb::datasets
