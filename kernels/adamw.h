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
};

/// Flat tensors of one length. `main` and the moments are fp32; an fp32 `weight` is `main` itself.
struct AdamWTensors {
  Tensor weight;
  Tensor grad;
  Tensor main;
  Tensor exp_avg;
  Tensor exp_avg_sq;
};

/// PyTorch's AdamW on `main`, rounded into `weight`.
void adamw(const AdamWTensors& tensors, const AdamWStep& step);

/// The sum of squares of a flat tensor, as an fp64 scalar on its device.
Tensor squared_norm(const Tensor& flat);

}  // namespace ebb
