#include "model/language_model.h"

#include "core/arithmetic.h"
#include "core/error.h"
#include "kernels/head_sampler.h"
#include "kernels/products.h"
#include "model/autograd.h"
#include "model/layers/embedding.h"

namespace ebb {

using detail::HeadScores;

LanguageModel::LanguageModel(ModelConfig shape, at::TensorOptions options, RankGrid ranks)
    : Model(std::move(shape), options, std::move(ranks), /*language_head=*/true),
      softmax_(grid().tensor) {
  require(config().is_decoder(), "LanguageModel: expected a decoder, got an encoder");
  require(!config().numerics.batch_invariant || (grid().tensor.size() == 1 && !config().delta_net),
          "LanguageModel: batch invariance covers neither tensor parallelism nor recurrent layers");
  if (!grid().is_last_stage()) return;
  head_ = config().tied_embeddings ? &backbone().token_embeddings()
                                   : &Embedding(open_part(), "head", config().vocab_size).table();
}

detail::LanguageHead LanguageModel::head() const {
  head_->require_weight("logits");
  return {head_->read(), config().logit_cap, config().numerics.batch_invariant};
}

Tensor LanguageModel::logits(const Tensor& hidden) const { return head().logits(hidden.detach()); }

Sampled LanguageModel::sample(const Tensor& hidden, const Tensor& keys, const Tensor& positions,
                              const SamplingRule& rule) const {
  const detail::LanguageHead own = head();
  if (own.batch_invariant) return detail::sample_as_scored(hidden, own, keys, positions, rule);
  if (grid().tensor.size() == 1 && own.cap == 0 &&
      detail::samples_in_head(hidden, own.weight, rule)) {
    return detail::sample_in_head(hidden, own.weight, keys, positions, rule.softmax);
  }
  return softmax_.sample(logits(hidden), keys, positions, rule);
}

double LanguageModel::logit_bytes(bool fused) const {
  // Soft-capped logits are never fused, and the backward pass needs the cap's slope at each.
  if (config().logit_cap != 0) return 2 * sizeof(float);
  if (detail::LanguageHead::is_computed_in_two(config().vocab_size,
                                               config().numerics.batch_invariant)) {
    return 2 * sizeof(float);
  }
  return HeadScores::logit_bytes(dtype(), fused);
}

int64_t LanguageModel::most_chunk_rows(at::Device device) const {
  // Each chunk reads and writes the head's whole fp32 gradient, so a GPU's must be large.
  const double bytes =
      logit_bytes(/*fused=*/false) * static_cast<double>(part().own_shape().vocab_size);
  return round_up(divide_up(mebibytes(device.is_cuda() ? 1184 : 192), static_cast<int64_t>(bytes)),
                  128);
}

int64_t LanguageModel::chunk_bytes(at::Device device, int64_t rows) const {
  const double bytes = logit_bytes(/*fused=*/false);
  return static_cast<int64_t>(bytes) * std::min(rows, most_chunk_rows(device)) *
         part().own_shape().vocab_size;
}

/// The fused kernel takes more rows in the same memory.
int64_t LanguageModel::even_chunk_rows(const Tensor& hidden) const {
  const int64_t rows = hidden.size(0);
  if (rows == 0) return 1;
  const double saving = logit_bytes(/*fused=*/false) / logit_bytes(head().is_fused(hidden));
  const int64_t most =
      static_cast<int64_t>(static_cast<double>(most_chunk_rows(device())) * saving) / 128 * 128;
  return std::min(most,
                  round_up(divide_up(rows, divide_up(rows, most)), device().is_cuda() ? 256 : 128));
}

HeadScores LanguageModel::score_chunk(const Tensor& hidden, const Tensor& targets, SoftmaxRule rule,
                                      bool for_backward) const {
  return {softmax_, hidden, head(), targets, rule, for_backward};
}

Tensor LanguageModel::backward_chunk(HeadScores chunk, const Tensor& hidden,
                                     const Logprobs& grads) const {
  const HeadScores::Grad grad = chunk.backward(grads.logprob, grads.entropy);
  if (trains(head_)) accumulate_product(head_->grad(), grad.matrix.t(), grad.scaled(hidden));
  return grad.scaled(ebb::linear(grad.matrix, head_->read().t()));
}

Tensor LanguageModel::loss(const Tensor& hidden, const Tensor& targets, SoftmaxRule rule,
                           const ChunkLoss& loss_of, std::optional<int64_t> chunk_rows) const {
  head_->require_grad("loss");
  const int64_t count = hidden.size(0);
  if (count == 0) {  // The loss mask has left this microbatch no targets.
    return with_backward(at::zeros({}, hidden.options().dtype(at::kFloat)), hidden, {head_},
                         [grad = at::zeros_like(hidden)](const Tensor& /*one*/) { return grad; });
  }
  const int64_t rows = chunk_rows.value_or(even_chunk_rows(hidden));
  Tensors losses;
  Tensors grad_hidden;
  for (int64_t begin = 0; begin < count; begin += rows) {
    const Range chunk{begin, std::min(begin + rows, count)};
    const Tensor inputs = hidden.detach().slice(0, chunk.begin, chunk.end);
    const Tensor wanted = targets.slice(0, chunk.begin, chunk.end);
    HeadScores scored = score_chunk(inputs, wanted, rule, /*for_backward=*/true);
    const Logprobs leaves{scored.scores().logprob.detach().requires_grad_(),
                          scored.scores().entropy.detach().requires_grad_()};
    const Tensor chunk_loss = loss_of(chunk, leaves);
    chunk_loss.backward();
    losses.push_back(chunk_loss.detach());
    grad_hidden.push_back(
        backward_chunk(std::move(scored), inputs, {leaves.logprob.grad(), leaves.entropy.grad()}));
  }
  return with_backward(at::stack(losses).sum(), hidden, {head_},
                       [grad = at::cat(grad_hidden)](const Tensor& /*one*/) { return grad; });
}

Logprobs LanguageModel::logprobs(const Tensor& hidden, const Tensor& targets, SoftmaxRule rule,
                                 std::optional<int64_t> chunk_rows) const {
  const int64_t rows = chunk_rows.value_or(even_chunk_rows(hidden));
  const Tensors inputs = hidden.detach().split(rows);
  const Tensors wanted = targets.split(rows);
  Tensors logprob;
  Tensors entropy;
  for (size_t chunk = 0; chunk < inputs.size(); ++chunk) {
    const HeadScores scored =
        score_chunk(inputs[chunk], wanted[chunk], rule, /*for_backward=*/false);
    logprob.push_back(scored.scores().logprob);
    entropy.push_back(scored.scores().entropy);
  }

  const auto backward = [=, this](const Tensors& grads) {
    Tensors grad_hidden;
    for (int64_t chunk = 0; chunk < std::ssize(inputs); ++chunk) {
      const auto part = [&](const Tensor& grad) {
        return grad.defined() ? grad.slice(0, chunk * rows, (chunk + 1) * rows) : grad;
      };
      grad_hidden.push_back(
          backward_chunk(score_chunk(inputs[chunk], wanted[chunk], rule, /*for_backward=*/true),
                         inputs[chunk], {part(grads[0]), part(grads[1])}));
    }
    return Tensors{at::cat(grad_hidden)};
  };
  const Tensors outputs = with_backward(Tensors{at::cat(logprob), at::cat(entropy)},
                                        Tensors{hidden}, {head_}, backward);
  return {outputs[0], outputs[1]};
}

}  // namespace ebb
