#pragma once

#include <vector>

#include "kernels/cuda/packed_attention.h"

namespace ebb::detail {

/// Packed sequences, as Boundaries has them, and how one layer attends within them.
struct AttentionLayout {
  std::vector<int32_t> offsets;
  std::vector<int64_t> prefixes;  ///< For each segment, the one that it continues, or -1.
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  bool causal = true;
  int64_t window = 0;
};

/// The work of one of packed attention's kernels, balanced among its blocks.
struct AttentionSchedule {
  std::vector<int32_t> offsets;  ///< Block b has the tiles from `offsets[b]` to `offsets[b + 1]`.
  std::vector<cuda::detail::AttentionTile> tiles;
  std::vector<cuda::detail::AttentionRun> runs;
  std::vector<cuda::detail::AttentionTile> merges;
  int32_t slots = 0;
};

AttentionSchedule schedule_query_tiles(const AttentionLayout& layout, int blocks);

/// Keys that many queries see, as those of a shared prompt, are divided among several tiles.
AttentionSchedule schedule_key_tiles(const AttentionLayout& layout, int blocks);

/// No schedule of key tiles has more slots than this many for each block.
constexpr int kMostSlotsPerBlock = 6;

}  // namespace ebb::detail
