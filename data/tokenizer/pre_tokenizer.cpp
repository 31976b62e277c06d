#include "data/tokenizer/pre_tokenizer.h"

#include <utility>

#include "data/tokenizer/byte_tokens.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/steps.h"

namespace ebb::tokenization {
namespace {

constexpr std::string_view kGpt2WordRegex =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// What a split does with the delimiters that it finds.
enum class Delimiters { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

struct Stretch {
  Range range;
  bool is_delimiter = false;
};

/// Covers `text` with the pattern's matches and the gaps between them.
std::vector<Stretch> find_stretches(std::string_view text, const Pattern& pattern, bool invert) {
  std::vector<Stretch> stretches;
  size_t done = 0;
  for (const Range& match : pattern(text)) {
    if (done < match.begin) stretches.push_back({{done, match.begin}, invert});
    stretches.push_back({match, !invert});
    done = match.end;
  }
  if (done < text.size()) stretches.push_back({{done, text.size()}, invert});
  return stretches;
}

bool stay_together(const Stretch& left, const Stretch& right, Delimiters delimiters) {
  switch (delimiters) {
    case Delimiters::kMergedWithPrevious:
      return !left.is_delimiter && right.is_delimiter;
    case Delimiters::kMergedWithNext:
      return left.is_delimiter && !right.is_delimiter;
    case Delimiters::kContiguous:
      return left.is_delimiter == right.is_delimiter;
    default:
      return false;
  }
}

PreTokenizer split(const Pattern& pattern, Delimiters delimiters, bool invert = false) {
  return [=](const Word& word, std::vector<Word>& words) {
    const std::vector<Stretch> stretches = find_stretches(word.text, pattern, invert);
    size_t begin = 0;
    for (size_t i = 0; i < stretches.size(); ++i) {
      const Stretch& stretch = stretches[i];
      if (i + 1 < stretches.size() && stay_together(stretch, stretches[i + 1], delimiters)) {
        continue;
      }
      const bool removed = stretch.is_delimiter && delimiters == Delimiters::kRemoved;
      if (!removed && begin < stretch.range.end) {
        words.push_back(
            {word.text.substr(begin, stretch.range.end - begin), word.starts_input && begin == 0});
      }
      begin = stretch.range.end;
    }
  };
}

PreTokenizer in_sequence(std::vector<PreTokenizer> steps) {
  return [steps = std::move(steps)](Word word, std::vector<Word>& words) {
    const size_t before = word.text.size();
    std::vector<Word> pieces;
    pieces.push_back(std::move(word));
    for (const PreTokenizer& step : steps) {
      for (Word& piece : std::exchange(pieces, {})) step(std::move(piece), pieces);
      size_t after = 0;
      for (const Word& piece : pieces) after += piece.text.size();
      check_growth(before, after);
    }
    for (Word& piece : pieces) words.push_back(std::move(piece));
  };
}

void start_with_space(Word word, std::vector<Word>& words) {
  if (!word.text.starts_with(' ')) word.text.insert(0, 1, ' ');
  words.push_back(std::move(word));
}

void spell_bytes(const Word& word, std::vector<Word>& words) {
  words.push_back({to_byte_alphabet(word.text), word.starts_input});
}

PreTokenizer byte_level(bool add_prefix_space, bool use_regex) {
  std::vector<PreTokenizer> steps;
  if (add_prefix_space) steps.emplace_back(start_with_space);
  if (use_regex) steps.push_back(split(regex_pattern(kGpt2WordRegex), Delimiters::kIsolated));
  steps.emplace_back(spell_bytes);
  return in_sequence(std::move(steps));
}

Delimiters read_delimiters(const Setting& behavior) {
  const std::string& name = behavior.string();
  if (name == "Removed") return Delimiters::kRemoved;
  if (name == "Isolated") return Delimiters::kIsolated;
  if (name == "MergedWithPrevious") return Delimiters::kMergedWithPrevious;
  if (name == "MergedWithNext") return Delimiters::kMergedWithNext;
  if (name == "Contiguous") return Delimiters::kContiguous;
  behavior.refuse_as_unsupported(
      "Removed, Isolated, MergedWithPrevious, MergedWithNext and Contiguous");
}

}  // namespace

PreTokenizer gpt2_pre_tokenizer(bool add_prefix_space) {
  return byte_level(add_prefix_space, /*use_regex=*/true);
}

PreTokenizer qwen_pre_tokenizer(bool add_prefix_space) {
  return in_sequence({split(regex_pattern(kQwenWordRegex), Delimiters::kIsolated),
                      byte_level(add_prefix_space, /*use_regex=*/false)});
}

PreTokenizer qwen35_pre_tokenizer(bool add_prefix_space) {
  constexpr std::string_view kWordRegex =
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
      R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  return in_sequence({split(regex_pattern(kWordRegex), Delimiters::kIsolated),
                      byte_level(add_prefix_space, /*use_regex=*/false)});
}

PreTokenizer bert_pre_tokenizer() {
  // BERT counts all of ASCII's symbols as punctuation, which Unicode does not.
  return in_sequence({split(regex_pattern(R"(\s+)"), Delimiters::kRemoved),
                      split(regex_pattern(R"([\p{P}$+<=>^`|~])"), Delimiters::kIsolated)});
}

PreTokenizer metaspace_pre_tokenizer(const Metaspace& metaspace) {
  PreTokenizer respell = [metaspace, space = literal_pattern(" ")](Word word,
                                                                   std::vector<Word>& words) {
    word.text = replace_all(word.text, space, metaspace.replacement);
    const bool prepend = metaspace.prepend == Metaspace::Prepend::kAlways ||
                         (metaspace.prepend == Metaspace::Prepend::kFirst && word.starts_input);
    if (prepend && !word.text.starts_with(metaspace.replacement)) {
      word.text.insert(0, metaspace.replacement);
    }
    words.push_back(std::move(word));
  };
  if (!metaspace.split) return respell;
  return in_sequence(
      {respell, split(literal_pattern(metaspace.replacement), Delimiters::kMergedWithNext)});
}

PreTokenizer read_pre_tokenizer(const Setting& setting) {
  if (setting.is_null()) return in_sequence({});
  const std::string type = setting["type"].string();
  if (type == "ByteLevel") {
    return byte_level(setting["add_prefix_space"].flag_or(true),
                      setting["use_regex"].flag_or(true));
  }
  if (type == "Split") {
    return split(read_pattern(setting["pattern"]), read_delimiters(setting["behavior"]),
                 setting["invert"].flag_or(false));
  }
  if (type == "Digits") {
    const bool individual = setting["individual_digits"].flag_or(false);
    return split(regex_pattern(individual ? R"(\p{N})" : R"(\p{N}+)"), Delimiters::kIsolated);
  }
  if (type == "Metaspace") return metaspace_pre_tokenizer(Metaspace::read(setting));
  if (type == "WhitespaceSplit") return split(regex_pattern(R"(\s+)"), Delimiters::kRemoved);
  if (type == "BertPreTokenizer") return bert_pre_tokenizer();
  if (type == "Sequence") {
    return in_sequence(read_steps(setting, "pretokenizers", read_pre_tokenizer));
  }
  setting["type"].refuse_as_unsupported(
      "ByteLevel, Split, Digits, Metaspace, WhitespaceSplit, BertPreTokenizer and Sequence");
}

}  // namespace ebb::tokenization
