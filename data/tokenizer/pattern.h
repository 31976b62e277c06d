#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/setting.h"

namespace ebb::tokenization {

/// A stretch of a text, as byte offsets.
struct Range {
  size_t begin = 0;
  size_t end = 0;
};

/// Finds its matches in valid UTF-8, from left to right and without overlap.
using Pattern = std::function<std::vector<Range>(std::string_view text)>;

Pattern literal_pattern(std::string literal);

/// `expression` is in the dialect of tokenizer.json, which is Oniguruma's.
Pattern regex_pattern(std::string_view expression);

/// Reads {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Setting& setting);

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content);

}  // namespace ebb::tokenization
