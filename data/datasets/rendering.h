#pragma once

#include "data/datasets/data_rule.h"
#include "data/datasets/findings.h"
#include "data/text_encoder.h"

namespace ebb::detail {

/// Whether a message is the assistant's and has not been given the weight 0.
bool is_trained(const Json& message);

/// Whether a response can go on in this message, if it is the last of a prompt.
bool is_prefill(const Json& message);

/// Renders one record's conversations, which are in the normal form, through the chat template,
/// and notes what the template leaves out. The messages are adapted to the template in place.
class Renderer {
 public:
  struct Answered {
    std::string text;
    size_t prefill_end = 0;  ///< Where the prompt's part of a prefilled turn ends, if there is one.
  };

  /// `variables` are for the chat template, and are null for a record that is plain text.
  Renderer(TextEncoder& encoder, Json variables, KeepReasoning keep, Findings& findings);

  /// Ends with the generation prompt, or inside a last turn of the assistant's if it `continues`.
  std::string render_prompt(Json& messages, bool continues);

  /// Renders a conversation that has a trained turn. The prompt wrote the first `prefill_bytes` of
  /// the message at index `response`.
  Answered render_answered(Json& messages, size_t response, std::optional<size_t> prefill_bytes);

  TextEncoder& encoder() const { return encoder_; }
  const Json& variables() const { return variables_; }

 private:
  /// The turns after the user's last message before index `end` keep their reasoning.
  std::string render(const Json& messages, size_t end, bool add_generation_prompt);

  TextEncoder& encoder_;
  Json variables_;
  KeepReasoning keep_;
  Findings& findings_;
};

}  // namespace ebb::detail
