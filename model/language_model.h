#pragma once

#include "core/arithmetic.h"
#include "kernels/head_scores.h"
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
  LanguageModel(ModelConfig config, at::TensorOptions options, RankGrid grid = {});

  std::unique_ptr<Model> whole() const override {
    return std::make_unique<LanguageModel>(config(), parameters().options());
  }

  /// This tensor rank's columns of the logits, in fp32, for a few rows. Not differentiable.
  Tensor logits(const Tensor& hidden) const;

  /// Samples a token for each row, as `ebb::sample` does.
  Sampled sample(const Tensor& hidden, const Tensor& keys, const Tensor& positions,
                 const SamplingRule& rule) const;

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

  /// The most rows that a chunk has by default, where the head is not one fused kernel.
  int64_t most_chunk_rows(at::Device device) const;

  /// A bound on the memory that the logits of a chunk take, if there are this many rows in all.
  int64_t chunk_bytes(at::Device device, int64_t rows) const;

 private:
  double logit_bytes(bool fused) const;
  int64_t even_chunk_rows(const Tensor& hidden) const;
  detail::LanguageHead head() const;

  detail::HeadScores score_chunk(const Tensor& hidden, const Tensor& targets, SoftmaxRule rule,
                                 bool for_backward) const;

  /// Adds to the head's gradient, and returns that of `hidden`.
  Tensor backward_chunk(detail::HeadScores chunk, const Tensor& hidden,
                        const Logprobs& grads) const;

  SplitSoftmax softmax_;
  Parameter* head_ = nullptr;  // On the last stage.
};

}  // namespace ebb
