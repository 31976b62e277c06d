#include "kernels/reference_attention.h"

#include <cmath>
#include <limits>

namespace ebb::detail {
namespace {

/// [tokens, heads, size] as fp32 [kv_heads, heads of each, tokens, size].
Tensor grouped(const Tensor& heads, const AttentionRule& rule) {
  return heads.to(at::kFloat).transpose(0, 1).unflatten(0, {rule.kv_heads, -1});
}

Tensor ungrouped(const Tensor& heads) { return heads.flatten(0, 1).transpose(0, 1); }

/// One segment's attention in plain fp32. Its queries are the last of its context's tokens.
struct Reference {
  Reference(const Tensor& own_queries, const Tensor& context, const AttentionRule& rule)
      : scale(1 / std::sqrt(own_queries.size(2))),
        queries(grouped(own_queries, rule)),
        keys(grouped(context.slice(1, 0, rule.kv_heads), rule)),
        values(grouped(context.slice(1, rule.kv_heads), rule)) {
    const Tensor scores = queries.matmul(keys.mT()).mul_(scale);
    if (rule.causal) {
      const int64_t earlier = keys.size(2) - queries.size(2);
      Tensor seen =
          at::ones({queries.size(2), keys.size(2)}, keys.options().dtype(at::kBool)).tril(earlier);
      if (rule.window > 0) seen = seen.triu(earlier + 1 - rule.window);
      scores.masked_fill_(~seen, -std::numeric_limits<float>::infinity());
    }
    probabilities = scores.softmax(-1);
    if (rule.sinks.defined()) {
      const Tensor margin = rule.sinks.view({rule.kv_heads, -1, 1}) - scores.logsumexp(-1);
      probabilities.mul_((-margin).sigmoid().unsqueeze(-1));
      sink_shares = margin.sigmoid().flatten(0, 1);
    }
  }

  Tensor forward() const { return ungrouped(probabilities.matmul(values)); }

  std::vector<Tensor> backward(const Tensor& grad) const {
    // It works in place, because each of these matrices is quadratic in the length.
    const Tensor grad_scores = grad.matmul(values.mT());
    grad_scores.sub_((grad_scores * probabilities).sum(-1, true)).mul_(probabilities).mul_(scale);
    return {ungrouped(grad_scores.matmul(keys)),
            ungrouped(grad_scores.mT().matmul(queries).sum(1, true)),
            ungrouped(probabilities.mT().matmul(grad).sum(1, true))};
  }

  double scale;
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor probabilities;
  Tensor sink_shares;  ///< [heads, tokens]
};

/// The keys and values of a segment's prefix, and then its own.
Tensor context_of(const Tensor& qkv, const Boundaries& boundaries, size_t segment,
                  const AttentionRule& rule) {
  const Tensor both = rule.keys_and_values(qkv);
  const auto& contexts = boundaries.contexts;
  return contexts ? both.index_select(0, contexts->of(contexts->tokens, segment))
                  : boundaries.of(both, segment);
}

}  // namespace

Attended attend_by_reference(const Tensor& qkv, const Segments& queries,
                             const std::function<Tensor(size_t)>& context,
                             const AttentionRule& rule) {
  const Tensor out = at::empty({qkv.size(0), rule.heads, qkv.size(2)}, qkv.options());
  std::vector<Tensor> sink_shares;
  for (size_t i = 0; i < queries.size(); ++i) {
    const Reference reference(queries.of(rule.queries(qkv), i), context(i), rule);
    queries.of(out, i).copy_(reference.forward());
    sink_shares.push_back(reference.sink_shares);
  }
  if (!rule.sinks.defined()) return {out, {}};
  return {out, {at::cat(sink_shares, 1)}};
}

Attended attend_by_reference(const Tensor& qkv, const Boundaries& boundaries,
                             const AttentionRule& rule) {
  return attend_by_reference(
      qkv, boundaries, [&](size_t segment) { return context_of(qkv, boundaries, segment, rule); },
      rule);
}

Tensor attend_by_reference_backward(const Tensor& grad, const Tensor& qkv,
                                    const Boundaries& boundaries, const AttentionRule& rule) {
  Tensor joined = at::empty(qkv.sizes(), qkv.options());
  const Tensor sums = at::zeros(rule.keys_and_values(qkv).sizes(), qkv.options().dtype(at::kFloat));
  for (size_t i = 0; i < boundaries.size(); ++i) {
    const std::vector<Tensor> grads =
        Reference(boundaries.of(rule.queries(qkv), i), context_of(qkv, boundaries, i, rule), rule)
            .backward(grouped(boundaries.of(grad, i), rule));
    boundaries.of(rule.queries(joined), i).copy_(grads[0]);
    const Tensor of_context = at::cat({grads[1], grads[2]}, 1);
    if (const auto& contexts = boundaries.contexts) {
      // The indices of one segment are unique, so `index_add_` is deterministic on a GPU too.
      sums.index_add_(0, contexts->of(contexts->tokens, i), of_context);
    } else {
      boundaries.of(sums, i).copy_(of_context);
    }
  }
  rule.keys_and_values(joined).copy_(sums);
  return joined;
}

}  // namespace ebb::detail
