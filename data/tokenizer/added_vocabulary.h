#pragma once

#include <map>
#include <optional>
#include <string>

#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/source.h"
#include "data/tokenizer/vocabulary.h"

namespace ebb::tokenization {

struct AddedVocabulary {
  /// The id of the token with a role such as "eos_token", if there is one.
  std::optional<TokenId> id_of_role(const std::string& role) const;

  std::map<TokenId, AddedToken> tokens;
  std::map<std::string, TokenId> roles;
};

/// Gathers the added tokens, which up to four files list, by the rules of transformers.
AddedVocabulary read_added_vocabulary(const Source& source, const Vocabulary& vocabulary);

}  // namespace ebb::tokenization
