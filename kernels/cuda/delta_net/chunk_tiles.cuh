#pragma once

#include "kernels/cuda/delta_net/heads.cuh"
#include "kernels/cuda/warp_matrix.cuh"

/// The matmuls of the chunked delta rule, in blocks of 16 x 16. With a chunk's cumulative log decay
/// g, D[i][j] = exp(g[i] - g[j]), and the state S before the chunk, they compute
///
///   T = inverse(I + strictly_lower(beta K K' * D))     P = lower(Q K' * D)
///   U = T (beta (V - exp(g) K S))                      O = exp(g) Q S + P U
///   the next S = exp(g[last]) S + (exp(g[last] - g) K)' U
namespace ebb::cuda::detail {

constexpr int kBlockSize = 16;
constexpr int kTokenBlocks = kDeltaChunkTokens / kBlockSize;
constexpr int kHeadBlocks = kDeltaHeadSize / kBlockSize;

/// A block in bf16, as an operand of the tensor cores.
using Operand = uint4;

__device__ inline Operand transposed(Operand block) {
  return {transpose_matrix(block.x), transpose_matrix(block.z), transpose_matrix(block.y),
          transpose_matrix(block.w)};
}

/// A block in fp32. A lane's elements are in the same order as in an Operand.
struct Block {
  static constexpr int kElements = 8;

  float at[kElements] = {};

  __device__ static int row(int i) { return threadIdx.x % kWarp / 4 + i / 2 % 2 * 8; }
  __device__ static int column(int i) { return threadIdx.x % 4 * 2 + i % 2 + i / 4 * 8; }

  template <typename Element>
  __device__ static Block of(Element element) {
    Block made;
#pragma unroll
    for (int i = 0; i < kElements; ++i) made.at[i] = element(i);
    return made;
  }

  __device__ static Block widened(Operand block) {
    const uint32_t pairs[] = {block.x, block.y, block.z, block.w};
    return of([&](int i) {
      return __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xFFFF0000);
    });
  }

  __device__ float operator[](int i) const { return at[i]; }

  __device__ Operand rounded() const {
    const auto pack = Pack<Bf16, kElements>::of(at);
    return *reinterpret_cast<const Operand*>(&pack);
  }

  /// Multiplies each column by its entry of `factors`.
  __device__ Block scaled(const float* factors) const {
    return of([&](int i) { return at[i] * factors[column(i)]; });
  }

  /// Adds a times the transpose of b.
  __device__ void add_product(Operand a, Operand b) {
    float4 left{at[0], at[1], at[2], at[3]};
    float4 right{at[4], at[5], at[6], at[7]};
    multiply<Bf16>(left, a, {b.x, b.z});
    multiply<Bf16>(right, a, {b.y, b.w});
    *this = {{left.x, left.y, left.z, left.w, right.x, right.y, right.z, right.w}};
  }
};

/// A chunk's rows of some columns of a matrix in global memory.
struct ChunkRows {
  Bf16* first;
  int64_t stride;
  int count;

  __device__ ChunkRows(void* matrix, int64_t width, int first_column, const DeltaChunk& chunk)
      : first(static_cast<Bf16*>(matrix) + chunk.first_token * width + first_column),
        stride(width),
        count(chunk.tokens) {}

  /// The chunk's T for `which` 0, and its P for 1.
  __device__ ChunkRows(const DeltaChunks& chunks, int64_t chunk_head, int which)
      : first(static_cast<Bf16*>(chunks.matrices) +
              (2 * chunk_head + which) * kDeltaChunkTokens * kDeltaChunkTokens),
        stride(kDeltaChunkTokens),
        count(kDeltaChunkTokens) {}

  /// Neighbouring lanes swap halves, so that each store writes whole sectors.
  __device__ void store(int row_block, int column_block, Operand block) const {
    const bool odd = threadIdx.x % 2 == 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t left = half == 0 ? block.x : block.y;
      const uint32_t right = half == 0 ? block.z : block.w;
      const uint32_t other = __shfl_xor_sync(kWholeWarp, odd ? left : right, 1);
      const int row = row_block * kBlockSize + Block::row(2 * half);
      Bf16* target = first + row * stride + column_block * kBlockSize + (odd ? 8 : 0) +
                     threadIdx.x % 4 / 2 * 4;
      if (row < count)
        *reinterpret_cast<uint2*>(target) = odd ? uint2{other, right} : uint2{left, other};
    }
  }
};

/// A chunk's rows in shared memory. The 16-byte pieces of each row are permuted, so that the same
/// piece of eight rows lies in different banks.
template <int kColumns>
struct alignas(128) Tile {
  static constexpr int kPieces = kColumns / 8;

  uint4 pieces[kDeltaChunkTokens * kPieces];

  __device__ static int index(int row, int piece) { return row * kPieces + (piece ^ row % 8); }

  /// All threads of the block take part. Rows past the chunk's end become zeros.
  __device__ void start_copy(const ChunkRows& rows) {
    for (int i = threadIdx.x; i < kDeltaChunkTokens * kPieces; i += blockDim.x) {
      const int row = i / kPieces;
      copy_async(__cvta_generic_to_shared(pieces + index(row, i % kPieces)),
                 rows.first + min(row, rows.count - 1) * rows.stride + i % kPieces * 8,
                 row < rows.count);
    }
  }

