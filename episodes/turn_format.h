#pragma once

#include "episodes/chat_model.h"
#include "episodes/environment.h"

namespace ebb::detail {

/// Turns what the policy reads in an episode into tokens, and what it samples into messages. What
/// it has sampled is never tokenized again. It is safe across threads.
///
/// `variables` are those of the chat template, with the episode's `tools`. They are null in an
/// episode of plain text. An InputError says what the template refuses or leaves out.
class TurnFormat {
 public:
  /// `chat` is unset if the policy has no chat template. `end_tokens` end an assistant's turn.
  TurnFormat(Tokenizer tokenizer, std::optional<ChatModel> chat, Tokens end_tokens)
      : tokenizer_(std::move(tokenizer)),
        chat_(std::move(chat)),
        end_tokens_(std::move(end_tokens)) {}

  const ChatModel& chat() const;

  /// Throws unless the chat template writes tool calls in a format that Ebb can parse.
  void require_tool_calls() const;

  /// Both treat the spelling of a special token as that token, and add none.
  std::string decode(std::span<const TokenId> tokens) const;
  Tokens encode(const std::string& text) const;

  Tokens encode_prompt(const Json& messages, const Json& variables) const;

  /// The tokens between a turn that has ended with `last` and the next turn: what is missing of the
  /// turn's end, the messages, and the assistant's header. `turn` is the assistant's message.
  Tokens encode_reply(const Json& turn, TokenId last, const Json& messages,
                      const Json& variables) const;

  /// `number` counts an episode's turns from 0. Calls are parsed only if the episode has tools.
  Action read_turn(std::span<const TokenId> context, std::span<const TokenId> turn, int64_t number,
                   const Json& variables) const;

 private:
  bool is_end(TokenId token) const;

  /// What the template writes from the end of the turn's own text to the start of the next turn's.
  std::string render_reply(const Json& turn, const Json& messages, const Json& variables) const;

  /// How many of a reply's first tokens only close a turn that the policy has closed with `last`.
  int64_t repeated_end(TokenId last, const Tokens& reply) const;

  Tokenizer tokenizer_;
  std::optional<ChatModel> chat_;
  Tokens end_tokens_;
};

/// Whether the chat template's variables offer the policy some tool.
bool offers_tools(const Json& variables);

}  // namespace ebb::detail
