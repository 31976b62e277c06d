#include "kernels/head_sampler.h"

#include "core/cuda/runtime.h"
#include "kernels/hopper_products.h"

namespace ebb::detail {

namespace hopper = cuda::detail;

bool samples_in_head(const Tensor& hidden, const Tensor& weight, const SamplingRule& rule) {
  if (rule.greedy || rule.top_k > 0 || rule.top_p < 1) return false;
  // The kernel adds up the chosen logit a second time, and a low temperature magnifies the
  // difference.
  constexpr double kLowTemperature = 0.01;
  if (rule.softmax.temperature < kLowTemperature) return false;
  const auto matmul = hopper_matmul({{{hidden, weight}}});
  // With fewer rows, the logits are small and most of each tile would be padding.
  return matmul && !matmul->transposed && hidden.size(0) > hopper::kPairRows / 2;
}

Sampled sample_in_head(const Tensor& hidden, const Tensor& weight, const Tensor& keys,
                       const Tensor& positions, SoftmaxRule rule) {
  const cuda::LogitShape shape = rule.shape_of(weight.t());
  hopper::Matmul matmul = *hopper_matmul({{{hidden, weight}}});
  matmul.terms[0].weight.rows = rule.vocab_size;
  const Tensor log_masses =
      at::empty({hidden.size(0), round_up(rule.vocab_size, hopper::kTileColumns) / cuda::kTileSize},
                hidden.options().dtype(at::kFloat));
  Sampled sampled{at::empty_like(keys), at::empty_like(keys, at::kFloat)};
  hopper::sample_head(cuda::current_stream(), matmul,
                      {.inverse_temperature = shape.inverse_temperature,
                       .keys = keys.const_data_ptr<int64_t>(),
                       .positions = positions.const_data_ptr<int64_t>(),
                       .log_masses = log_masses.data_ptr<float>(),
                       .tokens = sampled.tokens.data_ptr<int64_t>(),
                       .logprobs = sampled.logprobs.data_ptr<float>()});
  return sampled;
}

}  // namespace ebb::detail
