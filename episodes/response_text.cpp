#include "episodes/response_text.h"

#include <algorithm>

#include "data/tokenizer/unicode.h"

namespace ebb::detail {

using tokenization::kReplacementCharacter;

size_t begun_bytes(std::string_view text, std::string_view word) {
  size_t bytes = std::min(text.size(), word.size() - 1);
  while (!text.ends_with(word.substr(0, bytes))) --bytes;
  return bytes;
}

std::optional<std::string> token_text(TokenId token, const Tokenizer& tokenizer) {
  std::string once = tokenizer.decode(Tokens{token}, /*skip_special_tokens=*/false);
  if (once.find(kReplacementCharacter) != std::string::npos) return std::nullopt;
  const std::string twice = tokenizer.decode(Tokens{token, token}, /*skip_special_tokens=*/false);
  return twice.starts_with(once) ? twice.substr(once.size()) : once;
}

std::string ResponseText::decode_pending() const {
  const auto decode = [&](std::span<const TokenId> tokens) {
    return tokenizer_.decode(tokens, /*skip_special_tokens=*/false);
  };
  const std::string context = decode(std::span(window_).first(context_));
  const std::string all = decode(window_);
  return all.starts_with(context) ? all.substr(context.size())
                                  : decode(std::span(window_).subspan(context_));
}

void ResponseText::add(TokenId token) {
  window_.push_back(token);
  const std::string pending = decode_pending();
  if (pending.ends_with(kReplacementCharacter)) return;
  window_.erase(window_.begin(), window_.begin() + context_);
  context_ = window_.size();
  append(pending);
}

void ResponseText::finish() {
  if (!stopped_) append(decode_pending());
}

void ResponseText::append(std::string_view piece) {
  const size_t before = text_.size();
  text_ += piece;
  // Of several stop strings, the one that is complete first ends the text.
  size_t first_end = std::string::npos;
  size_t cut = text_.size();
  for (const std::string& stop : stops_) {
    const size_t at = text_.find(stop, before - std::min(before, stop.size() - 1));
    if (at == std::string::npos || at + stop.size() >= first_end) continue;
    first_end = at + stop.size();
    cut = keeps_stop_ ? first_end : at;
    stopped_ = true;
  }
  text_.resize(cut);
}

std::string_view ResponseText::settled() const {
  size_t held = 0;
  for (const std::string& stop : stops_) held = std::max(held, begun_bytes(text_, stop));
  return std::string_view(text_).substr(0, text_.size() - held);
}

}  // namespace ebb::detail
