#pragma once

#include "kernels/fused_products.h"
#include "model/model_part.h"

namespace ebb {

/// The LoRA adapters of one Linear: y += scale * up(down(x)) on each output that is a target.
class LowRank {
 public:
  /// Nothing if no output is.
  static std::optional<LowRank> of(ModelPart& part, const std::string& name, Columns inputs,
                                   const std::vector<RowShard>& outputs);

  bool is_on() const { return *on_; }
  Parameter* down() const { return down_; }
  Parameter* up() const { return up_; }

  /// Adds the adapters' terms to the layer's product. Returns the narrow activations, scale *
  /// down(x), for the backward pass.
  Tensor add_terms(detail::Product& product, const Tensor& x) const;

  /// Adds to the adapters' gradients, and returns their term of the gradient of `x`.
  detail::ProductTerm backward(const Tensor& grad, const Tensor& x, const Tensor& narrow) const;

  /// The same two for results that have been computed already: they add to `output` and `grad_x`.
  Tensor add_to(const Tensor& output, const Tensor& x) const;
  void backward(const Tensor& grad, const Tensor& x, const Tensor& narrow,
                const Tensor& grad_x) const;

 private:
  /// One shard: its columns in the output, its rows in `up_`, and its adapter's rows in `down_`.
  struct Target {
    Range outputs, up_rows, down_rows;
  };

  LowRank() = default;

  const bool* on_ = nullptr;
  double scale_ = 1;
  std::vector<Target> targets_;
  Parameter* down_ = nullptr;
  Parameter* up_ = nullptr;
};

}  // namespace ebb
