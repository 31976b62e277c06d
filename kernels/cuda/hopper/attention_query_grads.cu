// The first half of the backward pass: the gradient of each tile of queries, summed over its keys
// by one block. Both halves compute the attention weights again, which costs seven matmuls in place
// of five. In return nothing is added with atomics, so runs repeat bit for bit.
#include "kernels/cuda/hopper/attention_tiles.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kRows = kAttentionTileRows;

struct Arguments {
  CUtensorMap qkv, grad_out;
  PackedAttentionGradArgs args;
};

template <int kHeadSize>
struct Shared {
  using Tile = HeadTile<kRows, kHeadSize>;
  static constexpr int kQueryStages = kHeadSize == 64 ? 2 : 1;
  static constexpr int kKeyStages = kHeadSize == 64 ? 4 : 3;
  static constexpr int kValueStages = kHeadSize == 64 ? 4 : 2;
  static constexpr int kTiles = 2 * kQueryStages + kKeyStages + kValueStages;
  static constexpr int kBytes = kTiles * (Tile::kBytes + Ring::kStageBytes);

  Tile queries{dynamic_shared_memory()};
  Tile grads = queries[kQueryStages];
  Tile keys = grads[kQueryStages];
  Tile values = keys[kKeyStages];
  Ring query_ring{queries[kTiles].address, kQueryStages};  // It covers `grads` too.
  Ring key_ring{query_ring.barriers + kQueryStages * Ring::kStageBytes, kKeyStages};
  Ring value_ring{key_ring.barriers + kKeyStages * Ring::kStageBytes, kValueStages};
};

template <int kHeadSize>
__device__ void load_tiles(const Arguments& all, Shared<kHeadSize>& shared) {
  const PackedAttentionGradArgs& args = all.args;
  for_each_tile(args.query_tiles, [&](const AttentionTile& tile) {
    const int key_head = args.heads + tile.head / (args.heads / args.kv_heads);
    Ring& ring = shared.query_ring;
    ring.wait_until_empty();
    ring.full().arrive_expecting(2 * shared.queries.kBytes);
    shared.queries[ring.stage].load(all.qkv, tile.first_token, tile.head, ring.full());
    shared.grads[ring.stage].load(all.grad_out, tile.first_token, tile.head, ring.full());
    ring.advance();
    Steps<kRows> steps(args.query_tiles, tile);
    do {
      shared.keys.load_next(shared.key_ring, all.qkv, steps.first_token(), key_head);
      shared.values.load_next(shared.value_ring, all.qkv, steps.first_token(),
                              key_head + args.kv_heads);
    } while (steps.advance());
  });
}

/// For each query, its log-sum and the dot product of its output with that output's gradient.
/// Eight lanes take one head of one token.
template <int kHeadSize>
__global__ void row_terms_kernel(PackedAttentionGradArgs args) {
  using Eight = Pack<Bf16, 8>;
  const int64_t index = min(global_thread() / 8, args.tokens * args.heads - 1);
  wait_for_inputs();
  float dot = 0;
#pragma unroll
  for (int pack = 0; pack < kHeadSize / 8; pack += 8) {
    const int64_t at = index * (kHeadSize / 8) + pack + threadIdx.x % 8;
    const Eight out = static_cast<const Eight*>(args.out)[at];
    const Eight grad = static_cast<const Eight*>(args.grad_out)[at];
#pragma unroll
    for (int i = 0; i < 8; ++i) dot += out[i] * grad[i];
  }
  dot = row_reduce(dot, Sum{});
  dot += __shfl_xor_sync(kWholeWarp, dot, 4);
  const int64_t by_head = index % args.heads * args.tokens + index / args.heads;
  if (threadIdx.x % 8 == 0) {
    reinterpret_cast<float2*>(args.row_terms)[by_head] = {args.log_sums[by_head], dot};
  }
}

