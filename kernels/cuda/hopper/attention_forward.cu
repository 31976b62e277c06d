// The forward pass in the manner of FlashAttention-3. A block stays on its multiprocessor and goes
// through a list of tiles of queries. The softmax of one step of keys overlaps the weighted sum of
// the step before, and the other warpgroup's matmuls. A shared prefix is read where it lies.
#include "kernels/cuda/hopper/attention_tiles.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kRows = kAttentionTileRows;

struct Arguments {
  CUtensorMap qkv;
  PackedAttentionArgs args;
};

template <int kHeadSize>
struct Shared {
  using Tile = HeadTile<kRows, kHeadSize>;
  static constexpr int kQueryStages = 2;
  static constexpr int kStages = kHeadSize == 64 ? 4 : 2;
  static constexpr int kTiles = kQueryStages + 2 * kStages;
  static constexpr int kBytes = kTiles * (Tile::kBytes + Ring::kStageBytes);

  Tile queries{dynamic_shared_memory()};
  Tile keys = queries[kQueryStages];
  Tile values = keys[kStages];
  Ring query_ring{queries[kTiles].address, kQueryStages};
  Ring key_ring{query_ring.barriers + kQueryStages * Ring::kStageBytes, kStages};
  Ring value_ring{key_ring.barriers + kStages * Ring::kStageBytes, kStages};
};

template <int kHeadSize>
__device__ void load_tiles(const Arguments& all, Shared<kHeadSize>& shared) {
  const PackedAttentionArgs& args = all.args;
  for_each_tile(args.query_tiles, [&](const AttentionTile& tile) {
    const int key_head = args.heads + tile.head / (args.heads / args.kv_heads);
    shared.queries.load_next(shared.query_ring, all.qkv, tile.first_token, tile.head);
    Steps<kRows> steps(args.query_tiles, tile);
    shared.keys.load_next(shared.key_ring, all.qkv, steps.first_token(), key_head);
    // The values are needed one step later than the keys.
    for (bool more = true; more;) {
      const int first_value = steps.first_token();
      more = steps.advance();
      if (more) shared.keys.load_next(shared.key_ring, all.qkv, steps.first_token(), key_head);
      shared.values.load_next(shared.value_ring, all.qkv, first_value, key_head + args.kv_heads);
    }
  });
}

/// The running softmax of a thread's two rows.
template <int kHeadSize>
struct RowSoftmax {
  float peak[2] = {-1e30F, -1e30F};  // It is finite, since a whole step of a row may be masked.
  float mass[2] = {};
  float rescale[2];  // For what was summed before the last step.

