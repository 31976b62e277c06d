// The part of the delta rule that needs no state, so all chunks compute it at once: the gates, P
// and T. The columns of a triangular inverse are independent, so a thread solves for one in
// registers.
#include "kernels/cuda/delta_net/chunk_tiles.cuh"

namespace ebb::cuda::detail {
namespace {

struct Shared {
  HeadTile queries;
  HeadTile keys;
  ChunkGates gates;
  alignas(16) float system[kDeltaChunkTokens][kDeltaChunkTokens + 8];  // Padding spreads the banks.
};

/// One warp does this, with two tokens in each lane.
__device__ void fill_gates(const ChunkHeads& heads, const DeltaChunks& chunks, ChunkGates& gates) {
  const int lane = threadIdx.x;
  float sums[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int token = 2 * lane + i;
    const int64_t at =
        int64_t{heads.chunk.first_token + token} * heads.layer.value_heads + heads.value_head;
    const bool exists = token < heads.chunk.tokens;
    sums[i] = exists ? chunks.log_decay[at] * static_cast<float>(M_LOG2E) : 0;
    gates.beta[token] = exists ? chunks.beta[at] : 0;
  }
  const float second = sums[1];
  sums[1] += sums[0];
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const float earlier = __shfl_up_sync(kWholeWarp, sums[1], distance);
    if (lane >= distance) sums[1] += earlier;
  }
  sums[0] = sums[1] - second;
  const float whole = __shfl_sync(kWholeWarp, sums[1], kWarp - 1);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    gates.log_decay[2 * lane + i] = sums[i];
    gates.decay_from_start[2 * lane + i] = power_of_two(sums[i]);
    gates.decay_to_end[2 * lane + i] = power_of_two(whole - sums[i]);
  }
}

/// Forward substitution for column `threadIdx.x` of T.
__device__ void invert(const Shared& shared, const ChunkRows& inverse) {
  float solved[kDeltaChunkTokens] = {};
#pragma unroll
  for (int row = 0; row < kDeltaChunkTokens; ++row) {
    float4 sums{};
#pragma unroll
    for (int i = 0; i < row; i += 4) {
      const float4 factors = *reinterpret_cast<const float4*>(&shared.system[row][i]);
      sums = {sums.x + factors.x * solved[i], sums.y + factors.y * solved[i + 1],
              sums.z + factors.z * solved[i + 2], sums.w + factors.w * solved[i + 3]};
    }
    solved[row] = (row == threadIdx.x) - ((sums.x + sums.y) + (sums.z + sums.w));
    inverse.first[row * kDeltaChunkTokens + threadIdx.x] = solved[row];
  }
}

__global__ void __launch_bounds__(kTokenBlocks* kWarp, 4)
    matrices_kernel(DeltaLayer layer, DeltaChunks chunks) {
  Shared& shared = shared_memory<Shared>();
  const ChunkHeads heads{layer, chunks.chunks[blockIdx.x / layer.value_heads],
                         static_cast<int>(blockIdx.x % layer.value_heads)};
  const int warp = threadIdx.x / kWarp;
  shared.queries.start_copy(heads.queries(chunks.qkv));
  shared.keys.start_copy(heads.keys(chunks.qkv));
  if (warp == 0) fill_gates(heads, chunks, shared.gates);
  await_tiles();

  for (int block = 0; block <= warp; ++block) {
    const Block system = shared.gates.masked(product_of(shared.keys, warp, shared.keys, block),
                                             warp, block, /*writes=*/true);
#pragma unroll
    for (int i = 0; i < Block::kElements; ++i) {
      shared.system[warp * kBlockSize + Block::row(i)][block * kBlockSize + Block::column(i)] =
          system[i];
    }
  }
  __syncthreads();
  if (threadIdx.x < kDeltaChunkTokens) return invert(shared, {chunks, blockIdx.x, 0});

  reinterpret_cast<uint4*>(&ChunkGates::of(chunks, blockIdx.x))[threadIdx.x - kDeltaChunkTokens] =
      reinterpret_cast<const uint4*>(&shared.gates)[threadIdx.x - kDeltaChunkTokens];
  const ChunkRows scores(chunks, blockIdx.x, 1);
  for (int row = 0; row < kTokenBlocks; ++row) {
    for (int column = warp % 2; column < kTokenBlocks; column += 2) {
      const Block products =
          column <= row ? product_of(shared.queries, row, shared.keys, column) : Block();
      scores.store(row, column,
                   shared.gates.masked(products, row, column, /*writes=*/false).rounded());
    }
  }
}

}  // namespace

void delta_chunk_matrices(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks) {
  start_with_shared<Shared>(matrices_kernel, "delta_chunk_matrices",
                            int64_t{chunks.count} * layer.value_heads, kTokenBlocks, stream, layer,
                            chunks);
}

}  // namespace ebb::cuda::detail
