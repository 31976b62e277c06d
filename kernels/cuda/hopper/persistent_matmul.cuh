#pragma once

#include "kernels/cuda/hopper/matmul_tiles.cuh"

/// The matmul for many rows. A block stays on its multiprocessor and goes through a list of tiles.
/// One warpgroup loads. The other two take the tiles in turn, so that one's epilogue, which may be
/// long, runs while the other has the tensor cores.
///
/// `Tiles` is one of the classes of matmul_tiles.cuh, and `Epilogue` derives from PlainEpilogue.
namespace ebb::cuda::detail {

using TileSums = Sums<kTileColumns>;
using RoundedTile = Rounded<kTileColumns>;

/// The steps of an epilogue, in their order. Each gets 64 rows of a tile, and `row`
/// is the thread's first among those of the result. All of a tile is reduced before any of it is
/// stored, which frees half of the registers.
struct PlainEpilogue {
  __device__ void start(TileSums& sums, const MatmulTile& /*tile*/) const { sums = {}; }

  __device__ RoundedTile reduce(TileSums& sums, int /*row*/, const MatmulTile& /*tile*/) const {
    RoundedTile rounded;
    rounded.set(sums);
    return rounded;
  }

  __device__ void store(const RoundedTile& /*rounded*/, int /*row*/,
                        const MatmulTile& /*tile*/) const {}
};

template <typename Tiles, typename Epilogue>
struct PersistentMatmul {
  static constexpr int kParts = Tiles::kRows / kMmaRows;
  static constexpr int kLeftBytes = Tiles::kRows * kPanelRowBytes;
  static constexpr int kStageBytes = kLeftBytes + kTileColumns * kPanelRowBytes;
  static constexpr int kStages = kMaxSharedBytes / (kStageBytes + Ring::kStageBytes);

  __device__ static uint32_t left_of(const Ring& ring) {
    return dynamic_shared_memory() + ring.stage * kStageBytes;
  }

  __device__ void produce(Ring ring) const {
    typename Tiles::Cursor cursor;
    for (MatmulTile tile; tiles.next(cursor, tile);) {
      auto from = tiles.first_block(tile);
#pragma unroll 1
      for (int block = 0; block < tile.blocks; ++block, from.advance(), ring.advance()) {
        ring.wait_until_empty();
        ring.full().arrive_expecting(kStageBytes);
        tiles.load(tile, from, left_of(ring), left_of(ring) + kLeftBytes, ring.full());
      }
    }
    // A block must not end while its partner still uses its barriers.
    for (int i = 0; Tiles::kPaired && i < kStages; ++i, ring.advance()) ring.wait_until_empty();
  }

  __device__ static void release(const Ring& ring) {
    if (!Tiles::kPaired) return ring.release();
    if (threadIdx.x % kWarp < 2) ring.empty().arrive_in_block(threadIdx.x % kWarp);
  }

  /// Adds the next `blocks` of the tile to its sums. If those are its `last`, the turn is passed
  /// on.
  template <bool kFp8>
  __device__ void add_blocks(TileSums (&sums)[kParts], const MatmulTile& tile, int blocks,
                             bool last, Ring& ring, Turns turns) const {
    Ring previous = ring;
    for (int block = 0; block < blocks; ++block, previous = ring, ring.advance()) {
      ring.wait_until_full();
      tiles.mend(tile, block, left_of(ring));
      begin_matmuls();
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        start_matmul<kMatmulBlockDepth, kFp8>(
            sums[part],
            SharedOperand<Tiles::kLeftTransposed>{left_of(ring) + part * kSquarePanelBytes,
                                                  kMatmulBlockDepth},
            SharedOperand<Tiles::kRightTransposed>{left_of(ring) + kLeftBytes, kMatmulBlockDepth},
            /*adds=*/true);
      }
      commit_matmuls();
      if (last && block + 1 == blocks) turns.pass();
      wait_for_matmuls<1>();
      if (block > 0) release(previous);
    }
    wait_for_matmuls<0>();
    release(previous);
  }

