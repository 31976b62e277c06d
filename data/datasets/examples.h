#pragma once

#include "core/arithmetic.h"
#include "data/datasets/data_rule.h"
#include "data/text_encoder.h"

/// Data files as what the algorithms train on. An InputError names the file and record at fault.
namespace ebb {

struct Prompt {
  Tokens tokens;
  Json content;  ///< The text or the messages that gave the tokens.
  Json label;    ///< The right answer, or null.
  Json columns;  ///< The whole record, if the rule keeps it.
  /// The chat template's variables for this record. They are null for a text, or unless the rule
  /// keeps the record.
  Json template_variables;
  std::string source_name;  ///< The name that its metrics by source have. It may be empty.
  int64_t source = 0;       ///< In a mix, the index of the source that it is from.
};

/// A sequence for supervised tuning.
struct Demonstration {
  Tokens tokens;
  /// The tokens that the loss falls on: rising, apart, not empty, and never the first token. The
  /// last span ends with the sequence.
  std::vector<Range> trained;
};

/// None of the three is empty, except that an example of feedback has only one of the responses.
struct Preference {
  Tokens prompt;
  Tokens chosen;
  Tokens rejected;
};

/// A cut prompt keeps its end.
std::vector<Prompt> read_prompts(const DataRule& rule, TextEncoder& encoder);

/// A cut sequence keeps its start.
std::vector<Demonstration> read_demonstrations(const DataRule& rule, TextEncoder& encoder);
std::vector<Preference> read_preferences(const DataRule& rule, TextEncoder& encoder);

/// A record is a response with a label of true or false, or a pair, which gives two examples.
std::vector<Preference> read_feedback(const DataRule& rule, TextEncoder& encoder);

}  // namespace ebb
