#include "data/tokenizer/tokenizer_class.h"

#include <map>
#include <optional>

#include "data/tokenizer/declared_pipeline.h"

namespace ebb::tokenization {
namespace {

using enum TokenizerClass;

template <typename Value>
using Table = std::map<std::string_view, Value>;

template <typename Value>
std::optional<Value> look_up(const Table<Value>& table, std::string_view key) {
  const auto found = table.find(key);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

TokenizerClass class_named(const Setting& setting) {
  static const Table<TokenizerClass> kClasses = {
      {"PreTrainedTokenizer", kGeneric}, {"TokenizersBackend", kGeneric},
      {"GPT2Tokenizer", kGpt2},          {"Qwen2Tokenizer", kQwen2},
      {"LlamaTokenizer", kLlama},        {"BertTokenizer", kBert},
      {"DistilBertTokenizer", kBert},    {"RobertaTokenizer", kRoberta},
      {"GemmaTokenizer", kGemma},        {"Qwen3_5Tokenizer", kQwen35}};
  std::string_view name = setting.string();
  if (name.ends_with("Fast")) name.remove_suffix(4);
  if (const std::optional<TokenizerClass> found = look_up(kClasses, name)) return *found;
  setting.refuse_as_unsupported(
      "PreTrainedTokenizerFast, TokenizersBackend, GPT2Tokenizer, Qwen2Tokenizer, "
      "Qwen3_5Tokenizer, LlamaTokenizer, GemmaTokenizer, BertTokenizer, DistilBertTokenizer and "
      "RobertaTokenizer");
}

/// For these types of model, transformers disregards the class that the files name.
std::optional<TokenizerClass> class_forced_by(std::string_view model_type) {
  return look_up<TokenizerClass>({{"qwen2", kQwen2},
                                  {"mistral", kGeneric},
                                  {"mixtral", kGeneric},
                                  {"phi3", kGeneric},
                                  {"olmo3", kGeneric},
                                  {"glm4_moe", kGeneric}},
                                 model_type);
}

/// For files that name no class.
std::optional<TokenizerClass> class_implied_by(std::string_view model_type) {
  static const Table<TokenizerClass> kClasses = {
      {"gpt2", kGpt2},           {"qwen2_moe", kQwen2},    {"qwen3", kQwen2},
      {"qwen3_moe", kQwen2},     {"llama", kGeneric},      {"bert", kBert},
      {"distilbert", kBert},     {"roberta", kRoberta},    {"smollm3", kGeneric},
      {"gemma3", kGemma},        {"gemma3_text", kGemma},  {"gemma4", kGeneric},
      {"gemma4_text", kGeneric}, {"gpt_oss", kGeneric},    {"qwen3_5", kQwen35},
      {"qwen3_5_text", kQwen35}, {"qwen3_5_moe", kQwen35}, {"qwen3_5_moe_text", kGeneric}};
  return look_up(kClasses, model_type);
}

TokenizerClass declared_class(const TokenizerFiles& files, const Setting& config) {
  if (config[detail::kPipelineKey].string_or("") == "declared") return kGeneric;
  const Setting model_config = files.json("config.json");
  const std::string model_type = model_config["model_type"].string_or("");
  if (const auto forced = class_forced_by(model_type)) return *forced;
  for (const Setting& name : {config["tokenizer_class"], model_config["tokenizer_class"]}) {
    if (!name.is_null()) return class_named(name);
  }
  if (const auto implied = class_implied_by(model_type)) return *implied;
  if (!model_type.empty()) {
    model_config["model_type"].refuse("the tokenizer of \"", model_type,
                                      "\" is not known; name a tokenizer_class in ",
                                      files.path("tokenizer_config.json"));
  }
  if (files.has("tokenizer.json")) return kGeneric;
  return files.has("vocab.txt") ? kBert : kGpt2;
}

}  // namespace

TokenizerClass choose_class(const TokenizerFiles& files, const Setting& config,
                            const Setting& definition) {
  const Setting auto_map = config["auto_map"];
  if (auto_map.is_array() || auto_map.has("AutoTokenizer")) {
    auto_map.refuse("a tokenizer that brings its own Python code is not supported");
  }
  const TokenizerClass declared = declared_class(files, config);
  // DeepSeek's byte-level files name Llama's class, whose stages would lose every space.
  // transformers makes the same exception, by the model's name on the Hub.
  if (declared == kLlama && definition["decoder"]["type"].string_or("") == "ByteLevel") {
    return kGeneric;
  }
  return declared;
}

std::string_view default_special_token(TokenizerClass tokenizer_class, std::string_view role) {
  constexpr std::string_view kEnd = "<|endoftext|>";
  static const std::map<TokenizerClass, Table<std::string_view>> kDefaults = {
      {kGeneric, {}},
      {kGpt2, {{"bos_token", kEnd}, {"eos_token", kEnd}, {"unk_token", kEnd}}},
      {kQwen2, {{"eos_token", kEnd}, {"unk_token", kEnd}, {"pad_token", kEnd}}},
      {kQwen35, {{"eos_token", kEnd}, {"unk_token", kEnd}, {"pad_token", kEnd}}},
      {kLlama, {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}},
      {kGemma,
       {{"bos_token", "<bos>"},
        {"eos_token", "<eos>"},
        {"unk_token", "<unk>"},
        {"pad_token", "<pad>"},
        {"mask_token", "<mask>"}}},
      {kBert,
       {{"unk_token", "[UNK]"},
        {"sep_token", "[SEP]"},
        {"pad_token", "[PAD]"},
        {"cls_token", "[CLS]"},
        {"mask_token", "[MASK]"}}},
      {kRoberta,
       {{"bos_token", "<s>"},
        {"eos_token", "</s>"},
        {"unk_token", "<unk>"},
        {"sep_token", "</s>"},
        {"pad_token", "<pad>"},
        {"cls_token", "<s>"},
        {"mask_token", "<mask>"}}}};
  return look_up(kDefaults.at(tokenizer_class), role).value_or("");
}

}  // namespace ebb::tokenization
