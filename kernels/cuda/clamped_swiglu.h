#pragma once

#include "kernels/cuda/kernels.h"

/// The kernels of kernels/clamped_swiglu.h.
namespace ebb::cuda::detail {

constexpr float kSwiGluLimit = 7;
constexpr float kSwiGluSharpness = 1.702F;

void clamped_swiglu(Launch launch, int64_t rows, int width, const void* gate_up, void* out);
void clamped_swiglu_backward(Launch launch, int64_t rows, int width, const void* grad,
                             const void* gate_up, void* grad_gate_up);

}  // namespace ebb::cuda::detail
