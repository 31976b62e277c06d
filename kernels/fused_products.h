#pragma once

#include <optional>
#include <vector>

#include "kernels/fp8.h"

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
  /// The scales of a first term whose matrices are FP8 codes, and the dtype of the result.
  struct Fp8 {
    Tensor x_scales;
    Tensor weight_scales;
    at::ScalarType dtype;
  };

  static Product in_fp8(const Fp8Rows& x, const Fp8Rows& weight, at::ScalarType dtype) {
    return {.terms = {{x.codes, weight.codes}}, .fp8 = Fp8{x.scales, weight.scales, dtype}};
  }

  at::TensorOptions result_options() const {
    return fp8 ? terms[0].x.options().dtype(fp8->dtype) : terms[0].x.options();
  }

  std::vector<ProductTerm> terms;
  Tensor bias;  ///< It may be undefined.
  std::optional<Fp8> fp8;
  /// A row of the result has the same bits whatever the other rows are. On a GPU, this and FP8 need
  /// Hopper and bf16.
  bool batch_invariant = false;
  bool weights_are_new = false;  ///< They have been computed just before, and are no parameters.
};

Tensor compute(const Product& product);

/// The result is never rounded to 16 bits.
Tensor compute_in_fp32(const Product& product);

/// scale * x @ weight.T
Tensor scaled_linear(const Tensor& x, const Tensor& weight, double scale,
                     bool batch_invariant = false);

struct Gated {
  Tensor out;
  Tensor gate_up;  ///< The product itself. It may be undefined unless it was asked for.
};

/// SwiGLU of the product.
Gated compute_swiglu(const Product& product, bool keeps_gate_up);

/// The gradient of `gate_up`, if the product is the gradient of its SwiGLU.
Tensor compute_swiglu_backward(const Product& product, const Tensor& gate_up);

/// total += grad.T @ x, in FP8.
void accumulate_in_fp8(const Tensor& total, const Fp8Rows& grad, const ScaledRows& x);

}  // namespace ebb::detail
