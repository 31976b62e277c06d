// The clamps are comparisons, because fminf and fmaxf would turn a NaN into the limit.
#include "kernels/cuda/clamped_swiglu.h"
#include "kernels/cuda/gated_activation.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace ebb::cuda::detail {
namespace {

struct ClampedSwiGlu {
  static constexpr const char* kName = "clamped_swiglu";

  __device__ static float gate_of(float x) { return x > kSwiGluLimit ? kSwiGluLimit : x; }
  __device__ static float up_of(float x) {
    return (x < -kSwiGluLimit ? -kSwiGluLimit : gate_of(x)) + 1;
  }

  template <typename P>
  __device__ P forward(P gate, P up) const {
    float results[P::kSize];
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float x = gate_of(gate[i]);
      results[i] = x * sigmoid(kSwiGluSharpness * x) * up_of(up[i]);
    }
    return P::of(results);
  }

  template <typename P>
  __device__ void backward(P grad, P& gate, P& up) const {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float x = gate_of(gate[i]);
      const float open = sigmoid(kSwiGluSharpness * x);
      const float slope = open + kSwiGluSharpness * x * open * (1 - open);
      gate.set(i, gate[i] > kSwiGluLimit ? 0 : grad[i] * up_of(up[i]) * slope);
      up.set(i, fabsf(up[i]) > kSwiGluLimit ? 0 : grad[i] * x * open);
    }
  }
};

}  // namespace

void clamped_swiglu(Launch launch, int64_t rows, int width, const void* gate_up, void* out) {
  activate(ClampedSwiGlu(), launch, rows, width, gate_up, out);
}

void clamped_swiglu_backward(Launch launch, int64_t rows, int width, const void* grad,
                             const void* gate_up, void* grad_gate_up) {
  activate_backward(ClampedSwiGlu(), launch, rows, width, grad, gate_up, grad_gate_up);
}

}  // namespace ebb::cuda::detail
