#pragma once

#include <string_view>

#include "data/text_encoder.h"

/// The reasoning in an assistant's turn, which is in a field or inline between think tags.
namespace ebb::detail {

struct Reasoned {
  std::string_view reasoning;
  std::string_view answer;
};

/// Splits a content at its first `</think>`. Without one, all of it is the answer.
Reasoned split_reasoning(std::string_view content);

/// Returns the reasoning that a message has in a field, under any chat template's name for it.
std::string_view reasoning_in_field(const Json& message);

bool has_reasoning(const Json& message);

/// Moves a message's reasoning to where the chat template looks for it.
void adapt_reasoning(Json& message, const ChatConventions& form);

/// Renders adapted messages. Those from index `first` on keep their reasoning, even if the chat
/// template cuts it.
std::string render_with_reasoning(const Json& messages, size_t first, bool add_generation_prompt,
                                  const Json& variables, TextEncoder& encoder);

}  // namespace ebb::detail
