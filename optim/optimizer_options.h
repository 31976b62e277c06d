#pragma once

#include <optional>

#include "optim/loss_scaler.h"

namespace ebb {

struct OptimizerOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 1;                    ///< 0 turns clipping off.
  std::optional<LossScaleOptions> loss_scale;  ///< For fp16.
  /// The state starts offloaded, for a model whose state would not fit the device whole.
  bool starts_offloaded = false;
};

}  // namespace ebb
