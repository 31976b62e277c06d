#pragma once

#include "kernels/fp8.h"

namespace ebb {

struct NormRule {
  bool centered = false;  ///< LayerNorm, which also has a bias. Otherwise RMSNorm.
  double eps = 1e-6;
  bool unit_offset = false;  ///< The gain is 1 + weight, a sum that is never rounded to 16 bits.
};

/// The sum of a transformer's updates so far. Rounding it after every layer would be the largest
/// error of a 16-bit model, so what the rounding lost is carried into the next addition.
struct Residual {
  Tensor rounded;
  Tensor remainder;  ///< The rounding error. An undefined tensor counts as zero.
};

struct Normed {
  Tensor normed;
  Residual sum;  ///< Its rounded part is what was normalised.
};

/// Normalises the rows of x + residual. `residual` may be empty, and `bias` undefined.
Normed add_norm(const Tensor& x, const Residual& residual, const Tensor& weight, const Tensor& bias,
                NormRule rule);

/// The same kernel also writes the normalised rows in FP8, into `quantized` unless that is null.
Normed add_norm(const Tensor& x, const Residual& residual, const Tensor& weight, const Tensor& bias,
                NormRule rule, detail::Fp8Rows* quantized);

struct NormGrads {
  Tensor input;   ///< The gradient of x, which is also that of the residual.
  Tensor weight;  ///< The weight's gradient, in fp32.
  Tensor bias;    ///< The bias's gradient, in fp32. It is undefined for RMSNorm.
};

/// `grad_sum` may be undefined.
NormGrads add_norm_backward(const Tensor& grad_normed, const Tensor& grad_sum, const Tensor& sum,
                            const Tensor& weight, NormRule rule);

}  // namespace ebb
