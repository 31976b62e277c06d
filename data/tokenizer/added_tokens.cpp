#include "data/tokenizer/added_tokens.h"

#include "data/tokenizer/unicode.h"

namespace ebb::tokenization {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(pop_last(before))) ||
         (!after.empty() && is_word_character(pop_first(after)));
}

}  // namespace

AddedToken AddedToken::read(const Setting& setting, bool force_special) {
  if (setting.is_string()) {
    return {.content = setting.string(), .special = force_special, .normalized = !force_special};
  }
  const bool special = setting["special"].flag_or(false) || force_special;
  return {.content = setting["content"].string(),
          .special = special,
          .normalized = setting["normalized"].flag_or(!special),
          .single_word = setting["single_word"].flag_or(false),
          .lstrip = setting["lstrip"].flag_or(false),
          .rstrip = setting["rstrip"].flag_or(false)};
}

void AddedTokenFinder::add(const AddedToken& token, TokenId id) {
  size_t node = 0;
  for (const char byte : token.content) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  if (!trie_[node].entry) trie_[node].entry = {token, id};
}

std::vector<AddedTokenFinder::Segment> AddedTokenFinder::split(std::string_view text) const {
  std::vector<Segment> segments;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = longest_at_start(text.substr(at));
    if (entry == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = entry->token;
    const std::string_view before = text.substr(0, at);
    at += token.content.size();
    const std::string_view after = text.substr(at);
    if (token.single_word && touches_word(before, after)) continue;

    std::string_view gap = done < before.size() ? before.substr(done) : "";
    if (token.lstrip) gap = trim_end(gap);
    if (!gap.empty()) segments.push_back({std::nullopt, gap});
    segments.push_back({entry->id, {}});
    done = token.rstrip ? text.size() - trim_start(after).size() : at;
  }
  if (done < text.size()) segments.push_back({std::nullopt, text.substr(done)});
  return segments;
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_at_start(std::string_view text) const {
  const Entry* longest = nullptr;
  const TrieNode* node = trie_.data();
  for (const char byte : text) {
    const auto child = node->children.find(byte);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (node->entry) longest = &*node->entry;
  }
  return longest;
}

}  // namespace ebb::tokenization
