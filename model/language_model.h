#pragma once

#include "kernels/log_softmax.h"
#include "model/model.h"

namespace ebb {

/// One fp32 value per token. Both are differentiable.
struct Logprobs {
  Tensor logprob;
  Tensor entropy;
};

/// A decoder with a language head.
class LanguageModel : public Model {
 public:
  LanguageModel(ModelConfig config, at::TensorOptions options);

  /// Whole rows of logits, for the few rows of a decode step. Not differentiable.
  Tensor logits(const Tensor& hidden) const;

  /// Scores `targets[i]` from `hidden[i]`. Logits exist only `chunk_rows` rows at a time (by
  /// default a bounded number of bytes), and the backward pass computes them again.
  Logprobs logprobs(const Tensor& hidden, const Tensor& targets, SoftmaxRule rule,
                    std::optional<int64_t> chunk_rows = std::nullopt) const;

  int64_t default_chunk_rows(at::Device device) const;

 private:
  Parameter* head_;
};

}  // namespace ebb
