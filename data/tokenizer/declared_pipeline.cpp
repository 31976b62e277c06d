#include "data/tokenizer/declared_pipeline.h"

#include "core/json.h"

namespace ebb::detail {
namespace {

using namespace tokenization;

/// Holds what published pipelines treat differently: digits, runs of white space, contractions,
/// case, punctuation, scripts, and characters that Unicode's normal forms change.
constexpr std::string_view kSample =
    "It's x =  1234567.5e-3, DON'T   parseHTTPReply(a_b)...\r\n\n\t#include <a/b>;\n/ $9 "
    "caf\u00e9 cafe\u0301 \ufb01 \u00b2 \u6f6e\u6c50\u3002\u3057\u304a \u0928\u092e\u0938\u094d "
    "\U0001f30a  ";

std::vector<std::string> sample_words(const Normalizer& normalizer,
                                      const PreTokenizer& pre_tokenizer) {
  std::vector<Word> words;
  pre_tokenizer({normalizer(kSample), /*starts_input=*/true}, words);
  std::vector<std::string> texts;
  texts.reserve(words.size());
  for (Word& word : words) texts.push_back(std::move(word.text));
  return texts;
}

}  // namespace

TokenizerFiles with_declared_pipeline(TokenizerFiles files) {
  const Source source(files);
  require_input(source.has_definition(), files.folder().string(),
                ": the tokenizer has no tokenizer.json, so it declares no pipeline");
  if (source.tokenizer_class == TokenizerClass::kGeneric) return files;
  const std::string name = "tokenizer_config.json";
  Json config = files.has(name) ? parse_json(files.bytes(name), files.path(name)) : Json::object();
  // The generic class has no special tokens of its own.
  for (const char* role : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                           "cls_token", "mask_token"}) {
    const std::string_view token = default_special_token(source.tokenizer_class, role);
    if (!token.empty() && !config.contains(role)) config[role] = token;
  }
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config[kPipelineKey] = "declared";
  files.replace(name, config.dump(2) + "\n");
  return files;
}

bool disregards_declared_splits(const Source& source, const Stages& stages) {
  const Setting normalizer = source.definition["normalizer"];
  const Setting pre_tokenizer = source.definition["pre_tokenizer"];
  if (source.tokenizer_class == TokenizerClass::kGeneric ||
      (normalizer.is_null() && pre_tokenizer.is_null())) {
    return false;
  }
  try {
    return sample_words(read_normalizer(normalizer), read_pre_tokenizer(pre_tokenizer)) !=
           sample_words(stages.normalizer, stages.pre_tokenizer);
  } catch (const InputError&) {
    return true;  // The file declares a stage that Ebb does not implement, and no class has one.
  }
}

}  // namespace ebb::detail