  __device__ void multiply(TileSums (&sums)[kParts], const MatmulTile& tile, Ring& ring,
                           Turns turns) const {
    const auto pin = [&] {
#pragma unroll
      for (TileSums& part : sums) part.pin();
    };
#pragma unroll
    for (TileSums& part : sums) {
      Tiles::kFp8 ? PlainEpilogue().start(part, tile) : epilogue.start(part, tile);
      part.pin();
    }
    if constexpr (Tiles::kFp8) {
      const auto scales = tiles.scales_of(tile);
      const int in_bf16 = tile.blocks - tiles.terms.term_blocks[0];
      turns.take();
      add_blocks<true>(sums, tile, tile.blocks - in_bf16, /*last=*/in_bf16 == 0, ring, turns);
      pin();
      scales.apply(sums, /*adds_bias=*/true);
      pin();
      if (in_bf16 > 0) add_blocks<false>(sums, tile, in_bf16, /*last=*/true, ring, turns);
    } else {
      turns.take();
      add_blocks<false>(sums, tile, tile.blocks, /*last=*/true, ring, turns);
    }
  }

  __device__ void consume(Ring ring, int consumer) const {
    const Turns turns(consumer);
    typename Tiles::Cursor cursor;
    MatmulTile tile;
    for (bool own = consumer == 0; tiles.next(cursor, tile); own = !own) {
      if (!own) {
        ring.skip(tile.blocks);
        continue;
      }
      TileSums sums[kParts];
      multiply(sums, tile, ring, turns);
      const int row = tile.row + sum_row();
      RoundedTile rounded[kParts];
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        sums[part].pin();
        rounded[part] = epilogue.reduce(sums[part], row + part * kMmaRows, tile);
        rounded[part].pin();
      }
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const int warp_row = tile.row + part * kMmaRows + (sum_row() & ~15);
        if (warp_row < tile.end_row) epilogue.store(rounded[part], row + part * kMmaRows, tile);
      }
    }
  }

  Tiles tiles;
  Epilogue epilogue;
};

template <typename Tiles, typename Epilogue>
__global__ void __launch_bounds__(kSpecializedThreads, 1)
    persistent_matmul_kernel(const __grid_constant__ PersistentMatmul<Tiles, Epilogue> matmul) {
  const Ring ring{dynamic_shared_memory() + matmul.kStages * matmul.kStageBytes, matmul.kStages};
  if (threadIdx.x == 0) ring.init(1, (Tiles::kPaired ? 2 : 1) * kWarpgroup / kWarp);
  Tiles::kPaired ? sync_cluster() : __syncthreads();
  wait_for_inputs();
  const int consumer = warpgroup_index() - 1;
  if (consumer < 0) {
    become_producer();
    if (warp_index() == 0 && elect_one()) matmul.produce(ring);
  } else {
    become_consumer();
    matmul.consume(ring, consumer);
  }
}

template <typename Tiles, typename Epilogue>
void start_persistent(void* stream, const char* name, const Tiles& tiles,
                      const Epilogue& epilogue) {
  using Kernel = PersistentMatmul<Tiles, Epilogue>;
  int device = 0;
  int processors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device);
  const int cluster_size = Tiles::kPaired ? 2 : 1;
  start_on_hopper(
      persistent_matmul_kernel<Tiles, Epilogue>, name, processors / cluster_size * cluster_size,
      {kSpecializedThreads, Kernel::kStages * (Kernel::kStageBytes + Ring::kStageBytes)},
      cluster_size, stream, Kernel{tiles, epilogue});
}

template <typename Tiles>
using Bf16Tiles = Tiles;

/// `As<Tiles>` are the tiles in the matmul's precision.
template <bool kTransposed, template <typename> typename As, typename Epilogue>
void start_with_tiles(void* stream, const char* name, const Matmul& matmul,
                      const Epilogue& epilogue, bool gated) {
  if (matmul.group_ends == nullptr) {
    return start_persistent(stream, name, As<DenseTiles<kTransposed>>(matmul, gated), epilogue);
  }
  if constexpr (!kTransposed) {  // Only decoding has so few rows.
    if (matmul.rows() <= 48 * matmul.groups) {
      return start_persistent(stream, name, As<GroupedTiles<64, false>>(matmul, gated), epilogue);
    }
  }
  start_persistent(stream, name, As<GroupedTiles<128, kTransposed>>(matmul, gated), epilogue);
}

/// Runs a Matmul, with or without groups. `kTransposed` describes it if it is in bf16. If it is
/// `gated`, the halves of a tile's columns are the gate and the up values of SwiGLU.
template <bool kTransposed, typename Epilogue>
void start_matmul_with(void* stream, const char* name, const Matmul& matmul,
                       const Epilogue& epilogue, bool gated = false) {
  matmul.is_fp8() ? start_with_tiles<false, Fp8Tiles>(stream, name, matmul, epilogue, gated)
                  : start_with_tiles<kTransposed, Bf16Tiles>(stream, name, matmul, epilogue, gated);
}

}  // namespace ebb::cuda::detail
