// The matmuls of a decode step. They take microseconds, and most of that is spent waiting for
// memory. So a block starts while the kernels before it still run, and loads its first weights
// before it waits for its inputs. Each block computes one tile. Where the tiles are too few to fill
// the GPU, the blocks of a cluster divide a tile's inputs, and send each other their sums.
#include <utility>

#include "kernels/cuda/decode_shared_memory.h"
#include "kernels/cuda/hopper/fp8_scaling.cuh"
#include "kernels/cuda/hopper/matmul_terms.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kMaxClusterSize = 8;
constexpr int kWarpRows = 16;

struct Arguments {
  TermMaps terms;
  DecodeMatmulArgs args;
  DecodeSharedMemory shared;
  const Bf16* bias;
  int rows;
  int out_columns;  ///< With SwiGLU these are half of the matmul's outputs.
  bool weights_are_ready;
  Fp8Scaling scaling;
};

/// What one block computes. The grid is [splits, tiles of columns, tiles of rows]. A block has a
/// warpgroup for each `kParts` times 64 rows, and then the threads that load. A slab is the 16 rows
/// that a warp has of one part.
template <int kColumns, int kParts>
class Tile {
 public:
  __device__ explicit Tile(const Arguments& all)
      : all_(all),
        tiling_(all.args.tiling),
        gated_(all.args.output == DecodeOutput::kSwiGlu),
        row_(blockIdx.z * tiling_.rows),
        rows_(min(tiling_.rows, all.rows - row_)),
        column_(blockIdx.y * (gated_ ? kHalf : kColumns)),
        first_block_(all.terms.blocks * blockIdx.x / gridDim.x),
        blocks_(all.terms.blocks * (blockIdx.x + 1) / gridDim.x - first_block_) {}

  __device__ int computing_warps() const { return tiling_.rows / (kParts * kWarpRows); }
  __device__ int slab(int part) const { return (warp_ / 4 * kParts + part) * 4 + warp_ % 4; }
  __device__ bool has_rows(int part) const { return slab(part) * kWarpRows < rows_; }

  /// One thread calls this. The block must then synchronise.
  __device__ void init_barriers() const {
    prefetch_tensor_map(all_.terms.weight[0]);
    prefetch_tensor_map(all_.terms.x[0]);
    arrived().init(1);
    ring().init(1, computing_warps());
    const int own_eights = (kColumns / 8 - blockIdx.x + gridDim.x - 1) / gridDim.x;
    arrived().arrive_expecting(own_eights * gridDim.x * threads_with_rows() * sizeof(float4));
  }

  /// One thread calls this.
  __device__ void load() const {
    const int count = min(tiling_.stages, blocks_);
    Ring own = ring();
    TermMaps::Block from(all_.terms, first_block_);
    if (!all_.weights_are_ready) cudaGridDependencySynchronize();
    Ring early = own;
#pragma unroll 1
    for (TermMaps::Block each = from; early.stage < count; ++early.stage, each.advance()) {
      load_weights(early, each);
    }
    cudaGridDependencySynchronize();
#pragma unroll 1
    for (int block = 0; block < count; ++block, own.advance(), from.advance())
      load_inputs(own, from);
#pragma unroll 1
    for (int block = count; block < blocks_; ++block, own.advance(), from.advance()) {
      own.wait_until_empty();
      load_weights(own, from);
      load_inputs(own, from);
    }
  }

  /// The sums of the first split start from the bias, unless the matmul is in FP8.
  __device__ void start(Sums<kColumns>& sums) const {
    if (!all_.weights_are_ready) cudaGridDependencySynchronize();
    using Pair = Pack<Bf16, 2>;
    const bool biased = all_.bias != nullptr && blockIdx.x == 0;
#pragma unroll
    for (int i = 0; i < sums.kCount; i += 4) {
      const int half = sums.offset_of(i) / kHalf;
      const int output = min(output_of(half) - half * kHalf + sums.column_of(i),
                             all_.out_columns * (gated_ ? 2 : 1) - 2);
      const Pair pair = biased ? *reinterpret_cast<const Pair*>(all_.bias + output) : Pair{};
      sums[i] = sums[i + 2] = pair[0];
      sums[i + 1] = sums[i + 3] = pair[1];
    }
  }

