#pragma once

#include "data/datasets/examples.h"
#include "data/datasets/findings.h"
#include "data/datasets/row.h"

/// Turns one record into tokens. Every command reads its text and conversations through these
/// functions, which note whatever does not reach the model in `findings`.
namespace ebb::detail {

struct ConvertedPrompt {
  Json content;  ///< The text or the messages.
  EncodedText encoded;
};

ConvertedPrompt convert_prompt(const datasets::Row& row, const DataRule& rule, TextEncoder& encoder,
                               Findings& findings);

/// Returns nothing for a conversation whose loss flags leave no turn to train on.
std::optional<Demonstration> convert_demonstration(const datasets::Row& row, const DataRule& rule,
                                                   TextEncoder& encoder, Findings& findings);

Preference convert_preference(const datasets::Row& row, const DataRule& rule, TextEncoder& encoder,
                              Findings& findings);

/// A record with a label gives only the chosen or only the rejected response.
std::optional<Preference> convert_feedback(const datasets::Row& row, const DataRule& rule,
                                           TextEncoder& encoder, Findings& findings);

/// Whether a line given to `tokenize`, `score` or `generate` has a text or a conversation.
bool is_request(const Json& record);

/// Encodes such a line as a prompt. `continues` is the default for its `continue_final_message`.
EncodedText convert_request(const Json& record, bool continues, TextEncoder& encoder,
                            Findings& findings);

}  // namespace ebb::detail
