#pragma once

#include "data/tokenizer/setting.h"
#include "data/tokenizer/tokenizer_class.h"
#include "data/tokenizer/tokenizer_files.h"

namespace ebb::tokenization {

/// A tokenizer's files while they are being read.
struct Source {
  explicit Source(const TokenizerFiles& tokenizer_files)
      : files(tokenizer_files),
        definition(files.json("tokenizer.json")),
        config(files.json("tokenizer_config.json")),
        tokenizer_class(choose_class(files, config, definition)) {}

  bool has_definition() const { return files.has("tokenizer.json"); }

  const TokenizerFiles& files;
  Setting definition;  ///< tokenizer.json
  Setting config;      ///< tokenizer_config.json
  TokenizerClass tokenizer_class;
};

}  // namespace ebb::tokenization
