// The gradients of a chunk's queries, keys, values and gates, once both scans have run. A block
// adds up the value heads of one key head, so there are no atomics. A warp takes 16 key columns,
// transposed, and so reads each block of the saved states straight into its registers.
//
// The gates need no matmuls of their own. Wherever a query or a key is scaled by a decay, the log
// of that decay has the gradient dot(vector, its gradient there).
#include "kernels/cuda/delta_net/chunk_tiles.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kWarps = kHeadBlocks;
constexpr int kLowerBlocks = kTokenBlocks * (kTokenBlocks + 1) / 2;

struct Shared {
  HeadTile queries;
  HeadTile keys;
  HeadTile output_grads;
  HeadTile updates;
  HeadTile error_grads;
  SquareTile query_key_grads;  // The gradient of Q K'.
  SquareTile key_key_grads;    // The gradient of K K', negated.
  ChunkGates gates;
};

/// The same memory at the end of a value head.
struct DecayGrads {
  float of_tokens[kWarps][kDeltaChunkTokens];
  float of_whole[kWarps];
};

__device__ void fill_product_grads(Shared& shared) {
  for (int job = threadIdx.x / kWarp; job < 2 * kLowerBlocks; job += kWarps) {
    const bool of_keys = job >= kLowerBlocks;
    int row = 0;
    int column = job % kLowerBlocks;
    while (column > row) column -= ++row;
    const Block products =
        product_of(of_keys ? shared.error_grads : shared.output_grads, row, shared.updates, column);
    (of_keys ? shared.key_key_grads : shared.query_key_grads)
        .store(row, column, shared.gates.masked(products, row, column, of_keys).rounded());
  }
}

/// Four threads take a token. An update is beta times what it would be with a beta of 1, so the
/// logit of beta has the gradient (1 - beta) dot(update, the error's gradient).
__device__ void store_value_and_beta_grads(const Shared& shared, const ChunkHeads& heads,
                                           const DeltaGrads& grads) {
  using Piece = Pack<Bf16, 8>;
  const int token = threadIdx.x / 4;
  const float beta = shared.gates.beta[token];
  const ChunkRows values = heads.values(grads.qkv);
  float dot = 0;
#pragma unroll
  for (int piece = threadIdx.x % 4; piece < HeadTile::kPieces; piece += 4) {
    const int at = HeadTile::index(token, piece);
    const Piece update = reinterpret_cast<const Piece*>(shared.updates.pieces)[at];
    const Piece grad = reinterpret_cast<const Piece*>(shared.error_grads.pieces)[at];
    float scaled[Piece::kSize];
#pragma unroll
    for (int i = 0; i < Piece::kSize; ++i) {
      dot += update[i] * grad[i];
      scaled[i] = beta * grad[i];
    }
    if (token < values.count) {
      reinterpret_cast<Piece*>(values.first + token * values.stride)[piece] = Piece::of(scaled);
    }
  }
  dot += __shfl_xor_sync(kWholeWarp, dot, 1);
  dot += __shfl_xor_sync(kWholeWarp, dot, 2);
  if (token < values.count && threadIdx.x % 4 == 0) {
    grads.beta_logits[int64_t{heads.chunk.first_token + token} * heads.layer.value_heads +
                      heads.value_head] = (1 - beta) * dot;
  }
}

/// One warp's columns of the gradients of the queries and the keys.
class KeyColumns {
 public:
  __device__ explicit KeyColumns(const Shared& shared) : shared_(shared) {}

