#pragma once

#include "data/tokenizer/normalizer.h"

namespace ebb::detail {

/// SentencePiece's normalizer, from the "precompiled_charsmap" of tokenizer.json.
tokenization::Normalizer read_precompiled_normalizer(const tokenization::Setting& charsmap);

}  // namespace ebb::detail
