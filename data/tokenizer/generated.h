#pragma once

#include <cstdint>

#include "data/tokenizer/tokenizer_files.h"

namespace ebb::tokenization {

/// The files of a byte-level BPE whose tokens are the 256 bytes, then ever longer runs of small
/// letters, then the end of text.
TokenizerFiles generate_files(int64_t vocab_size);

}  // namespace ebb::tokenization
