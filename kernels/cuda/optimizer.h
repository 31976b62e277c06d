#pragma once

#include "kernels/cuda/kernels.h"

namespace ebb::cuda::detail {

enum class MomentForm { kFloat32, kBFloat16, kCodes };

/// `main` is null with `remainders`. The moments' pointers stand for arrays in `form`.
struct CompactAdamWArgs : AdamWArgs {
  int16_t* remainders = nullptr;
  MomentForm form = MomentForm::kFloat32;
  uint32_t* scales = nullptr;
  int phase = 0;
  int64_t step = 0;
  bool writes_weights = true;
  bool writes_moments = true;
};
void compact_adamw(Launch launch, const CompactAdamWArgs& args);

/// The L2 norm of each run of `row_size` values. The last run may be shorter.
void row_norms(Launch launch, const void* values, int64_t count, int row_size, float* norms);

}  // namespace ebb::cuda::detail
