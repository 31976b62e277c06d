#include "kernels/hopper_products.h"

#include <span>

#include "core/cuda/runtime.h"
#include "kernels/launch.h"

namespace ebb::detail {

namespace {

namespace hopper = cuda::detail;

bool is_whole_packs(const Tensor& tensor, int64_t elements) {
  return elements * tensor.element_size() % 16 == 0;
}

bool is_aligned(const Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype && is_whole_packs(tensor, tensor.size(-1)) &&
         tensor.stride(-1) == 1 && reinterpret_cast<uintptr_t>(address_of(tensor)) % 16 == 0;
}

std::optional<hopper::Matrix> matrix_in(at::ScalarType dtype, const Tensor& tensor) {
  if (!runs_on_gpu(tensor) || !cuda::is_hopper() || tensor.dim() != 2 ||
      !is_aligned(tensor, dtype) || !is_whole_packs(tensor, tensor.stride(0)) ||
      tensor.stride(0) < tensor.size(1)) {
    return std::nullopt;
  }
  return hopper::Matrix{address_of(tensor), tensor.size(0), tensor.size(1), tensor.stride(0)};
}

/// A new matrix with `rows` rows of whole 16 bytes, unless `matrix` is one already.
Tensor padded(const Tensor& matrix, int64_t rows) {
  if (matrix.size(0) == rows && matrix_in(matrix.scalar_type(), matrix)) return matrix;
  Tensor out = matrix.new_zeros({rows, round_up(matrix.size(1), 16 / matrix.element_size())});
  out.narrow(0, 0, matrix.size(0)).narrow(1, 0, matrix.size(1)).copy_(matrix);
  return out;
}

}  // namespace

bool is_aligned_fp32(const Tensor& total) {
  return total.is_contiguous() && is_aligned(total, at::kFloat);
}

std::optional<hopper::Matrix> hopper_matrix(const Tensor& tensor) {
  return matrix_in(at::kBFloat16, tensor);
}

Product aligned_for_hopper(Product product) {
  const int64_t rows = product.terms[0].x.size(0);
  const int64_t outputs = round_up(product.terms[0].weight.size(0), 8);
  if (product.terms.size() > 1) {
    std::vector<Tensor> inputs;
    std::vector<Tensor> weights;
    for (const ProductTerm& term : std::span(product.terms).subspan(1)) {
      inputs.push_back(term.x);
      const int64_t after = outputs - term.first_output - term.weight.size(0);
      weights.push_back(at::constant_pad_nd(term.weight, {0, 0, term.first_output, after}));
    }
    product.terms = {product.terms[0], {at::cat(inputs, 1), at::cat(weights, 1)}};
  }
  for (ProductTerm& term : product.terms)
    term = {padded(term.x, rows), padded(term.weight, outputs)};
  if (product.bias.defined()) product.bias = padded(product.bias.unsqueeze(0), 1)[0];
  product.weights_are_new = true;
  return product;
}

std::optional<hopper::Matmul> hopper_matmul(const Product& product) {
  const ProductTerm& first = product.terms[0];
  if (!first.x.is_cuda() || product.terms.size() > hopper::Matmul::kMaxTerms ||
      first.weight.size(0) % 8 != 0 ||
      (product.bias.defined() && !is_aligned(product.bias, at::kBFloat16))) {
    return std::nullopt;
  }
  hopper::Matmul matmul{
      .term_count = 0, .transposed = first.weight.stride(1) != 1, .bias = address_of(product.bias)};
  for (const ProductTerm& term : product.terms) {
    const at::ScalarType dtype = product.fp8 && &term == &first ? at::kByte : at::kBFloat16;
    const auto x = matrix_in(dtype, term.x);
    const auto weight = matrix_in(dtype, matmul.transposed ? term.weight.t() : term.weight);
    if (!x || !weight || term.first_output % 8 != 0) return std::nullopt;
    matmul.terms[matmul.term_count++] = {*x, *weight, static_cast<int>(term.first_output)};
  }
  if (product.fp8) {
    matmul.x_scales = product.fp8->x_scales.const_data_ptr<float>();
    matmul.weight_scales = product.fp8->weight_scales.const_data_ptr<float>();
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
