#pragma once

namespace ebb {

/// How a decoder computes, beside its dtype. docs/precision.md describes each mode.
struct Numerics {
  /// A token's results have the same bits in any batch, whether it is decoded, prefilled or packed.
  bool batch_invariant = false;
  bool fp8_matmuls = false;  ///< The blocks' linear layers multiply in FP8.
  /// Their weights are also held in FP8, and so are not trained. It needs `fp8_matmuls`.
  bool fp8_weights = false;
  bool fp8_cache = false;  ///< Keys and values are cached in FP8, and every pass rounds them so.
};

}  // namespace ebb
