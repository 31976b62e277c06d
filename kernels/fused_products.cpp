#include "kernels/fused_products.h"

#include <span>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "kernels/batch_invariant.h"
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
  for (int term = 0; term < matmul.term_count; ++term) blocks += input_blocks(matmul, term);
  Tensor out =
      empty_result(product, matmul.outputs() / (output == hopper::DecodeOutput::kSwiGlu ? 2 : 1),
                   output == hopper::DecodeOutput::kFloat32 ? at::kFloat : at::kBFloat16);
  const hopper::DecodeTiling tiling =
      choose_decode_tiling({matmul.rows(), matmul.outputs(), blocks,
                            output == hopper::DecodeOutput::kSwiGlu, !product.batch_invariant},
                           cuda::multiprocessors());
  hopper::decode_matmul(
      cuda::current_stream(), matmul,
      {tiling, output, static_cast<float>(scale), out.data_ptr(), product.weights_are_new});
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

Tensor for_many_rows(const Product& product, const hopper::Matmul& matmul) {
  Tensor out = empty_result(product, matmul.outputs());
  hopper::matmul(cuda::current_stream(), matmul, out.data_ptr());
  return out;
}

/// LibTorch's matmuls serve neither FP8 nor batch invariance.
bool needs_own_kernels(const Product& product) { return product.fp8 || product.batch_invariant; }

/// The CPU's result for such a product, in fp32.
Tensor reference_in_fp32(const Product& product) {
  const auto multiply = [&](const Tensor& x, const Tensor& weight) {
    return product.batch_invariant ? invariant_linear(x, weight) : linear_in_fp32(x, weight);
  };
  const ProductTerm& first = product.terms[0];
  Tensor out =
      product.fp8
          ? multiply(Fp8Rows{first.x, product.fp8->x_scales}.dequantized(at::kFloat),
                     Fp8Rows{first.weight, product.fp8->weight_scales}.dequantized(at::kFloat))
          : multiply(first.x, first.weight);
  if (product.bias.defined()) out.add_(product.bias);
  for (const ProductTerm& term : std::span(product.terms).subspan(1)) {
    out.narrow(1, term.first_output, term.weight.size(0)).add_(multiply(term.x, term.weight));
  }
  return out;
}

Tensor with_own_kernels(const Product& given, bool in_fp32) {
  const int64_t outputs = given.terms[0].weight.size(0);
  const at::TensorOptions options =
      in_fp32 ? given.result_options().dtype(at::kFloat) : given.result_options();
  if (given.terms[0].x.size(0) == 0) return at::empty({0, outputs}, options);
  if (options.device().is_cpu()) return reference_in_fp32(given).to(options);
  const Product product = hopper_matmul(given) ? given : aligned_for_hopper(given);
  const auto matmul = hopper_matmul(product);
  require(matmul.has_value(),
          "on a GPU, matmuls in FP8 and batch-invariant ones need Hopper and bf16");
  const Tensor out = in_fp32 ? decode(product, *matmul, hopper::DecodeOutput::kFloat32)
                     : suits_decoding(*matmul)
                         ? decode(product, *matmul, hopper::DecodeOutput::kBFloat16)
                         : for_many_rows(product, *matmul);
  return out.narrow(1, 0, outputs).contiguous();
}

}  // namespace

void ProductTerm::add_to(const Tensor& out) const {
  out.narrow(1, first_output, weight.size(0))
      .addmm_(x.to(out.scalar_type()), weight.to(out.scalar_type()).t());
}

Tensor compute(const Product& product) {
  if (needs_own_kernels(product)) return with_own_kernels(product, /*in_fp32=*/false);
  const auto matmul = hopper_matmul(product);
  if (matmul && suits_decoding(*matmul)) {
    return decode(product, *matmul, hopper::DecodeOutput::kBFloat16);
  }
  if (matmul && matmul->term_count > 1 && beats_separate_terms(*matmul)) {
    return for_many_rows(product, *matmul);
  }
  const ProductTerm& first = product.terms[0];
  return add_later_terms(ebb::linear(first.x, first.weight, product.bias), product);
}

Tensor compute_in_fp32(const Product& product) {
  if (needs_own_kernels(product)) return with_own_kernels(product, /*in_fp32=*/true);
  if (const auto matmul = hopper_matmul(product); matmul && suits_decoding(*matmul)) {
    return decode(product, *matmul, hopper::DecodeOutput::kFloat32);
  }
  const Tensor out = linear_in_fp32(product.terms[0].x, product.terms[0].weight);
  return add_later_terms(product.bias.defined() ? out.add_(product.bias) : out, product);
}

Tensor scaled_linear(const Tensor& x, const Tensor& weight, double scale, bool batch_invariant) {
  const Product product{.terms = {{x, weight}}, .batch_invariant = batch_invariant};
  if (batch_invariant) return compute(product).mul_(scale);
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
    return swiglu_on_hopper(*matmul, product.result_options(), keeps_gate_up);
  }
  const Tensor gate_up = compute(product);
  return {map_rows(gate_up, product.batch_invariant, swiglu), gate_up};
}

Tensor compute_swiglu_backward(const Product& product, const Tensor& gate_up) {
  const auto matmul = hopper_matmul(product);
  if (matmul && (matmul->transposed || matmul->is_fp8()) && matmul->bias == nullptr) {
    return swiglu_backward_on_hopper(*matmul, gate_up);
  }
  return swiglu_backward(compute(product), gate_up);
}

void accumulate_in_fp8(const Tensor& total, const Fp8Rows& grad, const ScaledRows& x) {
  // In FP8 the tensor cores keep about 14 bits of a sum, so longer sums are added up outside them.
  constexpr int64_t kMostTokens = 8192;
  const int64_t tokens = grad.codes.size(0);
  for (int64_t part = 0, parts = divide_up(tokens, kMostTokens); part < parts; ++part) {
    const Range own = Range{0, tokens}.part(part, parts);
    // The sum runs over the tokens, so their scales cannot be applied after it. Both go into x.
    const Tensor scales = part_of(grad.scales, own);
    const Product product =
        Product::in_fp8(transpose_to_fp8({part_of(grad.codes, own), at::ones_like(scales)}),
                        transpose_to_fp8({part_of(x.values, own), part_of(x.scales, own)}, scales),
                        total.scalar_type());
    const auto matmul = hopper_matmul(product);
    if (matmul && is_aligned_fp32(total)) {
      hopper::accumulate_fp8(cuda::current_stream(), *matmul, total.data_ptr<float>());
    } else {
      total.add_(compute(product));
    }
  }
}

}  // namespace ebb::detail
