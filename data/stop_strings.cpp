#include "data/stop_strings.h"

#include <algorithm>

namespace ebb::detail {
namespace {

constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";
constexpr size_t kMaxCharacterBytes = 4;

}  // namespace

StopStrings::StopStrings(std::vector<std::string> texts, Tokenizer tokenizer)
    : texts_(std::move(texts)), tokenizer_(std::move(tokenizer)), may_complete_(tokenizer_.size()) {
  for (const std::string& text : texts_) longest_ = std::max(longest_, text.size());
}

bool StopStrings::may_complete(TokenId token) {
  if (token >= std::ssize(may_complete_)) return false;
  std::optional<bool>& known = may_complete_[token];
  if (!known) {
    // The token is decoded twice over, because a decoder may strip a text's leading space.
    const std::string spelling = tokenizer_.decode(Tokens{token, token}, false);
    known = spelling.find(kReplacementCharacter) != std::string::npos ||
            std::ranges::any_of(texts_, [&](const std::string& text) {
              return spelling.find(text.back()) != std::string::npos;
            });
  }
  return *known;
}

bool StopStrings::operator()(std::span<const TokenId> response) {
  if (!may_complete(response.back())) return false;
  // A token has at least one byte, so the text lies within the last `longest_` tokens. The window
  // grows while it starts inside a character, which would spoil a whole run of byte tokens.
  std::string tail;
  for (size_t window = longest_ + 1; window <= longest_ + kMaxCharacterBytes; ++window) {
    tail = tokenizer_.decode(response.last(std::min(window, response.size())), false);
    if (!tail.starts_with(kReplacementCharacter)) break;
  }
  return std::ranges::any_of(
      texts_, [&](const std::string& text) { return tail.find(text) != std::string::npos; });
}

}  // namespace ebb::detail
