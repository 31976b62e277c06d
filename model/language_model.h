#pragma once

#include "core/arithmetic.h"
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

  /// The loss of some rows, from their scores alone.
  using ChunkLoss = std::function<Tensor(Range rows, const Logprobs& scores)>;

  /// The sum of the chunks' losses. Each chunk's gradient is taken while its logits exist, which
  /// spares computing them again. So the result must go into `backward` as it is: unscaled.
  Tensor loss(const Tensor& hidden, const Tensor& targets, SoftmaxRule rule,
              const ChunkLoss& loss_of, std::optional<int64_t> chunk_rows = std::nullopt) const;

  /// The most rows that a chunk has by default.
  int64_t most_chunk_rows(at::Device device) const;

 private:
  int64_t even_chunk_rows(int64_t rows) const;

  /// Overwrites `logits`, adds to the head's gradient, and returns that of `hidden`.
  Tensor backward_chunk(const Tensor& logits, const Tensor& hidden, const Tensor& targets,
                        SoftmaxRule rule, const TokenScores& scores, const Logprobs& grads) const;

  Parameter* head_;
};

}  // namespace ebb