  __device__ void add_head(const Operand (&state)[kHeadBlocks],
                           const Operand (&state_grad)[kHeadBlocks]) {
    const ChunkGates& gates = shared_.gates;
    of_whole_decay_ = 0;
#pragma unroll
    for (int i = 0; i < kHeadBlocks; ++i) {
      of_whole_decay_ += dot(Block::widened(state[i]), Block::widened(state_grad[i]));
    }
    of_whole_decay_ *= gates.whole_decay();
#pragma unroll
    for (int t = 0; t < kTokenBlocks; ++t) {
      const float* decay = gates.decay_from_start + t * kBlockSize;
      const Block keys = Block::widened(columns(shared_.keys, t));
      Block as_query = through(state, shared_.output_grads, t).scaled(decay);
      // A key reads from the state and from earlier keys. This part of its gradient is negated.
      Block as_reader =
          through(state, shared_.error_grads, t).scaled(decay).scaled(gates.beta + t * kBlockSize);
#pragma unroll
      for (int j = 0; j <= t; ++j) {
        const Operand earlier = columns(shared_.keys, j);
        as_query.add_product(earlier, shared_.query_key_grads.block(t, j));
        as_reader.add_product(earlier, shared_.key_key_grads.block(t, j));
      }
      Block as_writer =
          through(state_grad, shared_.updates, t).scaled(gates.decay_to_end + t * kBlockSize);
      of_whole_decay_ += dot(as_writer, keys);
      Block for_keys;  // It is negated too.
#pragma unroll
      for (int i = t; i < kTokenBlocks; ++i) {
        as_writer.add_product(columns(shared_.queries, i),
                              shared_.query_key_grads.transposed_block(i, t));
        for_keys.add_product(columns(shared_.keys, i),
                             shared_.key_key_grads.transposed_block(i, t));
      }
      const Block queries = Block::widened(columns(shared_.queries, t));
      const Block of_decay = Block::of([&](int i) {
        const float written = as_writer[i] - for_keys[i];
        query_grads_[t].at[i] += as_query[i];
        key_grads_[t].at[i] += written - as_reader[i];
        return queries[i] * as_query[i] - keys[i] * (as_reader[i] + written);
      });
      of_decay_[t] = column_sum(of_decay);
    }
  }

  __device__ void report(DecayGrads& grads) const {
    const float whole = warp_reduce(of_whole_decay_, Sum{});
    const int quarter = threadIdx.x % kWarp / 8;
    if (threadIdx.x % kWarp == 0) grads.of_whole[warp()] = whole;
#pragma unroll
    for (int t = 0; t < kTokenBlocks; ++t) {
      const int token = t * kBlockSize + Block::column(quarter / 2 * 4 + quarter % 2);
      if (threadIdx.x % 8 < 4) grads.of_tokens[warp()][token] = of_decay_[t];
    }
  }

  __device__ void store(const ChunkHeads& heads, void* qkv) const {
#pragma unroll
    for (int t = 0; t < kTokenBlocks; ++t) {
      heads.queries(qkv).store(t, warp(), transposed(query_grads_[t].rounded()));
      heads.keys(qkv).store(t, warp(), transposed(key_grads_[t].rounded()));
    }
  }

  __device__ static int warp() { return threadIdx.x / kWarp; }

 private:
  __device__ static Operand columns(const HeadTile& tile, int token_block) {
    return tile.transposed_block(token_block, warp());
  }

  __device__ static Block through(const Operand (&state)[kHeadBlocks], const HeadTile& values,
                                  int token_block) {
    Block sum;
#pragma unroll
    for (int i = 0; i < kHeadBlocks; ++i) sum.add_product(state[i], values.block(token_block, i));
    return sum;
  }

  /// This lane's share of the sum of the products.
  __device__ static float dot(const Block& a, const Block& b) {
    float total = 0;
#pragma unroll
    for (int i = 0; i < Block::kElements; ++i) total += a[i] * b[i];
    return total;
  }

  /// A lane has four columns, and each quarter of the warp gets the sum of one of them.
  __device__ static float column_sum(const Block& block) {
    const auto halved = [](float low, float high, int distance) {
      const bool upper = (threadIdx.x & distance) != 0;
      return (upper ? high : low) + __shfl_xor_sync(kWholeWarp, upper ? low : high, distance);
    };
    const float sum = halved(halved(block[0] + block[2], block[4] + block[6], 16),
                             halved(block[1] + block[3], block[5] + block[7], 16), 8);
    return sum + __shfl_xor_sync(kWholeWarp, sum, 4);
  }

