#pragma once

#include "core/random.h"
#include "data/chat/chat_template.h"
#include "data/chat/template_files.h"
#include "model/config.h"

namespace ebb {

/// What a role's model starts from.
struct ModelSource {
  fs::path folder;
  ModelConfig config;
  Tokenizer tokenizer;
  bool random = false;  ///< The weights are initialised at random, not loaded.
  RandomKey key;        ///< Seeds the random weights: all of them, or a new scalar head.
  std::optional<TemplateSource> chat_template;  ///< The job's, which replaces the folder's own.
  fs::path
      adapter;  ///< A `peft` adapter. With `config.lora` it is continued, and otherwise merged in.

  /// Writes the tokenizer's files, with the chat template that the model is trained with.
  void save_tokenizer(const fs::path& target) const;
};

}  // namespace ebb
