#include "kernels/head_norm.h"

#include "kernels/launch.h"
#include "kernels/norm.h"

namespace ebb {
namespace {

constexpr int64_t kBackwardBlocks = 1024;

Tensor as_rows(const Tensor& heads) { return heads.reshape({-1, heads.size(2)}); }

cuda::HeadNormArgs args_of(const Tensor& qkv, const Tensor& query_weight, const Tensor& key_weight,
                           const AttentionRule& rule, double eps, bool unit_offset) {
  return {.tokens = qkv.size(0),
          .heads = static_cast<int>(rule.heads),
          .kv_heads = static_cast<int>(rule.kv_heads),
          .head_size = static_cast<int>(qkv.size(2)),
          .eps = static_cast<float>(eps),
          .qkv = address_of(qkv),
          .query_weight = address_of(query_weight),
          .key_weight = address_of(key_weight),
          .weight_offset = unit_offset ? 1.0F : 0.0F};
}

}  // namespace

Tensor normalize_heads(const Tensor& qkv, const Tensor& query_weight, const Tensor& key_weight,
                       const AttentionRule& rule, double eps, bool unit_offset) {
  if (!runs_on_gpu(qkv)) {
    const auto normalized = [&](const Tensor& heads, const Tensor& weight) {
      return add_norm(as_rows(heads), {}, weight, {}, {.eps = eps, .unit_offset = unit_offset})
          .normed.view(heads.sizes());
    };
    return at::cat({normalized(rule.queries(qkv), query_weight),
                    normalized(rule.keys(qkv), key_weight), rule.values(qkv)},
                   1);
  }
  Tensor out = at::empty_like(qkv);
  cuda::normalize_heads(launch_for("normalize_heads", {qkv, query_weight, key_weight}),
                        args_of(qkv, query_weight, key_weight, rule, eps, unit_offset),
                        out.data_ptr());
  return out;
}

HeadNormGrads normalize_heads_backward(const Tensor& grad, const Tensor& qkv,
                                       const Tensor& query_weight, const Tensor& key_weight,
                                       const AttentionRule& rule, double eps, bool unit_offset) {
  if (!runs_on_gpu(qkv)) {
    const NormGrads queries =
        add_norm_backward(as_rows(rule.queries(grad)), {}, as_rows(rule.queries(qkv)), query_weight,
                          {.eps = eps, .unit_offset = unit_offset});
    const NormGrads keys = add_norm_backward(as_rows(rule.keys(grad)), {}, as_rows(rule.keys(qkv)),
                                             key_weight, {.eps = eps, .unit_offset = unit_offset});
    return {at::cat({queries.input.view_as(rule.queries(qkv)), keys.input.view_as(rule.keys(qkv)),
                     rule.values(grad)},
                    1),
            at::stack({queries.weight, keys.weight})};
  }
  const int64_t blocks = std::min(qkv.size(0), kBackwardBlocks);
  const Tensor grad_qkv = at::empty_like(qkv);
  const Tensor partials = at::empty({blocks, 2, qkv.size(2)}, qkv.options().dtype(at::kFloat));
  cuda::normalize_heads_backward(
      launch_for("normalize_heads_backward", {qkv, grad, query_weight, key_weight}),
      args_of(qkv, query_weight, key_weight, rule, eps, unit_offset), address_of(grad),
      grad_qkv.data_ptr(), partials.data_ptr<float>(), static_cast<int>(blocks));
  return {grad_qkv, partials.sum(0)};
}

}  // namespace ebb