  template <bool kFp8>
  __device__ void multiply(Sums<kColumns> (&sums)[kParts]) const {
    Ring own = ring();
    if constexpr (kFp8) {
      const TileScales<kColumns, kParts> scales(
          all_.scaling, row_ + slab(0) * kWarpRows + threadIdx.x % kWarp / 4, output_of(0),
          output_of(1));
      const int in_fp8 = min(max(all_.terms.term_blocks[0] - first_block_, 0), blocks_);
      if (in_fp8 > 0) {
        add_blocks<true>(sums, in_fp8, own);
        scales.apply(sums, /*adds_bias=*/blockIdx.x == 0);
      }
      if (in_fp8 < blocks_) add_blocks<false>(sums, blocks_ - in_fp8, own);
    } else {
      add_blocks<false>(sums, blocks_, own);
    }
  }

  /// Each eight columns belong to one of the splits, which gets all their sums.
  __device__ void send_to_owners(const Sums<kColumns>& sums, int part) const {
    const int splits = gridDim.x;
    const int slot_bytes = threads_with_rows() * sizeof(float4);
    uint32_t slot = first_slot(part) + blockIdx.x * slot_bytes;
    int owner = 0;
#pragma unroll
    for (int i = 0; i < sums.kCount; i += 4) {
      send({sums[i], sums[i + 1], sums[i + 2], sums[i + 3]}, slot, arrived(), owner);
      owner = owner + 1 < splits ? owner + 1 : 0;
      slot += owner == 0 ? splits * slot_bytes : 0;
    }
  }

  __device__ void add_and_store(int part) const {
    const int splits = gridDim.x;
    const int slot_bytes = threads_with_rows() * sizeof(float4);
    uint32_t slot = first_slot(part);
    arrived().wait(0);
    const int row = slab(part) * kWarpRows + threadIdx.x % kWarp / 4;
#pragma unroll 1
    for (int column = 8 * blockIdx.x; column < kColumns; column += 8 * splits) {
      float4 total{};
#pragma unroll
      for (int split = 0; split < kMaxClusterSize; ++split) {
        const float4 sum =
            split < splits ? *shared_pointer<float4>(slot + split * slot_bytes) : float4{};
        total = {total.x + sum.x, total.y + sum.y, total.z + sum.z, total.w + sum.w};
      }
      slot += splits * slot_bytes;
      store_pair(row, column + Sums<kColumns>::column_of(0), total.x, total.y);
      store_pair(row + 8, column + Sums<kColumns>::column_of(0), total.z, total.w);
    }
  }

  /// Stores the sums of a matmul that is not split. A cluster of one block cannot `send` to itself.
  __device__ void store_floats(const Sums<kColumns>& sums, int part) const {
    const int row = slab(part) * kWarpRows + threadIdx.x % kWarp / 4;
#pragma unroll
    for (int i = 0; i < sums.kCount; i += 2) {
      store_pair(row + 8 * sums.half_of(i), sums.column_of(i), sums[i], sums[i + 1]);
    }
  }

  /// A warp's results go through shared memory, so that they are stored in whole rows.
  template <bool kGated>
  __device__ void store(const Sums<kColumns>& sums, int part) const {
    using Pair = Pack<Bf16, 2>;
    constexpr int kEights = (kGated ? kHalf : kColumns) / 8;
    constexpr int kRowBytes = (kEights | 1) * sizeof(uint4);  // An odd size avoids bank conflicts.
    const int lane = threadIdx.x % kWarp;
    const uint32_t staged = start_ + slab(part) * kWarpRows * kRowBytes;
    const auto pair_at = [&](int i) {
      return Pair::of({sums[i] * all_.args.scale, sums[i + 1] * all_.args.scale});
    };
#pragma unroll
    for (int i = 0; i < 4 * kEights; i += 2) {
      Pair pair = pair_at(i);
      if constexpr (kGated) pair = swiglu_of(pair, pair_at(i + 4 * kEights));
      *shared_pointer<Pair>(staged + (lane / 4 + 8 * sums.half_of(i)) * kRowBytes +
                            sums.column_of(i) * sizeof(Bf16)) = pair;
    }
    __syncwarp();
    const int rows = min(kWarpRows, rows_ - slab(part) * kWarpRows);
    Bf16* out = static_cast<Bf16*>(all_.args.out) +
                int64_t{row_ + slab(part) * kWarpRows} * all_.out_columns + column_;
#pragma unroll 2
    for (unsigned i = lane; i < rows * kEights; i += kWarp) {
      const int row = i / kEights;
      const int column = i % kEights * 8;
      if (column_ + column >= all_.out_columns) continue;
      *reinterpret_cast<uint4*>(out + row * all_.out_columns + column) =
          *shared_pointer<uint4>(staged + row * kRowBytes + column * sizeof(Bf16));
    }
  }

