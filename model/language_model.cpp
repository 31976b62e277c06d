#include "model/language_model.h"

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/region.h"
#include "kernels/products.h"
#include "model/autograd.h"
#include "model/layers/embedding.h"

namespace ebb {

LanguageModel::LanguageModel(ModelConfig shape, at::TensorOptions options, RankGrid ranks)
    : Model(std::move(shape), options, std::move(ranks), /*language_head=*/true),
      softmax_(grid().tensor) {
  require(config().is_decoder(), "LanguageModel: expected a decoder, got an encoder");
  if (!grid().is_last_stage()) return;
  head_ = config().tied_embeddings ? &backbone().token_embeddings()
                                   : &Embedding(open_part(), "head", config().vocab_size).table();
}

Tensor LanguageModel::logits(const Tensor& hidden) const {
  require_resident(head_->home().weight, "logits", head_->name);
  return ebb::linear(hidden.detach(), head_->read());
}

int64_t LanguageModel::most_chunk_rows(at::Device device) const {
  // Each chunk reads and writes the head's whole fp32 gradient, so a GPU's must be large.
  return round_up(divide_up(mebibytes(device.is_cuda() ? 1184 : 192),
                            part().own_shape().vocab_size * dtype_bytes(dtype())),
                  128);
}

int64_t LanguageModel::even_chunk_rows(int64_t rows) const {
  if (rows == 0) return 1;
  return round_up(divide_up(rows, divide_up(rows, most_chunk_rows(device()))), 128);
}

Tensor LanguageModel::backward_chunk(const Tensor& logits, const Tensor& hidden,
                                     const Tensor& targets, SoftmaxRule rule,
                                     const TokenScores& scores, const Logprobs& grads) const {
  const auto dense = [&](const Tensor& grad) {
    return grad.defined() ? grad.contiguous() : at::zeros_like(scores.logprob);
  };
  softmax_.score_backward(logits, targets, rule, scores, dense(grads.logprob),
                          dense(grads.entropy));
  if (trains(head_)) accumulate_product(head_->grad(), logits.t(), hidden);
  return ebb::linear(logits, head_->read().t());
}

Tensor LanguageModel::loss(const Tensor& hidden, const Tensor& targets, SoftmaxRule rule,
                           const ChunkLoss& loss_of, std::optional<int64_t> chunk_rows) const {
  require_resident(head_->home().main_grad, "loss", "the grad buffers");
  const int64_t count = hidden.size(0);
  if (count == 0) {  // The loss mask has left this microbatch no targets.
    return with_backward(at::zeros({}, hidden.options().dtype(at::kFloat)), hidden, {head_},
                         [grad = at::zeros_like(hidden)](const Tensor& /*one*/) { return grad; });
  }
  const int64_t rows = chunk_rows.value_or(even_chunk_rows(count));
  Tensors losses;
  Tensors grad_hidden;
  for (int64_t begin = 0; begin < count; begin += rows) {
    const Range chunk{begin, std::min(begin + rows, count)};
    const Tensor inputs = hidden.detach().slice(0, chunk.begin, chunk.end);
    const Tensor wanted = targets.slice(0, chunk.begin, chunk.end);
    const Tensor chunk_logits = logits(inputs);
    const TokenScores scores = softmax_.score(chunk_logits, wanted, rule);
    const Logprobs leaves{scores.logprob.detach().requires_grad_(),
                          scores.entropy.detach().requires_grad_()};
    const Tensor chunk_loss = loss_of(chunk, leaves);
    chunk_loss.backward();
    losses.push_back(chunk_loss.detach());
    grad_hidden.push_back(backward_chunk(chunk_logits, inputs, wanted, rule, scores,
                                         {leaves.logprob.grad(), leaves.entropy.grad()}));
  }
  return with_backward(at::stack(losses).sum(), hidden, {head_},
                       [grad = at::cat(grad_hidden)](const Tensor& /*one*/) { return grad; });
}

Logprobs LanguageModel::logprobs(const Tensor& hidden, const Tensor& targets, SoftmaxRule rule,
                                 std::optional<int64_t> chunk_rows) const {
  const int64_t rows = chunk_rows.value_or(even_chunk_rows(hidden.size(0)));
  const Tensors inputs = hidden.detach().split(rows);
  const Tensors wanted = targets.split(rows);
  std::vector<TokenScores> scores;
  Tensors logprob;
  Tensors entropy;
  for (size_t chunk = 0; chunk < inputs.size(); ++chunk) {
    scores.push_back(softmax_.score(logits(inputs[chunk]), wanted[chunk], rule));
    logprob.push_back(scores.back().logprob);
    entropy.push_back(scores.back().entropy);
  }

  const auto backward = [=, this](const Tensors& grads) {
    Tensors grad_hidden;
    for (int64_t chunk = 0; chunk < std::ssize(inputs); ++chunk) {
      const auto part = [&](const Tensor& grad) {
        return grad.defined() ? grad.slice(0, chunk * rows, (chunk + 1) * rows) : grad;
      };
      grad_hidden.push_back(backward_chunk(logits(inputs[chunk]), inputs[chunk], wanted[chunk],
                                           rule, scores[chunk], {part(grads[0]), part(grads[1])}));
    }
    return Tensors{at::cat(grad_hidden)};
  };
  const Tensors outputs = with_backward(Tensors{at::cat(logprob), at::cat(entropy)},
                                        Tensors{hidden}, {head_}, backward);
  return {outputs[0], outputs[1]};
}

}  // namespace ebb
