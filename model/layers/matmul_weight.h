#pragma once

#include "kernels/fused_products.h"
#include "model/model_part.h"

namespace ebb::detail {

/// The weight of a linear layer, or the stacked weights of this rank's experts. It makes the
/// layer's products as the model's Numerics ask for them.
///
/// In FP8, a weight that is trained stays in the model's dtype, and is quantized for each product.
/// Its gradient passes straight through that rounding.
class MatmulWeight {
 public:
  struct Options {
    bool may_use_fp8 = true;
    int64_t experts = 0;  ///< It is 0 for a linear layer.
  };

  MatmulWeight(ModelPart& part, const std::string& name, const std::vector<RowShard>& outputs,
               Columns inputs, Options options);

  Parameter* parameter() const { return weight_; }
  bool uses_fp8() const { return uses_fp8_; }
  bool is_batch_invariant() const { return is_batch_invariant_; }

  /// Uses the parameters as a product does, without making one.
  void touch() const;

  /// x @ weight.T. `quantized` is x in FP8, or undefined.
  Product forward(const Tensor& x, const Fp8Rows& quantized = {}) const;

  /// grad @ weight. In FP8, `scales` are the weight's in the forward product, and `quantized` is
  /// `grad` in FP8, or undefined.
  Product backward(const Tensor& grad, const Tensor& scales, const Fp8Rows& quantized = {}) const;

 private:
  Tensor read(const Parameter* parameter) const;

  int64_t experts_;
  bool uses_fp8_;
  bool is_batch_invariant_;
  Parameter* weight_;
  Parameter* scales_ = nullptr;  // It is set if the weight is held in FP8.
};

}  // namespace ebb::detail
