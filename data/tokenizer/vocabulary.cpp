#include "data/tokenizer/vocabulary.h"

#include "data/tokenizer/unicode.h"

namespace ebb::tokenization {

Vocabulary Vocabulary::read(const Setting& ids) {
  Vocabulary vocabulary;
  ids.for_each_member([&](const std::string& token, const Setting& value) {
    const auto id = static_cast<TokenId>(value.count(kHighestId));
    if (const std::string* other = vocabulary.token(id)) {
      value.refuse("id ", id, " already stands for \"", *other, '"');
    }
    vocabulary.assign(token, id);
  });
  if (vocabulary.size() == 0) ids.refuse("the vocabulary is empty");
  return vocabulary;
}

Vocabulary Vocabulary::from_lines(const std::vector<std::string_view>& lines) {
  Vocabulary vocabulary;
  for (const std::string_view line : lines) {
    const std::string_view token = trim_end(line);
    if (const std::optional<TokenId> earlier = vocabulary.find(token)) {
      vocabulary.tokens_[*earlier].reset();
    }
    vocabulary.assign(token, vocabulary.size());
  }
  return vocabulary;
}

Vocabulary Vocabulary::from_scored_list(const Setting& entries) {
  Vocabulary vocabulary;
  entries.for_each_item([&](const Setting& entry) {
    if (!entry.is_array() || entry.size() != 2) entry.refuse("expected a token and its score");
    if (vocabulary.size() > kHighestId) entries.refuse("the highest id is ", kHighestId);
    vocabulary.assign(entry[0].string(), vocabulary.size());
  });
  if (vocabulary.size() == 0) entries.refuse("the vocabulary is empty");
  return vocabulary;
}

std::optional<TokenId> Vocabulary::find(std::string_view token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const std::string* Vocabulary::token(TokenId id) const {
  return id >= 0 && id < size() && tokens_[id] ? &*tokens_[id] : nullptr;
}

void Vocabulary::assign(std::string_view token, TokenId id) {
  if (id >= size()) tokens_.resize(id + 1);
  tokens_[id] = token;
  ids_.insert_or_assign(std::string(token), id);
}

}  // namespace ebb::tokenization