 private:
  static constexpr int kHalf = kColumns / 2;

  template <bool kFp8>
  __device__ void add_blocks(Sums<kColumns> (&sums)[kParts], int blocks, Ring& own) const {
    Ring previous = own;
#pragma unroll
    for (int part = 0; part < kParts; ++part) sums[part].pin();
    __builtin_assume(blocks > 0);
    for (int block = 0; block < blocks; ++block, previous = own, own.advance()) {
      own.wait_until_full();
      begin_matmuls();
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const uint32_t rows = inputs(own) + slab(part) / 4 * kMmaRows * kPanelRowBytes;
        start_matmul<kMatmulBlockDepth, kFp8>(sums[part], SharedOperand<false>{rows},
                                              SharedOperand<false>{weights(own)}, /*adds=*/true);
      }
      commit_matmuls();
      wait_for_matmuls<1>();
      if (block > 0) previous.release();
    }
    wait_for_matmuls<0>();
    if constexpr (kFp8) previous.release();  // Blocks in bf16 may follow.
#pragma unroll
    for (int part = 0; part < kParts; ++part) sums[part].pin();
  }

  __device__ Barrier arrived() const { return {dynamic_shared_memory()}; }
  __device__ Ring ring() const { return {arrived().address + Barrier::kBytes, tiling_.stages}; }
  __device__ int threads_with_rows() const { return (rows_ + kWarpRows - 1U) / kWarpRows * kWarp; }

  __device__ uint32_t first_slot(int part) const {
    return start_ + (slab(part) * kWarp + threadIdx.x % kWarp) * sizeof(float4);
  }

  /// The first output of a half of the tile. With SwiGLU the halves are the gate and the up values.
  __device__ int output_of(int half) const {
    return column_ + half * (gated_ ? all_.out_columns : kHalf);
  }

  __device__ uint32_t inputs(const Ring& at) const {
    return start_ + at.stage * all_.shared.stage_bytes;
  }
  __device__ uint32_t weights(const Ring& at) const {
    return inputs(at) + all_.shared.x_rows * kPanelRowBytes;
  }

  __device__ void load_weights(const Ring& at, const TermMaps::Block& from) const {
    const auto load_from = [&](int half) {
      load_panel(weights(at) + half * kHalf * kPanelRowBytes, *from.weight,
                 output_of(half) - from.first_output, from.first_input, at.full(),
                 /*read_once=*/gridDim.z == 1);
    };
    at.full().arrive_expecting(all_.shared.stage_bytes);
    load_from(0);
    if (gated_) load_from(1);
  }

  __device__ void load_inputs(const Ring& at, const TermMaps::Block& from) const {
    load_panel(inputs(at), *from.x, row_, from.first_input, at.full());
  }

  __device__ void store_pair(int row, int column, float first, float second) const {
    if (row >= rows_ || column_ + column >= all_.out_columns) return;
    const int64_t pair = (int64_t{row_ + row} * all_.out_columns + column_ + column) / 2;
    const float scaled[] = {first * all_.args.scale, second * all_.args.scale};
    if (all_.args.output == DecodeOutput::kFloat32) {
      static_cast<Pack<float, 2>*>(all_.args.out)[pair] = Pack<float, 2>::of(scaled);
    } else {
      static_cast<Pack<Bf16, 2>*>(all_.args.out)[pair] = Pack<Bf16, 2>::of(scaled);
    }
  }

  const Arguments& all_;
  const DecodeTiling& tiling_;
  const uint32_t start_ = dynamic_shared_memory() + DecodeSharedMemory::kBarrierBytes;
  const int warp_ = warp_index();
  bool gated_;
  int row_, rows_, column_;
  int first_block_, blocks_;
};

