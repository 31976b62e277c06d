#pragma once

#include <optional>

#include "optim/loss_scaler.h"

namespace ebb {

/// How Adam's moments are stored between steps. A step always computes in fp32.
enum class MomentPrecision { kFp32, kBf16, kInt8 };

struct OptimizerOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 1;                    ///< 0 turns clipping off.
  std::optional<LossScaleOptions> loss_scale;  ///< For fp16.
  /// The state starts offloaded, for a model whose state would not fit the device whole.
  bool starts_offloaded = false;
  MomentPrecision moments = MomentPrecision::kFp32;
  /// The main weight of a bf16 weight is stored as that weight and a 16-bit remainder. No bit is
  /// lost, and a main weight halfway between two bf16 values rounds away from zero.
  bool stores_remainders = false;
};

}  // namespace ebb
