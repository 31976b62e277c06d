// The second half of the backward pass: the gradients of each tile of keys and values, summed over
// all the queries that see them, in every head of their group and every sample of their prompt.
// Where that is too much for one block, several sum a part each, and a second kernel adds the parts
// in order.
#include "kernels/cuda/hopper/attention_tiles.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kKeys = kAttentionTileRows;

struct Arguments {
  CUtensorMap keys, queries, grad_out;
  PackedAttentionGradArgs args;
};

template <int kHeadSize>
struct Shared {
  static constexpr int kQueries = key_grad_step_rows(kHeadSize);
  using KeyTile = HeadTile<kKeys, kHeadSize>;
  using QueryTile = HeadTile<kQueries, kHeadSize>;
  static constexpr int kKeyStages = kHeadSize == 64 ? 2 : 1;
  static constexpr int kStages = 4;
  static constexpr int kTermBytes = kQueries * sizeof(float2);
  static constexpr int kBytes = kKeyStages * (2 * KeyTile::kBytes + Ring::kStageBytes) +
                                kStages * (2 * QueryTile::kBytes + kTermBytes + Ring::kStageBytes);

  __device__ uint32_t terms(int stage) const { return grads[kStages].address + stage * kTermBytes; }

  KeyTile keys{dynamic_shared_memory()};
  KeyTile values = keys[kKeyStages];
  QueryTile queries{values[kKeyStages].address};
  QueryTile grads = queries[kStages];
  Ring key_ring{terms(kStages), kKeyStages};
  Ring query_ring{key_ring.barriers + kKeyStages * Ring::kStageBytes, kStages};
};

/// Calls `visit(head, steps)` for each step of queries of each head in the tile's group.
template <int kQueries, typename Visit>
__device__ void for_each_step(const PackedAttentionGradArgs& args, const AttentionTile& tile,
                              Visit visit) {
  const int group = args.heads / args.kv_heads;
  Steps<kQueries> steps(args.key_tiles, tile);
  do {
#pragma unroll 1
    for (int head = tile.head * group; head < (tile.head + 1) * group; ++head) visit(head, steps);
  } while (steps.advance());
}

/// A whole warp loads, because TMA cannot start at any token of the row terms.
template <int kHeadSize>
__device__ void load_tiles(const Arguments& all, Shared<kHeadSize>& shared) {
  constexpr int kQueries = Shared<kHeadSize>::kQueries;
  const PackedAttentionGradArgs& args = all.args;
  for_each_tile(args.key_tiles, [&](const AttentionTile& tile) {
    Ring& keys = shared.key_ring;
    keys.wait_until_empty();
    if (elect_one()) {
      const int key_head = args.heads + tile.head;
      keys.full().arrive_expecting(2 * shared.keys.kBytes);
      shared.keys[keys.stage].load(all.keys, tile.first_token, key_head, keys.full());
      shared.values[keys.stage].load(all.keys, tile.first_token, key_head + args.kv_heads,
                                     keys.full());
    }
    keys.advance();
    for_each_step<kQueries>(args, tile, [&](int head, const Steps<kQueries>& steps) {
      Ring& ring = shared.query_ring;
      ring.wait_until_empty();
      if (elect_one()) {
        ring.full().arrive_expecting(2 * shared.queries.kBytes);
        shared.queries[ring.stage].load(all.queries, steps.first_token(), head, ring.full());
        shared.grads[ring.stage].load(all.grad_out, steps.first_token(), head, ring.full());
      }
      const float2* terms = reinterpret_cast<const float2*>(args.row_terms) + head * args.tokens +
                            steps.first_token();
#pragma unroll
      for (int first = 0; first < kQueries; first += kWarp) {
        const int query = first + threadIdx.x;
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8;"
                     :
                     : "r"(shared.terms(ring.stage) + query * 8),
                       "l"(terms + min(query, steps.tokens() - 1))
                     : "memory");
      }
      ring.full().arrive_after_copies();
      ring.advance();
    });
  });
  asm volatile("cp.async.wait_all;" : : : "memory");
}

template <int kHeadSize>
__device__ void store_in_slot(const Sums<kHeadSize>& sums, float* slot, int row) {
#pragma unroll
  for (int i = 0; i < sums.kCount; i += 2) {
    float* pair = slot + (row + 8 * sums.half_of(i)) * 2 * kHeadSize + sums.column_of(i);
    *reinterpret_cast<float2*>(pair) = {sums[i], sums[i + 1]};
  }
}

