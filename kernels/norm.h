#pragma once

#include "core/device.h"

namespace ebb {

struct NormRule {
  bool centered = false;  ///< LayerNorm, which also has a bias. Otherwise RMSNorm.
  double eps = 1e-6;
};

struct Normed {
  Tensor normed;
  Tensor sum;  ///< What was normalised: the next residual.
};

/// Normalises the rows of x + residual. `residual` and `bias` may be undefined.
Normed add_norm(const Tensor& x, const Tensor& residual, const Tensor& weight, const Tensor& bias,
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
