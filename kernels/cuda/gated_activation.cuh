#pragma once

#include "kernels/cuda/start.cuh"

/// Element-wise kernels that read the gate and up halves of one merged matmul, so neither is ever
/// copied out. An `Activation` has `forward(gate, up)` for two packs, and `backward(grad, gate,
/// up)`, which replaces them with their gradients.
namespace ebb::cuda::detail {

constexpr int kActivationThreads = 256;

template <typename Activation, typename P>
__global__ void activation_kernel(Activation activation, int64_t count, int packs, const P* gate_up,
                                  P* out) {
  wait_for_inputs();
  const int64_t at = global_thread();
  if (at >= count) return;
  const int64_t gate_at = at + at / packs * packs;
  out[at] = activation.forward(gate_up[gate_at], gate_up[gate_at + packs]);
}

template <typename Activation, typename P>
__global__ void activation_backward_kernel(Activation activation, int64_t count, int packs,
                                           const P* grad_out, const P* gate_up, P* grad_gate_up) {
  const int64_t at = global_thread();
  if (at >= count) return;
  const int64_t gate_at = at + at / packs * packs;
  P gate = gate_up[gate_at];
  P up = gate_up[gate_at + packs];
  activation.backward(grad_out[at], gate, up);
  grad_gate_up[gate_at] = gate;
  grad_gate_up[gate_at + packs] = up;
}

template <typename Activation>
void activate(Activation activation, Launch launch, int64_t rows, int width, const void* gate_up,
              void* out) {
  with_pack(launch, Activation::kName, width, {gate_up, out}, [&](auto pack) {
    using P = decltype(pack);
    const int packs = width / P::kSize;
    start_early(activation_kernel<Activation, P>, divide_up(rows * packs, kActivationThreads),
                kActivationThreads, launch, activation, rows * packs, packs, gate_up, out);
  });
}

template <typename Activation>
void activate_backward(Activation activation, Launch launch, int64_t rows, int width,
                       const void* grad, const void* gate_up, void* grad_gate_up) {
  with_pack(launch, Activation::kName, width, {grad, gate_up, grad_gate_up}, [&](auto pack) {
    using P = decltype(pack);
    const int packs = width / P::kSize;
    activation_backward_kernel<<<divide_up(rows * packs, kActivationThreads), kActivationThreads, 0,
                                 stream_of(launch)>>>(
        activation, rows * packs, packs, static_cast<const P*>(grad),
        static_cast<const P*>(gate_up), static_cast<P*>(grad_gate_up));
  });
}

}  // namespace ebb::cuda::detail
