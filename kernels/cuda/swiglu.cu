// Reads the gate and up halves of one merged matmul, so neither is ever copied out.
#include "kernels/cuda/start.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace ebb::cuda {
namespace {

constexpr int kThreads = 256;

template <typename P>
__global__ void swiglu_kernel(int64_t count, int packs, const P* gate_up, P* out) {
  wait_for_inputs();
  const int64_t at = global_thread();
  if (at >= count) return;
  const int64_t gate_at = at + at / packs * packs;
  out[at] = detail::swiglu_of(gate_up[gate_at], gate_up[gate_at + packs]);
}

template <typename P>
__global__ void swiglu_backward_kernel(int64_t count, int packs, const P* grad_out,
                                       const P* gate_up, P* grad_gate_up) {
  const int64_t at = global_thread();
  if (at >= count) return;
  const int64_t gate_at = at + at / packs * packs;
  P gate = gate_up[gate_at];
  P up = gate_up[gate_at + packs];
  detail::swiglu_backward_of(grad_out[at], gate, up);
  grad_gate_up[gate_at] = gate;
  grad_gate_up[gate_at + packs] = up;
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
