#include "kernels/invariant_attention.h"

#include <cmath>
#include <numbers>

#include "core/arithmetic.h"
#include "core/cuda/runtime.h"
#include "core/error.h"
#include "kernels/launch.h"

namespace ebb::detail {
namespace {

using cuda::detail::InvariantBlock;

constexpr int64_t kBlockWords = sizeof(InvariantBlock) / sizeof(int32_t);

}  // namespace

InvariantAttention::InvariantAttention(const Boundaries& boundaries) {
  const std::vector<int32_t>& offsets = boundaries.offsets;
  for (size_t i = 0; i < boundaries.size(); ++i) {
    const int64_t prefix = boundaries.prefixes[i];
    const int32_t earlier = prefix == kNoPrefix ? 0 : offsets[prefix];
    const int32_t position = prefix == kNoPrefix ? 0 : offsets[prefix + 1] - earlier;
    runs_.push_back(
        {offsets[i], offsets[i + 1] - offsets[i], position, earlier, offsets[i] - position});
  }
}

InvariantAttention::Output InvariantAttention::attend_one(const Tensor& queries,
                                                          const Tensor& keys_and_values,
                                                          const AttentionRule& rule) {
  // Fresh copies have the same strides and alignment, wherever their values came from.
  const auto copy = [](const Tensor& tensor) {
    return at::empty(tensor.sizes(), tensor.options().dtype(at::kFloat)).copy_(tensor);
  };
  const std::vector<Tensor> seen = copy(keys_and_values.transpose(0, 1)).chunk(2);
  const Tensor scores = copy(queries.unflatten(0, {rule.kv_heads, -1})).bmm(seen[0].mT()) /
                        std::sqrt(queries.size(1));
  Tensor log_sums = scores.logsumexp(2, /*keepdim=*/true);
  if (rule.sinks.defined()) log_sums = log_sums.logaddexp(rule.sinks.view_as(log_sums));
  return {(scores - log_sums).exp().bmm(seen[1]).flatten(0, 1).to(queries.scalar_type()),
          log_sums.flatten() * std::numbers::log2e};
}

void InvariantAttention::attend_each(const Tensor& qkv, const Tensor& keys_and_values,
                                     const AttentionRule& rule, const Output& output) const {
  for (const QueryRun& run : runs_) {
    for (int64_t i = 0; i < run.tokens; ++i) {
      const int64_t end = run.position + i + 1;
      const int64_t first = rule.window > 0 ? std::max<int64_t>(end - rule.window, 0) : 0;
      const int64_t first_own = std::max<int64_t>(first, run.position);
      const Tensor seen = at::cat(
          {keys_and_values.slice(0, first + run.earlier_origin, first_own + run.earlier_origin),
           keys_and_values.slice(0, first_own + run.own_origin, end + run.own_origin)});
      const int64_t token = run.first_token + i;
      const Output own = attend_one(rule.queries(qkv)[token], seen, rule);
      output.out[token].copy_(own.out);
      output.log_sums.select(1, token).copy_(own.log_sums);
    }
  }
}

const Tensor& InvariantAttention::blocks_for(const Tensor& qkv, const AttentionRule& rule) const {
  const int64_t group = rule.heads / rule.kv_heads;
  Tensor& made = blocks_[{group, qkv.size(2)}];
  if (made.defined()) return made;
  const int64_t queries = cuda::detail::invariant_warp_queries(qkv.size(2));
  const int step = cuda::detail::invariant_block_warps(qkv.size(2));
  std::vector<InvariantBlock> blocks;
  for (const QueryRun& run : runs_) {
    const int64_t warps =
        (divide_up(run.position + run.tokens, queries) - run.position / queries) * group;
    for (int32_t first = 0; run.tokens > 0 && first < warps; first += step)
      blocks.push_back({run, first});
  }
  // A run's last queries take longest, so they start first. Its blocks stay neighbours, and share
  // their keys in the L2 cache.
  const Tensor host = at::empty({std::ssize(blocks), kBlockWords}, at::kInt);
  std::ranges::reverse_copy(blocks, static_cast<InvariantBlock*>(host.data_ptr()));
  return made = upload(host, qkv.device());
}

InvariantAttention::Output InvariantAttention::attend(const Tensor& qkv,
                                                      const Tensor& keys_and_values,
                                                      const AttentionRule& rule) const {
  require(rule.causal, "batch-invariant attention must be causal");
  Output output{at::empty({qkv.size(0), rule.heads, qkv.size(2)}, qkv.options()),
                at::empty({rule.heads, qkv.size(0)}, qkv.options().dtype(at::kFloat))};
  if (!runs_on_gpu(qkv)) {
    attend_each(qkv, keys_and_values, rule, output);
    return output;
  }
  const cuda::Launch launch = launch_for("invariant_attention", {qkv, keys_and_values[0]});
  require(launch.dtype == cuda::Dtype::kBFloat16 && cuda::is_hopper(),
          "batch-invariant attention on a GPU needs Hopper and bf16");
  const Tensor& blocks = blocks_for(qkv, rule);
  cuda::detail::invariant_attention(
      launch.stream, {.tokens = qkv.size(0),
                      .heads = static_cast<int>(rule.heads),
                      .kv_heads = static_cast<int>(rule.kv_heads),
                      .head_size = static_cast<int>(qkv.size(2)),
                      .window = static_cast<int>(rule.window),
                      .qkv = address_of(qkv),
                      .keys = address_of(keys_and_values),
                      .key_stride = keys_and_values.stride(0),
                      .sinks = static_cast<const float*>(address_of(rule.sinks)),
                      .blocks = static_cast<const InvariantBlock*>(address_of(blocks)),
                      .block_count = static_cast<int>(blocks.size(0)),
                      .out = output.out.data_ptr(),
                      .log_sums = output.log_sums.data_ptr<float>()});
  return output;
}

}  // namespace ebb::detail