  __device__ Operand block(int row_block, int column_block) const {
    return load_matrices<false>(lane_address(row_block, column_block));
  }

  __device__ Operand transposed_block(int row_block, int column_block) const {
    const Operand parts = load_matrices<true>(lane_address(row_block, column_block));
    return {parts.x, parts.z, parts.y, parts.w};
  }

  __device__ void store(int row_block, int column_block, Operand block) {
    const uint32_t pairs[] = {block.x, block.y, block.z, block.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint4& piece =
          pieces[index(row_block * kBlockSize + Block::row(2 * i), 2 * column_block + i / 2)];
      reinterpret_cast<uint32_t*>(&piece)[threadIdx.x % 4] = pairs[i];
    }
  }

  __device__ uint32_t lane_address(int row_block, int column_block) const {
    const int lane = threadIdx.x % kWarp;
    return __cvta_generic_to_shared(
        pieces + index(row_block * kBlockSize + lane % 16, 2 * column_block + lane / 16));
  }
};

using HeadTile = Tile<kDeltaHeadSize>;
using SquareTile = Tile<kDeltaChunkTokens>;

/// One block of a times the transpose of b.
__device__ inline Block product_of(const HeadTile& a, int a_block, const HeadTile& b, int b_block) {
  Block sum;
#pragma unroll
  for (int i = 0; i < kHeadBlocks; ++i) sum.add_product(a.block(a_block, i), b.block(b_block, i));
  return sum;
}

/// The gates of one value head in one chunk. Tokens past its end neither decay nor write.
struct alignas(16) ChunkGates {
  float log_decay[kDeltaChunkTokens];  ///< The sum from the chunk's start, in base 2.
  float beta[kDeltaChunkTokens];
  float decay_from_start[kDeltaChunkTokens];
  float decay_to_end[kDeltaChunkTokens];

  __device__ static ChunkGates& of(const DeltaChunks& chunks, int64_t chunk_head) {
    return reinterpret_cast<ChunkGates*>(chunks.gates)[chunk_head];
  }

  __device__ void start_copy(const ChunkGates& source) {
    if (threadIdx.x >= sizeof(ChunkGates) / sizeof(uint4)) return;
    copy_async(__cvta_generic_to_shared(reinterpret_cast<uint4*>(this) + threadIdx.x),
               reinterpret_cast<const uint4*>(&source) + threadIdx.x, true);
  }

  __device__ float whole_decay() const { return decay_from_start[kDeltaChunkTokens - 1]; }

  /// A block of `lower(products * D)`, or with `writes` of `strictly_lower(beta products * D)`.
  __device__ Block masked(const Block& products, int row_block, int column_block,
                          bool writes) const {
    return Block::of([&](int i) {
      const int row = row_block * kBlockSize + Block::row(i);
      const int column = column_block * kBlockSize + Block::column(i);
      const float decayed = products[i] * power_of_two(log_decay[row] - log_decay[column]);
      return column + writes > row ? 0 : writes ? decayed * beta[row] : decayed;
    });
  }
};
static_assert(sizeof(ChunkGates) == kDeltaChunkGates * kDeltaChunkTokens * sizeof(float));

/// Finishes the copies of all threads of the block.
__device__ inline void await_tiles() {
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
}

/// Where a chunk's heads lie in global memory.
struct ChunkHeads {
  const DeltaLayer& layer;
  DeltaChunk chunk;
  int value_head;

  __device__ int key_head() const { return value_head / (layer.value_heads / layer.key_heads); }
  __device__ ChunkRows of_qkv(void* qkv, int head, int first_column = 0) const {
    return {qkv, channels_of(layer), head * kDeltaHeadSize + first_column, chunk};
  }
  __device__ ChunkRows queries(void* qkv) const { return of_qkv(qkv, key_head()); }
  __device__ ChunkRows keys(void* qkv) const { return of_qkv(qkv, layer.key_heads + key_head()); }
  __device__ ChunkRows values(void* qkv, int first_column = 0) const {
    return of_qkv(qkv, 2 * layer.key_heads + value_head, first_column);
  }
  /// The head's columns of a tensor that has only the value heads.
  __device__ ChunkRows outputs(void* heads, int first_column = 0) const {
    return {heads, layer.value_heads * kDeltaHeadSize, value_head * kDeltaHeadSize + first_column,
            chunk};
  }
};

/// This lane's part of a block of a saved state, whose rows are key columns. States are saved as
/// operands, so they go from one kernel's registers to the next's.
__device__ inline Operand& saved_state(const DeltaScans& scans, int64_t chunk_head, int key_block,
                                       int value_block) {
  const int64_t block = (chunk_head * kHeadBlocks + key_block) * kHeadBlocks + value_block;
  return static_cast<Operand*>(scans.chunk_states)[block * kWarp + threadIdx.x % kWarp];
}

/// The block's dynamic shared memory.
template <typename Shared>
__device__ Shared& shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  return *reinterpret_cast<Shared*>(bytes);
}

template <typename Shared, typename... Arguments>
void start_with_shared(void (*kernel)(Arguments...), const char* name, int64_t blocks, int warps,
                       void* stream, Arguments... arguments) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));
  kernel<<<blocks, warps * kWarp, sizeof(Shared), static_cast<cudaStream_t>(stream)>>>(
      arguments...);
  require_started(name);
}

}  // namespace ebb::cuda::detail
