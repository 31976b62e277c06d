#pragma once

#include <functional>

#include "kernels/grouped_products.h"
#include "model/model_part.h"

namespace ebb::detail {

/// One projection of all this rank's experts, with their biases and LoRA adapters if they have any.
/// The tensor ranks divide it as they do that of an MLP. It records nothing for autograd.
class ExpertLinear {
 public:
  enum class Kind { kGateUp, kDown };

  struct Output {
    Tensor values;
    Tensor narrow;  ///< scale * lora_A(x). It is undefined unless the adapters are on.
  };

  /// `name` is that of the mixture.
  ExpertLinear(ModelPart& part, const std::string& name, Kind kind);

  static bool has_adapters(const ModelConfig& config, Kind kind);

  /// Whether the output is the matmul with `weights` alone.
  bool is_plain() const { return bias_ == nullptr && !adapts(); }

  /// Whether the backward pass reads the input.
  bool needs_input() const;

  /// [experts, outputs, inputs]
  Tensor weights() const { return by_expert(weight_->read()); }

  /// Those that a pass uses now.
  std::vector<Parameter*> parameters() const;

  /// Under full sharding, using a weight or its gradient can start collectives. So a rank without
  /// rows calls these, which use them exactly as `forward` does, and as `accumulate` and
  /// `input_grad` do.
  void forward_without_rows() const;
  void backward_without_rows(bool adapted) const;

  bool adapts() const { return lora_a_ != nullptr && *adapters_on_; }

  Output forward(const Tensor& x, const RowRuns& runs) const;

  /// Adds to the parameters' gradients. It returns the adapters' term of the input's gradient,
  /// which is undefined if `narrow` is.
  Tensor accumulate(const Tensor& grad, const std::function<Tensor()>& input, const Tensor& narrow,
                    const RowRuns& runs) const;

  /// The input's gradient, given that term.
  Tensor input_grad(const Tensor& grad, const Tensor& of_adapters, const RowRuns& runs) const;

 private:
  Tensor by_expert(const Tensor& stacked) const { return stacked.unflatten(0, {experts_, -1}); }

  int64_t experts_;
  bool adds_bias_;  // Of the ranks of a row-parallel layer, only the first adds the bias.
  const bool* adapters_on_;
  double scale_ = 1;
  Parameter* weight_ = nullptr;
  Parameter* bias_ = nullptr;
  Parameter* lora_a_ = nullptr;
  Parameter* lora_b_ = nullptr;
};

}  // namespace ebb::detail
