#include "kernels/hopper_products.h"

#include "core/cuda/runtime.h"
#include "kernels/launch.h"

namespace ebb::detail {

namespace {

namespace hopper = cuda::detail;

bool is_aligned_bf16(const Tensor& tensor) {
  return tensor.scalar_type() == at::kBFloat16 && tensor.size(-1) % 8 == 0 &&
         tensor.stride(-1) == 1 && reinterpret_cast<uintptr_t>(address_of(tensor)) % 16 == 0;
}

}  // namespace

std::optional<hopper::Matrix> hopper_matrix(const Tensor& tensor) {
  if (!runs_on_gpu(tensor) || !cuda::is_hopper() || tensor.dim() != 2 || !is_aligned_bf16(tensor) ||
      tensor.stride(0) % 8 != 0 || tensor.stride(0) < tensor.size(1)) {
    return std::nullopt;
  }
  return hopper::Matrix{address_of(tensor), tensor.size(0), tensor.size(1), tensor.stride(0)};
}

std::optional<hopper::Matmul> hopper_matmul(const Product& product) {
  const ProductTerm& first = product.terms[0];
  if (!first.x.is_cuda() || product.terms.size() > hopper::Matmul::kMaxTerms ||
      first.weight.size(0) % 8 != 0 || (product.bias.defined() && !is_aligned_bf16(product.bias))) {
    return std::nullopt;
  }
  hopper::Matmul matmul{
      .term_count = 0, .transposed = first.weight.stride(1) != 1, .bias = address_of(product.bias)};
  for (const ProductTerm& term : product.terms) {
    const auto x = hopper_matrix(term.x);
    const auto weight = hopper_matrix(matmul.transposed ? term.weight.t() : term.weight);
    if (!x || !weight || term.first_output % 8 != 0) return std::nullopt;
    matmul.terms[matmul.term_count++] = {*x, *weight, static_cast<int>(term.first_output)};
  }
  return matmul;
}

Gated swiglu_on_hopper(const hopper::Matmul& matmul, at::TensorOptions options,
                       bool keeps_gate_up) {
  Gated gated{at::empty({matmul.rows(), matmul.outputs() / 2}, options)};
  if (keeps_gate_up) gated.gate_up = at::empty({matmul.rows(), matmul.outputs()}, options);
  hopper::matmul_swiglu(cuda::current_stream(), matmul,
                        keeps_gate_up ? gated.gate_up.data_ptr() : nullptr, gated.out.data_ptr());
  return gated;
}

Tensor swiglu_backward_on_hopper(const hopper::Matmul& matmul, const Tensor& gate_up) {
  Tensor grad = at::empty_like(gate_up);
  hopper::matmul_swiglu_backward(launch_for("swiglu_backward", {gate_up}).stream, matmul,
                                 address_of(gate_up), grad.data_ptr());
  return grad;
}

}  // namespace ebb::detail
