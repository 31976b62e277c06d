#pragma once

#include <span>

#include "data/tokenizer/tokenizer.h"
#include "kernels/attention.h"

namespace ebb {

using TokenSpan = std::span<const TokenId>;

/// Sequences laid end to end on a device, without padding.
struct PackedBatch {
  Tensor tokens;
  Tensor positions;  ///< From 0 in each sequence, or from its prefix's end.
  Boundaries boundaries;
  /// If it is defined, the experts that the tokens must take, [tokens, layers, experts for each
  /// token]. A token with -1 takes those that its router chooses.
  Tensor routing;
};

/// `prefixes` is as for Boundaries.
PackedBatch pack(const std::vector<TokenSpan>& sequences, at::Device device,
                 const std::vector<int64_t>& prefixes = {});

}  // namespace ebb