  const Shared& shared_;
  Block query_grads_[kTokenBlocks];
  Block key_grads_[kTokenBlocks];
  float of_decay_[kTokenBlocks];
  float of_whole_decay_;
};

/// A token's log decay is part of the sums of all later tokens. One warp adds those up.
__device__ void store_decay_grads(const DecayGrads& partial, const ChunkHeads& heads,
                                  const DeltaGrads& grads) {
  const int lane = threadIdx.x;
  float sums[2] = {};
  float whole = 0;
  for (int warp = 0; warp < kWarps; ++warp) {
    sums[0] += partial.of_tokens[warp][2 * lane];
    sums[1] += partial.of_tokens[warp][2 * lane + 1];
    whole += partial.of_whole[warp];
  }
  const float first = sums[0];
  sums[0] += sums[1];
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const float later = __shfl_down_sync(kWholeWarp, sums[0], distance);
    if (lane + distance < kWarp) sums[0] += later;
  }
  sums[1] = sums[0] - first;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int64_t token = heads.chunk.first_token + 2 * lane + i;
    if (2 * lane + i < heads.chunk.tokens) {
      grads.log_decay[token * heads.layer.value_heads + heads.value_head] = sums[i] + whole;
    }
  }
}

__global__ void __launch_bounds__(kWarps* kWarp, 1)
    grads_kernel(DeltaLayer layer, DeltaChunks chunks, DeltaScans forward, DeltaScans backward,
                 DeltaGrads grads) {
  Shared& shared = shared_memory<Shared>();
  const int chunk = blockIdx.x / layer.key_heads;
  const int group = layer.value_heads / layer.key_heads;
  const int first_head = blockIdx.x % layer.key_heads * group;
  ChunkHeads heads{layer, chunks.chunks[chunk], first_head};
  shared.queries.start_copy(heads.queries(chunks.qkv));
  shared.keys.start_copy(heads.keys(chunks.qkv));
  KeyColumns columns(shared);
  for (int head = first_head; head < first_head + group; ++head) {
    heads.value_head = head;
    const int64_t chunk_head = int64_t{chunk} * layer.value_heads + head;
    shared.output_grads.start_copy(heads.outputs(backward.out));
    shared.updates.start_copy(heads.outputs(forward.updates));
    shared.error_grads.start_copy(heads.outputs(backward.updates));
    shared.gates.start_copy(ChunkGates::of(chunks, chunk_head));
    Operand state[kHeadBlocks];
    Operand state_grad[kHeadBlocks];
#pragma unroll
    for (int i = 0; i < kHeadBlocks; ++i) {
      state[i] = saved_state(forward, chunk_head, columns.warp(), i);
      state_grad[i] = saved_state(backward, chunk_head, columns.warp(), i);
    }
    await_tiles();
    fill_product_grads(shared);
    store_value_and_beta_grads(shared, heads, grads);
    __syncthreads();
    columns.add_head(state, state_grad);
    __syncthreads();
    // The next head writes here only after its first barrier.
    auto& partial = reinterpret_cast<DecayGrads&>(shared.query_key_grads);
    columns.report(partial);
    __syncthreads();
    if (threadIdx.x < kWarp) store_decay_grads(partial, heads, grads);
  }
  columns.store(heads, grads.qkv);
}

}  // namespace

void delta_chunk_grads(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks,
                       const DeltaScans& forward, const DeltaScans& backward,
                       const DeltaGrads& grads) {
  start_with_shared<Shared>(grads_kernel, "delta_chunk_grads",
                            int64_t{chunks.count} * layer.key_heads, kWarps, stream, layer, chunks,
                            forward, backward, grads);
}

}  // namespace ebb::cuda::detail
