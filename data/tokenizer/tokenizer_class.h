#pragma once

#include <string_view>

#include "data/tokenizer/setting.h"
#include "data/tokenizer/tokenizer_files.h"

namespace ebb::tokenization {

/// The class that `transformers.AutoTokenizer` picks. It matters: only the generic one follows
/// all of tokenizer.json. The others take the vocabulary, the merges and perhaps the
/// post-processor from it, and bring their own other stages.
enum class TokenizerClass { kGeneric, kGpt2, kQwen2, kLlama, kBert, kRoberta, kGemma, kQwen35 };

/// `config` is tokenizer_config.json and `definition` is tokenizer.json.
TokenizerClass choose_class(const TokenizerFiles& files, const Setting& config,
                            const Setting& definition);

/// The token that has a role such as "eos_token" unless the config says otherwise, or "".
std::string_view default_special_token(TokenizerClass tokenizer_class, std::string_view role);

}  // namespace ebb::tokenization
