#pragma once

#include "model/layers/token_split.h"

namespace ebb {

class Attention;

/// Sees a layer's probabilities, [tokens, experts], and the experts chosen for each token. It
/// returns the probabilities, to which it may add a gradient.
using RouterWatch =
    std::function<Tensor(int64_t layer, const Tensor& probabilities, const Tensor& chosen)>;

/// What all the blocks of one forward pass share. A block only hands it on to its layers, which
/// take care of parallelism and of selective recomputation.
struct BlockPass {
  Attention& attention;
  Tensor cos_sin;  ///< It is undefined for a model without rotary positions.
  TokenSplit split;
  bool selective = false;  ///< Norms and activations are recomputed in the backward pass.
  RouterWatch watch;
  /// The block is being recomputed for its backward pass, and nothing reads its output.
  bool output_is_unused = false;
  Tensor sliding_cos_sin;  ///< It is defined only for a model that has a `sliding_rotary`.
};

}  // namespace ebb
