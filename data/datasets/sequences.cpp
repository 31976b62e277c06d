#include "data/datasets/sequences.h"

#include "core/error.h"
#include "data/datasets/assistant_turns.h"
#include "data/datasets/messages.h"

namespace ebb::datasets {
namespace {

using detail::is_trained;
using detail::Renderer;

/// Like a Demonstration, but the first span may take in the first token.
struct Sequence {
  Tokens tokens;
  std::vector<Range> responses;
};

TokenId end_of_text(const Tokenizer& tokenizer) {
  require_input(tokenizer.eos_id().has_value(),
                "the tokenizer has no end-of-text token; name an eos_token in its config");
  return *tokenizer.eos_id();
}

/// How many of `ids` lie wholly within `start`, which their text begins with.
int64_t tokens_within(std::span<const TokenId> ids, const Tokens& start) {
  return static_cast<int64_t>(common_prefix<std::span<const TokenId>>(ids, start));
}

Sequence encode_text(const std::string& text, int64_t prompt_size, TextEncoder& encoder) {
  require_input(!text.empty(), "the text is empty");
  const Tokenizer& tokenizer = encoder.tokenizer();
  Tokens ids = encoder.encode(text).ids;
  // BERT's tokenizer has no end-of-text token, and closes a text with a separator of its own.
  const bool ended = !ids.empty() && (tokenizer.eos_id() ? ids.back() == tokenizer.eos_id()
                                                         : is_special(ids.back(), tokenizer));
  if (!ended) ids.push_back(end_of_text(tokenizer));
  const int64_t prompt = tokens_within(ids, encoder.encode(text.substr(0, prompt_size)).ids);
  const Range response{std::min(prompt, std::ssize(ids) - 1), std::ssize(ids)};
  return {std::move(ids), {response}};
}

Sequence encode_conversation(Exchange exchange, Renderer& renderer) {
  Json& messages = exchange.content;
  for (int64_t index = 0; index < exchange.prompt_size; ++index) {
    Json& message = messages[index];
    if (has_role(message, kAssistant) && message.value(kWeightField, 0.0) != 1) {
      message[kWeightField] = 0;
    }
  }
  require_input(std::ranges::any_of(messages, is_trained), "no message",
                exchange.prompt_size > 0 ? " after the prompt" : "", " is the assistant's");
  const auto [text, prefill_end] =
      renderer.render_answered(messages, exchange.prompt_size, exchange.prefill_bytes);

  const Tokenizer& tokenizer = renderer.encoder().tokenizer();
  Sequence sequence{tokenizer.encode(text, false), {}};
  Tokens& ids = sequence.tokens;
  const std::vector<Turn> turns =
      find_assistant_turns(text, messages, renderer.variables(), renderer.encoder());
  if (turns.back().end_token == text.size()) ids.push_back(turns.back().end_id);
  // No token merges with an end token, so the text from the last one on tokenizes as in the whole.
  size_t known_byte = 0;
  int64_t known_token = 0;
  for (const Turn& turn : turns) {
    const size_t start =
        prefill_end <= turn.end_token ? std::max(turn.begin, prefill_end) : turn.begin;
    const Tokens lead = tokenizer.encode(text.substr(known_byte, start - known_byte), false);
    const int64_t begin = known_token + tokens_within(std::span(ids).subspan(known_token), lead);
    auto end = ids.begin() + begin;
    for (int64_t seen = 0; seen <= turn.quoted_ends; ++seen, ++end) {
      end = std::find(end, ids.end(), turn.end_id);
      require_input(end != ids.end(), "the tokenizer splits the token that ends message ",
                    turn.message + 1);
    }
    known_byte = turn.end_token;
    known_token = end - ids.begin() - 1;
    if (!is_trained(messages[turn.message])) continue;
    if (sequence.responses.empty() || sequence.responses.back().end < begin) {
      sequence.responses.push_back({begin, begin});
    }
    sequence.responses.back().end = known_token + 1;
  }
  ids.resize(sequence.responses.back().end);
  return sequence;
}

Sequence encode(Exchange exchange, Renderer& renderer) {
  if (exchange.content.is_array()) return encode_conversation(std::move(exchange), renderer);
  return encode_text(exchange.content.get_ref<const std::string&>(), exchange.prompt_size,
                     renderer.encoder());
}

/// Encodes one side of a preference, whose loss has no mask. Its one span starts at the last token
/// where its response can start.
Sequence encode_side(const std::string& name, Exchange side, Renderer& renderer) {
  return with_context("the " + name + " response", [&] {
    if (side.content.is_array()) {
      require_input(has_role(side.content.back(), kAssistant),
                    "the last message is not the assistant's");
      for (Json& message : side.content) message.erase(kWeightField);
    }
    const bool has_prompt = side.prompt_size > 0;
    Sequence sequence = encode(std::move(side), renderer);
    if (!has_prompt) sequence.responses.front().begin = std::ssize(sequence.tokens) - 1;
    return sequence;
  });
}

}  // namespace

Demonstration encode_demonstration(Exchange exchange, Renderer& renderer) {
  auto [tokens, trained] = encode(std::move(exchange), renderer);
  trained.front().begin = std::max<int64_t>(trained.front().begin, 1);
  if (trained.front().size() == 0) trained.erase(trained.begin());
  require_input(!trained.empty(), "there is no token to train on");
  return {std::move(tokens), std::move(trained)};
}

Preference encode_preference(Exchange chosen, Exchange rejected, Renderer& renderer) {
  require_input(chosen.content.is_array() == rejected.content.is_array(),
                "one response is text and the other is messages");
  const Sequence better = encode_side("chosen", std::move(chosen), renderer);
  const Sequence worse = encode_side("rejected", std::move(rejected), renderer);
  const int64_t shared = std::min({tokens_within(better.tokens, worse.tokens),
                                   better.responses.front().begin, worse.responses.front().begin});
  // A tokenizer that begins texts with a token has put it in common.
  return {shared > 0 ? Tokens(better.tokens.begin(), better.tokens.begin() + shared)
                     : Tokens{end_of_text(renderer.encoder().tokenizer())},
          Tokens(better.tokens.begin() + shared, better.tokens.end()),
          Tokens(worse.tokens.begin() + shared, worse.tokens.end())};
}

Demonstration encode_demonstration(const Exchange& exchange, const Json& variables,
                                   TextEncoder& encoder) {
  detail::Findings unreported;
  Renderer renderer(encoder, variables, KeepReasoning::kLast, unreported);
  return encode_demonstration(exchange, renderer);
}

Preference encode_preference(const Exchange& chosen, const Exchange& rejected,
                             const Json& variables, TextEncoder& encoder) {
  detail::Findings unreported;
  Renderer renderer(encoder, variables, KeepReasoning::kLast, unreported);
  return encode_preference(chosen, rejected, renderer);
}

}  // namespace ebb::datasets
