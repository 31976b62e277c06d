#include "model/layers/attention.h"

#include <cmath>

#include "core/error.h"
#include "kernels/batch_invariant.h"
#include "kernels/fp8_cache.h"
#include "kernels/head_norm.h"
#include "kernels/projection_norm.h"
#include "kernels/rotary.h"
#include "model/architectures/registry.h"
#include "model/autograd.h"
#include "model/layers/norm.h"

namespace ebb {
namespace {

ModelConfig::Heads heads_in(const ModelConfig& config, int64_t layer) {
  return config.heads_of(/*sliding=*/config.windows.at(layer) > 0);
}

/// How many of the keys and the values a layer has a projection for.
int64_t kv_projections(const ModelConfig& config, int64_t layer) {
  if (config.shares_kv_in(layer)) return 0;
  return config.keys_are_values && config.windows.at(layer) == 0 ? 1 : 2;
}

/// With fewer KV heads than tensor ranks, several ranks hold each.
std::vector<RowShard> qkv_shards(const ModelPart& part, const std::string& name, int64_t layer) {
  const ModelConfig& config = part.config;
  const Group& ranks = part.grid.tensor;
  const auto [kv_heads, head_size] = heads_in(config, layer);
  const int sharing = static_cast<int>(divide_up(ranks.size(), kv_heads));
  const int64_t queries = config.heads * head_size;
  const int64_t keys = kv_heads * head_size;
  const Range own = Range{0, keys}.part(ranks.rank() / sharing, ranks.size() / sharing);
  const Group copies = ranks.split("kv-head", sharing);
  if (!architecture_of(config).fused_qkv) {
    std::vector<RowShard> shards = {
        part.divided(name + ".query", config.gates_attention ? 2 * queries : queries),
        {name + ".key", keys, own, copies},
        {name + ".value", keys, own, copies}};
    shards.resize(1 + kv_projections(config, layer));
    return shards;
  }
  require(!config.gates_attention, "gates_attention does not work with fused_qkv");
  const int64_t all = queries + 2 * keys;
  return {{name + ".qkv", all, ranks.shard(queries)},
          {name + ".qkv", all, own.shifted(queries), copies},
          {name + ".qkv", all, own.shifted(queries + keys), copies}};
}

enum class Projection { kQuery, kKey };

/// `attention` is the name of the attention layer.
Parameter* add_norm_of(Projection projection, ModelPart& part, const std::string& attention,
                       int64_t layer) {
  const bool of_keys = projection == Projection::kKey;
  if (!part.config.query_key_norm || (of_keys && part.config.shares_kv_in(layer))) return nullptr;
  const std::string name = attention + (of_keys ? ".key_norm" : ".query_norm");
  if (!part.config.norm_spans_heads) {
    return &part.add(name, ".weight", {part.copied(name, heads_in(part.config, layer).head_size)});
  }
  require(!architecture_of(part.config).fused_qkv, "norm_spans_heads does not work with fused_qkv");
  RowShard shard = qkv_shards(part, attention, layer)[of_keys ? 1 : 0];
  shard.layer = name;
  return &part.add(name, ".weight", {shard});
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

/// The attention kernels have a fixed scale, so another one goes into the queries. Like `rotated`,
/// this works in place both ways.
Tensor with_scaled_queries(const Tensor& qkv, const AttentionRule& rule, double scale) {
  const auto scaled = [rule, scale](const Tensor& heads) {
    rule.queries(heads).mul_(scale);
    return heads;
  };
  return with_backward(scaled(qkv.detach()), qkv, {}, scaled);
}

Parameter* add_sinks(ModelPart& part, const std::string& name) {
  if (!part.config.attention_sinks) return nullptr;
  return &part.add(name, "", {part.divided(name, part.config.heads)});
}

}  // namespace

detail::RecurrentContext Attention::recurrent_context(int64_t layer, int64_t /*history*/) {
  throw Error(
      concat("layer ", layer, " is recurrent, and this Attention has no recurrent_context"));
}

detail::RecurrentContext PackedAttention::recurrent_context(int64_t /*layer*/, int64_t history) {
  if (!segments_) segments_ = std::make_shared<const detail::DeltaSegments>(*boundaries_, history);
  return {segments_};
}

Tensor PackedAttention::route(int64_t layer, const Tensor& chosen) {
  if (!routing_.defined()) return chosen;
  const Tensor recorded = routing_.select(1, layer);
  return at::where(recorded < 0, chosen, recorded);
}

Tensor PackedAttention::attend(int64_t /*layer*/, const Tensor& input, const Tensor& cos_sin,
                               const AttentionRule& rule) {
  const Tensor qkv =
      cos_sin.defined() ? rotated(input, rule.heads + rule.kv_heads, cos_sin) : input;
  const Tensor heads = qkv.detach();
  detail::round_as_cached(heads, rule);  // The gradient passes straight through this rounding.
  const Attended attended = attend_packed(heads, *boundaries_, rule);
  return with_backward(attended.out, qkv, {},
                       [heads, attended, rule, boundaries = boundaries_](const Tensor& grad) {
                         return attend_packed_backward(grad, heads, attended, *boundaries, rule);
                       });
}

SelfAttention::SelfAttention(ModelPart& part, const std::string& name, int64_t layer)
    : part_(&part),
      layer_(layer),
      head_size_(heads_in(part.config, layer).head_size),
      norm_eps_(part.config.norm_eps),
      rule_{.heads = part.own_shape().heads,
            .kv_heads = divide_up(heads_in(part.config, layer).kv_heads, part.grid.tensor.size()),
            .causal = part.config.is_decoder(),
            .window = part.config.windows.at(layer),
            .batch_invariant = part.config.numerics.batch_invariant,
            .fp8_cache = part.config.numerics.fp8_cache},
      qkv_(part, name + ".qkv", part.config.hidden_size, qkv_shards(part, name, layer),
           part.config.qkv_bias),
      query_norm_(add_norm_of(Projection::kQuery, part, name, layer)),
      key_norm_(add_norm_of(Projection::kKey, part, name, layer)),
      sinks_(add_sinks(part, name + "_sinks")),
      out_(Linear::row_parallel(part, name + ".out", part.config.heads * head_size_,
                                part.config.hidden_size, part.config.attention_out_bias)) {
  const int64_t queries = rule_.heads * head_size_;
  const int64_t qkv = queries + 2 * rule_.kv_heads * head_size_;
  const int64_t projected =
      queries + kv_projections(part.config, layer) * rule_.kv_heads * head_size_;
  const int64_t query_bytes = queries * part.element_bytes();
  // A norm of the queries and keys makes a second copy.
  const int64_t qkv_bytes = qkv * part.element_bytes() * (query_norm_ != nullptr ? 2 : 1);
  const int64_t log_sum_bytes = rule_.heads * dtype_bytes(at::kFloat) * (sinks_ != nullptr ? 2 : 1);
  const int64_t gates = part.config.gates_attention ? queries : 0;
  const int64_t gate_bytes = gates * part.element_bytes();
  // A norm across heads keeps two factors, and works on an fp32 copy of the queries.
  const int64_t float_bytes = part.config.norm_spans_heads ? dtype_bytes(at::kFloat) : 0;
  // Rounding the keys and values to FP8 takes copies of them, and of their codes.
  const int64_t rounding_bytes =
      rule_.fp8_cache ? (qkv - queries) * (2 * part.element_bytes() + 3) : 0;
  // Flash attention's backward pass has the queries' gradient in fp32, and the gradient of each key
  // and value once for every query head.
  part.add_cost(name, {.kept = part.hidden_bytes() + qkv_bytes + query_bytes + log_sum_bytes +
                               2 * float_bytes + 2 * gate_bytes,
                       .forward_temporaries = 2 * qkv_bytes + query_bytes + queries * float_bytes +
                                              2 * gate_bytes + rounding_bytes,
                       .backward_temporaries = 5 * query_bytes + qkv_bytes + 3 * gate_bytes,
                       .backward_per_key = 2 * query_bytes,
                       .attention_heads = rule_.heads,
                       .matmul_weights = part.config.hidden_size * (projected + gates + queries),
                       .attention_width = queries,
                       .key_value_bytes = (qkv - queries) * part.element_bytes()});
  part.caches[layer] = {rule_.kv_heads, head_size_, rule_.window};
}

Tensor SelfAttention::forward(const Operand& input, const BlockPass& pass) const {
  return pass.split.reduce((*this)(pass.split.gather(input), angles_in(pass), pass.attention));
}

Tensor SelfAttention::forward(const Operand& input, const BlockPass& pass,
                              Tensor& keys_and_values) const {
  const Tensor qkv = [&] {
    const Tensor heads = qkv_(pass.split.gather(input)).unflatten(1, {-1, head_size_});
    std::vector<int64_t> sizes(1 + kv_projections(part_->config, layer_), rule_.kv_heads);
    sizes[0] = rule_.heads;
    const Tensors parts = heads.split_with_sizes(sizes, 1);
    if (parts.size() > 1) {
      keys_and_values = at::cat({detail::rms_norm(parts[1], key_norm_, norm_eps_),
                                 detail::rms_norm(parts.back(), nullptr, norm_eps_)},
                                1);
    }
    return at::cat({detail::rms_norm(parts[0], query_norm_, norm_eps_), keys_and_values}, 1);
  }();
  return pass.split.reduce(out_(attend(qkv, angles_in(pass), pass.attention).flatten(1)));
}

Tensor SelfAttention::angles_in(const BlockPass& pass) const {
  const ModelConfig& config = part_->config;
  if (!config.skips_rotary.empty() && config.skips_rotary.at(layer_)) return {};
  return config.sliding_rotary && rule_.window > 0 ? pass.sliding_cos_sin : pass.cos_sin;
}

Tensor SelfAttention::operator()(const Operand& input, const Tensor& cos_sin,
                                 Attention& attention) const {
  const Tensor heads = qkv_(input).unflatten(1, {-1, head_size_});
  if (!part_->config.gates_attention) {
    return out_(attend(normalized(heads), cos_sin, attention).flatten(1));
  }
  const auto parts = heads.split_with_sizes({2 * rule_.heads, 2 * rule_.kv_heads}, 1);
  const auto queries_and_gates = parts[0].unflatten(1, {-1, 2}).unbind(2);
  const Tensor attended =
      attend(normalized(at::cat({queries_and_gates[0], parts[1]}, 1)), cos_sin, attention);
  return out_(
      (attended * detail::map_rows(queries_and_gates[1], rule_.batch_invariant, &Tensor::sigmoid))
          .flatten(1));
}

Tensor SelfAttention::normalized(const Tensor& qkv) const {
  if (query_norm_ == nullptr) return qkv;
  return part_->config.norm_spans_heads ? normalize_across_heads(qkv)
                                        : normalize_queries_and_keys(qkv);
}

Tensor SelfAttention::attend(Tensor qkv, const Tensor& cos_sin, Attention& attention) const {
  const ModelConfig& config = part_->config;
  const double scale = config.query_scale * std::sqrt(static_cast<double>(head_size_) /
                                                      static_cast<double>(config.head_size));
  if (scale != 1) qkv = with_scaled_queries(qkv, rule_, scale);
  if (sinks_ == nullptr) return attention.attend(layer_, qkv, cos_sin, rule_);
  AttentionRule rule = rule_;
  rule.sinks = sinks_->read().to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  if (at::GradMode::is_enabled() && trains(sinks_)) {
    // Attention's backward pass runs just before this one.
    rule.sink_grads = at::empty_like(rule.sinks);
    qkv = with_backward(qkv.detach(), qkv, {sinks_}, [this, rule](const Tensor& grad) {
      sinks_->grad().add_(rule.sink_grads);
      return grad;
    });
  }
  return attention.attend(layer_, qkv, cos_sin, rule);
}

Tensor SelfAttention::normalize_across_heads(const Tensor& qkv) const {
  const detail::ProjectionNorm norm{rule_, norm_eps_, part_->grid.tensor};
  const Tensor heads = qkv.detach();
  const auto output = norm.forward(heads, {query_norm_->read(), key_norm_->read()});
  return with_backward(output.qkv, qkv, {query_norm_, key_norm_},
                       [this, norm, heads, inverse_rms = output.inverse_rms](const Tensor& grad) {
                         const auto grads = norm.backward(grad, heads, inverse_rms,
                                                          {query_norm_->read(), key_norm_->read()});
                         if (trains(query_norm_)) query_norm_->grad().add_(grads.weights[0]);
                         if (trains(key_norm_)) key_norm_->grad().add_(grads.weights[1]);
                         return grads.qkv;
                       });
}

Tensor SelfAttention::normalize_queries_and_keys(const Tensor& qkv) const {
  const Tensor heads = qkv.detach();
  const bool unit_offset = part_->config.unit_offset_norm;
  return with_backward(
      normalize_heads(heads, query_norm_->read(), key_norm_->read(), rule_, norm_eps_, unit_offset),
      qkv, {query_norm_, key_norm_}, [this, heads, unit_offset](const Tensor& grad) {
        const HeadNormGrads grads = normalize_heads_backward(
            grad, heads, query_norm_->read(), key_norm_->read(), rule_, norm_eps_, unit_offset);
        if (trains(query_norm_)) query_norm_->grad().add_(grads.weights[0]);
        if (trains(key_norm_)) key_norm_->grad().add_(grads.weights[1]);
        return grads.qkv;
      });
}

}  // namespace ebb
