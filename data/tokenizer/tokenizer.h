#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "data/tokenizer/tokenizer_pipeline.h"

namespace ebb {

using TokenId = int32_t;
using Tokens = std::vector<TokenId>;

/// A Hugging Face tokenizer. Copies share their tables, and every method is safe across threads.
class Tokenizer {
 public:
  /// Reads a model folder's tokenizer files. A part that is not supported is refused by name.
  static Tokenizer load(const fs::path& folder);

  /// As above, which takes the pipeline of the class. A declared pipeline is kept by `save`.
  static Tokenizer load(const fs::path& folder, TokenizerPipeline pipeline);

  /// Whether the folder has any tokenizer's vocabulary, supported or not.
  static bool exists_in(const fs::path& folder);

  /// A byte-level BPE with exactly `vocab_size` tokens, for models with random weights. The last
  /// token is the end of text.
  static Tokenizer generated(int64_t vocab_size);

  /// With `add_special_tokens`, the text gets what the post-processor puts around it.
  Tokens encode(std::string_view text, bool add_special_tokens) const;

  /// As `encode` with special tokens, but the text loses its first tokens until all fits.
  Tokens encode_keeping_end(std::string_view text, int64_t max_tokens) const;

  /// Always valid UTF-8. Ids that have no token are left out.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens) const;

  /// One more than the highest id that has a token.
  int64_t size() const;

  /// The id of `eos_token` in the tokenizer's config, if it names one.
  std::optional<TokenId> eos_id() const;

  /// The text of each token that `decode` can skip, by id.
  std::map<TokenId, std::string> special_tokens() const;

  /// Whether each id stands for the same token in both.
  bool same_vocabulary(const Tokenizer& other) const;

  /// Writes the files that `load` and `transformers` read, the chat template included.
  void save(const fs::path& folder) const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace ebb
