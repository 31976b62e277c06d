#pragma once

#include "core/device.h"

namespace ebb {

struct AdamWStep {
  double lr = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  double grad_scale = 1;  ///< Multiplies the gradient first: unscaling and clipping in one.
  int64_t step = 1;       ///< Counts from 1.
  // A step can be taken in two passes with the same result: first the weights, then the moments.
  bool writes_weights = true;
  bool writes_moments = true;
};

/// Flat tensors of one length. `main` is fp32, or the int16 remainders of a bf16 `weight`. An fp32
/// `weight` is `main` itself. The moments are fp32, bf16 or, with `moment_scales`, 8-bit codes.
struct AdamWTensors {
  Tensor weight;
  Tensor grad;
  Tensor main;
  Tensor exp_avg;
  Tensor exp_avg_sq;
  Tensor moment_scales;  ///< See detail::StoredMoments for these two.
  int64_t block_phase = 0;
};

/// PyTorch's AdamW on `main`, rounded into `weight`.
void adamw(const AdamWTensors& tensors, const AdamWStep& step);

/// The sum of squares of a flat tensor, as an fp64 scalar on its device.
Tensor squared_norm(const Tensor& flat);

namespace detail {

/// `squared_norm` in two parts, for a tensor that is on the device only piece by piece. Pieces must
/// start at multiples of kNormRow, and their norms are concatenated.
inline constexpr int64_t kNormRow = 4096;
Tensor row_norms(const Tensor& flat);
Tensor sum_of_squares(const Tensor& row_norms, int64_t elements);

}  // namespace detail
}  // namespace ebb