template <int kHeadSize>
__device__ void sum_over_keys(const PackedAttentionGradArgs& args, const AttentionTile& tile,
                              Shared<kHeadSize>& shared, int consumer) {
  const int row = consumer * kMmaRows + sum_row();
  float2 terms[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int token = tile.first_token + min(row + 8 * half, tile.tokens - 1);
    terms[half] = reinterpret_cast<const float2*>(args.row_terms)[tile.head * args.tokens + token];
  }
  const int stage = shared.query_ring.stage;
  Steps<kRows> steps(args.query_tiles, tile);
  Sums<kHeadSize> grad{};
  shared.query_ring.wait_until_full();
  do {
    const auto keys = shared.keys[shared.key_ring.stage];
    Sums<kRows> weights;
    Sums<kRows> grad_weights;
    shared.key_ring.wait_until_full();
    begin_matmuls();
    start_matmul<kHeadSize>(weights, shared.queries[stage].tokens(consumer * kMmaRows),
                            keys.tokens(), /*adds=*/false);
    commit_matmuls();
    shared.value_ring.wait_until_full();
    begin_matmuls();
    start_matmul<kHeadSize>(grad_weights, shared.grads[stage].tokens(consumer * kMmaRows),
                            shared.values[shared.value_ring.stage].tokens(), /*adds=*/false);
    commit_matmuls();

    wait_for_matmuls<1>();
    weights.pin();
    steps.mask(weights, row);
#pragma unroll
    for (int i = 0; i < weights.kCount; ++i) {
      weights[i] =
          power_of_two(fmaf(weights[i], kScoreScale<kHeadSize>, -terms[weights.half_of(i)].x));
    }
    finish_before_waiting(weights, shared.value_ring);
    wait_for_matmuls<0>();
    grad_weights.pin();
    shared.value_ring.release();
    shared.value_ring.advance();
    if (steps.is_last()) shared.query_ring.release();
#pragma unroll
    for (int i = 0; i < weights.kCount; ++i) {
      weights[i] *= grad_weights[i] - terms[weights.half_of(i)].y;
    }
    Rounded<kRows> grad_scores;
    grad_scores.set(weights);

    grad.pin();
    begin_matmuls();
    start_matmul(grad, grad_scores, keys.transposed());
    commit_matmuls();
    wait_for_matmuls<0>();
    grad.pin();
    shared.key_ring.release();
    shared.key_ring.advance();
  } while (steps.advance());
  shared.query_ring.advance();
#pragma unroll
  for (float& value : grad.values) value *= kScoreScale<kHeadSize> * static_cast<float>(M_LN2);
  store_head(grad, args.grad_qkv, args.heads + 2 * args.kv_heads, tile.head, tile, row);
}

template <int kHeadSize>
__global__ void __launch_bounds__(kSpecializedThreads, 1)
    attention_query_grads_kernel(const __grid_constant__ Arguments all) {
  Shared<kHeadSize> shared;
  if (threadIdx.x == 0) {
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
    for_each_tile(all.args.query_tiles, [&](const AttentionTile& tile) {
      sum_over_keys(all.args, tile, shared, consumer);
    });
  }
}

template <int kHeadSize>
void start(void* stream, const PackedAttentionGradArgs& args) {
  constexpr int kThreads = 256;
  start_early(row_terms_kernel<kHeadSize>, divide_up(args.tokens * args.heads * 8, kThreads),
              kThreads, {Dtype::kBFloat16, stream}, args);
  const Arguments all{map_of_heads(args.qkv, args, args.heads + 2 * args.kv_heads, kRows),
                      map_of_heads(args.grad_out, args, args.heads, kRows), args};
  start_on_hopper(attention_query_grads_kernel<kHeadSize>, "packed_attention_query_grads",
                  args.query_tiles.blocks, {kSpecializedThreads, Shared<kHeadSize>::kBytes},
                  /*cluster_size=*/1, stream, all);
}

}  // namespace

void packed_attention_query_grads(void* stream, const PackedAttentionGradArgs& args) {
  args.head_size == 64 ? start<64>(stream, args) : start<128>(stream, args);
}

}  // namespace ebb::cuda::detail
