#pragma once

#include "model/config.h"

namespace ebb::detail {

/// Chooses LongRoPE's short or long factors for a model whose sequences have from `shortest` to
/// `longest` tokens. Other models are left as they are.
///
/// `transformers` chooses in each forward pass, by the longest sequence of the batch. Here the
/// choice holds for the model's life, so that a token's log-probability depends neither on its
/// microbatch nor on later tokens, and cached keys stay valid. A warning that starts with `name`
/// says when sequences within the original context length get the long factors.
void choose_long_rope_factors(ModelConfig& config, int64_t shortest, int64_t longest,
                              const std::string& name);

}  // namespace ebb::detail