/// The largest tile has too many sums for four warpgroups and a warp that loads. It has two, and a
/// whole warpgroup that loads, because only that can hand its registers to the others.
constexpr int parts_of(DecodeTiling tiling) {
  return tiling.rows == 256 && tiling.columns > 128 ? 2 : 1;
}

template <int kColumns, int kParts, bool kFp8>
__global__ void __maxnreg__(kColumns <= 128 ? 96 : 128)
    decode_matmul_kernel(const __grid_constant__ Arguments all) {
  const Tile<kColumns, kParts> tile(all);
  cudaTriggerProgrammaticLaunchCompletion();
  if (threadIdx.x == 0) tile.init_barriers();
  __syncthreads();
  const bool reduces = gridDim.x > 1;
  if (warp_index() >= tile.computing_warps()) {
    if constexpr (kParts == 2) asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (warp_index() == tile.computing_warps() && elect_one()) tile.load();
    __syncwarp();
    return reduces ? sync_cluster_relaxed() : __syncthreads();
  }
  if constexpr (kParts == 2) asm volatile("setmaxnreg.inc.sync.aligned.u32 176;");
  Sums<kColumns> sums[kParts] = {};
#pragma unroll
  for (int part = 0; !kFp8 && part < kParts; ++part) tile.start(sums[part]);
  cudaGridDependencySynchronize();
  tile.template multiply<kFp8>(sums);
  reduces ? sync_cluster_relaxed() : __syncthreads();  // The stages are free now.
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    if (!tile.has_rows(part)) continue;
    if (reduces) {
      tile.send_to_owners(sums[part], part);
    } else if (all.args.output == DecodeOutput::kFloat32) {
      tile.store_floats(sums[part], part);
    } else if (all.args.output == DecodeOutput::kSwiGlu) {
      tile.template store<true>(sums[part], part);
    } else {
      tile.template store<false>(sums[part], part);
    }
  }
#pragma unroll 1
  for (int part = 0; reduces && part < kParts && tile.has_rows(part); ++part)
    tile.add_and_store(part);
}

template <bool kFp8, int... kIndex>
auto kernel_for(DecodeTiling tiling, std::integer_sequence<int, kIndex...> /*indices*/) {
  using Kernel = void (*)(Arguments);
  const Kernel of_one_part[] = {decode_matmul_kernel<16 * (kIndex + 1), 1, kFp8>...};
  return parts_of(tiling) == 1 ? of_one_part[tiling.columns / 16 - 1]
                               : decode_matmul_kernel<144, 2, kFp8>;
}

}  // namespace

void decode_matmul(void* stream, const Matmul& matmul, const DecodeMatmulArgs& args) {
  const DecodeTiling& tiling = args.tiling;
  const DecodeSharedMemory shared(tiling, matmul.rows());
  const int halves = args.output == DecodeOutput::kSwiGlu ? 2 : 1;
  const Arguments all{TermMaps(matmul, shared.x_rows, tiling.columns / halves),
                      args,
                      shared,
                      static_cast<const Bf16*>(matmul.bias),
                      static_cast<int>(matmul.rows()),
                      static_cast<int>(matmul.outputs() / halves),
                      is_in_graph(stream) && !args.weights_are_new,
                      Fp8Scaling(matmul)};
  require(tiling.splits <= kMaxClusterSize && tiling.stages >= 2 &&
              tiling.splits <= (halves == 1 ? std::min(all.terms.blocks, tiling.columns / 8) : 1),
          "decode_matmul: the tiling does not suit the matmul");
  const dim3 blocks(tiling.splits, divide_up(matmul.outputs(), tiling.columns),
                    divide_up(matmul.rows(), tiling.rows));
  const int threads =
      parts_of(tiling) == 2 ? kSpecializedThreads : (tiling.rows / kWarpRows + 1) * kWarp;
  constexpr auto kWidths = std::make_integer_sequence<int, 12>();
  start_on_hopper(
      matmul.is_fp8() ? kernel_for<true>(tiling, kWidths) : kernel_for<false>(tiling, kWidths),
      "decode_matmul", blocks, BlockShape(threads, shared.bytes), tiling.splits, stream, all);
}

}  // namespace ebb::cuda::detail
