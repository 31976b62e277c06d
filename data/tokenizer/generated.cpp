#include "data/tokenizer/generated.h"

#include <string>
#include <vector>

#include "core/error.h"
#include "core/text.h"
#include "data/tokenizer/byte_tokens.h"
#include "data/tokenizer/pre_tokenizer.h"
#include "data/tokenizer/vocabulary.h"

namespace ebb::tokenization {
namespace {

constexpr int kByteCount = 256;

constexpr std::string_view kConfig = R"({
  "tokenizer_class": "PreTrainedTokenizerFast",
  "eos_token": "<|endoftext|>",
  "pad_token": "<|endoftext|>"
}
)";

/// A JSON string. Nothing that is written here has control characters.
std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') json += '\\';
    json += byte;
  }
  return json + '"';
}

struct BpeEntries {
  std::vector<std::string> vocab;
  std::vector<std::string> merges;
};

/// Each token after the bytes is an earlier one plus a letter, shortest first.
BpeEntries generate_entries(size_t token_count) {
  BpeEntries entries;
  const auto add_token = [&](const std::string& token) {
    entries.vocab.push_back(json_string(token) + ":" + std::to_string(entries.vocab.size()));
  };
  for (int byte = 0; byte < kByteCount; ++byte) {
    add_token(to_byte_alphabet(std::string(1, static_cast<char>(byte))));
  }
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  std::vector<std::string> stems = {to_byte_alphabet(" ")};
  for (const char letter : kLetters) stems.emplace_back(1, letter);
  for (size_t i = 0; entries.vocab.size() < token_count; ++i) {
    const std::string stem = stems[i / kLetters.size()];
    const char letter = kLetters[i % kLetters.size()];
    entries.merges.push_back(json_string(stem + ' ' + letter));
    add_token(stems.emplace_back(stem + letter));
  }
  return entries;
}

/// The stages are Qwen2's, because transformers imposes those on any tokenizer that it finds
/// beside a Qwen2 model. So the saved files give the same ids beside every model.
std::string generate_definition(int64_t vocab_size) {
  const int64_t end_of_text_id = vocab_size - 1;
  const BpeEntries entries = generate_entries(end_of_text_id);
  constexpr std::string_view kByteLevel =
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, )"
      R"("use_regex": false})";
  // clang-format off
  return concat(R"({
  "version": "1.0",
  "added_tokens": [
    {"id": )", end_of_text_id, R"(, "content": "<|endoftext|>", "special": true,
     "normalized": false, "single_word": false, "lstrip": false, "rstrip": false}
  ],
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated", "invert": false,
     "pattern": {"Regex": )", json_string(kQwenWordRegex), R"(}},
    )", kByteLevel, R"(
  ]},
  "decoder": )", kByteLevel, R"(,
  "model": {
    "type": "BPE",
    "vocab": {)", join(entries.vocab, ","), R"(},
    "merges": [)", join(entries.merges, ","), R"(]
  }
}
)");
  // clang-format on
}

}  // namespace

TokenizerFiles generate_files(int64_t vocab_size) {
  require_input(vocab_size > kByteCount && vocab_size <= kHighestId + 1,
                "a generated tokenizer needs a vocab_size from ", kByteCount + 1, " to ",
                kHighestId + 1, ", not ", vocab_size);
  return {"generated tokenizer",
          {{"tokenizer.json", generate_definition(vocab_size)},
           {"tokenizer_config.json", std::string(kConfig)}}};
}

}  // namespace ebb::tokenization
