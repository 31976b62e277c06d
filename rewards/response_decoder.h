#pragma once

#include <map>

#include "core/json.h"
#include "data/tokenizer/tokenizer.h"
#include "rewards/regex.h"
#include "rewards/text_reward_options.h"

namespace ebb::detail {

/// Decodes responses for one rule or program, with the special tokens that this reward reads. It
/// warns once if a special token that it leaves out may have changed a score.
class ResponseDecoder {
 public:
  /// `end_tokens` are the model's end-of-sequence tokens. `name` starts the warning.
  ResponseDecoder(const TextRewardOptions& reward, SpecialTokenRule rule, Tokenizer tokenizer,
                  Tokens end_tokens, std::string name);

  /// Several threads may call it at once.
  std::string decode(const Tokens& response, const Json& label) const;

  /// Gives the warning, if `decode` leaves out such a token of this response.
  void check(const Tokens& response, const Json& label);

 private:
  /// With `spelled` it keeps the special tokens that the reward spells, and with `all` those that
  /// end no sequence.
  Tokens kept_tokens(Tokens response, const Json& label, bool spelled, bool all) const;
  Tokens read_tokens(const Tokens& response, const Json& label) const;
  bool is_end(TokenId id) const;

  SpecialTokenRule rule_;
  Tokenizer tokenizer_;
  std::map<TokenId, std::string> special_tokens_;
  Tokens end_tokens_;
  std::string name_;
  std::optional<rewards::Regex> pattern_;
  std::string pattern_text_;  // Without backslashes, so that <\|box\|> spells <|box|>.
  bool compares_with_label_ = false;
  bool may_warn_ = false;
};

}  // namespace ebb::detail
