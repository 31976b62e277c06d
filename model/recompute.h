#pragma once

namespace ebb {

/// What a training pass computes again in its backward pass, instead of keeping it. The result has
/// the same bits.
enum class Recompute {
  kNone,
  kSelective,  ///< The outputs of norms and activation functions: no matmul is repeated.
  kFull,       ///< Activation checkpointing: only each block's input is kept.
};

}  // namespace ebb
