#pragma once

#include <vector>

#include "core/device.h"

namespace ebb::detail {

/// x @ weight.T, which is added to the outputs from `first_output` on.
struct ProductTerm {
  void add_to(const Tensor& out) const;

  Tensor x;
  Tensor weight;
  int64_t first_output = 0;
};

/// A layer's matmul, which covers all its outputs, and then those of its LoRA adapters. On Hopper,
/// in bf16, one kernel adds them all up. Elsewhere LibTorch computes them one by one.
struct Product {
  std::vector<ProductTerm> terms;
  Tensor bias;  ///< It may be undefined.
};

Tensor compute(const Product& product);

/// The result is never rounded to 16 bits.
Tensor compute_in_fp32(const Product& product);

/// scale * x @ weight.T
Tensor scaled_linear(const Tensor& x, const Tensor& weight, double scale);

struct Gated {
  Tensor out;
  Tensor gate_up;  ///< The product itself. It may be undefined unless it was asked for.
};

/// SwiGLU of the product.
Gated compute_swiglu(const Product& product, bool keeps_gate_up);

/// The gradient of `gate_up`, if the product is the gradient of its SwiGLU.
Tensor compute_swiglu_backward(const Product& product, const Tensor& gate_up);

}  // namespace ebb::detail
