#pragma once

#include "kernels/cuda/common.cuh"

namespace ebb::cuda::detail {

__device__ inline float sigmoid(float x) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;"
      : "=f"(inverse)
      : "f"(1 + power_of_two(x * static_cast<float>(-M_LOG2E))));
  return inverse;
}

template <typename P>
__device__ P swiglu_of(P gate, P up) {
  float results[P::kSize];
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) results[i] = gate[i] * sigmoid(gate[i]) * up[i];
  return P::of(results);
}

/// Replaces `gate` and `up` with their gradients.
template <typename P>
__device__ void swiglu_backward_of(P grad, P& gate, P& up) {
  float of_gate[P::kSize];
  float of_up[P::kSize];
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    const float open = sigmoid(gate[i]);
    const float silu = gate[i] * open;
    of_gate[i] = grad[i] * up[i] * (open + fmaf(-silu, open, silu));
    of_up[i] = grad[i] * silu;
  }
  gate = P::of(of_gate);
  up = P::of(of_up);
}

}  // namespace ebb::cuda::detail
