#pragma once

#include <string>
#include <vector>

#include "core/files.h"
#include "core/random.h"
#include "data/tokenizer/tokenizer.h"

namespace ebb {

class TextEncoder;

/// What becomes of a prompt that is too long. A cut one keeps its end.
enum class Overlong { kRefuse, kDrop, kCut };

struct PromptRule {
  std::string key;  ///< The field that holds the text or the messages.
  int64_t max_tokens = 0;
  Overlong overlong = Overlong::kRefuse;
};

/// Reads and encodes a JSON Lines file. An InputError names the line at fault.
std::vector<Tokens> read_prompts(const fs::path& file, const PromptRule& rule,
                                 TextEncoder& encoder);

/// Prompts of random ids below `vocab_size`, for benchmarks.
std::vector<Tokens> random_prompts(int64_t count, int64_t tokens, int64_t vocab_size,
                                   RandomKey key);

/// An endless sequence of prompts: pass after pass over the data, each in an order of its own.
class PromptStream {
 public:
  /// Without a `shuffle` key, every pass is in the file's order.
  PromptStream(std::vector<Tokens> prompts, std::optional<RandomKey> shuffle)
      : prompts_(std::move(prompts)), shuffle_(shuffle) {}

  /// Depends on nothing but `position`.
  const Tokens& at(int64_t position);

  int64_t size() const { return std::ssize(prompts_); }
  int64_t longest() const;
  int64_t shortest() const;

 private:
  std::vector<Tokens> prompts_;
  std::optional<RandomKey> shuffle_;
  int64_t ordered_pass_ = -1;
  std::vector<int64_t> order_;
};

}  // namespace ebb
