#include "data/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/tokenizer/declared_pipeline.h"
#include "data/tokenizer/generated.h"
#include "data/tokenizer/stages.h"

namespace ebb {

using namespace tokenization;

struct Tokenizer::Parts {
  static constexpr std::string_view kImagePlaceholder = "<image_soft_token>";

  explicit Parts(TokenizerFiles source) : files(std::move(source)), stages(read_stages(files)) {
    for (auto [id, token] : stages.added.tokens) {
      if (token.normalized) token.content = stages.normalizer(token.content);
      (token.normalized ? normalized_finder : raw_finder).add(token, id);
      if (lacks_embedding(token, id)) {
        image_placeholder = id;
      } else {
        added_tokens[id] = std::move(token);
      }
    }
  }

  /// Gemma 3's text-only models have the tokenizer of the multimodal ones. Its last token stands
  /// for a part of an image, and lies just beyond their embeddings.
  bool lacks_embedding(const AddedToken& token, TokenId id) const {
    if (token.content != kImagePlaceholder) return false;
    const Setting rows = files.json("config.json")["vocab_size"];
    return !rows.is_null() && rows.count() == id;
  }

  /// The text's own tokens, without the frame.
  Tokens encode(std::string_view text) const {
    const size_t bad = find_invalid_utf8(text);
    require_input(bad == std::string_view::npos, "cannot tokenize a text whose byte ", bad,
                  " is not UTF-8");
    Tokens ids;
    for (const auto& [id, raw] : raw_finder.split(text)) {
      if (id) {
        ids.push_back(*id);
      } else {
        encode_normalized(stages.normalizer(raw), raw.data() == text.data(), ids);
      }
    }
    require_input(!image_placeholder || std::ranges::count(ids, *image_placeholder) == 0,
                  "the text has ", kImagePlaceholder, ", but the model takes no images");
    return ids;
  }

  void encode_normalized(std::string_view text, bool starts_input, Tokens& ids) const {
    for (const auto& [id, plain] : normalized_finder.split(text)) {
      if (id) {
        ids.push_back(*id);
        continue;
      }
      std::vector<Word> words;
      stages.pre_tokenizer({std::string(plain), starts_input && plain.data() == text.data()},
                           words);
      for (const Word& word : words) stages.word_encoder(word.text, ids);
    }
  }

  Tokens framed(std::span<const TokenId> ids) const {
    Tokens all = stages.frame.before;
    all.insert(all.end(), ids.begin(), ids.end());
    all.insert(all.end(), stages.frame.after.begin(), stages.frame.after.end());
    return all;
  }

  /// Null if no token has this id, or if it is skipped.
  const std::string* token(TokenId id, bool skip_special = false) const {
    const auto added = added_tokens.find(id);
    if (added == added_tokens.end()) return stages.vocabulary->token(id);
    return skip_special && added->second.special ? nullptr : &added->second.content;
  }

  TokenizerFiles files;
  Stages stages;
  std::map<TokenId, AddedToken> added_tokens;  ///< Spelled as they are sought and decoded.
  std::optional<TokenId> image_placeholder;    ///< It is set only if the model has no such token.
  AddedTokenFinder raw_finder;
  AddedTokenFinder normalized_finder;
};

Tokenizer::Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

Tokenizer Tokenizer::load(const fs::path& folder) {
  return load(folder, TokenizerPipeline::kClass);
}

Tokenizer Tokenizer::load(const fs::path& folder, TokenizerPipeline pipeline) {
  TokenizerFiles files = TokenizerFiles::read(folder);
  if (pipeline == TokenizerPipeline::kDeclared) {
    files = detail::with_declared_pipeline(std::move(files));
  }
  auto parts = std::make_shared<const Parts>(std::move(files));
  if (pipeline == TokenizerPipeline::kAuto && parts->stages.disregards_declared_splits) {
    log::warning(
        folder.string(),
        ": the splits that tokenizer.json declares are disregarded, because the "
        "tokenizer's class replaces them, as in transformers 5. Some texts may get other "
        "ids than the model was trained on. Set the model's tokenizer_pipeline (or "
        "--tokenizer-pipeline) to declared to follow the file, or to class to go on as now");
  }
  return Tokenizer(std::move(parts));
}

bool Tokenizer::exists_in(const fs::path& folder) {
  return std::ranges::any_of(
      std::array{"tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model"},
      [&](const char* name) { return fs::exists(folder / name); });
}

Tokenizer Tokenizer::generated(int64_t vocab_size) {
  return Tokenizer(std::make_shared<const Parts>(generate_files(vocab_size)));
}

Tokens Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return add_special_tokens ? parts_->framed(parts_->encode(text)) : parts_->encode(text);
}

Tokens Tokenizer::encode_keeping_end(std::string_view text, int64_t max_tokens) const {
  const int64_t frame_size = std::ssize(parts_->stages.frame);
  require_input(max_tokens >= frame_size, "cannot fit a text into ", max_tokens,
                " tokens: the tokenizer adds ", frame_size, " special tokens to each");
  const Tokens ids = parts_->encode(text);
  return parts_->framed(std::span(ids).last(std::min<size_t>(ids.size(), max_tokens - frame_size)));
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  std::vector<std::string> tokens;
  for (const TokenId id : ids) {
    if (const std::string* token = parts_->token(id, skip_special_tokens)) tokens.push_back(*token);
  }
  const std::string text = join(parts_->stages.decoder(std::move(tokens)), "");
  return parts_->stages.clean_up_spaces ? clean_up_spaces(text) : text;
}

int64_t Tokenizer::size() const {
  const TokenId last_added =
      parts_->added_tokens.empty() ? 0 : parts_->added_tokens.rbegin()->first;
  return std::max(parts_->stages.vocabulary->size(), last_added + 1);
}

std::optional<TokenId> Tokenizer::eos_id() const {
  return parts_->stages.added.id_of_role("eos_token");
}

std::map<TokenId, std::string> Tokenizer::special_tokens() const {
  std::map<TokenId, std::string> tokens;
  for (const auto& [id, token] : parts_->added_tokens) {
    if (token.special) tokens[id] = token.content;
  }
  return tokens;
}

bool Tokenizer::same_vocabulary(const Tokenizer& other) const {
  if (size() != other.size()) return false;
  for (TokenId id = 0; id < size(); ++id) {
    const std::string* mine = parts_->token(id);
    const std::string* theirs = other.parts_->token(id);
    const bool same = mine != nullptr && theirs != nullptr ? *mine == *theirs : mine == theirs;
    if (!same) return false;
  }
  return true;
}

void Tokenizer::save(const fs::path& folder) const { parts_->files.save(folder); }

}  // namespace ebb
