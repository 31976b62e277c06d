#include "data/tokenizer/normalizer.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/text.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/precompiled.h"
#include "data/tokenizer/steps.h"

namespace ebb::tokenization {
namespace {

/// BERT's own list of ideograph blocks, which later versions of Unicode do not extend.
bool is_chinese(char32_t character) {
  constexpr std::array<std::pair<char32_t, char32_t>, 7> kBlocks{{{0x3400, 0x4DBF},
                                                                  {0x4E00, 0x9FFF},
                                                                  {0xF900, 0xFAFF},
                                                                  {0x20000, 0x2A6DF},
                                                                  {0x2A700, 0x2B81F},
                                                                  {0x2B920, 0x2CEAF},
                                                                  {0x2F800, 0x2FA1F}}};
  return std::ranges::any_of(kBlocks, [&](const auto& block) {
    return character >= block.first && character <= block.second;
  });
}

/// Drops control characters and turns every kind of space into a plain one.
std::string clean_text(std::string_view text) {
  std::string cleaned;
  while (!text.empty()) {
    const char32_t character = pop_first(text);
    const bool is_layout = character == '\t' || character == '\n' || character == '\r';
    if (character == U'\uFFFD' || (is_control(character) && !is_layout)) continue;
    append_utf8(cleaned, is_whitespace(character) ? U' ' : character);
  }
  return cleaned;
}

std::string space_out_chinese(std::string_view text) {
  std::string spaced;
  while (!text.empty()) {
    const char32_t character = pop_first(text);
    const std::string_view margin = is_chinese(character) ? " " : "";
    spaced += margin;
    append_utf8(spaced, character);
    spaced += margin;
  }
  return spaced;
}

std::string strip_accents(std::string_view text) {
  const std::string decomposed = to_normal_form(text, NormalForm::kNfd);
  std::string stripped;
  for (std::string_view rest = decomposed; !rest.empty();) {
    const char32_t character = pop_first(rest);
    if (!is_nonspacing_mark(character)) append_utf8(stripped, character);
  }
  return stripped;
}

Normalizer in_sequence(std::vector<Normalizer> steps) {
  return [steps = std::move(steps)](std::string_view text) {
    std::string normalized(text);
    for (const Normalizer& step : steps) {
      normalized = step(normalized);
      check_growth(text.size(), normalized.size());
    }
    return normalized;
  };
}

}  // namespace

Normalizer identity_normalizer() { return in_sequence({}); }

Normalizer unicode_normalizer(NormalForm form) {
  return [form](std::string_view text) { return to_normal_form(text, form); };
}

Normalizer bert_normalizer(BertNormalizerOptions options) {
  std::vector<Normalizer> steps;
  if (options.clean_text) steps.emplace_back(clean_text);
  if (options.handle_chinese_chars) steps.emplace_back(space_out_chinese);
  if (options.strip_accents) steps.emplace_back(strip_accents);
  if (options.lowercase) steps.emplace_back(to_lowercase);
  return in_sequence(std::move(steps));
}

Normalizer read_normalizer(const Setting& setting) {
  if (setting.is_null()) return identity_normalizer();
  const std::string type = setting["type"].string();
  if (type == "NFC") return unicode_normalizer(NormalForm::kNfc);
  if (type == "NFD") return unicode_normalizer(NormalForm::kNfd);
  if (type == "NFKC") return unicode_normalizer(NormalForm::kNfkc);
  if (type == "NFKD") return unicode_normalizer(NormalForm::kNfkd);
  if (type == "Lowercase") return to_lowercase;
  if (type == "Prepend") {
    return [prefix = setting["prepend"].string()](std::string_view text) {
      check_growth(text.size(), prefix.size() + text.size());
      return text.empty() ? std::string() : prefix + std::string(text);
    };
  }
  if (type == "Replace") {
    const Pattern pattern = read_pattern(setting["pattern"]);
    const std::string content = setting["content"].string();
    return [=](std::string_view text) { return replace_all(text, pattern, content); };
  }
  if (type == "Strip") {
    return [left = setting["strip_left"].flag_or(true),
            right = setting["strip_right"].flag_or(true)](std::string_view text) {
      if (left) text = trim_start(text);
      return std::string(right ? trim_end(text) : text);
    };
  }
  if (type == "Precompiled") {
    return detail::read_precompiled_normalizer(setting["precompiled_charsmap"]);
  }
  if (type == "BertNormalizer") {
    const bool lowercase = setting["lowercase"].flag_or(true);
    return bert_normalizer({.clean_text = setting["clean_text"].flag_or(true),
                            .handle_chinese_chars = setting["handle_chinese_chars"].flag_or(true),
                            .strip_accents = setting["strip_accents"].flag_or(lowercase),
                            .lowercase = lowercase});
  }
  if (type == "Sequence") return in_sequence(read_steps(setting, "normalizers", read_normalizer));
  setting["type"].refuse_as_unsupported(
      "NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace, Strip, Precompiled, BertNormalizer and "
      "Sequence");
}

}  // namespace ebb::tokenization
