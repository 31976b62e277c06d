#pragma once

namespace ebb {

/// Where a tokenizer's normalizer, pre-tokenizer and decoder come from.
enum class TokenizerPipeline {
  kAuto,      ///< As `kClass`, with a warning if tokenizer.json declares other splits.
  kClass,     ///< From the tokenizer's class, as in `transformers.AutoTokenizer`.
  kDeclared,  ///< From tokenizer.json, as in the `tokenizers` library.
};

}  // namespace ebb
