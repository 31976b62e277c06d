#include "model/language_model.h"

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/region.h"
#include "kernels/products.h"
#include "model/autograd.h"

namespace ebb {

LanguageModel::LanguageModel(ModelConfig shape, at::TensorOptions options)
    : Model(std::move(shape), options),
      head_(config().tied_embeddings
                ? &backbone().token_embeddings()
                : &parameters().add("head.weight", {config().vocab_size, config().hidden_size})) {
  require(config().is_decoder(), "LanguageModel: expected a decoder, got an encoder");
}

Tensor LanguageModel::logits(const Tensor& hidden) const {
  require_resident(head_->weight, "logits", head_->name);
  return hidden.detach().mm(head_->weight.t());
}

int64_t LanguageModel::default_chunk_rows(at::Device device) const {
  // Each chunk reads and writes the head's whole fp32 gradient, so a GPU's must be large.
  const int64_t bytes = mebibytes(device.is_cuda() ? 768 : 192);
  return round_up(divide_up(bytes, config().vocab_size * dtype_bytes(dtype())), 128);
}

Logprobs LanguageModel::logprobs(const Tensor& hidden, const Tensor& targets, SoftmaxRule rule,
                                 std::optional<int64_t> chunk_rows) const {
  const int64_t rows = chunk_rows.value_or(default_chunk_rows(device()));
  const Tensors inputs = hidden.detach().split(rows);
  const Tensors wanted = targets.split(rows);
  std::vector<TokenScores> scores;
  Tensors logprob;
  Tensors entropy;
  Tensor last_logits;  // Backward starts with these, which spares it one product.
  for (size_t chunk = 0; chunk < inputs.size(); ++chunk) {
    last_logits.reset();
    last_logits = logits(inputs[chunk]);
    scores.push_back(score_tokens(last_logits, wanted[chunk], rule));
    logprob.push_back(scores.back().logprob);
    entropy.push_back(scores.back().entropy);
  }

  auto backward = [=, this](const Tensors& grads) mutable {
    const auto chunks_of = [&](const Tensor& grad) {
      return (grad.defined() ? grad : at::zeros_like(targets, at::kFloat)).split(rows);
    };
    const Tensors grad_logprob = chunks_of(grads[0]);
    const Tensors grad_entropy = chunks_of(grads[1]);
    Tensors grad_hidden(inputs.size());
    for (size_t chunk = inputs.size(); chunk-- > 0;) {
      const Tensor grad =
          last_logits.defined() ? std::exchange(last_logits, Tensor()) : logits(inputs[chunk]);
      score_tokens_backward(grad, wanted[chunk], rule, scores[chunk], grad_logprob[chunk],
                            grad_entropy[chunk]);
      if (trains(head_)) accumulate_product(head_->main_grad, grad.t(), inputs[chunk]);
      grad_hidden[chunk] = grad.mm(head_->weight);
    }
    return Tensors{at::cat(grad_hidden)};
  };
  const Tensors outputs = with_backward(Tensors{at::cat(logprob), at::cat(entropy)},
                                        Tensors{hidden}, {head_}, std::move(backward));
  return {outputs[0], outputs[1]};
}

}  // namespace ebb
