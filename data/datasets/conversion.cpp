#include "data/datasets/conversion.h"

#include <algorithm>
#include <span>

#include "core/error.h"
#include "data/datasets/assistant_turns.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"
#include "data/datasets/optional_columns.h"
#include "data/datasets/sequences.h"

namespace ebb::detail {
namespace {

using namespace datasets;

/// Text does not go through the chat template, so columns for the template are not its concern.
Json variables_for(const Json& content, const Row& row, const DataRule& rule) {
  return content.is_array() ? row.template_variables(rule.format.template_variables) : Json();
}

bool continues_final_message(const Json& variables, bool by_default) {
  return variables.contains(kContinueSwitch) ? flag_value(variables[kContinueSwitch]) != 0
                                             : by_default;
}

/// A column of whole conversations loses its last answer, unless the response is to go on in it.
Json prompt_of(const Row& row, const DataRule& rule) {
  const std::optional<std::string>& column = row.columns().prompt;
  const bool is_whole =
      column && holds_conversations(*column) &&
      continues_final_message(row.template_variables(rule.format.template_variables), false);
  return is_whole ? row.whole_prompt() : row.prompt();
}

ConvertedPrompt encode_prompt(Json prompt, const Row& row, const DataRule& rule, bool continues,
                              TextEncoder& encoder, Findings& findings) {
  const OptionalColumns optional(row, rule);
  Json content = optional.dress_prompt(std::move(prompt));
  optional.note_unused(content, Purpose::kPrompts, findings);
  EncodedText encoded;
  if (content.is_string()) {
    encoded = encoder.encode(content);
  } else {
    Renderer renderer(encoder, variables_for(content, row, rule), rule.format.keep_reasoning,
                      findings);
    encoded.text =
        renderer.render_prompt(content, continues_final_message(renderer.variables(), continues));
    encoded.ids = encoder.tokenizer().encode(encoded.text, /*add_special_tokens=*/false);
  }
  return {std::move(content), std::move(encoded)};
}

/// Returns the messages from index `first` on, or none if the exchange is text.
std::span<const Json> messages_from(const Exchange& exchange, size_t first) {
  if (!exchange.content.is_array()) return {};
  return std::span(exchange.content.get_ref<const Json::array_t&>()).subspan(first);
}

/// Returns false if the loss flags leave nothing of the response to train on.
bool check_weights(const Exchange& exchange, Findings& findings) {
  bool answers = false;
  bool trains = false;
  for (const Json& message : messages_from(exchange, exchange.prompt_size)) {
    answers |= has_role(message, kAssistant);
    trains |= is_trained(message);
    if (const double weight = message.value(kWeightField, 1.0); weight != 0 && weight != 1) {
      findings.note("a turn's weight is neither 0 nor 1, and it is trained in full", concat(weight),
                    "Give each turn a weight of 0 or 1");
    }
  }
  if (trains || !answers) return true;
  findings.note("no turn is marked to be trained, so the record was dropped", "",
                "Give at least one of the assistant's turns a weight of 1");
  return false;
}

/// The loss of a pair covers all that follows the messages which both sides share.
void note_ignored_weights(const Exchange& chosen, const Exchange& rejected, Findings& findings) {
  const size_t shared = common_prefix(messages_from(chosen, 0), messages_from(rejected, 0));
  for (const Exchange* side : {&chosen, &rejected}) {
    for (const Json& message : messages_from(*side, shared)) {
      if (!message.contains(kWeightField)) continue;
      findings.note("a response has a loss flag, which a pair cannot honour",
                    excerpt(longest_text(message["content"])), "Move such turns into the prompt");
    }
  }
}

std::optional<std::string> conversation_column(const Json& record) {
  for (const auto& member : record.items()) {
    if (holds_conversations(member.key())) return member.key();
  }
  return std::nullopt;
}

}  // namespace

ConvertedPrompt convert_prompt(const Row& row, const DataRule& rule, TextEncoder& encoder,
                               Findings& findings) {
  Json prompt = prompt_of(row, rule);
  require_input(!is_blank(prompt), "the prompt is empty");
  return encode_prompt(std::move(prompt), row, rule, /*continues=*/true, encoder, findings);
}

std::optional<Demonstration> convert_demonstration(const Row& row, const DataRule& rule,
                                                   TextEncoder& encoder, Findings& findings) {
  const OptionalColumns optional(row, rule);
  Json prompt = prompt_of(row, rule);
  Exchange exchange = optional.exchange(std::move(prompt), row.completion());
  optional.add_reasoning(exchange.content);
  optional.note_unused(exchange.content, Purpose::kDemonstrations, findings);
  if (!check_weights(exchange, findings)) return std::nullopt;
  Renderer renderer(encoder, variables_for(exchange.content, row, rule), rule.format.keep_reasoning,
                    findings);
  if (continues_final_message(renderer.variables(), true)) exchange.continue_final_message();
  return encode_demonstration(std::move(exchange), renderer);
}

Preference convert_preference(const Row& row, const DataRule& rule, TextEncoder& encoder,
                              Findings& findings) {
  const OptionalColumns optional(row, rule);
  const Json prompt = prompt_of(row, rule);
  Exchange chosen = optional.exchange(prompt, row.chosen());
  Exchange rejected = optional.exchange(prompt, row.rejected());
  optional.note_unused(chosen.content, Purpose::kPreferences, findings);
  note_ignored_weights(chosen, rejected, findings);
  Renderer renderer(encoder, variables_for(chosen.content, row, rule), rule.format.keep_reasoning,
                    findings);
  if (continues_final_message(renderer.variables(), true)) {
    chosen.continue_final_message();
    rejected.continue_final_message();
  }
  Preference pair = encode_preference(std::move(chosen), std::move(rejected), renderer);
  if (pair.chosen == pair.rejected) {
    findings.note("both responses have the same tokens, so the pair teaches nothing", "",
                  "Remove such pairs from the file");
  }
  return pair;
}

std::optional<Preference> convert_feedback(const Row& row, const DataRule& rule,
                                           TextEncoder& encoder, Findings& findings) {
  if (row.columns().chosen) return convert_preference(row, rule, encoder, findings);
  const Json label = row.label(/*needed=*/false);
  const std::optional<double> desirable = flag_value(label);
  require_input(desirable == 0 || desirable == 1, "'", *row.columns().label,
                "': expected true or false, found ", excerpt(label.dump()));
  const std::optional<Demonstration> whole = convert_demonstration(row, rule, encoder, findings);
  if (!whole) return std::nullopt;
  // In a conversation of several turns, the label is of the last.
  const auto response = whole->tokens.begin() + whole->trained.back().begin;
  Preference example{.prompt = {whole->tokens.begin(), response}};
  (desirable == 1 ? example.chosen : example.rejected).assign(response, whole->tokens.end());
  return example;
}

bool is_request(const Json& record) {
  return record.contains("text") || conversation_column(record).has_value();
}

EncodedText convert_request(const Json& record, bool continues, TextEncoder& encoder,
                            Findings& findings) {
  Columns columns;
  columns.prompt = conversation_column(record);
  require_input(record.contains("text") != columns.prompt.has_value(),
                "expected either 'text' or 'messages'");
  if (!columns.prompt) {
    require_input(record["text"].is_string(), "'text': expected a string, found ",
                  record["text"].type_name());
    columns.prompt = "text";
  }
  const Row row(record, columns, /*of_table=*/false);
  return encode_prompt(row.whole_prompt(), row, {}, continues, encoder, findings).encoded;
}

}  // namespace ebb::detail
