#pragma once

#include <string>

#include "data/tokenizer/setting.h"

namespace ebb::tokenization {

/// SentencePiece's way of writing spaces, which a pre-tokenizer applies and a decoder undoes.
struct Metaspace {
  /// Which stretches between added tokens get a space in front.
  enum class Prepend { kAlways, kFirst, kNever };

  static Metaspace read(const Setting& setting) {
    const bool add_prefix_space = setting["add_prefix_space"].flag_or(true);  // In older files.
    const std::string scheme =
        setting["prepend_scheme"].string_or(add_prefix_space ? "always" : "never");
    Metaspace metaspace{.replacement = setting["replacement"].character(),
                        .split = setting["split"].flag_or(true)};
    if (scheme == "first") {
      metaspace.prepend = Prepend::kFirst;
    } else if (scheme == "never") {
      metaspace.prepend = Prepend::kNever;
    } else if (scheme != "always") {
      setting["prepend_scheme"].refuse_as_unsupported("always, first and never");
    }
    return metaspace;
  }

  std::string replacement = "▁";
  Prepend prepend = Prepend::kAlways;
  bool split = true;  ///< Whether a word starts at each space.
};

}  // namespace ebb::tokenization
