#pragma once

#include "core/device.h"

namespace ebb {

struct NormRule {
  bool centered = false;  ///< LayerNorm, which also has a bias. Otherwise RMSNorm.
  double eps = 1e-6;
};

/// The sum of a transformer's updates so far. Rounding it after every layer would be the largest
/// error of a 16-bit model, so what the rounding lost is carried into the next addition.
struct Residual {
  Tensor rounded;
  Tensor remainder;  ///< Undefined counts as zero.
};

struct Normed {
  Tensor normed;
  Residual sum;  ///< Its rounded part is what was normalised.
};

/// Normalises the rows of x + residual. `residual` may be empty, and `bias` undefined.
Normed add_norm(const Tensor& x, const Residual& residual, const Tensor& weight, const Tensor& bias,
                NormRule rule);

struct NormGrads {
  Tensor input;   ///< Of x, and equally of the residual.
  Tensor weight;  ///< In fp32.
  Tensor bias;    ///< In fp32. Undefined for RMSNorm.
};

/// `grad_sum` may be undefined.
NormGrads add_norm_backward(const Tensor& grad_normed, const Tensor& grad_sum, const Tensor& sum,
                            const Tensor& weight, NormRule rule);

}  // namespace ebb
