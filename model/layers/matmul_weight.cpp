#include "model/layers/matmul_weight.h"

#include "model/layers/weight_shards.h"

namespace ebb::detail {

MatmulWeight::MatmulWeight(ModelPart& part, const std::string& name,
                           const std::vector<RowShard>& outputs, Columns inputs, Options options)
    : experts_(options.experts),
      uses_fp8_(options.may_use_fp8 && part.config.numerics.fp8_matmuls),
      is_batch_invariant_(part.config.numerics.batch_invariant) {
  const std::vector<RowShard> shards = weight_shards(outputs, inputs);
  if (uses_fp8_ && part.config.numerics.fp8_weights) {
    weight_ = &part.add_in_fp8(name, shards, inputs, experts_ > 0);
    scales_ = part.slices.back().row_scales;
  } else {
    weight_ = &part.add(name, ".weight", shards, inputs, experts_ > 0);
  }
  if (!uses_fp8_) return;
  const int64_t rows = weight_->weight.size(0) / std::max<int64_t>(experts_, 1);
  part.fp8_matmuls.push_back({name, inputs.own.size(), rows, experts_});
  // The backward pass keeps the scales of the inputs.
  part.add_cost(name, {.kept = dtype_bytes(at::kFloat)});
}

Tensor MatmulWeight::read(const Parameter* parameter) const {
  return experts_ > 0 ? parameter->read().unflatten(0, {experts_, -1}) : parameter->read();
}

void MatmulWeight::touch() const {
  weight_->read();
  if (scales_ != nullptr) scales_->read();
}

Product MatmulWeight::forward(const Tensor& x, const Fp8Rows& quantized) const {
  const Tensor weight = read(weight_);
  if (!uses_fp8_) {
    return {.terms = {{x, weight.to(x.scalar_type())}}, .batch_invariant = is_batch_invariant_};
  }
  Product product = Product::in_fp8(
      quantized.defined() ? quantized : quantize_rows(x),
      scales_ != nullptr ? Fp8Rows{weight, read(scales_)} : quantize_rows(weight), x.scalar_type());
  product.batch_invariant = is_batch_invariant_;
  product.weights_are_new = scales_ == nullptr;
  return product;
}

Product MatmulWeight::backward(const Tensor& grad, const Tensor& scales,
                               const Fp8Rows& quantized) const {
  const Tensor weight = read(weight_);
  if (!uses_fp8_) return {{{grad, weight.to(grad.scalar_type()).mT()}}};
  Fp8Rows transposed = transpose_to_fp8({weight, scales_ != nullptr ? read(scales_) : scales});
  transposed.codes = transposed.codes.narrow(-1, 0, grad.size(1));
  return Product::in_fp8(quantized.defined() ? quantized : quantize_rows(grad), transposed,
                         grad.scalar_type());
}

}  // namespace ebb::detail
