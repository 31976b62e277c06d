#pragma once

#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/packed_attention.h"

/// What the three kernels of packed attention share. A block has one warpgroup that loads, and two
/// that each compute 64 rows of a tile.
namespace ebb::cuda::detail {

constexpr int kConsumerWarps = 2 * kWarpgroup / kWarp;

/// It turns the dot product of a query and a key into a score in base 2.
template <int kHeadSize>
constexpr float kScoreScale =
    static_cast<float>(M_LOG2E * (kHeadSize == 64 ? 0.125 : M_SQRT2 / 16));

/// One head of `kRows` tokens in shared memory.
template <int kRows, int kHeadSize>
struct HeadTile {
  static constexpr int kBytes = kRows * kHeadSize * sizeof(Bf16);

  uint32_t address;

  __device__ HeadTile operator[](int index) const { return {address + index * kBytes}; }

  __device__ void load(const CUtensorMap& map, int first_token, int head, Barrier full) const {
#pragma unroll
    for (int column = 0; column < kHeadSize; column += kPanelColumns) {
      load_panel(address + column * kRows * sizeof(Bf16), map, first_token,
                 head * kHeadSize + column, full);
    }
  }

  /// Waits for the ring's stage to be free, fills it, and moves on.
  __device__ void load_next(Ring& ring, const CUtensorMap& map, int first_token, int head) const {
    ring.wait_until_empty();
    ring.full().arrive_expecting(kBytes);
    (*this)[ring.stage].load(map, first_token, head, ring.full());
    ring.advance();
  }

  /// For dot products of its tokens, from `first_row` on.
  __device__ SharedOperand<false> tokens(int first_row = 0) const {
    return {address + first_row * kPanelRowBytes, kRows};
  }
  /// For weighted sums of its tokens.
  __device__ SharedOperand<true> transposed() const { return {address, kRows}; }
};

/// Goes through the runs of a tile, `kRows` rows at a time.
template <int kRows>
class Steps {
 public:
  __device__ Steps(const AttentionWork& work, const AttentionTile& tile)
      : next_(work.runs + tile.first_run + 1), end_(work.runs + tile.end_run), left_(next_[-1]) {}

  /// False after the last step.
  __device__ bool advance() {
    if (left_.tokens > kRows) {
      left_ = {left_.first_token + kRows, left_.tokens - kRows, left_.low - kRows,
               left_.high - kRows};
      return true;
    }
    if (next_ == end_) return false;
    left_ = *next_++;
    return true;
  }

  __device__ bool is_last() const { return left_.tokens <= kRows && next_ == end_; }
  __device__ int first_token() const { return left_.first_token; }
  __device__ int tokens() const { return left_.tokens; }

  /// Sets the scores of tokens that do not meet to minus infinity. `row` is this thread's first.
  __device__ void mask(Sums<kRows>& scores, int row) const {
    const int warp_row = row & ~15;
    if (left_.tokens >= kRows && warp_row + 15 + left_.low <= 0 && warp_row + left_.high >= kRows) {
      return;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int first = row + 8 * half + left_.low;
      const unsigned count = max(min(row + 8 * half + left_.high, left_.tokens) - first, 0);
      const int shift = scores.column_of(0) - first;
#pragma unroll
      for (int i = 0; i < scores.kCount; ++i) {
        const bool meets = static_cast<unsigned>(shift + scores.offset_of(i)) < count;
        if (scores.half_of(i) == half && !meets) scores[i] = -INFINITY;
      }
    }
  }

 private:
  const AttentionRun* next_;
  const AttentionRun* end_;
  AttentionRun left_;  // What is left of the current run.
};

template <typename Visit>
__device__ void for_each_tile(const AttentionWork& work, Visit visit) {
  const int end = work.offsets[blockIdx.x + 1];
  for (int index = work.offsets[blockIdx.x]; index < end; ++index) {
    visit(AttentionTile(work.tiles[index]));
  }
}

/// Writes this thread's rows of a tile into head `head` of `matrix`, which has `heads` heads.
template <int kHeadSize>
__device__ void store_head(const Sums<kHeadSize>& sums, void* matrix, int heads, int head,
                           const AttentionTile& tile, int row) {
  Rounded<kHeadSize> rounded;
  rounded.set(sums);
#pragma unroll
  for (int half = 0; half < 2; ++half, row += 8) {
    const int64_t start = (int64_t{tile.first_token + row} * heads + head) * kHeadSize;
    rounded.store(half, static_cast<Bf16*>(matrix) + start, row < tile.tokens ? kHeadSize : 0);
  }
}

/// A map of a matrix whose rows are `heads` heads.
inline CUtensorMap map_of_heads(const void* matrix, const PackedAttentionArgs& args, int heads,
                                int box_rows) {
  const int64_t width = int64_t{heads} * args.head_size;
  return tensor_map(matrix, args.tokens, width, width, box_rows);
}

}  // namespace ebb::cuda::detail
