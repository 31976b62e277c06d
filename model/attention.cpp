#include "model/attention.h"

#include "kernels/rotary.h"
#include "model/autograd.h"

namespace ebb {
namespace {

std::optional<Norm> head_norm(ParameterSet& parameters, const std::string& name,
                              const ModelConfig& config) {
  if (!config.query_key_norm) return std::nullopt;
  return Norm(parameters, name, config.head_size, config);
}

/// In place both ways: nothing else holds `qkv`, nor the gradient that attention returns.
Tensor rotated(const Tensor& qkv, int64_t rotated_heads, const Tensor& cos_sin) {
  const Tensor heads = qkv.detach();
  rotate(heads, rotated_heads, cos_sin);
  return with_backward(heads, qkv, {}, [rotated_heads, cos_sin](const Tensor& grad) {
    rotate(grad, rotated_heads, cos_sin, /*direction=*/-1);
    return grad;
  });
}

}  // namespace

Tensor PackedAttention::attend(int64_t /*layer*/, const Tensor& qkv, const AttentionRule& rule) {
  const Tensor heads = qkv.detach();
  const Attended attended = attend_packed(heads, *boundaries_, rule);
  return with_backward(attended.out, qkv, {},
                       [heads, attended, rule, boundaries = boundaries_](const Tensor& grad) {
                         return attend_packed_backward(grad, heads, attended, *boundaries, rule);
                       });
}

SelfAttention::SelfAttention(ParameterSet& parameters, const std::string& name,
                             const ModelConfig& config, int64_t layer)
    : layer_(layer),
      head_size_(config.head_size),
      rule_{.heads = config.heads,
            .kv_heads = config.kv_heads,
            .causal = config.is_decoder(),
            .window = config.windows.at(layer)},
      qkv_(parameters, name + ".qkv", config.hidden_size,
           (config.heads + 2 * config.kv_heads) * head_size_, config.qkv_bias),
      query_norm_(head_norm(parameters, name + ".query_norm", config)),
      key_norm_(head_norm(parameters, name + ".key_norm", config)),
      out_(parameters, name + ".out", config.heads * head_size_, config.hidden_size,
           config.attention_out_bias) {}

Tensor SelfAttention::operator()(const Tensor& input, const Tensor& cos_sin,
                                 Attention& attention) const {
  Tensor qkv = qkv_(input).unflatten(1, {-1, head_size_});
  if (query_norm_) qkv = normalize_queries_and_keys(qkv);
  if (cos_sin.defined()) qkv = rotated(qkv, rule_.heads + rule_.kv_heads, cos_sin);
  return out_(attention.attend(layer_, qkv, rule_).flatten(1));
}

Tensor SelfAttention::normalize_queries_and_keys(const Tensor& qkv) const {
  const auto each_head = [&](const Norm& norm, const Tensor& heads) {
    return norm(heads.contiguous().view({-1, head_size_})).normed.view(heads.sizes());
  };
  const Tensors parts = qkv.split_with_sizes({rule_.heads, rule_.kv_heads, rule_.kv_heads}, 1);
  return at::cat({each_head(*query_norm_, parts[0]), each_head(*key_norm_, parts[1]), parts[2]}, 1);
}

}  // namespace ebb
