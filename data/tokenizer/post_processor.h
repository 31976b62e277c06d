#pragma once

#include "data/tokenizer/setting.h"
#include "data/tokenizer/tokenizer.h"

namespace ebb::tokenization {

/// The special tokens around a text. Ebb encodes no pairs of texts and keeps no offsets, so this
/// is all that a post-processor does.
struct Frame {
  size_t size() const { return before.size() + after.size(); }

  Tokens before;
  Tokens after;
};

/// Reads "post_processor" of tokenizer.json.
Frame read_post_processor(const Setting& setting);

}  // namespace ebb::tokenization
