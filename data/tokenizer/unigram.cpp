#include "data/tokenizer/unigram.h"

#include <algorithm>
#include <ranges>

#include "data/tokenizer/byte_tokens.h"
#include "data/tokenizer/unicode.h"

namespace ebb::detail {
namespace {

using namespace tokenization;

/// SentencePiece scores an unknown character this far below the rarest token.
constexpr double kUnknownPenalty = 10;

/// The time to encode a character grows with the longest token, which in real files has 48 bytes.
constexpr size_t kMaxTokenBytes = 512;

}  // namespace

Unigram::Unigram(std::shared_ptr<const Vocabulary> vocabulary, const Setting& model)
    : vocabulary_(std::move(vocabulary)), byte_fallback_(model["byte_fallback"].flag_or(false)) {
  model["vocab"].for_each_item([&](const Setting& entry) {
    const size_t bytes = entry[0].string().size();
    if (bytes > kMaxTokenBytes) entry.refuse("the limit for a token is ", kMaxTokenBytes, " bytes");
    longest_token_bytes_ = std::max(longest_token_bytes_, bytes);
    scores_.push_back(entry[1].number());
  });
  unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  if (model["unk_id"].is_null()) model["unk_id"].refuse("a Unigram model needs an unknown token");
  unknown_id_ = static_cast<TokenId>(model["unk_id"].count(vocabulary_->size() - 1));
}

/// Viterbi's algorithm. Of equally good paths the first that is found stays, as in `tokenizers`.
std::vector<Unigram::Path> Unigram::best_paths(std::string_view word) const {
  std::vector<Path> paths(word.size() + 1);
  for (std::string_view rest = word; !rest.empty(); pop_first(rest)) {
    const size_t start = word.size() - rest.size();
    const auto offer = [&](size_t bytes, TokenId id, double score) {
      Path& best = paths[start + bytes];
      const double total = paths[start].score + score;
      if (best.start == std::string_view::npos || total > best.score) best = {total, start, id};
    };
    std::string_view after = rest;
    do {
      const bool is_one_character = after.size() == rest.size();
      pop_first(after);
      const size_t bytes = rest.size() - after.size();
      if (const std::optional<TokenId> id = vocabulary_->find(rest.substr(0, bytes))) {
        offer(bytes, *id, scores_[*id]);
      } else if (is_one_character) {
        offer(bytes, unknown_id_, unknown_score_);
      }
    } while (!after.empty() && rest.size() - after.size() < longest_token_bytes_);
  }
  return paths;
}

void Unigram::operator()(std::string_view word, Tokens& ids) const {
  const std::vector<Path> paths = best_paths(word);
  std::vector<size_t> ends;
  for (size_t end = word.size(); end > 0; end = paths[end].start) ends.push_back(end);
  size_t done = 0;  // A run of unknown characters waits here, and counts as one token.
  for (const size_t end : std::views::reverse(ends)) {
    const Path& path = paths[end];
    if (path.id == unknown_id_) continue;
    append_unknown(word.substr(done, path.start - done), ids);
    ids.push_back(path.id);
    done = end;
  }
  append_unknown(word.substr(done), ids);
}

void Unigram::append_unknown(std::string_view text, Tokens& ids) const {
  if (text.empty()) return;
  if (const std::optional<TokenId> id = vocabulary_->find(text)) return ids.push_back(*id);
  if (!byte_fallback_) return ids.push_back(unknown_id_);
  Tokens bytes;
  for (const char byte : text) {
    const std::optional<TokenId> id = vocabulary_->find(to_fallback_token(byte));
    if (!id) return ids.push_back(unknown_id_);
    bytes.push_back(*id);
  }
  ids.insert(ids.end(), bytes.begin(), bytes.end());
}

}  // namespace ebb::detail
