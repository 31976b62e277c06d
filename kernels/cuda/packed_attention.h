#pragma once

#include <cstdint>

/// Attention over packed sequences in bf16, for Hopper. The kernels know nothing of sequences,
/// prefixes or windows: the host turns those into the tiles and runs below.
namespace ebb::cuda::detail {

constexpr int kAttentionTileRows = 128;

/// How many rows of a run the kernel for the keys' gradients takes at a time. The others take
/// kAttentionTileRows.
constexpr int key_grad_step_rows(int64_t head_size) { return head_size == 64 ? 128 : 64; }

constexpr bool packed_attention_supports(int64_t head_size) {
  return head_size == 64 || head_size == 128;
}

/// Neighbouring tokens that a tile meets: keys for a tile of queries, and the reverse. Row r of the
/// tile meets row c of the run if `low` <= c - r < `high`.
struct alignas(16) AttentionRun {
  int32_t first_token, tokens, low, high;
};

/// The work of a block on neighbouring tokens of one head.
struct alignas(16) AttentionTile {
  static constexpr int32_t kWhole = -1;

  int32_t first_token, tokens;
  int32_t first_run, end_run;
  int32_t head;
  /// If the runs of some keys are divided among tiles, each puts its sums into this slot of the
  /// workspace.
  int32_t slot = kWhole;
};

/// Block b works on the tiles from `offsets[b]` to `offsets[b + 1]`.
struct AttentionWork {
  int blocks;
  const int32_t* offsets;
  const AttentionTile* tiles;
  const AttentionRun* runs;
};

struct PackedAttentionArgs {
  int64_t tokens;
  int heads, kv_heads, head_size;
  const void* qkv;
  void* out;
  float* log_sums;  ///< [heads, tokens], of the scores in base 2.
  AttentionWork query_tiles;
};
void packed_attention(void* stream, const PackedAttentionArgs& args);

struct PackedAttentionGradArgs : PackedAttentionArgs {
  const void* grad_out;
  void* grad_qkv;
  float* row_terms;  ///< Room for [heads, tokens, 2].
  AttentionWork key_tiles;
  /// Each of these adds up the slots from its `first_run` to its `end_run`.
  const AttentionTile* merges;
  int merge_count;
  float* slots;  ///< Room for [slots, kAttentionTileRows, 2, head_size].
};
/// The two halves of the backward pass, in their order. The first fills `row_terms` for the second.
void packed_attention_query_grads(void* stream, const PackedAttentionGradArgs& args);
void packed_attention_key_grads(void* stream, const PackedAttentionGradArgs& args);

}  // namespace ebb::cuda::detail
