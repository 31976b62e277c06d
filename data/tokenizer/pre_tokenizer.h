#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/metaspace.h"
#include "data/tokenizer/setting.h"

namespace ebb::tokenization {

/// A piece of text, never empty, that no token will reach out of.
struct Word {
  std::string text;
  bool starts_input = false;
};

/// Cuts a word into smaller ones, perhaps respelled, and appends them to `words`.
using PreTokenizer = std::function<void(Word word, std::vector<Word>& words)>;

inline constexpr std::string_view kQwenWordRegex =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

PreTokenizer gpt2_pre_tokenizer(bool add_prefix_space);
PreTokenizer qwen_pre_tokenizer(bool add_prefix_space);
/// Unlike Qwen2's, it keeps combining marks with their letters.
PreTokenizer qwen35_pre_tokenizer(bool add_prefix_space);
PreTokenizer bert_pre_tokenizer();
PreTokenizer metaspace_pre_tokenizer(const Metaspace& metaspace);

/// Reads "pre_tokenizer" of tokenizer.json.
PreTokenizer read_pre_tokenizer(const Setting& setting);

}  // namespace ebb::tokenization
