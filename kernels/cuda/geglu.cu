// The tanh form of GELU equals x * sigmoid(x * (a + b x^2)), which takes two fast instructions.
#include "kernels/cuda/gated_activation.cuh"
#include "kernels/cuda/geglu.h"
#include "kernels/cuda/swiglu.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr float kLinear = 2 * M_2_SQRTPI * M_SQRT1_2;
constexpr float kCubic = 0.044715F * kLinear;

struct GeGlu {
  static constexpr const char* kName = "geglu";

  __device__ static float opening(float x) { return sigmoid(x * (kLinear + kCubic * x * x)); }

  template <typename P>
  __device__ P forward(P gate, P up) const {
    float results[P::kSize];
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) results[i] = gate[i] * opening(gate[i]) * up[i];
    return P::of(results);
  }

  template <typename P>
  __device__ void backward(P grad, P& gate, P& up) const {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float x = gate[i];
      const float open = opening(x);
      const float slope = open + x * open * (1 - open) * (kLinear + 3 * kCubic * x * x);
      gate.set(i, grad[i] * up[i] * slope);
      up.set(i, grad[i] * x * open);
    }
  }
};

}  // namespace

void geglu(Launch launch, int64_t rows, int width, const void* gate_up, void* out) {
  activate(GeGlu(), launch, rows, width, gate_up, out);
}

void geglu_backward(Launch launch, int64_t rows, int width, const void* grad, const void* gate_up,
                    void* grad_gate_up) {
  activate_backward(GeGlu(), launch, rows, width, grad, gate_up, grad_gate_up);
}

}  // namespace ebb::cuda::detail
