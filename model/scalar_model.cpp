#include "model/scalar_model.h"

#include "model/architectures/registry.h"
#include "model/autograd.h"

namespace ebb {

ScalarModel::ScalarModel(ModelConfig shape, at::TensorOptions options, RankGrid ranks)
    : Model(std::move(shape), options, std::move(ranks), /*language_head=*/false) {
  if (!grid().is_last_stage()) return;
  const int64_t width = config().hidden_size;
  const bool encoder = !config().is_decoder();
  if (encoder) pooler_ = Linear::copied(open_part(), "pooler", width, width, /*bias=*/true);
  head_ = Linear::copied(open_part(), "score", width,
                         std::max<int64_t>(std::ssize(config().labels), 1), /*bias=*/encoder);
}

Tensor ScalarModel::scores(const Tensor& hidden) const {
  parameters().require_resident("scores");
  if (pooler_) {
    const Tensor pooled = (*pooler_)(hidden);
    return head_->in_fp32(architecture_of(config()).relu_pooler ? pooled.relu() : pooled.tanh());
  }
  Tensor scores = head_->in_fp32(hidden);
  const int ranks = grid().tensor.size();
  if (ranks == 1) return scores;
  // Every tensor rank computes the same, and their gradients are summed.
  return with_backward(scores.detach(), scores, {},
                       [ranks](const Tensor& grad) { return grad / ranks; });
}

TokenSpan ScalarModel::needed_part(TokenSpan sequence) const {
  while (config().is_decoder() && sequence.size() > 1 && sequence.back() == config().pad_token) {
    sequence = sequence.first(sequence.size() - 1);
  }
  return sequence;
}

Tensor ScalarModel::classify(const std::vector<TokenSpan>& sequences) const {
  const PackedBatch batch = pack(sequences, device());
  std::vector<int64_t> rows(sequences.size());
  for (size_t i = 0; i < sequences.size(); ++i) {
    rows[i] = batch.boundaries.offsets[i] +
              (config().is_decoder() ? std::ssize(needed_part(sequences[i])) - 1 : 0);
  }
  return scores(hidden_states(batch).index_select(0, upload(rows, device())));
}

}  // namespace ebb