/// Keys are the rows of all sums here, and queries the columns of the weights.
template <int kHeadSize>
__device__ void sum_over_queries(const PackedAttentionGradArgs& args, const AttentionTile& tile,
                                 Shared<kHeadSize>& shared, int consumer) {
  constexpr int kQueries = Shared<kHeadSize>::kQueries;
  const int row = consumer * kMmaRows + sum_row();
  const auto keys = shared.keys[shared.key_ring.stage].tokens(consumer * kMmaRows);
  const auto values = shared.values[shared.key_ring.stage].tokens(consumer * kMmaRows);
  Sums<kHeadSize> grad_keys{};
  Sums<kHeadSize> grad_values{};
  shared.key_ring.wait_until_full();
  for_each_step<kQueries>(args, tile, [&](int /*head*/, const Steps<kQueries>& steps) {
    Ring& ring = shared.query_ring;
    const auto queries = shared.queries[ring.stage];
    const auto grads = shared.grads[ring.stage];
    const float2* terms = shared_pointer<float2>(shared.terms(ring.stage));
    Sums<kQueries> weights;
    Sums<kQueries> grad_weights;
    ring.wait_until_full();
    begin_matmuls();
    start_matmul<kHeadSize>(weights, keys, queries.tokens(), /*adds=*/false);
    commit_matmuls();
    start_matmul<kHeadSize>(grad_weights, values, grads.tokens(), /*adds=*/false);
    commit_matmuls();

    wait_for_matmuls<1>();
    weights.pin();
    steps.mask(weights, row);
#pragma unroll
    for (int i = 0; i < weights.kCount; ++i) {
      weights[i] =
          power_of_two(fmaf(weights[i], kScoreScale<kHeadSize>, -terms[weights.column_of(i)].x));
    }
    finish_before_waiting(weights, ring);
    wait_for_matmuls<0>();
    grad_weights.pin();
#pragma unroll
    for (int i = 0; i < weights.kCount; ++i) {
      grad_weights[i] = weights[i] * (grad_weights[i] - terms[weights.column_of(i)].y);
    }
    Rounded<kQueries> rounded_weights;
    Rounded<kQueries> grad_scores;
    rounded_weights.set(weights);
    grad_scores.set(grad_weights);

    grad_values.pin();
    grad_keys.pin();
    begin_matmuls();
    start_matmul(grad_values, rounded_weights, grads.transposed());
    start_matmul(grad_keys, grad_scores, queries.transposed());
    commit_matmuls();
    wait_for_matmuls<0>();
    grad_values.pin();
    grad_keys.pin();
    ring.release();
    ring.advance();
  });
  shared.key_ring.release();
  shared.key_ring.advance();

#pragma unroll
  for (float& value : grad_keys.values) value *= kScoreScale<kHeadSize> * static_cast<float>(M_LN2);
  if (tile.slot == AttentionTile::kWhole) {
    const int heads = args.heads + 2 * args.kv_heads;
    store_head(grad_keys, args.grad_qkv, heads, args.heads + tile.head, tile, row);
    store_head(grad_values, args.grad_qkv, heads, args.heads + args.kv_heads + tile.head, tile,
               row);
  } else {
    float* slot = args.slots + int64_t{tile.slot} * kKeys * 2 * kHeadSize;
    store_in_slot(grad_keys, slot, row);
    store_in_slot(grad_values, slot + kHeadSize, row);
  }
}

template <int kHeadSize>
__global__ void __launch_bounds__(kSpecializedThreads, 1)
    attention_key_grads_kernel(const __grid_constant__ Arguments all) {
  Shared<kHeadSize> shared;
  if (threadIdx.x == 0) {
    shared.key_ring.init(1, kConsumerWarps);
    shared.query_ring.init(1 + kWarp, kConsumerWarps);
  }
  __syncthreads();
  wait_for_inputs();
  const int consumer = warpgroup_index() - 1;
  if (consumer < 0) {
    become_producer();
    if (warp_index() == 0) load_tiles(all, shared);
  } else {
    become_consumer();
    for_each_tile(all.args.key_tiles, [&](const AttentionTile& tile) {
      sum_over_queries(all.args, tile, shared, consumer);
    });
  }
}

constexpr int kMergeThreads = 256;

/// A thread adds up four columns of one key or value.
template <int kHeadSize>
__global__ void merge_slots_kernel(PackedAttentionGradArgs args) {
  constexpr int kRowFours = 2 * kHeadSize / 4;
  wait_for_inputs();
  const AttentionTile merge = args.merges[blockIdx.x];
  const int four = blockIdx.y * kMergeThreads + threadIdx.x;
  const int row = four / kRowFours;
  if (row >= merge.tokens) return;
  float sums[4] = {};
#pragma unroll 4
  for (int64_t slot = merge.first_run; slot < merge.end_run; ++slot) {
    const auto part =
        reinterpret_cast<Pack<float, 4>*>(args.slots)[slot * kKeys * kRowFours + four];
    for (int i = 0; i < 4; ++i) sums[i] += part[i];
  }
  Pack<Bf16, 4> rounded;
  for (int i = 0; i < 4; ++i) rounded.set(i, sums[i]);
  const int column = four % kRowFours * 4;
  const int64_t head = int64_t{merge.first_token + row} * (args.heads + 2 * args.kv_heads) +
                       args.heads + column / kHeadSize * args.kv_heads + merge.head;
  static_cast<Pack<Bf16, 4>*>(args.grad_qkv)[(head * kHeadSize + column % kHeadSize) / 4] = rounded;
}

template <int kHeadSize>
void start(void* stream, const PackedAttentionGradArgs& args) {
  constexpr int kQueries = Shared<kHeadSize>::kQueries;
  const int all_heads = args.heads + 2 * args.kv_heads;
  const Arguments all{map_of_heads(args.qkv, args, all_heads, kKeys),
                      map_of_heads(args.qkv, args, all_heads, kQueries),
                      map_of_heads(args.grad_out, args, args.heads, kQueries), args};
  start_on_hopper(attention_key_grads_kernel<kHeadSize>, "packed_attention_key_grads",
                  args.key_tiles.blocks, {kSpecializedThreads, Shared<kHeadSize>::kBytes},
                  /*cluster_size=*/1, stream, all);
  if (args.merge_count == 0) return;
  start_early(merge_slots_kernel<kHeadSize>,
              dim3(args.merge_count, kKeys * 2 * kHeadSize / 4 / kMergeThreads), kMergeThreads,
              {Dtype::kBFloat16, stream}, args);
  require_started("packed_attention_key_grads");
}

}  // namespace

void packed_attention_key_grads(void* stream, const PackedAttentionGradArgs& args) {
  args.head_size == 64 ? start<64>(stream, args) : start<128>(stream, args);
}

}  // namespace ebb::cuda::detail
