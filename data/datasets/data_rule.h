#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "core/log.h"

namespace ebb {

/// What becomes of an example that is too long.
enum class Overlong { kRefuse, kDrop, kCut };

/// The columns that a job names. Dots reach into nested ones. The unset are recognised.
struct ColumnKeys {
  std::optional<std::string> prompt;
  std::optional<std::string> label;
  std::optional<std::string> completion;
  std::optional<std::string> chosen;
  std::optional<std::string> rejected;
  std::optional<std::string> system;
  std::optional<std::string> history;    ///< The turns before the prompt.
  std::optional<std::string> context;    ///< A passage that the prompt is about.
  std::optional<std::string> reasoning;  ///< The reasoning before the completion.
  std::vector<std::string> ignored;      ///< Optional columns that are neither used nor reported.
};

/// Which of the assistant's turns keep reasoning that the chat template would cut.
enum class KeepReasoning { kLast, kAll };

/// How a prompt is dressed before it is tokenized.
struct PromptFormat {
  /// A prompt's text, or its last user message, takes the place of `{}`.
  std::optional<std::string> prompt_template;
  bool as_chat = false;  ///< Text becomes a user's message, and its completion the assistant's.
  std::optional<std::string> system_prompt;  ///< For conversations that have none.
  Json template_variables = Json::object();
  KeepReasoning keep_reasoning = KeepReasoning::kLast;
};

struct DataRule {
  std::vector<fs::path> files;  ///< Names and globs.
  ColumnKeys keys;
  PromptFormat format;
  int64_t max_tokens = 0;  ///< Of a prompt in RL, and otherwise of a whole sequence.
  Overlong overlong = Overlong::kRefuse;
  bool needs_label = false;    ///< A prompt without one is an error.
  bool keeps_columns = false;  ///< Prompts carry their whole record.
  /// Throws an InputError for a label that the job's rewards cannot use. Any thread may call it.
  std::function<void(const Json& label)> check_label;
  bool drops_bad_labels = false;  ///< A record with an unusable label is dropped, not refused.
  /// Receives the messages of the load.
  std::function<void(log::Level, const std::string&)> report = log::write;
  bool passes_label = false;  ///< A program or a server gets the label, if a record has one.
  std::optional<std::string> source_column;  ///< It gives a prompt's `source_name`.
};

}  // namespace ebb
