#pragma once

#include <functional>

#include "kernels/grouped_products.h"
#include "model/layers/matmul_weight.h"

namespace ebb::detail {

/// One projection of all this rank's experts, with their biases and LoRA adapters if they have any.
/// The tensor ranks divide it as they do that of an MLP. It records nothing for autograd.
class ExpertLinear {
 public:
  enum class Kind { kGateUp, kDown };

  struct Output {
    Tensor values;
    Tensor narrow;         ///< scale * lora_A(x). It is undefined unless the adapters are on.
    Tensor weight_scales;  ///< It is undefined unless the weights were quantized for this call.
  };

  /// `name` is that of the mixture.
  ExpertLinear(ModelPart& part, const std::string& name, Kind kind)
      : ExpertLinear(part, kind, Shards(part, name, kind)) {}

  static bool has_adapters(const ModelConfig& config, Kind kind);

  /// Whether the output is the matmul with the weights alone.
  bool is_plain() const { return bias_ == nullptr && !adapts(); }

  /// Whether the backward pass reads the input.
  bool needs_input() const;

  /// Those that a pass uses now.
  std::vector<Parameter*> parameters() const;

  /// Under full sharding, using a weight or its gradient can start collectives. So a rank without
  /// rows calls these, which use them exactly as `forward` does, and as `accumulate` and
  /// `input_grad` do.
  void forward_without_rows() const;
  void backward_without_rows(bool adapted) const;

  bool adapts() const { return lora_a_ != nullptr && *adapters_on_; }

  Output forward(const Tensor& x, const RowRuns& runs) const;

  /// `forward` with SwiGLU fused into it, whose result goes into `activated`. It needs `is_plain`.
  Output forward_swiglu(const Tensor& x, const RowRuns& runs, Tensor& activated) const;

  /// Adds to the parameters' gradients. It returns the adapters' term of the input's gradient,
  /// which is undefined if `narrow` is.
  Tensor accumulate(const Tensor& grad, const std::function<Tensor()>& input, const Tensor& narrow,
                    const RowRuns& runs) const;

  /// The weights' term of the input's gradient, uncomputed. `weight_scales` are the output's.
  Product input_grad(const Tensor& grad, const Tensor& weight_scales) const {
    return weight_.backward(grad, weight_scales);
  }

 private:
  struct Shards {
    Shards(const ModelPart& part, const std::string& mixture, Kind kind);

    std::string name;  ///< That of the stacked parameters.
    Columns inputs;
    std::vector<RowShard> outputs;
    std::vector<RowShard> narrows;  ///< As in `peft`, the gate and the up projection share lora_A.
  };

  ExpertLinear(ModelPart& part, Kind kind, const Shards& shards);

  Tensor by_expert(const Tensor& stacked) const { return stacked.unflatten(0, {experts_, -1}); }

  int64_t experts_;
  bool adds_bias_;  // Of the ranks of a row-parallel layer, only the first adds the bias.
  const bool* adapters_on_;
  double scale_ = 1;
  MatmulWeight weight_;
  Parameter* bias_ = nullptr;
  Parameter* lora_a_ = nullptr;
  Parameter* lora_b_ = nullptr;
};

}  // namespace ebb::detail
