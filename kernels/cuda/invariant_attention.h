#pragma once

#include "kernels/cuda/kernels.h"

/// Causal attention over packed sequences in bf16, which gives each query the bits that
/// `paged_attention` gives it.
namespace ebb::cuda::detail {

/// Neighbouring queries of one sequence.
struct QueryRun {
  int32_t first_token, tokens;
  int32_t position;  ///< That of the first query in its sequence.
  /// The key of position p lies in row p + `earlier_origin` if it is before the run's, and
  /// otherwise in row p + `own_origin`.
  int32_t earlier_origin, own_origin;
};

/// A warp takes one head of this many positions, from a multiple of it on. The warps of a run count
/// through the query heads of a KV head, and then through the positions.
constexpr int invariant_warp_queries(int64_t head_size) {
  return !paged_attention_is_fused(Dtype::kBFloat16, head_size) ? 1 : head_size <= 128 ? 16 : 8;
}

/// Without tensor cores, a whole block does the work of one such warp.
constexpr int invariant_block_warps(int64_t head_size) {
  return invariant_warp_queries(head_size) > 1 ? 8 : 1;
}

struct InvariantBlock {
  QueryRun run;
  int32_t first_warp;
};

struct InvariantAttentionArgs {
  int64_t tokens;
  int heads, kv_heads, head_size, window;
  const void* qkv;
  const void* keys;  ///< Each row has the keys' heads, and then the values'.
  int64_t key_stride;
  const float* sinks;
  const InvariantBlock* blocks;
  int block_count;
  void* out;
  float* log_sums;  ///< [heads, tokens], of the scores in base 2.
};
void invariant_attention(void* stream, const InvariantAttentionArgs& args);

}  // namespace ebb::cuda::detail
