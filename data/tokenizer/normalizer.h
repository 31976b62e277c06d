#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "data/tokenizer/setting.h"
#include "data/tokenizer/unicode.h"

namespace ebb::tokenization {

/// Rewrites a text before it is cut into words.
using Normalizer = std::function<std::string(std::string_view text)>;

struct BertNormalizerOptions {
  bool clean_text = true;
  bool handle_chinese_chars = true;
  bool strip_accents = true;
  bool lowercase = true;
};

Normalizer identity_normalizer();
Normalizer unicode_normalizer(NormalForm form);
Normalizer bert_normalizer(BertNormalizerOptions options);

/// Reads "normalizer" of tokenizer.json.
Normalizer read_normalizer(const Setting& setting);

}  // namespace ebb::tokenization
