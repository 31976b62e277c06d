#pragma once

#include "data/datasets/exchange.h"
#include "data/datasets/findings.h"
#include "data/datasets/row.h"

/// The columns that a record may have beside its prompt, responses and label.
namespace ebb::detail {

inline const std::string kFunctionsColumn = "functions";  ///< OpenAI's older name for the tools.
inline const std::string kEffortColumn = "reasoning_effort";
inline const std::string kThinkingSwitch = "enable_thinking";
inline const std::string kContinueSwitch = "continue_final_message";

/// Columns of true or false, each with the chat template's variable that it sets.
inline const std::vector<std::pair<std::string, std::string>> kSwitchColumns = {
    {"think", kThinkingSwitch},
    {"thinking", kThinkingSwitch},
    {kThinkingSwitch, kThinkingSwitch},
    {kContinueSwitch, kContinueSwitch}};

/// The names of all the optional columns that may be used or reported.
std::vector<std::string> optional_columns(const ColumnKeys& keys);

/// Brings one record's system prompt, history, context and reasoning into its example.
class OptionalColumns {
 public:
  OptionalColumns(const datasets::Row& row, const DataRule& rule) : row_(row), rule_(rule) {}

  /// Returns the prompt as text or as messages, with the record's context and in the job's format.
  Json dress_prompt(Json prompt) const;

  /// As `Exchange::of`, with the optional columns.
  datasets::Exchange exchange(Json prompt, const Json& response) const;

  /// Gives the record's reasoning to the last message of a conversation.
  void add_reasoning(Json& content) const;

  /// Notes each column that seems meant for the model, and whose text is not in `content`.
  void note_unused(const Json& content, datasets::Purpose purpose, Findings& findings) const;

 private:
  /// Returns the name of the column that the job names, or else of the first that the record has.
  std::optional<std::string> find(const std::optional<std::string>& key,
                                  const std::vector<std::string>& names) const;

  /// Returns the value of a column that the record has, with text parts joined.
  Json optional_text(const std::string& column) const;
  void add_context(Json& prompt) const;
  Json history() const;

  /// A whole conversation takes the place of a text prompt, and a response takes the place of the
  /// last answer in a column of conversations. Notes the text that is lost in this way.
  void note_replaced_prompt(const Json& content, Findings& findings) const;

  /// Puts the system prompt and the history at the start of a conversation, and returns how many
  /// messages that adds. The record's system prompt replaces one that is the job's.
  int64_t add_opening(Json& content, bool has_own_system) const;

  const datasets::Row& row_;
  const DataRule& rule_;
};

}  // namespace ebb::detail
