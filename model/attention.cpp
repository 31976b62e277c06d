#include "model/attention.h"

#include "kernels/head_norm.h"
#include "kernels/rotary.h"
#include "model/autograd.h"

namespace ebb {
namespace {

Parameter* head_norm(ParameterSet& parameters, const std::string& name, const ModelConfig& config) {
  return config.query_key_norm
             ? &parameters.add(name + ".weight", {config.head_size}, {.decays = false})
             : nullptr;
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

Tensor PackedAttention::attend(int64_t /*layer*/, const Tensor& input, const Tensor& cos_sin,
                               const AttentionRule& rule) {
  const Tensor qkv =
      cos_sin.defined() ? rotated(input, rule.heads + rule.kv_heads, cos_sin) : input;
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
      norm_eps_(config.norm_eps),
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

Tensor SelfAttention::operator()(const Operand& input, const Tensor& cos_sin,
                                 Attention& attention) const {
  Tensor qkv = qkv_(input).unflatten(1, {-1, head_size_});
  if (query_norm_ != nullptr) qkv = normalize_queries_and_keys(qkv);
  return out_(attention.attend(layer_, qkv, cos_sin, rule_).flatten(1));
}

Tensor SelfAttention::normalize_queries_and_keys(const Tensor& qkv) const {
  const Tensor heads = qkv.detach();
  return with_backward(
      normalize_heads(heads, query_norm_->read(), key_norm_->read(), rule_, norm_eps_), qkv,
      {query_norm_, key_norm_}, [*this, heads](const Tensor& grad) {
        const HeadNormGrads grads = normalize_heads_backward(grad, heads, query_norm_->weight,
                                                             key_norm_->weight, rule_, norm_eps_);
        if (trains(query_norm_)) query_norm_->main_grad.add_(grads.weights[0]);
        if (trains(key_norm_)) key_norm_->main_grad.add_(grads.weights[1]);
        return grads.qkv;
      });
}

}  // namespace ebb
