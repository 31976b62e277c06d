#pragma once

#include "kernels/cuda/kernels.h"

/// The kernels of kernels/exact_sum.h. The three terms are in the order in which they are added.
namespace ebb::cuda::detail {

void exact_sum(Launch launch, int64_t count, const void* first, const void* second,
               const void* third, float* sum);
void split_exact_sum(Launch launch, int64_t count, const float* sum, void* first, void* second,
                     void* third);

}  // namespace ebb::cuda::detail