  /// Replaces dot products with their weights.
  __device__ void add(Sums<kRows>& scores) {
    float highest[2] = {scores[0], scores[2]};
#pragma unroll
    for (int i = 0; i < scores.kCount; ++i) {
      highest[scores.half_of(i)] = fmaxf(highest[scores.half_of(i)], scores[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float of_row = row_reduce(highest[half], [](float a, float b) { return fmaxf(a, b); });
      const float higher = fmaxf(peak[half], of_row * kScoreScale<kHeadSize>);
      rescale[half] = power_of_two(peak[half] - higher);
      peak[half] = higher;
      mass[half] *= rescale[half];
    }
#pragma unroll
    for (int i = 0; i < scores.kCount; ++i) {
      scores[i] = power_of_two(fmaf(scores[i], kScoreScale<kHeadSize>, -peak[scores.half_of(i)]));
      mass[scores.half_of(i)] += scores[i];
    }
  }
};

template <int kHeadSize>
__device__ void attend(const PackedAttentionArgs& args, const AttentionTile& tile,
                       Shared<kHeadSize>& shared, int consumer, Turns turns) {
  const int row = consumer * kMmaRows + sum_row();
  Steps<kRows> steps(args.query_tiles, tile);
  RowSoftmax<kHeadSize> softmax;
  Sums<kRows> scores;
  Rounded<kRows> weights;
  Sums<kHeadSize> out{};
  const auto start_scores = [&] {
    begin_matmuls();
    start_matmul<kHeadSize>(scores,
                            shared.queries[shared.query_ring.stage].tokens(consumer * kMmaRows),
                            shared.keys[shared.key_ring.stage].tokens(), /*adds=*/false);
    commit_matmuls();
  };
  const auto finish_scores = [&] {
    scores.pin();
    shared.key_ring.release();
    shared.key_ring.advance();
    steps.mask(scores, row);
    softmax.add(scores);
  };
  const auto start_sum = [&] {
    shared.value_ring.wait_until_full();
    out.pin();
    begin_matmuls();
    start_matmul(out, weights, shared.values[shared.value_ring.stage].transposed());
    commit_matmuls();
  };
  const auto finish_sum = [&] {
    wait_for_matmuls<0>();
    out.pin();
    shared.value_ring.release();
    shared.value_ring.advance();
  };

  shared.query_ring.wait_until_full();
  shared.key_ring.wait_until_full();
  start_scores();
  wait_for_matmuls<0>();
  finish_scores();
  weights.set(scores);
  while (steps.advance()) {
    shared.key_ring.wait_until_full();
    turns.take();
    start_scores();
    start_sum();
    turns.pass();
    wait_for_matmuls<1>();
    finish_scores();
    finish_before_waiting(scores, shared.value_ring);
    finish_sum();
    weights.set(scores);
#pragma unroll
    for (int i = 0; i < out.kCount; ++i) out[i] *= softmax.rescale[out.half_of(i)];
  }
  shared.query_ring.release();
  shared.query_ring.advance();
  start_sum();
  float inverse_mass[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float mass = row_reduce(softmax.mass[half], Sum{});
    inverse_mass[half] = __fdividef(1, mass);
    if (threadIdx.x % 4 == 0 && row + 8 * half < tile.tokens) {
      args.log_sums[tile.head * args.tokens + tile.first_token + row + 8 * half] =
          softmax.peak[half] + __log2f(mass);
    }
  }
  finish_sum();
#pragma unroll
  for (int i = 0; i < out.kCount; ++i) out[i] *= inverse_mass[out.half_of(i)];
  store_head(out, args.out, args.heads, tile.head, tile, row);
}

template <int kHeadSize>
__global__ void __launch_bounds__(kSpecializedThreads, 1)
    attention_kernel(const __grid_constant__ Arguments all) {
  Shared<kHeadSize> shared;
  if (threadIdx.x == 0) {
    prefetch_tensor_map(all.qkv);
    shared.query_ring.init(1, kConsumerWarps);
    shared.key_ring.init(1, kConsumerWarps);
    shared.value_ring.init(1, kConsumerWarps);
  }
  __syncthreads();
  wait_for_inputs();
  const int consumer = warpgroup_index() - 1;
  if (consumer < 0) {
    become_producer();
    if (warp_index() == 0 && elect_one()) load_tiles(all, shared);
  } else {
    become_consumer();
    const Turns turns(consumer);
    for_each_tile(all.args.query_tiles, [&](const AttentionTile& tile) {
      attend(all.args, tile, shared, consumer, turns);
    });
  }
}

template <int kHeadSize>
void start(void* stream, const PackedAttentionArgs& args) {
  const Arguments all{map_of_heads(args.qkv, args, args.heads + 2 * args.kv_heads, kRows), args};
  start_on_hopper(attention_kernel<kHeadSize>, "packed_attention", args.query_tiles.blocks,
                  {kSpecializedThreads, Shared<kHeadSize>::kBytes}, /*cluster_size=*/1, stream,
                  all);
}

}  // namespace

void packed_attention(void* stream, const PackedAttentionArgs& args) {
  args.head_size == 64 ? start<64>(stream, args) : start<128>(stream, args);
}

}  // namespace ebb::cuda::detail
