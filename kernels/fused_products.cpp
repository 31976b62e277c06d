#include "kernels/fused_products.h"

#include <span>

#include "core/cuda/runtime.h"
#include "kernels/decode_tiling.h"
#include "kernels/hopper_products.h"
#include "kernels/products.h"
#include "kernels/swiglu.h"

namespace ebb::detail {

namespace {

namespace hopper = cuda::detail;

/// Up to this many rows, the kernel for decoding is the faster one.
constexpr int64_t kDecodeRows = 256;

/// The kernel for decoding has a block for each tile, which suits a layer but not the head.
bool suits_decoding(const hopper::Matmul& matmul) {
  return matmul.rows() <= kDecodeRows && !matmul.transposed && matmul.outputs() <= 1 << 16;
}

/// The kernel for many rows saves a pass over the result, but its tiles have one size, so its last
/// round of them may leave much of the GPU idle. cuBLAS has tiles for every shape.
bool beats_separate_terms(const hopper::Matmul& matmul) {
  constexpr int64_t kPassInputs = 500;  // A pass takes as long as a matmul with this many inputs.
  const int64_t inputs = matmul.terms[0].x.columns;
  const int64_t pairs = cuda::multiprocessors() / 2;
  const int64_t tiles = divide_up(matmul.rows(), hopper::kPairRows) *
                        divide_up(matmul.outputs(), hopper::kTileColumns);
  return round_up(tiles, pairs) * hopper::kPairRows * hopper::kTileColumns * inputs <
         matmul.rows() * matmul.outputs() * (inputs + inputs / 16 + kPassInputs);
}

Tensor empty_result(const Product& product, int64_t columns, at::ScalarType dtype = at::kBFloat16) {
  const Tensor& x = product.terms[0].x;
  return at::empty({x.size(0), columns}, x.options().dtype(dtype));
}

Tensor decode(const Product& product, const hopper::Matmul& matmul, hopper::DecodeOutput output,
              double scale = 1) {
  int64_t blocks = 0;
  for (const ProductTerm& term : product.terms) {
    blocks += divide_up(term.x.size(1), hopper::kMatmulBlockDepth);
  }
  Tensor out =
      empty_result(product, matmul.outputs() / (output == hopper::DecodeOutput::kSwiGlu ? 2 : 1),
                   output == hopper::DecodeOutput::kFloat32 ? at::kFloat : at::kBFloat16);
  const hopper::DecodeTiling tiling = choose_decode_tiling(
      {matmul.rows(), matmul.outputs(), blocks, output == hopper::DecodeOutput::kSwiGlu},
      cuda::multiprocessors());
  hopper::decode_matmul(cuda::current_stream(), matmul,
                        {tiling, output, static_cast<float>(scale), out.data_ptr()});
  return out;
}

Tensor linear_in_fp32(const Tensor& x, const Tensor& weight) {
  if (x.scalar_type() == at::kFloat) return ebb::linear(x, weight);
  if (x.is_cuda()) return at::mm(x, weight.t(), at::kFloat);
  // The CPU needs fp32 copies, so it takes a part of the weights at a time.
  const Tensor exact = x.to(at::kFloat);
  Tensor out = at::empty({x.size(0), weight.size(0)}, exact.options());
  const int64_t parts = std::min<int64_t>(divide_up(weight.size(0), 16), 32);
  for (int64_t part = 0; part < parts; ++part) {
    const Range outputs = Range{0, weight.size(0)}.part(part, parts);
    part_of(out, outputs, 1).copy_(ebb::linear(exact, part_of(weight, outputs).to(at::kFloat)));
  }
  return out;
}

Tensor add_later_terms(Tensor out, const Product& product) {
  for (const ProductTerm& term : std::span(product.terms).subspan(1)) term.add_to(out);
  return out;
}

}  // namespace

void ProductTerm::add_to(const Tensor& out) const {
  out.narrow(1, first_output, weight.size(0))
      .addmm_(x.to(out.scalar_type()), weight.to(out.scalar_type()).t());
}

Tensor compute(const Product& product) {
  const auto matmul = hopper_matmul(product);
  if (matmul && suits_decoding(*matmul)) {
    return decode(product, *matmul, hopper::DecodeOutput::kBFloat16);
  }
  if (matmul && matmul->term_count > 1 && beats_separate_terms(*matmul)) {
    Tensor out = empty_result(product, matmul->outputs());
    hopper::matmul(cuda::current_stream(), *matmul, out.data_ptr());
    return out;
  }
  const ProductTerm& first = product.terms[0];
  return add_later_terms(ebb::linear(first.x, first.weight, product.bias), product);
}

Tensor compute_in_fp32(const Product& product) {
  if (const auto matmul = hopper_matmul(product); matmul && suits_decoding(*matmul)) {
    return decode(product, *matmul, hopper::DecodeOutput::kFloat32);
  }
  const Tensor out = linear_in_fp32(product.terms[0].x, product.terms[0].weight);
  return add_later_terms(product.bias.defined() ? out.add_(product.bias) : out, product);
}

Tensor scaled_linear(const Tensor& x, const Tensor& weight, double scale) {
  const Product product{{{x, weight}}};
  if (const auto matmul = hopper_matmul(product); matmul && suits_decoding(*matmul)) {
    return decode(product, *matmul, hopper::DecodeOutput::kBFloat16, scale);
  }
  return ebb::linear(x, weight).mul_(scale);
}

Gated compute_swiglu(const Product& product, bool keeps_gate_up) {
  const auto matmul = hopper_matmul(product);
  if (matmul && matmul->outputs() % 16 == 0 && !matmul->transposed && matmul->bias == nullptr) {
    if (suits_decoding(*matmul) && !keeps_gate_up) {
      return {decode(product, *matmul, hopper::DecodeOutput::kSwiGlu)};
    }
    return swiglu_on_hopper(*matmul, product.terms[0].x.options(), keeps_gate_up);
  }
  const Tensor gate_up = compute(product);
  return {swiglu(gate_up), gate_up};
}

Tensor compute_swiglu_backward(const Product& product, const Tensor& gate_up) {
  const auto matmul = hopper_matmul(product);
  if (matmul && matmul->transposed && matmul->bias == nullptr) {
    return swiglu_backward_on_hopper(*matmul, gate_up);
  }
  return swiglu_backward(compute(product), gate_up);
}

}  // namespace ebb::detail
