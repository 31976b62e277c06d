#pragma once

#include <functional>

#include "kernels/fp8.h"

namespace ebb {

/// A layer's input, which its backward pass needs.
struct Operand {
  Operand(Tensor value, std::function<Tensor()> recompute = nullptr)
      : value(std::move(value)), recompute(std::move(recompute)) {}

  /// What a backward pass keeps, to get the value from.
  std::function<Tensor()> kept() const {
    return recompute ? recompute : [x = value.detach()] { return x; };
  }

  Tensor value;
  std::function<Tensor()> recompute;  ///< If set, the layer keeps this in place of the value.
  /// Only the layer's backward pass is wanted, so it may leave the values of its output
  /// unspecified.
  bool output_is_unused = false;
  detail::Fp8Rows quantized;  ///< The value in FP8, if the kernel that made it has given that too.
};

}  // namespace ebb
