#pragma once

#include <array>

namespace ebb::detail {

/// The files that Ebb reads from a model's folder beside its weights.
inline constexpr std::array kModelDescriptionFiles = {"config.json",
                                                      "generation_config.json",
                                                      "tokenizer.json",
                                                      "tokenizer_config.json",
                                                      "special_tokens_map.json",
                                                      "added_tokens.json",
                                                      "vocab.txt",
                                                      "vocab.json",
                                                      "merges.txt",
                                                      "chat_template.jinja"};

/// The settings of a multimodal model's processor. Ebb only copies them into exports.
inline constexpr std::array kProcessorFiles = {"preprocessor_config.json", "processor_config.json",
                                               "chat_template.json"};

}  // namespace ebb::detail
