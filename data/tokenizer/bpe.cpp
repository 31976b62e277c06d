#include "data/tokenizer/bpe.h"

#include <algorithm>
#include <atomic>
#include <queue>
#include <tuple>
#include <utility>

#include "data/tokenizer/byte_tokens.h"
#include "data/tokenizer/unicode.h"

namespace ebb::tokenization {
namespace {

/// Takes the place of a token that has merged into its left neighbour.
constexpr TokenId kMergedAway = -1;

constexpr size_t kCachedWords = size_t{1} << 14;
constexpr size_t kMaxCachedBytes = 64;

struct CachedWord {
  uint64_t merges_id = 0;
  std::string word;
  Tokens ids;
};

uint64_t new_merges_id() {
  static std::atomic<uint64_t> last;
  return ++last;
}

uint64_t pair_key(TokenId left, TokenId right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

}  // namespace

Bpe::Bpe(std::shared_ptr<const Vocabulary> vocabulary, BpeOptions options)
    : vocabulary_(std::move(vocabulary)), options_(options), merges_id_(new_merges_id()) {}

void Bpe::read_merges(const Setting& merges) {
  merges_.reserve(merges.size());
  merges.for_each_item([&](const Setting& entry) {
    const bool is_pair =
        entry.is_array() && entry.size() == 2 && entry[0].is_string() && entry[1].is_string();
    if (!is_pair && !entry.is_string()) entry.refuse(R"(expected a merge: "a b" or ["a", "b"])");
    try {
      is_pair ? add_merge(entry[0].string(), entry[1].string()) : add_merge(entry.string());
    } catch (const InputError& error) {
      entry.refuse(error.what());
    }
  });
}

void Bpe::read_merges(const std::vector<std::string_view>& lines, const std::string& file) {
  merges_.reserve(lines.size());
  for (size_t index = 0; index < lines.size(); ++index) {
    if (lines[index].starts_with("#version")) continue;
    try {
      add_merge(lines[index]);
    } catch (const InputError& error) {
      throw InputError(file, ":", index + 1, ": ", error.what());
    }
  }
}

void Bpe::add_merge(std::string_view spaced_pair) {
  require_input(std::ranges::count(spaced_pair, ' ') == 1,
                "expected a merge: two tokens with a space between, found \"", spaced_pair, '"');
  const size_t space = spaced_pair.find(' ');
  add_merge(spaced_pair.substr(0, space), spaced_pair.substr(space + 1));
}

void Bpe::add_merge(std::string_view left, std::string_view right) {
  const auto id_of = [&](std::string_view token) {
    const std::optional<TokenId> id = vocabulary_->find(token);
    require_input(id.has_value(), "the merge needs \"", token, "\", which the vocabulary lacks");
    return *id;
  };
  const uint64_t key = pair_key(id_of(left), id_of(right));
  merges_[key] = {.rank = next_rank_++, .result = id_of(std::string(left).append(right))};
  merges_id_ = new_merges_id();
}

const Bpe::Merge* Bpe::find_merge(TokenId left, TokenId right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::operator()(std::string_view word, Tokens& ids) const {
  if (options_.ignore_merges) {
    if (const std::optional<TokenId> id = vocabulary_->find(word)) {
      ids.push_back(*id);
      return;
    }
  }
  // Most words recur, so each thread remembers the ids of recent short ones.
  thread_local std::vector<CachedWord> cache(kCachedWords);
  CachedWord uncached;
  CachedWord& entry = word.size() <= kMaxCachedBytes
                          ? cache[std::hash<std::string_view>()(word) % kCachedWords]
                          : uncached;
  if (entry.merges_id != merges_id_ || entry.word != word) {
    Tokens word_ids = split_into_characters(word);
    merge_all(word_ids);
    entry = {merges_id_, std::string(word), std::move(word_ids)};
  }
  ids.insert(ids.end(), entry.ids.begin(), entry.ids.end());
}

Tokens Bpe::split_into_characters(std::string_view word) const {
  Tokens ids;
  ids.reserve(word.size());
  bool after_unknown = false;
  while (!word.empty()) {
    std::string_view character = word;
    pop_first(word);
    character.remove_suffix(word.size());

    const std::optional<TokenId> id = vocabulary_->find(character);
    if (id) ids.push_back(*id);
    const bool known = id || (options_.byte_fallback && append_fallback_bytes(character, ids));
    if (!known && options_.unknown_id && !(after_unknown && options_.fuse_unknown)) {
      ids.push_back(*options_.unknown_id);
    }
    after_unknown = !known;
  }
  return ids;
}

/// Appends nothing unless every byte has a token.
bool Bpe::append_fallback_bytes(std::string_view character, Tokens& ids) const {
  const size_t size_before = ids.size();
  for (const char byte : character) {
    const std::optional<TokenId> id = vocabulary_->find(to_fallback_token(byte));
    if (!id) {
      ids.resize(size_before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

/// The tokens form a linked list and the possible merges a heap, so a word of any length takes
/// O(n log n). A merge that its neighbours have overtaken stays in the heap, and is skipped.
void Bpe::merge_all(Tokens& ids) const {
  const int64_t count = std::ssize(ids);
  if (count < 2) return;
  struct Links {
    int64_t previous, next;
  };
  std::vector<Links> links(count);
  for (int64_t at = 0; at < count; ++at) links[at] = {at - 1, at + 1};
  const auto merge_at = [&](int64_t at) -> const Merge* {
    return at >= 0 && links[at].next < count ? find_merge(ids[at], ids[links[at].next]) : nullptr;
  };

  using Candidate = std::tuple<int32_t, int64_t, TokenId>;  // Rank, position, result.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto propose = [&](int64_t at) {
    if (const Merge* merge = merge_at(at)) candidates.emplace(merge->rank, at, merge->result);
  };
  for (int64_t at = 0; at < count; ++at) propose(at);

  while (!candidates.empty()) {
    const auto [rank, at, result] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->result != result) continue;

    const int64_t right = links[at].next;
    ids[at] = result;
    ids[right] = kMergedAway;
    links[at].next = links[right].next;
    if (links[at].next < count) links[links[at].next].previous = at;
    propose(links[at].previous);
    propose(at);
  }
  std::erase(ids, kMergedAway);
}

}  // namespace ebb::tokenization
