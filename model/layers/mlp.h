#pragma once

#include "model/layers/linear.h"

namespace ebb {

namespace detail {

/// The kernels of an activation whose input has the gates, and then the values that they multiply.
struct GatedActivation {
  static GatedActivation of(Activation activation);

  Tensor (*forward)(const Tensor& gate_up);
  Tensor (*backward)(const Tensor& grad, const Tensor& gate_up);
};

}  // namespace detail

class Mlp {
 public:
  Mlp(ModelPart& part, const std::string& name, int64_t size);

  /// The cost of an MLP of which this rank computes `units` hidden units for each token.
  static LayerCost cost(const ModelPart& part, int64_t units);

  /// This tensor rank's term of the output. With `selective`, the activation is not kept.
  Tensor operator()(const Operand& input, bool selective = false) const;

 private:
  Activation activation_;
  bool is_batch_invariant_;
  Linear up_;  // In a gated MLP, the gate and the up projection in one.
  Linear down_;
};

}  // namespace ebb
