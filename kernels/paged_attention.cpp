#include "kernels/paged_attention.h"

#include <cmath>
#include <limits>

#include "kernels/cuda/attention_splits.h"
#include "kernels/fp8_cache.h"
#include "kernels/invariant_attention.h"
#include "kernels/launch.h"
#include "kernels/rotary.h"

namespace ebb {

Tensor detail::cache_slots(const Tensor& page_table, const Tensor& positions) {
  const Tensor pages = page_table.gather(1, at::div(positions, kPageTokens, "floor"));
  return at::add(positions.remainder(kPageTokens), pages, kPageTokens);
}

namespace {

using detail::cache_slots;

Tensor attend_each_row(const Tensor& qkv, const Tensor& cache, const Tensor& page_table,
                       const Tensor& positions, const AttentionRule& rule) {
  Tensor out = at::empty_like(rule.queries(qkv), at::MemoryFormat::Contiguous);
  for (int64_t row = 0; row < qkv.size(0); ++row) {
    const int64_t end = positions[row].item<int64_t>() + 1;
    const int64_t first = rule.window > 0 ? std::max<int64_t>(end - rule.window, 0) : 0;
    const Tensor slots = cache_slots(page_table.narrow(0, row, 1),
                                     at::arange(first, end, positions.options()).unsqueeze(0));
    const Tensor seen = detail::from_cache(cache.index_select(0, slots[0]), qkv, rule);
    out[row].copy_(detail::InvariantAttention::attend_one(rule.queries(qkv)[row], seen, rule).out);
  }
  return out;
}

Tensor attend_paged_reference(const Tensor& qkv, const Tensor& cache, const Tensor& page_table,
                              const Tensor& positions, const AttentionRule& rule) {
  if (rule.batch_invariant) return attend_each_row(qkv, cache, page_table, positions, rule);
  const Tensor own = positions.unsqueeze(1);
  const Tensor all = at::arange(positions.max().item<int64_t>() + 1, positions.options());
  Tensor seen = all <= own;
  if (rule.window > 0) seen &= all > own - rule.window;
  // Unseen slots may hold anything, so the row's own token stands in for them.
  const Tensor slots = cache_slots(page_table, at::where(seen, all, own));
  const auto cached = detail::from_cache(cache.index_select(0, slots.flatten()), qkv, rule)
                          .unflatten(0, slots.sizes())
                          .to(at::kFloat)
                          .transpose(1, 2)
                          .chunk(2, 1);
  const Tensor queries = rule.queries(qkv).to(at::kFloat).unflatten(1, {rule.kv_heads, -1});
  const Tensor scores = queries.matmul(cached[0].mT()) / std::sqrt(qkv.size(2));
  scores.masked_fill_(~seen.unsqueeze(1).unsqueeze(1), -std::numeric_limits<float>::infinity());
  const Tensor probabilities = scores.softmax(-1);
  if (rule.sinks.defined()) {
    probabilities.mul_(
        (scores.logsumexp(-1, true) - rule.sinks.view({rule.kv_heads, -1, 1})).sigmoid());
  }
  return probabilities.matmul(cached[1]).flatten(1, 2).to(qkv.scalar_type());
}

}  // namespace

Tensor attend_paged(const Tensor& qkv, const Tensor& cos_sin, const Tensor& cache,
                    const Tensor& page_table, const Tensor& positions, const AttentionRule& rule) {
  if (cos_sin.defined() && cos_sin.size(1) < qkv.size(2)) {
    // The fused kernel rotates whole heads or nothing, so a partial rotation comes before it.
    rotate(qkv, rule.heads + rule.kv_heads, cos_sin);
    return attend_paged(qkv, /*cos_sin=*/{}, cache, page_table, positions, rule);
  }
  if (!runs_on_gpu(qkv) ||
      !cuda::paged_attention_is_fused(launch_for("attend_paged", {qkv}).dtype, qkv.size(2))) {
    if (cos_sin.defined()) rotate(qkv, rule.heads + rule.kv_heads, cos_sin);
    cache.index_copy_(0, cache_slots(page_table, positions.unsqueeze(1)).squeeze(1),
                      detail::to_cache(rule.keys_and_values(qkv), rule));
  }
  if (!runs_on_gpu(qkv)) return attend_paged_reference(qkv, cache, page_table, positions, rule);
  const Tensor out = at::empty({qkv.size(0), rule.heads, qkv.size(2)}, qkv.options());
  const cuda::Launch launch = launch_for("attend_paged", {qkv, rule.fp8_cache ? Tensor() : cache});
  const int max_splits = cuda::paged_attention_is_fused(launch.dtype, qkv.size(2))
                             ? detail::max_attention_splits(page_table.size(1))
                             : 0;
  const Tensor workspace = at::empty(
      {qkv.size(0), detail::attention_workspace_floats(rule.heads, qkv.size(2), max_splits)},
      qkv.options().dtype(at::kFloat));
  cuda::paged_attention(launch, {.rows = static_cast<int>(qkv.size(0)),
                                 .heads = static_cast<int>(rule.heads),
                                 .kv_heads = static_cast<int>(rule.kv_heads),
                                 .head_size = static_cast<int>(qkv.size(2)),
                                 .window = static_cast<int>(rule.window),
                                 .qkv = address_of(qkv),
                                 .cos_sin = static_cast<const float*>(address_of(cos_sin)),
                                 .cache = cache.data_ptr(),
                                 .page_table = page_table.const_data_ptr<int64_t>(),
                                 .table_stride = page_table.stride(0),
                                 .positions = positions.const_data_ptr<int64_t>(),
                                 .out = out.data_ptr(),
                                 .workspace = workspace.data_ptr<float>(),
                                 .max_splits = max_splits,
                                 .sinks = static_cast<const float*>(address_of(rule.sinks)),
                                 .fp8_cache = rule.fp8_cache});
  return out;
}

}  // namespace ebb
