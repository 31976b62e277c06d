// SwiGLU on its own, for where no matmul fuses it.
#include "kernels/cuda/gated_activation.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace ebb::cuda {
namespace {

struct SwiGlu {
  static constexpr const char* kName = "swiglu";

  template <typename P>
  __device__ P forward(P gate, P up) const {
    return detail::swiglu_of(gate, up);
  }

  template <typename P>
  __device__ void backward(P grad, P& gate, P& up) const {
    detail::swiglu_backward_of(grad, gate, up);
  }
};

}  // namespace

void swiglu(Launch launch, int64_t rows, int width, const void* gate_up, void* out) {
  detail::activate(SwiGlu(), launch, rows, width, gate_up, out);
}

void swiglu_backward(Launch launch, int64_t rows, int width, const void* grad, const void* gate_up,
                     void* grad_gate_up) {
  detail::activate_backward(SwiGlu(), launch, rows, width, grad, gate_up, grad_gate_up);
}

}  // namespace ebb::cuda
