// Reads the gate and up halves of one merged matmul, so neither is ever copied out.
#include "kernels/cuda/start.cuh"

namespace ebb::cuda {
namespace {

constexpr int kThreads = 256;

__device__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

template <typename P>
__global__ void swiglu_kernel(int64_t count, int packs, const P* gate_up, P* out) {
  wait_for_inputs();
  const int64_t at = global_thread();
  if (at >= count) return;
  const int64_t gate_at = at + at / packs * packs;
  const P gate = gate_up[gate_at];
  const P up = gate_up[gate_at + packs];
  P result;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) result.set(i, gate[i] * sigmoid(gate[i]) * up[i]);
  out[at] = result;
}

template <typename P>
__global__ void swiglu_backward_kernel(int64_t count, int packs, const P* grad_out,
                                       const P* gate_up, P* grad_gate_up) {
  const int64_t at = global_thread();
  if (at >= count) return;
  const int64_t gate_at = at + at / packs * packs;
  const P grad = grad_out[at];
  const P gate = gate_up[gate_at];
  const P up = gate_up[gate_at + packs];
  P grad_gate;
  P grad_up;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    const float open = sigmoid(gate[i]);
    grad_gate.set(i, grad[i] * up[i] * open * (1 + gate[i] * (1 - open)));
    grad_up.set(i, grad[i] * gate[i] * open);
  }
  grad_gate_up[gate_at] = grad_gate;
  grad_gate_up[gate_at + packs] = grad_up;
}

}  // namespace

void swiglu(Launch launch, int64_t rows, int width, const void* gate_up, void* out) {
  with_pack(launch, "swiglu", width, {gate_up, out}, [&](auto pack) {
    using P = decltype(pack);
    const int packs = width / P::kSize;
    start_early(swiglu_kernel<P>, divide_up(rows * packs, kThreads), kThreads, launch, rows * packs,
                packs, gate_up, out);
  });
}

void swiglu_backward(Launch launch, int64_t rows, int width, const void* grad, const void* gate_up,
                     void* grad_gate_up) {
  with_pack(launch, "swiglu_backward", width, {grad, gate_up, grad_gate_up}, [&](auto pack) {
    using P = decltype(pack);
    const int packs = width / P::kSize;
    swiglu_backward_kernel<<<divide_up(rows * packs, kThreads), kThreads, 0, stream_of(launch)>>>(
        rows * packs, packs, static_cast<const P*>(grad), static_cast<const P*>(gate_up),
        static_cast<P*>(grad_gate_up));
  });
}

}  // namespace ebb::cuda
