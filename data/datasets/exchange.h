#pragma once

#include "data/datasets/data_rule.h"

namespace ebb::datasets {

/// A prompt and its response as one text or one conversation, in the job's format.
struct Exchange {
  /// Each is text or messages. The prompt may be null, or be repeated by the response's messages.
  static Exchange of(const Json& prompt, const Json& response, const PromptFormat& format);

  /// The same, but first `extend` may add to the text or the messages that hold the question.
  static Exchange of(Json prompt, const Json& response, const PromptFormat& format,
                     const std::function<void(Json&)>& extend);

  /// If the prompt ends with a turn of the assistant's, makes the response go on in that turn.
  void continue_final_message();

  Json content;
  int64_t prompt_size = 0;  ///< In bytes or in messages. Zero if the prompt is not told apart.
  /// How much of the content of the response's first message the prompt wrote, if it began that
  /// turn.
  std::optional<size_t> prefill_bytes;
};

/// Text or messages, in the job's format.
Json dress_prompt(Json prompt, const PromptFormat& format);

/// Throws an InputError unless the prompt template has one place for the prompt.
void check_format(const PromptFormat& format);

}  // namespace ebb::datasets
